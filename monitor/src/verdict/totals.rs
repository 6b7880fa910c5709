//! Adding up the reports of a job's steps and nodes.

use std::cmp::Reverse;

use itertools::Itertools;

use super::sizing;
use crate::report::{
    Amount, FailedLaunch, Finding, JobName, JobRequest, Needs, NodeReport, ProgramUsage, SHORTEST_MS, Spent, Steps,
    Team, Timeline, Used, WithheldReason,
};

const MOST_OF_A_KIND: usize = 4;

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// The most that the parts on any one node have had of something at the same time, had all their peaks coincided.
fn most_at_once(parts: &[&NodeReport], amount: impl Fn(&Used) -> u64) -> u64 {
    let on_node = |parts: Vec<&&NodeReport>| {
        let changes = |part: &&&NodeReport| {
            let amount = i128::from(amount(&part.used));
            [(part.used.started_ms, amount), (part.end_ms().saturating_add(1), -amount)]
        };
        let levels = parts.iter().flat_map(changes).sorted().scan(0, |level, (_, change)| {
            *level += change;
            Some(*level)
        });
        u64::try_from(levels.max().unwrap_or(0)).unwrap_or(u64::MAX)
    };
    parts.iter().into_group_map_by(|part| part.node()).into_values().map(on_node).max().unwrap_or(0)
}

/// The most GPUs that any one node has had in use.
fn most_gpus(parts: &[&NodeReport]) -> usize {
    let had = parts.iter().filter_map(|part| part.asked.as_ref()?.gpus).max().unwrap_or(usize::MAX);
    had.min(most_at_once(parts, |used| used.gpus.unwrap_or(0) as u64) as usize)
}

/// The GPUs that were in use on all nodes.
pub fn all_gpus(parts: &[&NodeReport]) -> usize {
    let nodes = parts.iter().copied().into_group_map_by(|part| part.node());
    nodes.values().map(|parts| most_gpus(parts)).fold(0, usize::saturating_add)
}

/// The total's reasons for withholding advice are those that these reports do not settle between them.
pub fn used(parts: &[&NodeReport], requested: Option<&JobRequest>) -> Used {
    let all = || parts.iter().map(|part| &part.used);
    let started_ms = all().map(|used| used.started_ms).min().unwrap_or(0);
    let elapsed_ms = all().map(|used| used.started_ms.saturating_add(used.elapsed_ms)).max().unwrap_or(0) - started_ms;
    let with_gpus = || all().filter(|used| used.gpu_ms > 0);
    let knows_gpus = with_gpus().next().is_some() && with_gpus().all(|used| used.gpus.is_some());

    let by_step = parts.iter().into_group_map_by(|part| (part.node(), part.step()));
    let lacks_tasks = |parts: &Vec<&&NodeReport>| {
        let expected = parts[0].asked.as_ref().and_then(|asked| asked.tasks).unwrap_or(usize::MAX);
        let seen = parts.iter().map(|part| part.used.tasks).fold(0, usize::saturating_add);
        parts.iter().any(|part| part.used.doubts.contains(&WithheldReason::UnseenTasks)) && seen < expected
    };
    let holds = |doubt: &WithheldReason| match doubt {
        WithheldReason::UnseenTasks => by_step.values().any(lacks_tasks),
        WithheldReason::TooShort => elapsed_ms < SHORTEST_MS,
        _ => true,
    };
    let busiest_of_node =
        parts.iter().map(|part| (part.node(), part)).into_group_map().into_values().map(|on_node| {
            most_at_once(&on_node.into_iter().copied().collect::<Vec<_>>(), |used| used.busy_cpus as u64)
        });
    Used {
        started_ms,
        elapsed_ms,
        running_ms: sum(all().map(|used| used.running_ms)),
        spent: Spent::total(all().map(|used| (used.spent, used.running_ms))),
        core_ms: sum(all().map(|used| used.core_ms)),
        busy_cpus: sum(busiest_of_node) as usize,
        cpus_per_task: all().map(|used| used.cpus_per_task).max().unwrap_or(1),
        tasks: most_at_once(parts, |used| used.tasks as u64) as usize,
        may_spin: all().any(|used| used.may_spin),
        peak_kibibytes: most_at_once(parts, |used| used.peak_kibibytes),
        is_peak_estimated: all().any(|used| used.is_peak_estimated) || by_step.values().any(|parts| parts.len() > 1),
        mapped_kibibytes: all().map(|used| used.mapped_kibibytes).max().unwrap_or(0),
        kernel_kibibytes: all().map(|used| used.kernel_kibibytes).max().unwrap_or(0),
        needs: needs(parts, requested),
        starved_ms: sum(all().map(|used| used.starved_ms)),
        steps: all().map(|used| used.steps).fold(Steps::default(), Steps::and),
        gpu_ms: sum(all().map(|used| used.gpu_ms)),
        gpu_busy_ms: with_gpus()
            .map(|used| used.gpu_busy_ms)
            .collect::<Option<Vec<_>>>()
            .map(|times| sum(times.into_iter())),
        gpus: knows_gpus.then(|| most_gpus(parts)),
        gpu_peak_kibibytes: all().filter_map(|used| used.gpu_peak_kibibytes).max(),
        was_cancelled: all().any(|used| used.was_cancelled),
        // A node that is still running and has not stalled may have worked up to now.
        worked_until_ms: parts
            .iter()
            .map(|part| part.used.worked_until_ms.or(part.due_ms).unwrap_or(part.end_ms()))
            .max(),
        unseen_steps: 0,
        doubts: all().flat_map(|used| used.doubts.iter().copied()).sorted().dedup().filter(holds).collect(),
    }
}

