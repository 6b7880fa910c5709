//! What a job asked Slurm for, in the flags that it used.

use serde::{Deserialize, Serialize};

/// It comes from Slurm's own record, as that stood when the job ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRequest {
    pub nodes: usize,
    /// Whether `--nodelist` names some of them.
    pub names_nodes: bool,
    pub is_exclusive: bool,
    /// A job that gave no count has one on each node.
    pub tasks: usize,
    pub tasks_per_node: Option<usize>,
    pub tasks_per_gpu: Option<usize>,
    /// All that Slurm gave the job.
    pub job_cpus: usize,
    pub cpus: Amount,
    /// In MiB. `None` is all of a node's memory, or no limit.
    pub memory: Option<Amount>,
    /// `None` also for GPUs of several types, and for those that were asked for each socket.
    pub gpus: Option<GpuRequest>,
    /// What it holds on its first node.
    pub node_cpus: usize,
    pub node_gpus: usize,
    /// `--time`, `--time-min`, and how long before the end `--signal` warns.
    pub minutes: Option<u64>,
    pub least_minutes: u64,
    pub warning_seconds: Option<u64>,
}

/// So much for each of something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub count: u64,
    pub per: Per,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    #[default]
    Task,
    Cpu,
    Gpu,
    Node,
    Job,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuRequest {
    pub amount: Amount,
    /// The flag up to its count, with the GPUs' type and any other resource: `--gres=nic:1,gpu:a100:`.
    pub flag: String,
}

impl Amount {
    pub fn cpus_flag(self) -> String {
        format!("--cpus-per-{}={}", if self.per == Per::Gpu { "gpu" } else { "task" }, self.count)
    }

    pub fn memory_flag(self) -> String {
        let unit = match self.per {
            Per::Cpu => "-per-cpu",
            Per::Gpu => "-per-gpu",
            _ => "",
        };
        format!("--mem{unit}={}M", self.count)
    }

    /// The memory of a node that has so many CPUs and GPUs.
    pub fn memory_on(self, cpus: u64, gpus: u64) -> u64 {
        self.count.saturating_mul(match self.per {
            Per::Cpu => cpus,
            Per::Gpu => gpus,
            _ => 1,
        })
    }
}
