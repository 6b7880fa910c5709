//! What a rank did while it was watched, as plain data. Times are sums over its threads, in milliseconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub watched_ms: u64,
    pub running_ms: u64,
    /// Ready to run, but without a CPU.
    pub waiting_ms: u64,
    /// The parts of that for which busy threads outnumbered the CPUs that they were bound to, while the rank had more, and
    /// for which they outnumbered all of those.
    pub piled_ms: u64,
    pub oversubscribed_ms: u64,
    /// The most that ran or waited for over half of an interval.
    pub busy_threads: usize,
    /// Of the periods of its cgroup's quota.
    pub throttled_percent: u64,
    /// Anonymous memory on each NUMA node.
    pub kibibytes: BTreeMap<u32, u64>,
    /// `None` where its open files cannot be read.
    pub opened_gpus: Option<Vec<usize>>,
    pub opened_nics: Vec<String>,
}

impl Usage {
    /// The percentage of the time that its threads wanted which `lost_ms` is.
    pub fn percent(&self, lost_ms: u64) -> u64 {
        (lost_ms * 100).checked_div(self.running_ms + self.waiting_ms).unwrap_or(0)
    }
}