fn needs(parts: &[&NodeReport], requested: Option<&JobRequest>) -> Needs {
    let all = parts.iter().fold(Needs::default(), |all, part| all.or(&part.used.needs));
    let ranks = parts.iter().map(|part| (part.node(), part.used.needs.node_ranks)).into_grouping_map().max();
    let pressed_percent = |part: &&NodeReport| {
        let (asked, requested, kibibytes) = (part.asked.as_ref()?, requested?, part.used.needs.node_kibibytes);
        let of_flag = |memory: Amount| memory.memory_on(asked.cpus.unwrap_or(1) as u64, asked.gpus.unwrap_or(1) as u64);
        // Slurm gives a node without RealMemory 1 MiB, and holds no job to that.
        let limit_mib = requested.memory.map(of_flag).or(requested.node_mib).filter(|&limit| limit > 1)?;
        let is_close = kibibytes / 1024 >= sizing::percent(limit_mib, sizing::CLOSE_PERCENT);
        is_close.then(|| sizing::with_headroom_mib(kibibytes).saturating_mul(100) / limit_mib)
    };
    Needs {
        nodes: ranks.len(),
        job_ranks: ranks.values().copied().fold(0, usize::saturating_add),
        node_cpus: most_at_once(parts, |used| used.needs.node_cpus as u64) as usize,
        node_kibibytes: most_at_once(parts, |used| used.needs.node_kibibytes),
        pressed_percent: parts.iter().filter_map(pressed_percent).fold(all.pressed_percent, u64::max),
        ..all
    }
}

/// A program's peak is that of the report in which it was largest.
pub fn programs(parts: &[&NodeReport]) -> Vec<ProgramUsage> {
    let by_name = parts.iter().flat_map(|part| &part.programs).into_group_map_by(|program| &program.name);
    let together = |(name, all): (&String, Vec<&ProgramUsage>)| ProgramUsage {
        name: name.clone(),
        running_ms: sum(all.iter().map(|program| program.running_ms)),
        peak_kibibytes: all.iter().filter_map(|program| program.peak_kibibytes).max(),
    };
    by_name
        .into_iter()
        .map(together)
        .sorted_by_key(|program| (Reverse(program.running_ms), program.name.clone()))
        .collect()
}

/// The findings that are a node's own: one of each kind and fix, about the ranks of all nodes that have it. A fault
/// replaces a note.
pub fn findings(parts: &[&NodeReport]) -> Vec<Finding> {
    let all = parts.iter().flat_map(|part| &part.findings).filter(|found| !found.is_of_job);
    let mut distinct = Vec::new();
    for (_, of_kind) in &all.sorted_by_key(|found| (found.kind, !found.fault)).chunk_by(|found| found.kind) {
        let of_kind = of_kind.collect_vec();
        for first in of_kind.iter().unique_by(|found| &found.fix).take(MOST_OF_A_KIND) {
            let alike = of_kind.iter().filter(|found| found.fix == first.fix && found.fault == first.fault);
            let alike = alike.sorted_by_key(|found| found.ranks.first());
            let nodes = alike.clone().flat_map(|found| &found.nodes).unique().cloned().collect();
            distinct.push(Finding { nodes, ..(*first).clone() }.blaming(alike.flat_map(|found| found.ranks.clone())));
        }
    }
    distinct
}

/// The worst of their statuses, unless one is not known.
pub fn status(parts: &[&NodeReport]) -> Option<i32> {
    parts.iter().map(|part| part.status).collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// One report for the steps that have ended on one node. It has the ranks of the busiest.
pub fn folded(parts: &[&NodeReport]) -> Option<NodeReport> {
    let (busiest, used) = (*parts.iter().max_by_key(|part| part.used.running_ms)?, used(parts, None));
    let mut timeline = Timeline::default();
    for part in parts {
        timeline.include(&part.timeline, part.used.started_ms - used.started_ms, part.length_ms());
    }
    let job = JobName { is_folded: true, ..job(parts)? };
    Some(NodeReport {
        seconds: used.elapsed_ms as f64 / 1e3,
        findings: findings(parts),
        timeline,
        status: status(parts),
        job: Some(job),
        requested: parts.iter().find_map(|part| part.requested.clone()),
        used,
        programs: programs(parts),
        teams: Team::longest(parts.iter().flat_map(|part| part.teams.clone()).collect()),
        failures: FailedLaunch::outermost(parts.iter().flat_map(|part| part.failures.clone()).collect()),
        ..busiest.clone()
    })
}

/// The job that they are of, with every node that one of them lists.
pub fn job(parts: &[&NodeReport]) -> Option<JobName> {
    let listed = parts.iter().flat_map(|part| &part.job).flat_map(|job| &job.unseen_nodes).unique();
    let step = parts.iter().map(|part| part.step()).all_equal_value().ok().flatten();
    Some(JobName { step, unseen_nodes: listed.cloned().collect(), ..parts.first()?.job.clone()? })
}
