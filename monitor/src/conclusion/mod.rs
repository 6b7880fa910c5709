//! From a node's history to its report. Pure.

mod endings;
mod needs;
mod teams;
mod waiting_steps;

use cpu_config::faults::Fault;
use cpu_config::ids::CpuSet;
use cpu_config::node::{GpuIndex, Node};
use itertools::Itertools;

use crate::evidence::{AuditedRank, Gap};
use crate::findings::happened::{Run, SHORTEST_FOR_FAULT_MS, TOLERATED};
use crate::findings::outcome::Outcome;
use crate::findings::{Machine, Standard, findings, time};
use crate::history::History;
use crate::report::{Check, Finding, NodeReport, SCHEMA, SHORTEST_MS, Spent, Steps, Used, WithheldReason};
use crate::slurm::{REMOTE_SHELLS, SlurmContext};

pub fn check(machine: &Machine<'_>, ranks: &[AuditedRank], gaps: &[Gap]) -> Check {
    let findings = findings(machine, ranks, gaps, Standard::Allowed);
    Check {
        schema: SCHEMA,
        host: machine.host.into(),
        ranks: ranks.iter().map(AuditedRank::report).collect(),
        findings,
    }
}

pub fn report(machine: &Machine<'_>, history: &History, slurm: &SlurmContext) -> NodeReport {
    let (node, ranks) = (machine.node, &history.ranks(machine.node)[..]);
    let ends = [endings::out_of_memory(history, slurm), endings::out_of_time(history, slurm)].into_iter().flatten();
    let mut findings = ends.chain(findings(machine, ranks, &history.gaps(), Standard::Happened)).collect_vec();

    let (elapsed_ms, (peak_kibibytes, is_peak_estimated)) = (endings::run_ms(history, slurm), history.peak());
    let (needs, cpus_per_task) = needs::of(history, ranks, node, slurm, &allocation(ranks));
    let (tasks, run) = (tasks(ranks, slurm), Run::new(machine, ranks));
    let unseen_steps = |gap: Gap| if let Gap::Tasks { steps, .. } = gap { steps } else { 0 };
    let has_remote_shell = slurm.script.has_remote_shell || history.has_program(|name| REMOTE_SHELLS.contains(&name));
    let mut used = Used {
        started_ms: slurm.started_ms,
        elapsed_ms,
        running_ms: run.ranks.iter().map(|(_, usage)| usage.running_ms).sum(),
        spent: Spent::total(run.ranks.iter().map(|(_, usage)| (usage.spent(), usage.running_ms))),
        core_ms: (held_cores(ranks, node, slurm, tasks) * elapsed_ms as f64) as u64,
        busy_cpus: history.cpus_needed(),
        cpus_per_task,
        tasks,
        may_spin: ranks.iter().any(|rank| rank.setup().launcher.may_spin),
        peak_kibibytes,
        is_peak_estimated,
        mapped_kibibytes: history.overheads.mapped_kib,
        kernel_kibibytes: history.overheads.kernel_kib,
        needs,
        starved_ms: run.ranks.iter().map(|(_, usage)| usage.others_ms).sum(),
        steps: Steps { has_remote_shell, ..history.endings.steps },
        was_cancelled: endings::was_cancelled(history, slurm),
        worked_until_ms: history.stalls.node.until(history.at_ms).map(|stall| slurm.started_ms + stall.start_ms),
        unseen_steps: history.gaps().into_iter().map(unseen_steps).sum(),
        ..gpus(ranks, slurm, elapsed_ms, history.overheads.gpu_kib)
    };
    let waiting_steps = waiting_steps::finding(history, &used, slurm);
    if waiting_steps.is_some() || has_ended_in_start_up(history, slurm) {
        findings.retain(|found| ![Fault::UnusedGpu, Fault::IdleGpu].contains(&found.kind));
    }
    findings.extend(waiting_steps);
    used.doubts = doubts(&findings, &used, history, ranks, slurm);
    let teams = teams::of(&run, slurm.started_ms, history.lacks_hits);
    let failures = endings::failures(history, slurm, machine.name);
    let job_id = slurm.job.as_ref().map(|job| job.id);
    let outcome = Outcome::new(&used, history.endings.status(), job_id, slurm.started_ms + history.at_ms);
    // Only the verdict of all nodes can say which rank of a wider launch was the first.
    let own_failures = failures.iter().filter(|launch| launch.whole.is_some());
    NodeReport {
        schema: SCHEMA,
        host: machine.host.into(),
        seconds: ((history.at_ms + 50) / 100) as f64 / 10.0,
        ranks: ranks.iter().map(AuditedRank::report).collect(),
        findings: time::joined(findings, time::findings(&used, teams.iter(), own_failures, &outcome)),
        teams,
        failures,
        timeline: history.timeline(),
        status: history.endings.status(),
        due_ms: None,
        job: slurm.job.clone(),
        asked: slurm.job.as_ref().map(|_| slurm.asked.clone()),
        requested: slurm.record.as_ref().map(|record| record.request.clone()),
        used,
        programs: history.programs(),
    }
}

