//! What a job used over its run, in a space that does not grow with its length.

use std::collections::BTreeMap;

use cpu_config::ids::Cpu;
use cpu_config::node::GpuIndex;
use serde::{Deserialize, Serialize};

use super::Span;

const MOST_COLUMNS: u64 = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub column_ms: u64,
    /// For each CPU, the milliseconds of each column in which a sample saw the job run there.
    pub cpus: BTreeMap<u32, Vec<u64>>,
    /// The job's CPU time in each column, that of unseen processes too.
    pub running_ms: Vec<u64>,
    /// The most memory that it needed in each.
    pub kibibytes: Vec<u64>,
    /// For each GPU, the milliseconds of each column in which the job kept it busy.
    pub gpus: BTreeMap<usize, Vec<u64>>,
    /// The parts of its CPU time that were in each runtime, and its threads' time blocked on files. A row of zeros may
    /// end early.
    pub mpi_ms: Vec<u64>,
    pub openmp_ms: Vec<u64>,
    pub gpu_ms: Vec<u64>,
    pub files_ms: Vec<u64>,
}

impl Default for Timeline {
    fn default() -> Self {
        let (cpus, running_ms, kibibytes, gpus, [mpi_ms, openmp_ms, gpu_ms, files_ms]) = Default::default();
        Self { column_ms: 125, cpus, running_ms, kibibytes, gpus, mpi_ms, openmp_ms, gpu_ms, files_ms }
    }
}

/// A row of times.
#[derive(Clone, Copy)]
pub enum Row {
    Cpu(Cpu),
    Gpu(GpuIndex),
    Total,
    /// By its place in [`Timeline::spent`].
    Spent(usize),
}

impl Timeline {
    pub fn spent(&self) -> [&Vec<u64>; 4] {
        [&self.mpi_ms, &self.openmp_ms, &self.gpu_ms, &self.files_ms]
    }

    pub fn add_spent(&mut self, span: Span, runtimes_ms: [f64; 3], files_ms: u64) {
        let times_ms = runtimes_ms.into_iter().map(|time_ms| time_ms as u64).chain([files_ms]);
        for (place, time_ms) in times_ms.enumerate().filter(|(_, ms)| *ms > 0) {
            self.add(Row::Spent(place), span, time_ms);
        }
    }

    /// Widens the columns until there is room up to `end`.
    fn reach(&mut self, end: u64) {
        while end > self.column_ms * MOST_COLUMNS {
            self.column_ms *= 2;
            let Self { cpus, gpus, running_ms, mpi_ms, openmp_ms, gpu_ms, files_ms, .. } = self;
            for row in
                cpus.values_mut().chain(gpus.values_mut()).chain([running_ms, mpi_ms, openmp_ms, gpu_ms, files_ms])
            {
                *row = row.chunks(2).map(|pair| pair.iter().sum()).collect();
            }
            self.kibibytes = self.kibibytes.chunks(2).filter_map(|pair| pair.iter().copied().max()).collect();
        }
    }

    /// Spreads a time over a span.
    pub fn add(&mut self, row: Row, Span { start_ms: start, end_ms: end }: Span, busy_ms: u64) {
        self.reach(end);
        let width = self.column_ms;
        let row = match row {
            Row::Cpu(cpu) => self.cpus.entry(cpu.0).or_default(),
            Row::Gpu(gpu) => self.gpus.entry(gpu.0).or_default(),
            Row::Total => &mut self.running_ms,
            Row::Spent(0) => &mut self.mpi_ms,
            Row::Spent(1) => &mut self.openmp_ms,
            Row::Spent(2) => &mut self.gpu_ms,
            Row::Spent(_) => &mut self.files_ms,
        };
        row.resize(row.len().max(end.div_ceil(width) as usize), 0);
        for column in start / width..end.div_ceil(width) {
            let overlap = end.min((column + 1) * width) - start.max(column * width);
            row[column as usize] += busy_ms * overlap / (end - start).max(1);
        }
    }

    /// Adds another timeline, which began so much later and went on for so long.
    pub fn include(&mut self, other: &Self, later_ms: u64, length_ms: u64) {
        let edge =
            |column: usize| later_ms.saturating_add(other.column_ms.saturating_mul(column as u64).min(length_ms));
        let span = |column: usize| Span { start_ms: edge(column), end_ms: edge(column + 1) };
        let cpus = other.cpus.iter().map(|(&cpu, row)| (Row::Cpu(Cpu(cpu)), row));
        let gpus = other.gpus.iter().map(|(&gpu, row)| (Row::Gpu(GpuIndex(gpu)), row));
        let spent = other.spent().into_iter().enumerate().map(|(place, row)| (Row::Spent(place), row));
        for (kind, row) in cpus.chain(gpus).chain(spent).chain([(Row::Total, &other.running_ms)]) {
            for (column, &busy_ms) in row.iter().enumerate() {
                self.add(kind, span(column), busy_ms);
            }
        }
        for (column, &size) in other.kibibytes.iter().enumerate() {
            self.add_memory(span(column), size);
        }
    }

    pub fn add_memory(&mut self, Span { start_ms: start, end_ms: end }: Span, kibibytes: u64) {
        self.reach(end);
        self.kibibytes.resize(self.kibibytes.len().max(end.div_ceil(self.column_ms) as usize), 0);
        for most in self.kibibytes.iter_mut().skip((start / self.column_ms) as usize) {
            *most = kibibytes.max(*most);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_takes_no_more_room_than_a_minute_and_loses_no_time() {
        let mut timeline = Timeline::default();
        for step in 0..43_200 {
            timeline.add(Row::Cpu(Cpu(3)), Span { start_ms: step * 2000, end_ms: (step + 1) * 2000 }, 1000);
        }
        assert!(timeline.cpus[&3].len() <= 64);
        assert!(timeline.cpus[&3].iter().sum::<u64>().abs_diff(43_200_000) < 200);
    }
}
