//! The report that `check` and `watch` write for a node, and that `summary` reads. docs/watch.md lists its fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Asked, AuditedRank, JobName, NextRequest, Observation, ProgramUsage, Timeline, Usage, Used};
use crate::faults::Fault;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub host: String,
    /// How long it was watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    pub ranks: Vec<RankReport>,
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    /// The command's, as a shell gives it.
    #[serde(default)]
    pub status: Option<i32>,
    #[serde(default)]
    pub job: Option<JobName>,
    #[serde(default)]
    pub asked: Option<Asked>,
    #[serde(default)]
    pub used: Option<Used>,
    /// The busiest first.
    #[serde(default)]
    pub programs: Vec<ProgramUsage>,
    #[serde(default)]
    pub request: NextRequest,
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

impl Report {
    /// Fields may be added; those that are here keep their meaning.
    pub const SCHEMA: u32 = 1;

    pub(super) fn new(ranks: &[AuditedRank], findings: Vec<Finding>) -> Self {
        let row = |rank: &AuditedRank| RankReport {
            program: rank.program.as_deref().map(str::to_owned),
            usage: rank.usage.clone(),
            ..RankReport::of(rank.number, rank.pid, &rank.observation)
        };
        Self { schema: Self::SCHEMA, ranks: ranks.iter().map(row).collect(), findings, ..Self::default() }
    }

    pub fn has_fault(&self) -> bool {
        self.findings.iter().any(|finding| finding.fault)
    }
}
