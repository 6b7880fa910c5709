//! One verdict from all the reports of a job: those of its nodes, its steps and its tasks.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::request::SHORTEST_MS;
use super::{Asked, Doubt, JobName, NextRequest, ProgramUsage, Used};
use crate::audit::Report;
use crate::faults::Fault;

/// A report that has a verdict.
#[derive(Clone, Copy)]
struct Part<'a> {
    report: &'a Report,
    job: &'a JobName,
    used: &'a Used,
}

impl<'a> Part<'a> {
    fn node(self) -> &'a str {
        self.job.node.as_deref().unwrap_or(&self.report.host)
    }

    fn end_ms(self) -> u64 {
        self.used.started_ms.saturating_add(self.used.elapsed_ms)
    }
}

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// The most that the parts on any one node have had of something at the same time, had all their peaks coincided.
fn most_at_once(parts: &[Part<'_>], amount: impl Fn(&Used) -> u64) -> u64 {
    let on_node = |parts: Vec<&Part<'_>>| {
        let changes = |part: &&Part<'_>| {
            let amount = i128::from(amount(part.used));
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

impl Report {
    /// `reports` are those of one job. The result has no ranks and no timeline, and its memory and GPUs are those of the
    /// node that needed the most.
    pub fn combined(reports: &[Self]) -> Option<Self> {
        let part = |report| Some(Part { report, job: report.job.as_ref()?, used: report.used.as_ref()? });
        let mut parts: Vec<Part<'_>> = reports.iter().filter_map(part).collect();
        // A job that was requeued starts afresh, and its script's report covers whatever else was watched on that node.
        let script = parts.iter().copied().filter(|part| part.job.is_batch).max_by_key(|part| part.used.started_ms);
        if let Some(script) = script {
            parts.retain(|part| part.node() != script.node() && part.end_ms() >= script.used.started_ms);
            parts.insert(0, script);
        }
        let first = *parts.first()?;
        let seen: BTreeSet<&str> = parts.iter().map(|part| part.node()).collect();
        let listed = parts.iter().flat_map(|part| &part.job.unseen_nodes).unique();
        let job = JobName {
            step: parts.iter().map(|part| part.job.step).all_equal_value().ok().flatten(),
            unseen_nodes: listed.filter(|node| !seen.contains(node.as_str())).cloned().collect(),
            ..first.job.clone()
        };
        let used = used(&parts, &job);
        let is_filled = |kind: Fault| kind == Fault::Unseen && !used.doubts.iter().any(|doubt| GAPS.contains(doubt));
        let findings = parts.iter().flat_map(|part| &part.report.findings).filter(|found| !is_filled(found.kind));
        let findings =
            findings.sorted_by_key(|found| (found.kind, !found.fault)).unique_by(|found| (found.kind, &found.fix));
        let statuses = parts.iter().take(if script.is_some() { 1 } else { usize::MAX }).map(|part| part.report.status);
        Some(Self {
            schema: Self::SCHEMA,
            host: seen.iter().join(", "),
            seconds: Some((used.elapsed_ms / 100) as f64 / 10.0),
            findings: findings.cloned().collect(),
            status: statuses.collect::<Option<Vec<_>>>().and_then(|statuses| statuses.into_iter().max()),
            asked: first.report.asked.clone().map(|asked| Asked {
                minutes: parts.iter().find_map(|part| part.report.asked.as_ref()?.minutes),
                cpus: asked.cpus.map(|_| cpus_of_nodes(&parts)),
                ..asked
            }),
            programs: programs(&parts),
            request: NextRequest::after(&used),
            used: Some(used),
            job: Some(job),
            ..Self::default()
        })
    }
}

const GAPS: [Doubt; 4] = [Doubt::UnseenNodes, Doubt::UnseenSteps, Doubt::UnseenTime, Doubt::UnseenWaiting];

fn cpus_of_nodes(parts: &[Part<'_>]) -> usize {
    let cpus = parts.iter().filter_map(|part| Some((part.node(), part.report.asked.as_ref()?.cpus?)));
    cpus.into_grouping_map().max().into_values().fold(0, usize::saturating_add)
}

fn used(parts: &[Part<'_>], job: &JobName) -> Used {
    let all = || parts.iter().map(|part| part.used);
    let started_ms = all().map(|used| used.started_ms).min().unwrap_or(0);
    let elapsed_ms = parts.iter().map(|part| part.end_ms()).max().unwrap_or(0) - started_ms;
    let with_gpus = || all().filter(|used| used.gpu_ms > 0);
    let knows_gpus = with_gpus().next().is_some() && with_gpus().all(|used| used.gpus.is_some());

    // The script has counted the steps that it did not see. Those may have reported for themselves.
    let steps = parts.iter().filter_map(|part| part.job.step).unique().count();
    let unseen_steps = all().map(|used| used.unseen_steps).fold(0, usize::saturating_add).saturating_sub(steps);
    let by_step = parts.iter().into_group_map_by(|part| (part.node(), part.job.step));
    let lacks_tasks = |parts: &Vec<&Part<'_>>| {
        let expected = parts[0].report.asked.as_ref().and_then(|asked| asked.tasks).unwrap_or(usize::MAX);
        let seen = parts.iter().map(|part| part.used.tasks).fold(0, usize::saturating_add);
        parts.iter().any(|part| part.used.doubts.contains(&Doubt::UnseenTasks)) && seen < expected
    };
    let holds = |doubt: &Doubt| match doubt {
        Doubt::UnseenNodes => !job.unseen_nodes.is_empty(),
        Doubt::UnseenSteps => unseen_steps > 0,
        Doubt::UnseenTasks => by_step.values().any(lacks_tasks),
        Doubt::TooShort => elapsed_ms < SHORTEST_MS,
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
        core_ms: sum(all().map(|used| used.core_ms)),
        busy_cpus: sum(busiest_of_node) as usize,
        cpus_per_task: all().map(|used| used.cpus_per_task).max().unwrap_or(1),
        tasks: most_at_once(parts, |used| used.tasks as u64) as usize,
        may_spin: all().any(|used| used.may_spin),
        peak_kibibytes: most_at_once(parts, |used| used.peak_kibibytes),
        is_peak_estimated: all().any(|used| used.is_peak_estimated) || by_step.values().any(|parts| parts.len() > 1),
        gpu_ms: sum(all().map(|used| used.gpu_ms)),
        gpu_busy_ms: with_gpus()
            .map(|used| used.gpu_busy_ms)
            .collect::<Option<Vec<_>>>()
            .map(|times| sum(times.into_iter())),
        gpus: knows_gpus.then(|| {
            let had = parts.iter().filter_map(|part| part.report.asked.as_ref()?.gpus).max().unwrap_or(usize::MAX);
            had.min(most_at_once(parts, |used| used.gpus.unwrap_or(0) as u64) as usize)
        }),
        gpu_peak_kibibytes: all().filter_map(|used| used.gpu_peak_kibibytes).max(),
        unseen_steps,
        doubts: all().flat_map(|used| used.doubts.iter().copied()).sorted().dedup().filter(holds).collect(),
    }
}

/// A program's peak is that of the report in which it was largest.
fn programs(parts: &[Part<'_>]) -> Vec<ProgramUsage> {
    let by_name = parts.iter().flat_map(|part| &part.report.programs).into_group_map_by(|program| &program.name);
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
