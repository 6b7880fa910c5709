//! What a job asked Slurm for, in the flags that it used.

use serde::{Deserialize, Serialize};

/// The request comes from Slurm's own record, as that stood when the job ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRequest {
    pub nodes: usize,
    /// Whether `--nodelist` names some of the nodes.
    pub names_nodes: bool,
    /// Whether the job holds whole nodes, and whether it is known to have asked for that.
    pub is_exclusive: bool,
    pub gives_exclusive: bool,
    /// A job that gave no count has one on each node.
    pub tasks: usize,
    pub gives_tasks: bool,
    pub tasks_per_node: Option<usize>,
    pub tasks_per_gpu: Option<usize>,
    /// All that Slurm gave the job.
    pub job_cpus: usize,
    pub cpus: Amount,
    /// In MiB. `None` is all of a node's memory, or no limit.
    pub memory: Option<Amount>,
    /// `None` also for GPUs of several types, and for those that were asked for each socket.
    pub gpus: Option<GpuRequest>,
    /// The value of the job's `--tres-per-task`, which then has its CPUs or its GPUs.
    pub tres_per_task: Option<String>,
    /// The CPUs that Slurm gives each node at least. It raises them where the memory exceeds `MaxMemPerCPU`.
    pub least_node_cpus: usize,
    /// What the job holds on its first node. The memory is set only for a job without a flag for that.
    pub node_mib: Option<u64>,
    pub node_cpus: usize,
    pub node_gpus: usize,
    /// `--time`, `--time-min`, and how long before the end `--signal` warns.
    pub minutes: Option<u64>,
    pub least_minutes: u64,
    pub warning_seconds: Option<u64>,
}

/// So much for each of something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Amount {
    pub count: u64,
    pub per: Per,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    #[default]
    Task,
    Cpu,
    Gpu,
    Node,
    Job,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuRequest {
    pub amount: Amount,
    /// The flag up to its count, with the GPUs' type and any other resource: `--gres=nic:1,gpu:a100:`.
    pub flag: String,
}

/// What one node of a job has.
#[derive(Clone, Copy)]
pub struct NodeShare {
    pub tasks: u64,
    pub gpus: u64,
    pub cpus: u64,
}

impl NodeShare {
    /// How often the node has an amount that is given `per` something.
    pub fn count(self, per: Per) -> u64 {
        match per {
            Per::Task => self.tasks.max(1),
            Per::Cpu => self.cpus.max(1),
            Per::Gpu => self.gpus.max(1),
            Per::Node | Per::Job => 1,
        }
    }
}

pub fn time_flag(minutes: u64) -> String {
    format!("--time={}:{:02}:00", minutes / 60, minutes % 60)
}

impl JobRequest {
    /// What the flags give a node with so many tasks.
    pub fn share(&self, tasks: u64) -> NodeShare {
        let (nodes, Amount { count, per }) = (self.nodes.max(1) as u64, self.gpu_amount());
        let mut share = NodeShare { tasks: tasks.max(1), gpus: 0, cpus: self.job_cpus as u64 / nodes };
        share.gpus = match per {
            Per::Job => count.div_ceil(nodes).max(count.min(self.node_gpus as u64)),
            _ => count.saturating_mul(share.count(per)),
        };
        if !self.is_exclusive {
            share.cpus = self.cpus.count.saturating_mul(share.count(self.cpus.per));
        }
        share
    }

    pub fn fullest_node(&self) -> NodeShare {
        self.share(self.tasks.div_ceil(self.nodes.max(1)) as u64)
    }

    /// The tasks that the job's first `nodes` nodes held. Slurm may fill the first node before the others.
    pub fn tasks_on(&self, nodes: u64) -> u64 {
        let (all_nodes, tasks) = (self.nodes.max(1) as u64, self.tasks as u64);
        let is_filled = nodes == 1 && self.cpus.per == Per::Task && self.tasks_per_node.is_none() && !self.is_exclusive;
        let on_first = if is_filled { self.node_cpus as u64 / self.cpus.count.max(1) } else { 0 };
        tasks.saturating_mul(nodes).div_ceil(all_nodes).max(on_first.min(tasks.saturating_sub(all_nodes - 1)))
    }

    /// A job whose flag for GPUs is unknown counts as having asked for those of its first node.
    pub fn gpu_amount(&self) -> Amount {
        self.gpus.as_ref().map_or(Amount { count: self.node_gpus as u64, per: Per::Node }, |gpus| gpus.amount)
    }

    pub fn gpus_flag(&self, count: u64) -> Option<String> {
        Some(format!("{}{count}", self.gpus.as_ref()?.flag))
    }

    pub fn memory_per(&self) -> Per {
        self.memory.map_or(Per::Node, |memory| memory.per)
    }

    /// The time limit, up to the warning of `--signal`.
    pub fn usable_ms(&self) -> u64 {
        let seconds = self.minutes.map_or(u64::MAX, |minutes| minutes.saturating_mul(60));
        // A warning that is due before the start cannot be the end of the job's time.
        let before_warning = seconds.checked_sub(self.warning_seconds.unwrap_or(0)).filter(|&left| left > 0);
        before_warning.unwrap_or(seconds).saturating_mul(1000)
    }

    /// Moves the counts of `--cpus-per-task` and `--gpus-per-task` into the job's `--tres-per-task`, if that has them.
    /// Slurm refuses a job that gives a count in both.
    pub fn in_own_words(&self, mut flags: Vec<String>) -> Vec<String> {
        let Some(list) = &self.tres_per_task else { return flags };
        let (mut entries, count) = (Vec::from_iter(list.split(',').map(String::from)), flags.len());
        for (name, flag) in [("cpu", "--cpus-per-task="), ("gres/gpu", "--gpus-per-task=")] {
            let entry = entries.iter_mut().find(|entry| entry.split([':', '=']).next() == Some(name));
            if let (Some(entry), Some(place)) = (entry, flags.iter().position(|own| own.starts_with(flag))) {
                let value = format!("{name}:{}", &flags.remove(place)[flag.len()..]);
                *entry = value.rsplit_once(':').map(|(name, count)| format!("{name}={count}")).unwrap_or_default();
            }
        }
        if flags.len() < count {
            flags.push(format!("--tres-per-task={}", entries.join(",")));
        }
        flags
    }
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
