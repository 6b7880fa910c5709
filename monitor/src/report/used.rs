//! A report's job, what that has on the node, and what it used.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Division, Spent};

/// A shorter run is mostly its start-up.
pub const SHORTEST_MS: u64 = 3000;

/// A job of the scheduler's, or one of its steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobName {
    pub id: u32,
    /// `None` for the batch script.
    pub step: Option<u32>,
    pub name: Option<String>,
    /// The rule of Snakemake's that it runs, once Slurm's record has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub array_id: Option<u32>,
    pub array_task: Option<u32>,
    /// How many tasks its array has.
    pub array_tasks: Option<usize>,
    /// How often it had been requeued before this run.
    #[serde(skip_serializing_if = "is_zero")]
    pub restarts: u32,
    pub user: Option<String>,
    pub cluster: Option<String>,
    /// The scheduler's name for the node of this report.
    pub node: Option<String>,
    /// The nodes of the job or step that it did not see. Only the report of the first node lists them.
    pub unseen_nodes: Vec<String>,
    /// Whether the report is on the whole batch script, with the job's steps on this node.
    pub is_batch: bool,
    /// Whether the report stands for all the steps that ran on its node in its time.
    pub is_folded: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl JobName {
    /// "4711", "4711.0", "4700_3", as Slurm writes them.
    pub fn slurm_id(&self) -> String {
        let of_array = self.array_id.zip(self.array_task);
        let id = of_array.map_or(self.id.to_string(), |(array, task)| format!("{array}_{task}"));
        self.step.map_or(id.clone(), |step| format!("{id}.{step}"))
    }

    /// Nextflow names a job `nf-PROCESS_(TAG)`.
    pub fn process(&self) -> Option<&str> {
        let name = self.name.as_deref()?.strip_prefix("nf-")?;
        name.split("_(").next()
    }

    /// Snakemake's names for its jobs say nothing.
    pub fn title(&self) -> Option<&str> {
        self.rule.as_deref().or(self.name.as_deref())
    }

    /// What the job has in common with the jobs that should ask for the same: its rule, its process, or else its name.
    pub fn kind(&self) -> Option<&str> {
        self.rule.as_deref().or(self.process()).or(self.name.as_deref())
    }
}

/// What the job has on this node. `None` is no limit, or one that is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAllocation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<usize>,
    pub cpus_per_task: Option<usize>,
    pub tasks: Option<usize>,
    pub mem_mib: Option<u64>,
    /// Whether the job gave its memory for each CPU, and so cannot give it for the node as well.
    pub is_mem_per_cpu: bool,
    pub minutes: Option<u64>,
    pub gpus: Option<usize>,
}

/// What some watched processes used together. Times are in milliseconds, and are sums over all their nodes. Memory, tasks
/// and GPUs are those of the node that had the most.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    /// Since 1970.
    pub started_ms: u64,
    pub elapsed_ms: u64,
    pub running_ms: u64,
    pub spent: Spent,
    /// The time for which other processes kept their threads waiting.
    pub starved_ms: u64,
    /// The cores that they held, times the time.
    pub core_ms: u64,
    /// The CPUs that their busy phases need: all together, and for the busiest rank as the scheduler counts CPUs.
    pub busy_cpus: usize,
    pub cpus_per_task: usize,
    /// How many of the job's tasks they were.
    pub tasks: usize,
    /// Whether ranks may have spun while they waited for each other, which counts as running.
    pub may_spin: bool,
    pub peak_kibibytes: u64,
    /// Whether part of that was not measured.
    pub is_peak_estimated: bool,
    /// The most that they had resident of the files that they mapped, and the most that the kernel held for them.
    pub mapped_kibibytes: u64,
    pub kernel_kibibytes: u64,
    /// The GPUs that they held, times the time, and the part of that in which those were busy.
    pub gpu_ms: u64,
    pub gpu_busy_ms: Option<u64>,
    /// How many GPUs they used, and the most memory on any one.
    pub gpus: Option<usize>,
    pub gpu_peak_kibibytes: Option<u64>,
    /// How many steps were started and not seen.
    pub unseen_steps: usize,
    pub steps: Steps,
    /// Why the run does not show what to ask for.
    pub doubts: Vec<WithheldReason>,
    pub needs: Needs,
    /// Whether Slurm ended the run, on request or at a limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_cancelled: bool,
    /// The time, since 1970, after which they are known to have done no work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worked_until_ms: Option<u64>,
}

impl Used {
    pub fn average_cpus(&self) -> f64 {
        self.running_ms as f64 / self.elapsed_ms.max(1) as f64
    }

    /// Whether some of the job's work may not have been seen.
    pub fn has_gaps(&self) -> bool {
        use WithheldReason::{UnseenNodes, UnseenSteps, UnseenTasks, UnseenTime, UnseenWaiting};
        self.doubts
            .iter()
            .any(|doubt| [UnseenNodes, UnseenSteps, UnseenTasks, UnseenTime, UnseenWaiting].contains(doubt))
    }

    pub fn division(&self) -> Division {
        self.spent.divide(self.core_ms, self.running_ms, self.starved_ms)
    }
}

/// What tells whether all of a job's steps have reported, from all their nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steps {
    /// How many sruns were seen.
    pub launched: usize,
    /// How many steps were seen. Each task counts as its part of its step.
    pub seen: f64,
    /// The lowest and the highest of their ids, which Slurm hands out in turn.
    pub ids: Option<[u32; 2]>,
    /// Whether the script may have reached other nodes without a step, as with ssh.
    pub has_remote_shell: bool,
}

