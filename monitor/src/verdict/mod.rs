//! One verdict from all the reports of a job: those of its nodes, its steps and its tasks. Pure.

mod edits;
pub mod next;
mod parts;
mod sizing;
mod totals;

use std::collections::BTreeSet;

use cpu_config::faults::Fault;
use cpu_config::wording::{count, listed};
use itertools::Itertools;
use next::{Demand, NextRequest, Occasion};
pub use parts::{condensed, current};
use serde::Serialize;

use crate::findings::advice::Advice;
use crate::findings::outcome::Outcome;
use crate::findings::time;
use crate::report::{
    Finding, JobName, JobRequest, Needs, NodeAllocation, NodeReport, Per, ProgramUsage, Used, WithheldReason,
};

/// An MPI launcher's daemon that starts no rank uses less than this.
const DAEMON_MS: u64 = 1000;

/// What a job used, and what it should ask for next time. A command outside any job has one too.
#[derive(Clone, Debug)]
pub struct JobVerdict {
    /// The job's `unseen_nodes` are those that may have worked.
    pub job: Option<JobName>,
    /// The nodes that have reported, and those that are known to have run nothing.
    pub nodes: Vec<String>,
    pub idle_nodes: Vec<String>,
    /// The status of the batch script, or else the worst of the commands'.
    pub status: Option<i32>,
    /// Set if the job has not ended: the time by which a later report will have come.
    pub due_ms: Option<u64>,
    pub asked: JobAllocation,
    pub requested: Option<JobRequest>,
    pub used: Used,
    /// The GPUs in use on all nodes. `used` has those of the node with the most.
    pub all_used_gpus: Option<usize>,
    pub findings: Vec<Finding>,
    /// The busiest first.
    pub programs: Vec<ProgramUsage>,
    /// The demand also covers the runs before a requeue.
    pub demand: Demand,
    pub request: NextRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Ended,
    /// The job's watcher has fallen silent.
    Lost,
}

/// What a job has: the CPUs and GPUs of all its nodes, and the rest as on the first.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobAllocation {
    #[serde(rename = "cpus")]
    pub all_cpus: Option<usize>,
    #[serde(skip)]
    pub all_gpus: Option<usize>,
    #[serde(flatten)]
    pub first_node: NodeAllocation,
}

impl NodeReport {
    /// One line, which also has the `request` that follows from this report alone.
    pub fn to_json(&self) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            report: &'a NodeReport,
            request: NextRequest,
        }
        serde_json::to_string(&Line { report: self, request: JobVerdict::of(self, &[]).request })
    }
}

impl JobVerdict {
    pub fn of(first: &NodeReport, others: &[NodeReport]) -> Self {
        let reports = [first].into_iter().chain(others).collect_vec();
        let all = current(reports.iter().copied());
        let script = all.first().copied().filter(|part| part.is_script());
        let requested = all.iter().find_map(|part| part.requested.clone());
        let deciding = if script.is_some() { &all[..1] } else { &all };
        let (mut job, mut used) = (totals::job(&all), totals::used(&all, requested.as_ref()));

        let missing_steps = used.steps.unseen(script.is_some());
        let has_steps = script.is_some() || used.steps.launched > 0;
        used.unseen_steps = if has_steps { missing_steps } else { 0 };
        let seen: BTreeSet<&str> = all.iter().map(|part| part.node()).collect();
        let mut unseen = job.as_ref().map(|job| job.unseen_nodes.clone()).unwrap_or_default();
        unseen.retain(|node| !seen.contains(node.as_str()));
        let has_script_ended = script.is_some() && all.iter().all(|part| part.status.is_some());
        let mut idle_nodes = Vec::new();
        if has_script_ended && requested.is_some() && missing_steps == 0 && !used.steps.has_remote_shell {
            let working: BTreeSet<&str> = all.iter().filter(|part| has_worked(part)).map(|part| part.node()).collect();
            idle_nodes.extend(seen.difference(&working).map(|&node| node.to_owned()));
            idle_nodes.append(&mut unseen);
            used.needs.nodes = working.len();
        }

        used.doubts.retain(|doubt| ![WithheldReason::UnseenNodes, WithheldReason::UnseenSteps].contains(doubt));
        let mut killed = all.iter().filter(|part| part.used.doubts.contains(&WithheldReason::Killed));
        if killed.all(|part| has_outlived(part, script)) {
            used.doubts.retain(|doubt| *doubt != WithheldReason::Killed);
        }
        if !unseen.is_empty() {
            used.doubts.push(WithheldReason::UnseenNodes);
        }
        if missing_steps > 0 {
            used.doubts.push(if has_steps { WithheldReason::UnseenSteps } else { WithheldReason::UnseenTasks });
        }
        used.doubts.sort();
        used.doubts.dedup();
        if let Some(job) = &mut job {
            job.unseen_nodes = unseen;
        }
        if let (Some(script), Some(requested)) = (script, &requested) {
            hold_all_nodes(&mut used, script, requested);
        }

        let mut findings = totals::findings(&all);
        if !used.doubts.iter().any(|doubt| GAPS.contains(doubt)) {
            findings.retain(|found| found.kind != Fault::Unseen);
        }
        findings.extend(idle(&idle_nodes, &used));
        if has_script_ended {
            findings.extend(unreported(missing_steps));
        }
        let demand = with_earlier_runs(
            Demand::of(used.clone(), &findings),
            &parts::before_requeue(&reports),
            requested.as_ref(),
        );
        let (status, end_ms) = (totals::status(deciding), deciding.iter().map(|part| part.end_ms()).max().unwrap_or(0));
        let outcome = Outcome::new(&used, status, job.as_ref().map(|job| job.id), end_ms);
        let (teams, failures) = (all.iter().flat_map(|part| &part.teams), all.iter().flat_map(|part| &part.failures));
        let findings = time::joined(findings, time::findings(&used, teams, failures, &outcome));
        Self {
            request: NextRequest::after(&demand, Occasion::of(job.as_ref(), requested.as_ref())),
            job,
            nodes: seen.into_iter().map(str::to_owned).collect(),
            status,
            due_ms: deciding.iter().filter_map(|part| part.due_ms).max(),
            asked: allocation(&all, script.and(requested.as_ref())),
            findings,
            programs: totals::programs(&all),
            all_used_gpus: used.gpus.map(|_| totals::all_gpus(&all)),
            idle_nodes,
            requested,
            used,
            demand,
        }
    }

