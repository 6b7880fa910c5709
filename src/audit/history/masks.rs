//! Which CPUs a rank was given, and where its threads stayed.
//!
//! A mask at one moment proves little. MPI_Init binds a rank to CPU 0 for up to a quarter of a second, and hwloc binds
//! it to each CPU in turn. So a mask counts once it is *lasting*.

use std::collections::BTreeMap;

use super::Crowd;
use super::process::Process;
use crate::ids::CpuSet;

/// A mask is lasting once a thread has run in it, or has had it, for this long.
const LASTING_RUNNING_MS: u64 = 300;
const LASTING_MS: u64 = 1200;

/// A thread's time in one mask.
pub(super) struct Stay {
    pub(super) mask: CpuSet,
    length_ms: u64,
    running_ms: u64,
}

impl Stay {
    pub(super) fn new(mask: CpuSet) -> Self {
        Self { mask, length_ms: 0, running_ms: 0 }
    }

    /// That of a thread which had its mask before the watching began.
    pub(super) fn from_before(mask: CpuSet) -> Self {
        Self { length_ms: LASTING_MS, ..Self::new(mask) }
    }

    pub(super) fn is_lasting(&self) -> bool {
        self.running_ms >= LASTING_RUNNING_MS || self.length_ms >= LASTING_MS
    }

    /// Adds an interval, and returns the running time that is now known to be part of a lasting stay.
    pub(super) fn prolong(&mut self, length_ms: u64, running_ms: u64) -> u64 {
        let counted_ms = if self.is_lasting() { self.running_ms } else { 0 };
        self.length_ms += length_ms;
        self.running_ms += running_ms;
        if self.is_lasting() { self.running_ms - counted_ms } else { 0 }
    }
}

/// The masks of one rank.
#[derive(Clone, Default)]
pub(super) struct Masks {
    /// Those that its programs were given, with a weight: the CPU time, or for want of any the lifetime.
    given: BTreeMap<CpuSet, u64>,
    /// Those that its threads stayed in, with their time there and the first program that did.
    stayed: BTreeMap<CpuSet, Crowd>,
}

impl Masks {
    pub(super) fn add(&mut self, mask: &CpuSet, running_ms: u64, process: &Process, is_main_thread: bool) {
        if running_ms > 0 {
            let threads = if is_main_thread { 1 } else { 2 };
            let first = || Crowd { threads, cpus: mask.clone(), ..Crowd::of(process) };
            self.stayed.entry(mask.clone()).or_insert_with(first).lost_ms += running_ms;
        }
    }

    /// Counts a program that has ended, or that is running at the end.
    pub(super) fn close(&mut self, process: &Process) {
        if let Some(mask) = &process.given {
            *self.given.entry(mask.clone()).or_default() += process.program_ms * 1000 + process.watched_ms;
        }
    }

    /// The masks of the programs that did the work. A script that only waits for them has no say.
    pub(super) fn given(&self) -> CpuSet {
        let most = self.given.values().copied().max().unwrap_or(0);
        self.given.iter().filter(|(_, time)| **time * 10 >= most).map(|(mask, _)| mask).collect()
    }

    pub(super) fn stays(&self) -> impl Iterator<Item = &Crowd> {
        self.stayed.values()
    }
}
