//! Which CPUs a rank was given, and where its threads stayed.

use std::collections::BTreeMap;

use cpu_config::ids::CpuSet;

use super::process::Process;
use crate::evidence::Crowd;

/// The masks of one rank.
#[derive(Clone, Default)]
pub struct Masks {
    /// The masks that the rank's programs were given, with a weight: the CPU time, or for want of any the lifetime.
    given: BTreeMap<CpuSet, u64>,
    /// The masks that the rank's threads stayed in, with their time there and the first program that did.
    stayed: BTreeMap<CpuSet, Crowd>,
}

impl Masks {
    pub fn add(&mut self, stays: Vec<Crowd>) {
        for stay in stays {
            self.stayed.entry(stay.cpus.clone()).and_modify(|earlier| earlier.lost_ms += stay.lost_ms).or_insert(stay);
        }
    }

    /// Counts a program that has ended, or that is running at the end.
    pub fn close(&mut self, process: &Process) {
        if let Some(mask) = &process.given {
            *self.given.entry(mask.clone()).or_default() += process.program_ms * 1000 + process.watched_ms;
        }
    }

    /// The masks of the programs that did the work. A script that only waits for them has no say.
    pub fn given(&self) -> CpuSet {
        let most = self.given.values().copied().max().unwrap_or(0);
        self.given.iter().filter(|(_, time)| **time * 10 >= most).map(|(mask, _)| mask).collect()
    }

    pub fn stays(&self) -> impl Iterator<Item = &Crowd> {
        self.stayed.values()
    }
}
