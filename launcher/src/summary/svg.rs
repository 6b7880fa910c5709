//! CPUs against time, for the first node of each group.

use std::collections::BTreeMap;

use super::nodes::Group;
use crate::Result;
use crate::show::svg::{label, page, rect};

const MOST_GROUPS: usize = 8;
const COLUMNS: usize = 64;
const CELL: usize = 11;
const LEFT: usize = 64;

/// The milliseconds that the columns cover together, and each CPU's share of each column.
fn shares(group: &Group<'_>) -> (f64, BTreeMap<u32, [f64; COLUMNS]>) {
    let rows = || {
        group
            .timelines
            .iter()
            .flat_map(|timeline| timeline.cpus.iter().map(|row| (timeline.column_ms.max(1) as f64, row)))
    };
    let length = rows().map(|(width, (_, row))| width * row.len() as f64).fold(1.0, f64::max);
    let mut shares: BTreeMap<u32, [f64; COLUMNS]> = BTreeMap::new();
    for (width, (&cpu, row)) in rows() {
        for (column, share) in shares.entry(cpu).or_insert([0.0; COLUMNS]).iter_mut().enumerate() {
            let moment = (column as f64 + 0.5) * length / COLUMNS as f64;
            *share += row.get((moment / width) as usize).map_or(0.0, |&running| running as f64 / width);
        }
    }
    let held = group.cpus().into_iter().flat_map(|cpus| cpus.iter().collect::<Vec<_>>());
    held.for_each(|cpu| _ = shares.entry(cpu.0).or_insert([0.0; COLUMNS]));
    (length, shares)
}

pub fn draw(groups: &[Group<'_>]) -> Result<String> {
    let (mut body, mut y) = (String::new(), 0);
    for group in groups.iter().filter(|group| !group.timelines.is_empty()).take(MOST_GROUPS) {
        let (length, shares) = shares(group);
        body += &label(8, y + 20, r#"font-weight="bold""#, &group.title());
        y += 28;
        for (cpu, row) in shares {
            body += &label(8, y + CELL - 2, r#"font-size="9""#, &format!("CPU {cpu}"));
            for (column, share) in row.into_iter().enumerate() {
                let [red, green, blue] = [(238.0, 20.0), (241.0, 90.0), (245.0, 160.0)]
                    .map(|(idle, busy)| (idle + (busy - idle) * share.min(1.0)) as u8);
                body +=
                    &rect(LEFT + column * CELL, y, CELL, CELL - 1, &format!("#{red:02x}{green:02x}{blue:02x}"), "none");
            }
            y += CELL;
        }
        body += &label(LEFT, y + 14, r#"font-size="11""#, "0 s; the darker, the busier");
        body += &label(
            LEFT + COLUMNS * CELL,
            y + 14,
            r#"font-size="11" text-anchor="end""#,
            &format!("{:.1} s", length / 1000.0),
        );
        y += 22;
    }
    if y == 0 {
        return Err("only the reports of launch watch hold the times that a picture needs".into());
    }
    Ok(page(LEFT + COLUMNS * CELL + 8, y, &body))
}