impl Steps {
    pub fn and(self, other: Self) -> Self {
        Self {
            launched: self.launched.saturating_add(other.launched),
            seen: self.seen + other.seen,
            ids: self.ids.into_iter().chain(other.ids).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]),
            has_remote_shell: self.has_remote_shell || other.has_remote_shell,
        }
    }

    /// The steps of which some task or all are missing. Only a script's steps are all meant to report.
    pub fn unseen(self, is_script: bool) -> usize {
        // Less than the part of any one task.
        const ROUNDING: f64 = 1e-8;
        let numbered = match self.ids {
            Some([first, last]) if is_script => last.saturating_sub(first) as usize + 1,
            _ => 0,
        };
        let all = (self.launched.max(numbered) as f64).max((self.seen - ROUNDING).ceil());
        (all - self.seen - ROUNDING).ceil() as usize
    }
}

/// What the next job must have room for. A figure of a node or a rank is that of the one with the most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// The nodes that were not idle.
    pub nodes: usize,
    /// The ranks of the largest launch, or 0 if no launcher ran.
    pub job_ranks: usize,
    pub node_ranks: usize,
    /// As the scheduler counts CPUs.
    pub node_cpus: usize,
    pub rank_gpus: usize,
    /// With mapped files and the kernel's memory.
    pub node_kibibytes: u64,
    pub rank_kibibytes: u64,
    /// The memory with which a node's JVMs keep the heaps that they had.
    pub java_kibibytes: u64,
    /// For a job that came close to its limit of memory: the percentage of that limit which would be enough.
    pub pressed_percent: u64,
    /// The most workers that a rank had, and for how long a rank had several. They need not have been busy.
    pub workers: usize,
    pub workers_ms: u64,
    /// What the script's own srun lines asked for, such as `--cpus-per-task=2`.
    pub step_flags: BTreeSet<String>,
    /// Whether the script names a launcher, and whether it reads the job's count of tasks.
    pub names_launcher: bool,
    pub counts_tasks: bool,
}

impl Needs {
    /// Room for either.
    pub fn or(self, other: &Self) -> Self {
        Self {
            nodes: self.nodes.max(other.nodes),
            job_ranks: self.job_ranks.max(other.job_ranks),
            node_ranks: self.node_ranks.max(other.node_ranks),
            node_cpus: self.node_cpus.max(other.node_cpus),
            rank_gpus: self.rank_gpus.max(other.rank_gpus),
            node_kibibytes: self.node_kibibytes.max(other.node_kibibytes),
            rank_kibibytes: self.rank_kibibytes.max(other.rank_kibibytes),
            java_kibibytes: self.java_kibibytes.max(other.java_kibibytes),
            pressed_percent: self.pressed_percent.max(other.pressed_percent),
            workers: self.workers.max(other.workers),
            workers_ms: self.workers_ms.max(other.workers_ms),
            step_flags: &self.step_flags | &other.step_flags,
            names_launcher: self.names_launcher || other.names_launcher,
            counts_tasks: self.counts_tasks || other.counts_tasks,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramUsage {
    pub name: String,
    pub running_ms: u64,
    /// `None` if no sample saw any of its memory.
    pub peak_kibibytes: Option<u64>,
}

/// Why a run does not show what to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WithheldReason {
    OutOfMemory,
    OutOfTime,
    Killed,
    Failed,
    /// The watching began after the start, or ended before the end.
    Unfinished,
    UnseenNodes,
    UnseenSteps,
    UnseenTasks,
    Heterogeneous,
    WaitingSteps,
    TooShort,
    /// The report is from before memory was measured.
    Unmeasured,
    /// The reasons from here on leave the memory and the GPUs beyond doubt.
    Thrashed,
    Starved,
    Misplaced,
    UnseenTime,
    UnseenWaiting,
    /// One that a later release has written.
    #[serde(other)]
    Unknown,
}

impl WithheldReason {
    /// Words that follow "because".
    pub fn reason(self) -> &'static str {
        match self {
            Self::OutOfMemory => "the job ran out of memory",
            Self::OutOfTime => "the job ran out of time",
            Self::Killed => "a signal ended the run",
            Self::Failed => "the run, or one of its steps, failed",
            Self::Unfinished => "the run was not watched from its start to its end",
            Self::UnseenNodes => "other nodes were not seen",
            Self::UnseenSteps => "some steps were not seen",
            Self::UnseenTasks => "other tasks were not seen",
            Self::Heterogeneous => "each component of a heterogeneous job has lines of its own",
            Self::WaitingSteps => "steps that were meant to run together ran in turn",
            Self::TooShort => "the run was too short",
            Self::Unmeasured => "the release that watched it did not measure memory",
            Self::Thrashed => "the job had to read its mapped files again and again",
            Self::Starved => "other processes held the job's CPUs",
            Self::Misplaced => "a fault kept the job from using its CPUs",
            Self::UnseenTime => "some of the job's CPU time was not seen",
            Self::UnseenWaiting => "this kernel does not say whether the job had to wait for its CPUs",
            Self::Unknown => "of something that a later release has noted",
        }
    }

    pub fn is_about_speed(self) -> bool {
        matches!(self, Self::Thrashed | Self::Starved | Self::Misplaced | Self::UnseenTime | Self::UnseenWaiting)
    }
}
