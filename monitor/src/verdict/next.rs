//! What to ask for next time: the flags that follow from a job's sizing.

use cpu_config::faults::Fault;
use serde::Serialize;

use super::edits;
use super::sizing::{PastJob, Sizing};
use crate::report::{Amount, Finding, GpuRequest, JobName, JobRequest, Needs, Per, Used, WithheldReason, time_flag};

/// Each figure is `None` where the run does not show it. The memory and the GPUs are those of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct NextRequest {
    pub cpus_per_task: Option<usize>,
    pub mem_mib: Option<u64>,
    pub minutes: Option<u64>,
    pub gpus: Option<usize>,
    /// Flags that can follow the job's own flags. There are none if those are not known.
    pub flags: Vec<String>,
    /// What the flags cannot do, a sentence each.
    pub edits: Vec<String>,
    /// The CPUs and the memory as in the flags.
    #[serde(skip)]
    pub cpus: Option<Amount>,
    #[serde(skip)]
    pub memory: Option<Amount>,
}

/// All that the next request depends on, of what a job used.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub elapsed_ms: u64,
    pub cpus_per_task: usize,
    pub gpus: Option<usize>,
    pub doubts: Vec<WithheldReason>,
    pub needs: Needs,
    /// Whether a GPU waited for work.
    pub has_idle_gpu: bool,
}

/// What a request is made for.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    /// What the job asked for, if Slurm has said.
    pub had: Option<&'a JobRequest>,
    pub is_in_job: bool,
    /// Whether the whole batch script was watched, and not only a step or a command.
    pub is_script: bool,
}

impl<'a> Occasion<'a> {
    pub fn of(job: Option<&JobName>, had: Option<&'a JobRequest>) -> Self {
        Self { had, is_in_job: job.is_some(), is_script: job.is_some_and(|job| job.is_batch) }
    }
}

impl Demand {
    pub fn of(Used { elapsed_ms, cpus_per_task, gpus, doubts, needs, .. }: Used, findings: &[Finding]) -> Self {
        let has_idle_gpu = findings.iter().any(|found| found.kind == Fault::IdleGpu);
        Self { elapsed_ms, cpus_per_task, gpus, doubts, needs, has_idle_gpu }
    }
}

impl NextRequest {
    pub fn after(demand: &Demand, occasion: Occasion<'_>) -> Self {
        if !demand.doubts.iter().all(|doubt| doubt.is_about_speed()) {
            return Self::default();
        }
        let unlimited = unlimited(demand);
        let (had, is_timed) = (occasion.had.unwrap_or(&unlimited), demand.doubts.is_empty());
        let job = PastJob { demand, needs: &demand.needs, had, is_script: occasion.is_script };
        let sizing @ Sizing { cpus, memory, time, fullest_node, .. } = &job.sizing();
        let has_cpus_flag = !had.is_exclusive && (is_timed && !demand.has_idle_gpu || occasion.had.is_some());
        // A job without a flag for memory keeps its node's by giving none again.
        let has_memory_flag = had.memory.is_some() || memory.kept_because.is_none();
        let memory =
            Amount { count: if has_memory_flag { memory.next() } else { memory.enough }, per: had.memory_per() };
        let mut request = Self {
            cpus_per_task: is_timed.then_some((fullest_node.cpus / fullest_node.tasks).max(1) as usize),
            mem_mib: Some(memory.memory_on(fullest_node.cpus, fullest_node.gpus.max(1))),
            minutes: is_timed.then_some(time.next()),
            gpus: demand.gpus,
            cpus: has_cpus_flag.then_some(Amount { count: cpus.next(), ..had.cpus }),
            // Under `MaxMemPerCPU` the record has less memory for more CPUs, so one line without the other changes the job.
            memory: (has_memory_flag && !(had.is_exclusive && memory.per == Per::Cpu)).then_some(memory),
            ..Self::default()
        };
        if occasion.had.is_some() || !occasion.is_in_job {
            let mut flags = shape_flags(&job, sizing);
            flags.extend(request.cpus.map(Amount::cpus_flag));
            flags.extend(request.memory.map(Amount::memory_flag));
            // The line would undo the advice to take an unused GPU out.
            if demand.gpus != Some(0) || sizing.gpus.next() < had.gpu_amount().count {
                flags.extend(had.gpus_flag(sizing.gpus.next()));
            }
            flags.extend(request.minutes.map(time_flag));
            (request.flags, request.edits) = (had.in_own_words(flags), edits::of(&job, sizing));
        }
        request
    }

    /// The lines of a job script.
    pub fn sbatch_lines(&self) -> String {
        self.flags.iter().map(|flag| format!("#SBATCH {flag}\n")).collect()
    }
}

/// The next job runs the same ranks, and Slurm is left as little choice as it had.
fn shape_flags(job: &PastJob<'_>, Sizing { nodes, tasks, fullest_node, is_even, .. }: &Sizing) -> Vec<String> {
    let mut flags = vec![format!("--nodes={}", nodes.next())];
    // Where the job gave no count of tasks, a count would change mpirun's ranks.
    let may_change_ranks = job.has_own_count() || job.had.is_exclusive && job.has_launcher();
    let must_replace_count = tasks.kept_because.is_none() && (job.had.gives_tasks || tasks.had > nodes.had);
    if job.had.tasks_per_gpu.is_none() && (!may_change_ranks || must_replace_count) {
        flags.push(format!("--ntasks={}", tasks.next()));
        if *is_even && (nodes.next() > 1 || job.had.tasks_per_node.is_some()) {
            flags.push(format!("--ntasks-per-node={}", fullest_node.tasks));
        }
    }
    flags
}

/// Stands for the request of a command that ran in no job: a task for each rank, the CPUs that it used, and no limit.
fn unlimited(Demand { needs, gpus, cpus_per_task, .. }: &Demand) -> JobRequest {
    let gpus = gpus.filter(|&gpus| gpus > 0).map(|gpus| GpuRequest {
        amount: Amount { count: gpus as u64, per: Per::Node },
        flag: "--gpus-per-node=".into(),
    });
    let (nodes, count) =
        (needs.nodes.max(1), needs.node_cpus.div_ceil(needs.node_ranks.max(1)).max(*cpus_per_task).max(1));
    let (tasks, cpus) = (needs.job_ranks.max(nodes), Amount { count: count as u64, per: Per::Task });
    JobRequest { nodes, tasks, job_cpus: tasks.saturating_mul(count), cpus, gpus, ..JobRequest::default() }
}
