//! What a job asked for, what it used, and what to ask for next time.

mod combine;
mod request;
mod used;

pub use request::{Doubt, NextRequest};
use serde::{Deserialize, Serialize};
pub(super) use used::add_to;

/// A job of the scheduler's, or one of its steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobName {
    pub id: u32,
    /// `None` for the batch script.
    pub step: Option<u32>,
    pub name: Option<String>,
    pub array_id: Option<u32>,
    pub array_task: Option<u32>,
    pub user: Option<String>,
    /// The scheduler's name for the node of this report.
    pub node: Option<String>,
    /// The nodes of the job or step that it did not see.
    pub unseen_nodes: Vec<String>,
    /// Whether the report is on the whole batch script, with the job's steps on this node.
    pub is_batch: bool,
}

/// What the job has on this node. `None` is no limit, or one that is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Asked {
    pub cpus: Option<usize>,
    pub cpus_per_task: Option<usize>,
    pub tasks: Option<usize>,
    pub mem_mib: Option<u64>,
    /// Whether the job gave its memory for each CPU, and so cannot give it for the node as well.
    pub is_mem_per_cpu: bool,
    pub minutes: Option<u64>,
    pub gpus: Option<usize>,
}

/// What the watched processes used together. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    /// Since 1970.
    pub started_ms: u64,
    pub elapsed_ms: u64,
    pub running_ms: u64,
    /// The cores that they held, times the time.
    pub core_ms: u64,
    /// The CPUs that their busy phases need: all together, and for one task as the scheduler counts CPUs.
    pub busy_cpus: usize,
    pub cpus_per_task: usize,
    /// How many of the job's tasks they were.
    pub tasks: usize,
    /// Whether ranks may have spun while they waited for each other, which counts as running.
    pub may_spin: bool,
    pub peak_kibibytes: u64,
    /// Whether part of that was not measured, and errs upward.
    pub is_peak_estimated: bool,
    /// The GPUs that they held, times the time, and the part of that in which those were busy.
    pub gpu_ms: u64,
    pub gpu_busy_ms: Option<u64>,
    /// How many GPUs they used, and the most memory on any one.
    pub gpus: Option<usize>,
    pub gpu_peak_kibibytes: Option<u64>,
    /// How many steps were started and not seen.
    pub unseen_steps: usize,
    /// Why the run does not show what to ask for.
    pub doubts: Vec<Doubt>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramUsage {
    pub name: String,
    pub running_ms: u64,
    /// `None` if no sample saw any of its memory.
    pub peak_kibibytes: Option<u64>,
}

/// What the scheduler says of the watched command.
#[derive(Clone, Debug, Default)]
pub struct Booked {
    pub job: Option<JobName>,
    pub asked: Asked,
    /// When the watching began and when the job's time is up, in milliseconds since 1970.
    pub started_ms: u64,
    pub deadline_ms: Option<u64>,
}
