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
    /// The window that is being filled.
    window: Window,
    /// The last interval, which joins the window next.
    last: Window,
    running_ms: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Window {
    length_ms: u64,
    running_ms: u64,
}

impl Load {
    pub fn credit(&mut self, running_ms: u64) {
        self.running_ms += running_ms;
    }

    /// Takes back some of the last interval's time.
    pub fn discount(&mut self, running_ms: u64) {
        self.last.running_ms = self.last.running_ms.saturating_sub(running_ms);
    }

    /// Ends an interval, whose CPU time has been credited.
    pub fn pass(&mut self, length_ms: u64) {
        self.window.length_ms += self.last.length_ms;
        self.window.running_ms += self.last.running_ms;
        self.last = Window { length_ms, running_ms: std::mem::take(&mut self.running_ms) };
        if self.window.length_ms >= WINDOW_MS {
            let Window { length_ms, running_ms } = std::mem::take(&mut self.window);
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