    pub fn state(&self, now_ms: u64) -> State {
        match self.due_ms {
            None => State::Ended,
            Some(due_ms) if now_ms <= due_ms => State::Running,
            Some(_) => State::Lost,
        }
    }

    /// Whether it, or one of its steps, has ended with an error or a signal.
    pub fn has_failed(&self) -> bool {
        self.status.is_some_and(|status| status != 0) || self.used.doubts.contains(&WithheldReason::Failed)
    }

    /// Whether every step that is known of has ended and reported.
    pub fn is_whole(&self) -> bool {
        !self.used.doubts.iter().any(|doubt| {
            [WithheldReason::UnseenSteps, WithheldReason::UnseenTasks, WithheldReason::Unfinished].contains(doubt)
        })
    }
}

const GAPS: [WithheldReason; 3] =
    [WithheldReason::UnseenSteps, WithheldReason::UnseenTime, WithheldReason::UnseenWaiting];

/// Slurm kills the steps that still run when their script has ended well, as a server's does. That is no failure.
fn has_outlived(part: &NodeReport, script: Option<&NodeReport>) -> bool {
    !part.is_script() && script.is_some_and(|script| script.status == Some(0) && part.end_ms() >= script.end_ms())
}

fn has_worked(part: &NodeReport) -> bool {
    part.is_script() || part.used.needs.node_ranks > 0 || part.used.running_ms >= DAEMON_MS
}

/// A job that was requeued may have gone on from a checkpoint, and the next job does the work of all its runs.
fn with_earlier_runs(mut demand: Demand, earlier: &[&NodeReport], requested: Option<&JobRequest>) -> Demand {
    if !earlier.is_empty() {
        let before = totals::used(earlier, requested);
        let runs_ms = earlier.iter().filter(|part| part.is_script()).map(|part| part.used.elapsed_ms);
        demand.elapsed_ms = runs_ms.fold(demand.elapsed_ms, u64::saturating_add);
        demand.cpus_per_task = demand.cpus_per_task.max(before.cpus_per_task);
        demand.gpus = demand.gpus.map(|gpus| gpus.max(before.gpus.unwrap_or(0)));
        // Each run may have had other nodes.
        demand.needs = demand.needs.or(&Needs { nodes: 0, job_ranks: 0, ..before.needs });
    }
    demand
}

/// A batch job holds all its nodes for as long as its script runs, whether or not they have a step.
fn hold_all_nodes(used: &mut Used, script: &NodeReport, requested: &JobRequest) {
    let times = |held_ms: u64, all: usize, own: usize| (held_ms as f64 * all as f64 / own.max(1) as f64) as u64;
    // Only the script's node knows for how long the job was suspended.
    used.elapsed_ms = script.used.elapsed_ms;
    if requested.nodes > 1 {
        used.core_ms = used.core_ms.max(times(script.used.core_ms, requested.job_cpus, requested.node_cpus));
        used.gpu_ms = used.gpu_ms.max(times(used.elapsed_ms, job_gpus(requested), 1));
    }
}

fn job_gpus(requested: &JobRequest) -> usize {
    match &requested.gpus {
        Some(gpus) if gpus.amount.per == Per::Job => gpus.amount.count as usize,
        _ => requested.node_gpus.saturating_mul(requested.nodes),
    }
}

fn idle(nodes: &[String], used: &Used) -> Option<Finding> {
    let problem = format!("{} of the job ran nothing: {}", count(nodes.len(), "node"), listed(nodes));
    let how = if used.needs.job_ranks == 0 {
        "a script runs only on its first node, so start the program with srun or mpirun"
    } else {
        "start ranks on all of them"
    };
    let fix = format!("{how}, or ask for {}", count(used.needs.nodes, "node"));
    (!nodes.is_empty()).then(|| Advice::plain(fix).finding(Fault::IdleNode, true, problem))
}

fn unreported(steps: usize) -> Option<Finding> {
    let problem = format!("{} did not report in full, so the figures leave that out", count(steps, "step"));
    let fix = "a step reports unless it says --cpu-config=off, or cannot write where the first node reads";
    (steps > 0).then(|| Advice::plain(fix).finding(Fault::Unseen, false, problem))
}

fn allocation(parts: &[&NodeReport], requested: Option<&JobRequest>) -> JobAllocation {
    let seen = |amount: fn(&NodeAllocation) -> Option<usize>| {
        let amounts = parts.iter().filter_map(|part| Some((part.node(), amount(part.asked.as_ref()?)?)));
        amounts.into_grouping_map().max().into_values().reduce(usize::saturating_add)
    };
    let minutes = parts.iter().find_map(|part| part.asked.as_ref()?.minutes);
    JobAllocation {
        all_cpus: seen(|node| node.cpus).max(requested.map(|requested| requested.job_cpus)),
        all_gpus: seen(|node| node.gpus).max(requested.map(job_gpus).filter(|&gpus| gpus > 0)),
        first_node: NodeAllocation { cpus: None, minutes, ..parts[0].asked.clone().unwrap_or_default() },
    }
}
