//! What `check` and `watch` write for a node, and what `summary` reads. docs/watch.md lists the fields.

mod timeline;
mod usage;
mod used;

use std::collections::BTreeMap;

use cpu_config::faults::Fault;
use serde::{Deserialize, Serialize};
pub use timeline::*;
pub use usage::*;
pub use used::*;

use crate::observation::Observation;

/// Fields may be added; those that are here keep their meaning.
pub const SCHEMA: u32 = 1;

/// What a node's ranks were given, as `launch check` found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub schema: u32,
    pub host: String,
    pub ranks: Vec<RankReport>,
    pub findings: Vec<Finding>,
}

/// What one watcher saw on one node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeReport {
    pub schema: u32,
    pub host: String,
    /// How long it was watched.
    pub seconds: f64,
    pub ranks: Vec<RankReport>,
    pub findings: Vec<Finding>,
    pub timeline: Timeline,
    /// The command's, as a shell gives it.
    pub status: Option<i32>,
    pub job: Option<JobName>,
    pub asked: Option<NodeAllocation>,
    #[serde(default)]
    pub used: Used,
    /// The busiest first.
    #[serde(default)]
    pub programs: Vec<ProgramUsage>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankReport {
    pub local_rank: usize,
    pub pid: u32,
    pub cpus: String,
    /// `OMP_NUM_THREADS`, if it is set.
    pub threads: Option<usize>,
    pub memory: String,
    pub gpus: Vec<usize>,
    pub allocation: String,
    pub placed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Its busiest program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// Something that is wrong with a node's ranks, or only worth knowing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Fault,
    pub fault: bool,
    pub problem: String,
    pub fix: String,
    /// The fix as data, where options or variables are all that it takes.
    #[serde(default)]
    pub change: Option<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// The whole option string to run with.
    pub options: Option<String>,
    /// `None` unsets a variable.
    pub env: BTreeMap<String, Option<String>>,
}

impl RankReport {
    pub fn of(local_rank: usize, pid: u32, seen: &Observation) -> Self {
        Self {
            local_rank,
            pid,
            cpus: seen.cpus.to_string(),
            threads: seen.threads,
            memory: seen.memory.clone(),
            gpus: seen.gpus.iter().map(|gpu| gpu.0).collect(),
            allocation: seen.allocation.to_string(),
            placed: seen.placed,
            role: seen.setup.placement.as_ref().and_then(|placement| placement.role.clone()),
            ..Self::default()
        }
    }
}

impl NodeReport {
    /// Completes a stored report of the first release that watched, which kept no totals.
    pub fn migrated(mut self) -> Self {
        if self.used == Used::default() {
            self.used.elapsed_ms = (self.seconds * 1e3) as u64;
            self.used.running_ms = self
                .ranks
                .iter()
                .flat_map(|rank| &rank.usage)
                .map(|usage| usage.running_ms)
                .fold(0, u64::saturating_add);
            self.used.doubts.push(Doubt::Unmeasured);
        }
        self
    }
}

pub fn has_fault(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.fault)
}
