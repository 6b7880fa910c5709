//! What to ask for next time. Too little kills or slows the next job and too much only makes it wait, so every figure
//! is rounded up.

use serde::Serialize;

use super::sizing::Sizing;
use crate::report::{Amount, GpuRequest, JobRequest, Needs, Per, Used, WithheldReason};

/// Each figure is `None` where the run does not show it. The memory and the GPUs are those of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct NextRequest {
    pub cpus_per_task: Option<usize>,
    pub mem_mib: Option<u64>,
    pub minutes: Option<u64>,
    pub gpus: Option<usize>,
    /// They can follow the job's own flags. There are none if those are not known.
    pub flags: Vec<String>,
    /// What to change in the script itself, a sentence each.
    pub edits: Vec<String>,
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

impl NextRequest {
    pub fn after(used: &Used, occasion: Occasion<'_>) -> Self {
        if !used.doubts.iter().all(|doubt| doubt.is_about_speed()) {
            return Self::default();
        }
        let unlimited = unlimited(used);
        let sizing = Sizing::new(used, occasion.had.unwrap_or(&unlimited), occasion.is_script);
        let (flags, edits) = sizing.advice();
        let (has_flags, is_timed) = (occasion.had.is_some() || !occasion.is_in_job, used.doubts.is_empty());
        Self {
            cpus_per_task: is_timed.then(|| sizing.cpus_per_task()),
            mem_mib: Some(sizing.node_mib()),
            minutes: is_timed.then(|| sizing.minutes()),
            gpus: used.gpus,
            flags: if has_flags { flags } else { Vec::new() },
            edits: if has_flags { edits } else { Vec::new() },
        }
    }

    /// One that fits all of some jobs that asked alike, and why it is withheld, wholly or in part. Jobs that were short,
    /// that failed or that were starved count with what they did use, as long as another shows the rest.
    pub fn for_all(jobs: &[&Used], occasion: Occasion<'_>) -> (Self, Option<WithheldReason>) {
        let doubts = || jobs.iter().flat_map(|job| &job.doubts).copied();
        let is_lasting = |doubt: &WithheldReason| {
            matches!(
                doubt,
                WithheldReason::OutOfMemory
                    | WithheldReason::OutOfTime
                    | WithheldReason::UnseenNodes
                    | WithheldReason::UnseenSteps
                    | WithheldReason::UnseenTasks
            )
        };
        let best = jobs.iter().map(|job| &job.doubts).max_by_key(|doubts| (doubts.is_empty(), doubts.first()));
        let all = Used {
            elapsed_ms: jobs.iter().map(|job| job.elapsed_ms).max().unwrap_or(0),
            cpus_per_task: jobs.iter().map(|job| job.cpus_per_task).max().unwrap_or(0),
            gpus: jobs.iter().map(|job| job.gpus).reduce(|a, b| Some(a?.max(b?))).flatten(),
            doubts: doubts().filter(is_lasting).min().into_iter().chain(best.into_iter().flatten().copied()).collect(),
            needs: jobs.iter().fold(Needs::default(), |all, job| all.or(&job.needs)),
            ..Used::default()
        };
        (Self::after(&all, occasion), all.doubts.first().copied())
    }

    /// The lines of a job script.
    pub fn sbatch_lines(&self) -> String {
        self.flags.iter().map(|flag| format!("#SBATCH {flag}\n")).collect()
    }
}

/// Stands for the request of a command that ran in no job: a task for each rank, and no limit.
fn unlimited(used: &Used) -> JobRequest {
    let (nodes, plenty) = (used.needs.nodes.max(1), u32::MAX);
    let gpus = used.gpus.filter(|&gpus| gpus > 0).map(|gpus| GpuRequest {
        amount: Amount { count: gpus as u64, per: Per::Node },
        flag: "--gpus-per-node=".into(),
    });
    let (tasks, cpus) = (used.needs.job_ranks.max(nodes), Amount { count: plenty.into(), per: Per::Task });
    JobRequest { nodes, tasks, job_cpus: plenty as usize, cpus, gpus, ..JobRequest::default() }
}
