//! What a rank did while it was watched, as plain data. Times are sums over its threads, in milliseconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Spent;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub watched_ms: u64,
    pub running_ms: u64,
    /// The part of that which its launcher, or a script around it, used. The ranks share that time evenly.
    pub launcher_ms: u64,
    /// The parts of it that were in MPI, in an OpenMP runtime, and in a GPU's runtime. `None` is unknown.
    pub mpi_ms: Option<u64>,
    pub openmp_ms: Option<u64>,
    pub gpu_ms: Option<u64>,
    /// Blocked on files.
    pub files_ms: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    /// Ready to run, but without a CPU.
    pub waiting_ms: u64,
    /// The parts of that for which busy threads outnumbered the CPUs that they were bound to, while the rank had more, and
    /// for which they outnumbered all of those.
    pub piled_ms: u64,
    pub oversubscribed_ms: u64,
    /// The part of it for which other ranks' threads were on the same CPUs.
    pub shared_ms: u64,
    /// The part of it for which the job did not have its CPUs: other processes did, or a quota withheld them.
    pub others_ms: u64,
    /// The part of `running_ms` that its threads ran while they were bound outside its CPUs.
    pub escaped_ms: u64,
    /// The most that ran or waited for over half of an interval.
    pub busy_threads: usize,
    /// Of the periods of its cgroup's quota.
    pub throttled_percent: u64,
    /// Anonymous memory on each NUMA node.
    pub kibibytes: BTreeMap<u32, u64>,
    /// `None` where its open files cannot be read.
    pub opened_gpus: Option<Vec<usize>>,
    pub opened_nics: Vec<String>,
    /// The most memory that it needed at once: anonymous and shared pages, each counted once, without the page cache.
    pub peak_kibibytes: Option<u64>,
    pub gpus: Vec<GpuUsage>,
}

/// A rank's use of one GPU. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUsage {
    pub gpu: usize,
    /// Of the rank's life.
    pub busy_percent: Option<u64>,
    pub peak_kibibytes: Option<u64>,
}

impl Usage {
    pub fn spent(&self) -> Spent {
        let Self { mpi_ms, openmp_ms, gpu_ms, files_ms, read_bytes, written_bytes, .. } = *self;
        Spent { mpi_ms, openmp_ms, gpu_ms, files_ms, read_bytes, written_bytes }
    }

    /// The percentage of the time that its threads wanted which `lost_ms` is.
    pub fn percent(&self, lost_ms: u64) -> u64 {
        lost_ms.saturating_mul(100).checked_div(self.wanted_ms()).unwrap_or(0)
    }

    /// The CPU time of the rank's own processes.
    pub fn own_ms(&self) -> u64 {
        self.running_ms.saturating_sub(self.launcher_ms)
    }

    /// The time in which its threads ran or were ready to.
    pub fn wanted_ms(&self) -> u64 {
        self.own_ms().saturating_add(self.waiting_ms)
    }
}
