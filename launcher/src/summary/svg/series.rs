//! The timelines of some reports on one clock, in equal columns.

use std::collections::{BTreeMap, HashMap};

use cpu_config::ids::CpuSet;
use cpu_config_monitor::report::NodeReport;
use itertools::Itertools;

const COLUMNS: usize = 128;
/// More CPUs or GPUs than this share a strip with their neighbours.
const MOST_STRIPS: usize = 128;

/// A name, and the part of each column in which its CPUs or GPUs were busy.
pub type Strip = (String, Vec<f64>);

pub struct Series {
    pub length_ms: f64,
    pub busy_cpus: Vec<f64>,
    pub kibibytes: Vec<f64>,
    /// How many CPUs were in MPI, in OpenMP and in a GPU's runtime, and how many threads waited for files.
    pub spent: [Vec<f64>; 4],
    /// The CPUs that the ranks had.
    pub cpu_count: usize,
    pub cpus: Vec<Strip>,
    pub gpus: Vec<Strip>,
}

/// One report's place on the common clock.
#[derive(Clone, Copy)]
struct Span {
    start_ms: f64,
    length_ms: f64,
    column_ms: f64,
}

impl Span {
    /// Adds a row to `sums`, which cover `whole_ms`. `value` gets a cell and the time that the cell covers.
    fn add(self, row: &[u64], whole_ms: f64, sums: &mut [f64], value: impl Fn(f64, f64) -> f64) {
        for (column, sum) in sums.iter_mut().enumerate() {
            let moment = (column as f64 + 0.5) * whole_ms / COLUMNS as f64 - self.start_ms;
            let index = (moment / self.column_ms) as usize;
            if let Some(&cell) = row.get(index)
                && (0.0..self.length_ms).contains(&moment)
            {
                *sum += value(
                    cell as f64,
                    (self.length_ms - index as f64 * self.column_ms).clamp(self.column_ms / 4.0, self.column_ms),
                );
            }
        }
    }
}

impl Series {
    /// With several `nodes`, each of those has a strip in place of each CPU.
    pub fn of(reports: &[&NodeReport], nodes: &[&String]) -> Self {
        let first_ms = reports.iter().map(|report| report.used.started_ms).min().unwrap_or(0);
        let length_ms = reports.iter().map(|report| (report.end_ms() - first_ms) as f64).fold(1.0, f64::max);
        let places: HashMap<&str, usize> =
            if nodes.len() > 1 { nodes.iter().map(|node| node.as_str()).zip(0..).collect() } else { HashMap::new() };

        let held: Vec<CpuSet> =
            reports.iter().flat_map(|report| &report.ranks).filter_map(|rank| rank.cpus.parse().ok()).collect();
        let held: CpuSet = held.iter().collect();
        let seen = reports.iter().flat_map(|report| report.timeline.cpus.keys().map(|&cpu| cpu as usize));
        let gpus = reports.iter().flat_map(|report| report.timeline.gpus.keys().copied()).collect_vec();
        let (mut cpus, mut gpus) = match nodes.len() {
            ..=1 => (Strips::new(held.iter().map(|cpu| cpu.0 as usize).chain(seen)), Strips::new(gpus.into_iter())),
            count => (Strips::new(0..count), Strips::new(0..if gpus.is_empty() { 0 } else { count })),
        };
        let (mut busy_cpus, mut kibibytes) = (vec![0.0; COLUMNS], vec![0.0; COLUMNS]);
        let mut spent = [(); 4].map(|()| vec![0.0; COLUMNS]);
        for report @ NodeReport { timeline, asked, .. } in reports.iter().copied() {
            let (start_ms, column_ms) = ((report.used.started_ms - first_ms) as f64, timeline.column_ms.max(1) as f64);
            let (span, node) =
                (Span { start_ms, length_ms: report.length_ms() as f64, column_ms }, places.get(report.node()));
            let add = |row: &[u64], sums: &mut [f64], parts: usize| {
                span.add(row, length_ms, sums, |time, length| time / length / parts as f64)
            };
            // The first release kept no total.
            let totals = if timeline.running_ms.is_empty() {
                timeline.cpus.values().collect()
            } else {
                vec![&timeline.running_ms]
            };
            for row in &totals {
                add(row, &mut busy_cpus, 1);
            }
            for (row, sums) in timeline.spent().into_iter().zip(&mut spent) {
                add(row, sums, 1);
            }
            span.add(&timeline.kibibytes, length_ms, &mut kibibytes, |size, _| size);
            if let Some(&node) = node {
                let count = asked.as_ref().and_then(|asked| asked.cpus).unwrap_or(held.len()).max(1);
                for row in &totals {
                    add(row, cpus.row(node), count);
                }
                for row in timeline.gpus.values() {
                    add(row, gpus.row(node), timeline.gpus.len());
                }
            } else {
                for (&cpu, row) in &timeline.cpus {
                    add(row, cpus.row(cpu as usize), 1);
                }
                for (&gpu, row) in &timeline.gpus {
                    add(row, gpus.row(gpu), 1);
                }
            }
        }
        let name = |noun: &str, number: usize| {
            if nodes.len() > 1 { nodes[number].clone() } else { format!("{noun} {number}") }
        };
        let (cpus, gpus) = (cpus.named(|number| name("CPU", number)), gpus.named(|number| name("GPU", number)));
        Self { length_ms, busy_cpus, kibibytes, spent, cpu_count: held.len(), cpus, gpus }
    }
}

struct Strips {
    /// In order, and so many to a strip.
    numbers: Vec<usize>,
    each: usize,
    rows: BTreeMap<usize, Vec<f64>>,
}

impl Strips {
    fn new(numbers: impl Iterator<Item = usize>) -> Self {
        let numbers = numbers.sorted().dedup().collect_vec();
        Self { each: numbers.len().div_ceil(MOST_STRIPS).max(1), numbers, rows: BTreeMap::new() }
    }

    fn row(&mut self, number: usize) -> &mut [f64] {
        let strip = self.numbers.partition_point(|&other| other < number) / self.each;
        self.rows.entry(strip).or_insert_with(|| vec![0.0; COLUMNS])
    }

    fn named(mut self, name: impl Fn(usize) -> String) -> Vec<Strip> {
        let strip = |(strip, numbers): (usize, &[usize])| {
            let sums = self.rows.remove(&strip).unwrap_or_default();
            (name(numbers[0]), sums.iter().map(|sum| sum / numbers.len() as f64).collect())
        };
        self.numbers.chunks(self.each).enumerate().map(strip).collect()
    }
}
