//! The job's programs, by the names that the kernel gives their processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;

use super::peak::Peak;
use crate::report::ProgramUsage;

/// Stands for the processes that no sample saw, and for further names once there are [`MOST_KEPT`].
pub const UNSEEN: &str = "(others)";
const MOST_KEPT: usize = 1024;
const MOST_REPORTED: usize = 32;

#[derive(Clone, Default)]
pub struct Program {
    pub running_ms: u64,
    pub peak: Peak,
}

#[derive(Clone, Default)]
pub struct Programs(BTreeMap<Rc<str>, Program>);

impl Programs {
    pub fn get_mut(&mut self, name: &Rc<str>) -> &mut Program {
        let has_room = self.0.len() < MOST_KEPT || self.0.contains_key(name);
        self.0.entry(if has_room { name.clone() } else { UNSEEN.into() }).or_default()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(AsRef::as_ref)
    }

    /// The busiest first.
    pub fn usages(&self) -> Vec<ProgramUsage> {
        let usage = |(name, program): (&Rc<str>, &Program)| ProgramUsage {
            name: name.to_string(),
            running_ms: program.running_ms,
            peak_kibibytes: Some(program.peak.kibibytes()).filter(|&peak| peak > 0),
        };
        let seen = self.0.iter().map(usage).filter(|usage| usage.running_ms > 0 || usage.peak_kibibytes.is_some());
        seen.sorted_by_key(|usage| Reverse((usage.running_ms, usage.peak_kibibytes))).take(MOST_REPORTED).collect()
    }
}