/// Whether the job may never have got to its GPUs. A script can hide that its program has failed.
fn has_ended_in_start_up(history: &History, slurm: &SlurmContext) -> bool {
    let has_failed = history.endings.status().is_some_and(|status| status != 0) || history.endings.has_failed_step();
    let is_script = slurm.job.as_ref().is_some_and(|job| job.is_batch);
    has_failed && history.at_ms < SHORTEST_FOR_FAULT_MS || is_script && history.at_ms < SHORTEST_MS
}

/// The tasks that were watched: all of a batch job's, and otherwise those that a launcher outside had started.
fn tasks(ranks: &[AuditedRank], slurm: &SlurmContext) -> usize {
    match &slurm.job {
        Some(job) if job.step.is_none() => slurm.asked.tasks.unwrap_or(1),
        _ => ranks.iter().filter(|rank| rank.evidence.is_root).count().max(1),
    }
}

fn allocation(ranks: &[AuditedRank]) -> CpuSet {
    ranks.iter().flat_map(|rank| [&rank.observation.allocation, &rank.evidence.bound]).collect()
}

/// Where the job is not confined to its CPUs, it holds no more cores than it has CPUs. Some tasks of a step hold their
/// part of the step's.
fn held_cores(ranks: &[AuditedRank], node: &Node, slurm: &SlurmContext, tasks: usize) -> f64 {
    let cores = node.cores_of(&allocation(ranks)).count().min(slurm.asked.cpus.unwrap_or(usize::MAX));
    cores as f64 * tasks as f64 / slurm.asked.tasks.unwrap_or(tasks).max(tasks) as f64
}

/// The fields on GPUs. A figure is known only if it is known for each GPU.
fn gpus(ranks: &[AuditedRank], slurm: &SlurmContext, elapsed_ms: u64, peak_kib: u64) -> Used {
    let holds = |rank: &&AuditedRank| rank.setup().lists_gpus || slurm.asked.gpus.is_some();
    let in_use: Vec<&GpuIndex> = ranks.iter().flat_map(|rank| &rank.evidence.gpus_in_use).unique().collect();
    let held = ranks.iter().filter(holds).flat_map(|rank| &rank.observation.gpus).chain(in_use.iter().copied());
    let held: Vec<usize> = held.map(|gpu| gpu.0).unique().collect();
    if held.is_empty() {
        return Used { gpu_ms: slurm.asked.gpus.unwrap_or(0) as u64 * elapsed_ms, ..Used::default() };
    }
    let usages = || ranks.iter().filter_map(|rank| rank.usage.as_ref());
    let of = |gpu: usize| {
        let own = usages().flat_map(|usage| usage.gpus.iter().map(move |own| (usage.watched_ms, own)));
        own.filter(move |(_, own)| own.gpu == gpu)
    };
    let is_used = |gpu: usize| in_use.contains(&&GpuIndex(gpu));
    let can_tell = ranks.iter().all(|rank| rank.evidence.were_devices_seen);
    let busy_ms =
        |&gpu: &usize| match of(gpu).filter_map(|(life_ms, own)| Some(own.busy_percent? * life_ms / 100)).sum1() {
            None if can_tell && !is_used(gpu) => Some(0),
            busy_ms => busy_ms.map(|busy_ms: u64| busy_ms.min(elapsed_ms)),
        };
    let knows_peak = |&gpu: &usize| of(gpu).any(|(_, own)| own.peak_kibibytes.is_some());
    Used {
        gpu_ms: held.len() as u64 * elapsed_ms,
        gpu_busy_ms: held.iter().map(busy_ms).sum(),
        gpus: (can_tell || in_use.len() == held.len()).then_some(in_use.len()),
        gpu_peak_kibibytes: held.iter().any(knows_peak).then_some(peak_kib),
        ..Used::default()
    }
}

