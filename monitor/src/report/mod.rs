//! What `check` and `watch` write for a node, and what `summary` reads. docs/watch.md lists the fields.

mod failure;
mod finding;
mod request;
mod span;
mod spent;
mod team;
mod timeline;
mod usage;
mod used;

pub use failure::*;
pub use finding::*;
pub use request::*;
use serde::{Deserialize, Serialize};
pub use span::Span;
pub use spent::*;
pub use team::*;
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
    /// How long the command was watched.
    pub seconds: f64,
    pub ranks: Vec<RankReport>,
    pub findings: Vec<Finding>,
    pub timeline: Timeline,
    /// The command's exit status, as a shell gives it.
    pub status: Option<i32>,
    /// Set while the command is still being watched: the time, since 1970, by which a later report will have replaced
    /// this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_ms: Option<u64>,
    pub job: Option<JobName>,
    pub asked: Option<NodeAllocation>,
    /// Only the job's first node asks Slurm for the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested: Option<JobRequest>,
    #[serde(default)]
    pub used: Used,
    /// The busiest first.
    #[serde(default)]
    pub programs: Vec<ProgramUsage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teams: Vec<Team>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedLaunch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankReport {
    pub local_rank: usize,
    /// Its number among the ranks of all nodes, if it is one of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    pub pid: u32,
    pub cpus: String,
    /// `OMP_NUM_THREADS`, if it is set.
    pub threads: Option<usize>,
    pub memory: String,
    pub gpus: Vec<usize>,
    /// The addresses that the vendor's runtime shows the rank, in the runtime's order. Only a rank of `launch check`
    /// asks.
    pub runtime_gpus: Option<Vec<String>>,
    /// Whether the rank is a client of MPS, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mps: Option<bool>,
    pub allocation: String,
    pub placed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The rank's busiest program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl RankReport {
    /// The number by which findings name it.
    pub fn number(&self) -> usize {
        self.rank.unwrap_or(self.local_rank)
    }

    pub fn of(local_rank: usize, pid: u32, seen: &Observation) -> Self {
        Self {
            local_rank,
            rank: seen.setup.among_several().map(|world| world.rank),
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
    /// Completes a stored report of an earlier release. The first kept no totals, and the second no needs and no request.
    pub fn migrated(mut self) -> Self {
        for team in &mut self.teams {
            team.migrate();
        }
        if self.used == Used::default() {
            self.used.elapsed_ms = (self.seconds * 1e3) as u64;
            self.used.running_ms = self
                .ranks
                .iter()
                .flat_map(|rank| &rank.usage)
                .map(|usage| usage.running_ms)
                .fold(0, u64::saturating_add);
            self.used.doubts.push(WithheldReason::Unmeasured);
        }
        if self.used.needs == Needs::default() {
            let Used { tasks, cpus_per_task, peak_kibibytes, .. } = self.used;
            let ranks = if tasks > 1 || self.job.as_ref().is_some_and(|job| job.step.is_some()) { tasks } else { 0 };
            let node_cpus = tasks.saturating_mul(cpus_per_task);
            let needs = Needs { nodes: 1, job_ranks: ranks, node_ranks: ranks, node_cpus, ..Needs::default() };
            self.used.needs = Needs { node_kibibytes: peak_kibibytes, rank_kibibytes: peak_kibibytes, ..needs };
            self.requested = self.plain_request();
            let nodes = self.job.as_ref().filter(|job| job.step.is_some()).map(|job| job.unseen_nodes.len() + 1);
            let part = tasks as f64 / self.asked.as_ref().and_then(|asked| asked.tasks).unwrap_or(tasks).max(1) as f64;
            let seen = nodes.map_or(0.0, |nodes| part / nodes as f64);
            self.used.steps = Steps { launched: self.used.unseen_steps, seen, ..Steps::default() };
        }
        self
    }

    /// The variables of a job show its flags only if it has one task, gave `--cpus-per-task`, and has no GPU.
    fn plain_request(&self) -> Option<JobRequest> {
        let (job, asked) = (self.job.as_ref()?, self.asked.as_ref()?);
        let (cpus, job_cpus) = (asked.cpus_per_task?, asked.cpus?);
        let (per, parts) = if asked.is_mem_per_cpu { (Per::Cpu, job_cpus.max(1) as u64) } else { (Per::Node, 1) };
        (job.unseen_nodes.is_empty() && asked.gpus.is_none() && job_cpus / 2 < cpus).then(|| JobRequest {
            nodes: 1,
            tasks: 1,
            job_cpus,
            cpus: Amount { count: cpus as u64, per: Per::Task },
            memory: asked.mem_mib.map(|size| Amount { count: size / parts, per }),
            minutes: asked.minutes,
            ..JobRequest::default()
        })
    }
}

impl NodeReport {
    pub fn node(&self) -> &str {
        self.job.as_ref().and_then(|job| job.node.as_deref()).unwrap_or(&self.host)
    }

    pub fn step(&self) -> Option<u32> {
        self.job.as_ref()?.step
    }

    pub fn is_script(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.is_batch)
    }

    /// The time for which the command was watched, suspensions too.
    pub fn length_ms(&self) -> u64 {
        self.used.elapsed_ms.max((self.seconds * 1e3 - 50.0) as u64)
    }

    /// The report without what it has for each rank and each CPU.
    pub fn without_details(mut self) -> Self {
        (self.ranks, self.timeline.cpus) = Default::default();
        self
    }

    pub fn end_ms(&self) -> u64 {
        self.used.started_ms.saturating_add(self.length_ms())
    }
}
