//! The timelines of some reports on one clock, in equal columns.

use std::collections::BTreeMap;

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
            if let Some(&cell) = row.get(index).filter(|_| (0.0..self.length_ms).contains(&moment)) {
                *sum += value(
                    cell as f64,
                    (self.length_ms - index as f64 * self.column_ms).clamp(self.column_ms / 4.0, self.column_ms),
                );
            }
        }
    }
}

impl Series {
    pub fn of<'a>(reports: &'a [NodeReport]) -> Self {
        let first_ms = reports.iter().map(|report| report.used.started_ms).min().unwrap_or(0);
        let place = |NodeReport { timeline, used, seconds, .. }: &'a NodeReport| {
            let (start_ms, length_ms) =
                ((used.started_ms - first_ms) as f64, (used.elapsed_ms as f64).max(seconds * 1e3 - 50.0));
            (timeline, Span { start_ms, length_ms, column_ms: timeline.column_ms.max(1) as f64 })
        };
        let timelines = reports.iter().map(place).collect_vec();
        let length_ms = timelines.iter().map(|(_, span)| span.start_ms + span.length_ms).fold(1.0, f64::max);

        let held: Vec<CpuSet> =
            reports.iter().flat_map(|report| &report.ranks).filter_map(|rank| rank.cpus.parse().ok()).collect();
        let held: CpuSet = held.iter().collect();
        let seen = timelines.iter().flat_map(|(timeline, _)| timeline.cpus.keys().map(|&cpu| cpu as usize));
        let mut cpus = Strips::new(held.iter().map(|cpu| cpu.0 as usize).chain(seen));
        let mut gpus = Strips::new(timelines.iter().flat_map(|(timeline, _)| timeline.gpus.keys().copied()));
        let (mut busy_cpus, mut kibibytes) = (vec![0.0; COLUMNS], vec![0.0; COLUMNS]);
        let share = |time: f64, length: f64| time / length;
        for (timeline, span) in &timelines {
            // The first release kept no total.
            let totals = if timeline.running_ms.is_empty() {
                timeline.cpus.values().collect()
            } else {
                vec![&timeline.running_ms]
            };
            totals.into_iter().for_each(|row| span.add(row, length_ms, &mut busy_cpus, share));
            span.add(&timeline.kibibytes, length_ms, &mut kibibytes, |size, _| size);
            timeline.cpus.iter().for_each(|(&cpu, row)| span.add(row, length_ms, cpus.row(cpu as usize), share));
            timeline.gpus.iter().for_each(|(&gpu, row)| span.add(row, length_ms, gpus.row(gpu), share));
        }
        Self {
            length_ms,
            busy_cpus,
            kibibytes,
            cpu_count: held.len(),
            cpus: cpus.named("CPU"),
            gpus: gpus.named("GPU"),
        }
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

    fn named(mut self, noun: &str) -> Vec<Strip> {
        let strip = |(strip, numbers): (usize, &[usize])| {
            let sums = self.rows.remove(&strip).unwrap_or_default();
            (format!("{noun} {}", numbers[0]), sums.iter().map(|sum| sum / numbers.len() as f64).collect())
        };
        self.numbers.chunks(self.each).enumerate().map(strip).collect()
    }
}
