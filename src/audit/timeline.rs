//! How busy each CPU was over a run, in a space that does not grow with its length.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::Cpu;

const MOST_COLUMNS: u64 = 64;

#[doc(hidden)]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    pub column_ms: u64,
    /// For each CPU, the milliseconds of each column in which the job ran there.
    pub cpus: BTreeMap<u32, Vec<u64>>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { column_ms: 125, cpus: BTreeMap::new() }
    }
}

impl Timeline {
    /// Spreads a thread's time over the interval from `start` to `end`.
    pub(super) fn add(&mut self, cpu: Cpu, [start, end]: [u64; 2], running_ms: u64) {
        while end > self.column_ms * MOST_COLUMNS {
            self.column_ms *= 2;
            self.cpus.values_mut().for_each(|row| *row = row.chunks(2).map(|pair| pair.iter().sum()).collect());
        }
        let (row, width) = (self.cpus.entry(cpu.0).or_default(), self.column_ms);
        row.resize(row.len().max(end.div_ceil(width) as usize), 0);
        for column in start / width..end.div_ceil(width) {
            let overlap = end.min((column + 1) * width) - start.max(column * width);
            row[column as usize] += running_ms * overlap / (end - start).max(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_takes_no_more_room_than_a_minute_and_loses_no_time() {
        let mut timeline = Timeline::default();
        (0..43_200).for_each(|step| timeline.add(Cpu(3), [step * 2000, (step + 1) * 2000], 1000));
        assert!(timeline.cpus[&3].len() <= 64);
        assert!(timeline.cpus[&3].iter().sum::<u64>().abs_diff(43_200_000) < 200);
    }
}