fn doubts(
    findings: &[Finding],
    used: &Used,
    history: &History,
    ranks: &[AuditedRank],
    slurm: &SlurmContext,
) -> Vec<WithheldReason> {
    let has = |kinds: &[Fault]| findings.iter().any(|found| found.fault && kinds.contains(&found.kind));
    let is_partial = |rank: &AuditedRank| {
        let launched = || ranks.iter().filter(|other| other.launch == rank.launch).count();
        rank.evidence.is_root && rank.setup().position.is_some_and(|position| position.size > launched())
    };
    let (status, is_signal) = (history.endings.status(), |status: i32| (129..=128 + 64).contains(&status));
    let all = [
        (WithheldReason::OutOfMemory, has(&[Fault::OutOfMemory])),
        (WithheldReason::OutOfTime, has(&[Fault::OutOfTime])),
        (WithheldReason::Killed, status.is_some_and(is_signal) || endings::was_ended(history, slurm)),
        (
            WithheldReason::Failed,
            status.is_some_and(|status| status != 0 && !is_signal(status)) || history.endings.has_failed_step(),
        ),
        (WithheldReason::Unfinished, status.is_none()),
        (WithheldReason::UnseenNodes, slurm.job.as_ref().is_some_and(|job| !job.unseen_nodes.is_empty())),
        (WithheldReason::UnseenSteps, used.unseen_steps > 0),
        (WithheldReason::UnseenTasks, ranks.iter().any(|rank| is_partial(rank) && !rank.setup().is_slot())),
        (WithheldReason::Heterogeneous, slurm.is_heterogeneous),
        (WithheldReason::WaitingSteps, has(&[Fault::WaitingSteps])),
        (WithheldReason::TooShort, used.elapsed_ms < SHORTEST_MS),
        (WithheldReason::Thrashed, history.overheads.has_thrashed),
        (
            WithheldReason::Starved,
            used.starved_ms * 100 >= (used.running_ms + used.starved_ms).max(SHORTEST_MS) * TOLERATED * 2,
        ),
        (
            WithheldReason::Misplaced,
            has(&[Fault::PiledThreads, Fault::EscapedThreads, Fault::Throttled]) || is_cramped(ranks),
        ),
        (WithheldReason::UnseenTime, history.gaps().iter().any(|gap| matches!(gap, Gap::Children { .. }))),
        (WithheldReason::UnseenWaiting, history.gaps().contains(&Gap::Waiting)),
    ];
    all.into_iter().filter_map(|(doubt, holds)| holds.then_some(doubt)).collect()
}

/// Whether threads waited for each other on some CPUs while the job had others.
fn is_cramped(ranks: &[AuditedRank]) -> bool {
    let in_use: CpuSet = ranks.iter().map(|rank| &rank.observation.cpus).collect();
    let mut usages = ranks.iter().filter_map(|rank| rank.usage.as_ref());
    in_use.len() * 2 <= allocation(ranks).len()
        && usages.any(|usage| usage.percent(usage.oversubscribed_ms + usage.shared_ms) >= TOLERATED)
}
