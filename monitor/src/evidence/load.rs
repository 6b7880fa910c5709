//! For how long so many CPUs were busy, which says how many the work needs. Idle phases have no say in that.

use std::collections::BTreeMap;

/// Over less time than this, the ticks in which the kernel gives CPU time are too coarse.
const WINDOW_MS: u64 = 400;
/// The load is kept in twentieths of a CPU.
const STEPS: u64 = 20;
/// Enough CPUs are those with which the busy phases would take at most one part in this many longer.
const TOLERATED_SLOWING: u64 = 20;

#[derive(Clone, Debug, Default)]
pub struct Load {
    /// The milliseconds spent at each load.
    spent: BTreeMap<u64, u64>,
    /// The length and the CPU time of the window that is being filled, and of the last interval, which joins that next.
    window_ms: [u64; 2],
    last_ms: [u64; 2],
    running_ms: u64,
}

impl Load {
    pub fn credit(&mut self, running_ms: u64) {
        self.running_ms += running_ms;
    }

    /// Takes back some of the last interval's time.
    pub fn discount(&mut self, running_ms: u64) {
        self.last_ms[1] = self.last_ms[1].saturating_sub(running_ms);
    }

    /// Ends an interval, whose CPU time has been credited.
    pub fn pass(&mut self, length_ms: u64) {
        let last_ms = std::mem::replace(&mut self.last_ms, [length_ms, std::mem::take(&mut self.running_ms)]);
        self.window_ms = [self.window_ms[0] + last_ms[0], self.window_ms[1] + last_ms[1]];
        if self.window_ms[0] >= WINDOW_MS {
            let [length_ms, running_ms] = std::mem::take(&mut self.window_ms);
            *self.spent.entry(running_ms * STEPS / length_ms).or_default() += length_ms;
        }
    }

    /// The fewest CPUs that are enough.
    pub fn cpus_needed(&self) -> usize {
        let mut whole = self.clone();
        whole.pass(0);
        let busy: u64 = whole.spent.iter().map(|(load, time)| load.min(&STEPS) * time).sum();
        let delay = |cpus: u64| {
            whole.spent.iter().map(|(load, time)| load.saturating_sub(cpus * STEPS) * time).sum::<u64>() / cpus
        };
        (1..).find(|&cpus| delay(cpus) * TOLERATED_SLOWING <= busy).unwrap_or(1) as usize
    }
}
