//! A thread's time in one mask.
//!
//! A mask at one moment proves little. MPI_Init binds a rank to CPU 0 for up to a quarter of a second, and hwloc binds
//! it to each CPU in turn. So a mask counts once it is *lasting*.

use cpu_config::ids::CpuSet;

/// A mask is lasting once a thread has run in it, or has had it, for this long.
const LASTING_RUNNING_MS: u64 = 300;
const LASTING_MS: u64 = 1200;

pub struct Stay {
    pub mask: CpuSet,
    length_ms: u64,
    running_ms: u64,
}

impl Stay {
    pub fn new(mask: CpuSet) -> Self {
        Self { mask, length_ms: 0, running_ms: 0 }
    }

    /// The stay of a thread which had its mask before the watching began.
    pub fn from_before(mask: CpuSet) -> Self {
        Self { length_ms: LASTING_MS, ..Self::new(mask) }
    }

    pub fn is_lasting(&self) -> bool {
        self.running_ms >= LASTING_RUNNING_MS || self.length_ms >= LASTING_MS
    }

    /// Adds an interval, and returns the running time that is now known to be part of a lasting stay.
    pub fn prolong(&mut self, length_ms: u64, running_ms: u64) -> u64 {
        let counted_ms = if self.is_lasting() { self.running_ms } else { 0 };
        self.length_ms += length_ms;
        self.running_ms += running_ms;
        if self.is_lasting() { self.running_ms - counted_ms } else { 0 }
    }
}
