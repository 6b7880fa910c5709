//! One verdict from all the reports of a job: those of its nodes, its steps and its tasks. Pure.

mod layout;
pub mod next;
mod sizing;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cpu_config::faults::Fault;
use itertools::Itertools;
use next::{NextRequest, Occasion};
use serde::Serialize;

use crate::report::{
    Doubt, Finding, JobName, JobRequest, Needs, NodeAllocation, NodeReport, ProgramUsage, SHORTEST_MS, Used,
};

/// What a job used, and what it should ask for next time. A command outside any job has one too.
#[derive(Clone, Debug)]
pub struct JobVerdict {
    pub job: Option<JobName>,
    /// The nodes that have reported.
    pub nodes: Vec<String>,
    /// That of the batch script, or else the worst of the commands'.
    pub status: Option<i32>,
    pub asked: JobAllocation,
    pub requested: Option<JobRequest>,
    pub used: Used,
    pub findings: Vec<Finding>,
    /// The busiest first.
    pub programs: Vec<ProgramUsage>,
    pub request: NextRequest,
}

/// What a job has: the CPUs of all the nodes that have reported, and the rest as on the first of those.
#[derive(Clone, Debug, Default, Serialize)]
pub struct JobAllocation {
    #[serde(rename = "cpus")]
    pub all_cpus: Option<usize>,
    #[serde(flatten)]
    pub first_node: NodeAllocation,
}

impl NodeReport {
    fn node(&self) -> &str {
        self.job.as_ref().and_then(|job| job.node.as_deref()).unwrap_or(&self.host)
    }

    fn step(&self) -> Option<u32> {
        self.job.as_ref()?.step
    }

    fn end_ms(&self) -> u64 {
        self.used.started_ms.saturating_add(self.used.elapsed_ms)
    }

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

impl JobVerdict {
    pub fn of(first: &NodeReport, others: &[NodeReport]) -> Self {
        let mut parts: Vec<&NodeReport> = [first].into_iter().chain(others).collect();
        // A job that was requeued starts afresh, and its script's report covers whatever else was watched on that node.
        let scripts = parts.iter().copied().filter(|part| part.job.as_ref().is_some_and(|job| job.is_batch));
        let script = scripts.max_by_key(|part| part.used.started_ms);
        if let Some(script) = script {
            parts.retain(|part| part.node() != script.node() && part.end_ms() >= script.used.started_ms);
            parts.insert(0, script);
        }
        let seen: BTreeSet<&str> = parts.iter().map(|part| part.node()).collect();
        let listed = parts.iter().flat_map(|part| &part.job).flat_map(|job| &job.unseen_nodes).unique();
        let job = parts[0].job.clone().map(|job| JobName {
            step: parts.iter().map(|part| part.step()).all_equal_value().ok().flatten(),
            unseen_nodes: listed.filter(|node| !seen.contains(node.as_str())).cloned().collect(),
            ..job
        });
        let requested = parts.iter().find_map(|part| part.requested.clone());
        let mut used = used(&parts, job.as_ref().is_some_and(|job| !job.unseen_nodes.is_empty()));
        used.needs = needs(&parts, requested.as_ref());
        // Only the script's node knows for how long the job was suspended.
        used.elapsed_ms = script.map_or(used.elapsed_ms, |script| script.used.elapsed_ms);
        let is_filled = |kind: Fault| kind == Fault::Unseen && !used.doubts.iter().any(|doubt| GAPS.contains(doubt));
        let findings = parts.iter().flat_map(|part| &part.findings).filter(|found| !is_filled(found.kind));
        let findings =
            findings.sorted_by_key(|found| (found.kind, !found.fault)).unique_by(|found| (found.kind, &found.fix));
        let deciding = if script.is_some() { &parts[..1] } else { &parts };
        let statuses: Option<Vec<i32>> = deciding.iter().map(|part| part.status).collect();
        let mut verdict = Self {
            job,
            nodes: seen.into_iter().map(str::to_owned).collect(),
            status: statuses.and_then(|statuses| statuses.into_iter().max()),
            asked: allocation(&parts),
            findings: findings.cloned().collect(),
            programs: programs(&parts),
            request: NextRequest::default(),
            requested,
            used,
        };
        verdict.request = NextRequest::after(&verdict.used, verdict.occasion());
        verdict
    }

    pub fn occasion(&self) -> Occasion<'_> {
        let is_script = self.job.as_ref().is_some_and(|job| job.is_batch);
        Occasion { had: self.requested.as_ref(), is_in_job: self.job.is_some(), is_script }
    }
}

const GAPS: [Doubt; 4] = [Doubt::UnseenNodes, Doubt::UnseenSteps, Doubt::UnseenTime, Doubt::UnseenWaiting];

fn allocation(parts: &[&NodeReport]) -> JobAllocation {
    let cpus = parts.iter().filter_map(|part| Some((part.node(), part.asked.as_ref()?.cpus?)));
    let minutes = parts.iter().find_map(|part| part.asked.as_ref()?.minutes);
    JobAllocation {
        all_cpus: cpus.into_grouping_map().max().into_values().reduce(usize::saturating_add),
        first_node: NodeAllocation { cpus: None, minutes, ..parts[0].asked.clone().unwrap_or_default() },
    }
}

fn used(parts: &[&NodeReport], lacks_nodes: bool) -> Used {
    let all = || parts.iter().map(|part| &part.used);
    let started_ms = all().map(|used| used.started_ms).min().unwrap_or(0);
    let elapsed_ms = parts.iter().map(|part| part.end_ms()).max().unwrap_or(0) - started_ms;
    let with_gpus = || all().filter(|used| used.gpu_ms > 0);
    let knows_gpus = with_gpus().next().is_some() && with_gpus().all(|used| used.gpus.is_some());

    // The script has counted the steps that it did not see. Those may have reported for themselves.
    let steps = parts.iter().filter_map(|part| part.step()).unique().count();
    let unseen_steps = all().map(|used| used.unseen_steps).fold(0, usize::saturating_add).saturating_sub(steps);
    let by_step = parts.iter().into_group_map_by(|part| (part.node(), part.step()));
    let lacks_tasks = |parts: &Vec<&&NodeReport>| {
        let expected = parts[0].asked.as_ref().and_then(|asked| asked.tasks).unwrap_or(usize::MAX);
        let seen = parts.iter().map(|part| part.used.tasks).fold(0, usize::saturating_add);
        parts.iter().any(|part| part.used.doubts.contains(&Doubt::UnseenTasks)) && seen < expected
    };
    let holds = |doubt: &Doubt| match doubt {
        Doubt::UnseenNodes => lacks_nodes,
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
        mapped_kibibytes: all().map(|used| used.mapped_kibibytes).max().unwrap_or(0),
        kernel_kibibytes: all().map(|used| used.kernel_kibibytes).max().unwrap_or(0),
        needs: Needs::default(),
        gpu_ms: sum(all().map(|used| used.gpu_ms)),
        gpu_busy_ms: with_gpus()
            .map(|used| used.gpu_busy_ms)
            .collect::<Option<Vec<_>>>()
            .map(|times| sum(times.into_iter())),
        gpus: knows_gpus.then(|| {
            let had = parts.iter().filter_map(|part| part.asked.as_ref()?.gpus).max().unwrap_or(usize::MAX);
            had.min(most_at_once(parts, |used| used.gpus.unwrap_or(0) as u64) as usize)
        }),
        gpu_peak_kibibytes: all().filter_map(|used| used.gpu_peak_kibibytes).max(),
        unseen_steps,
        doubts: all().flat_map(|used| used.doubts.iter().copied()).sorted().dedup().filter(holds).collect(),
    }
}

fn needs(parts: &[&NodeReport], requested: Option<&JobRequest>) -> Needs {
    let all = parts.iter().fold(Needs::default(), |all, part| all.or(&part.used.needs));
    let ranks = parts.iter().map(|part| (part.node(), part.used.needs.node_ranks)).into_grouping_map().max();
    // Within a tenth of its limit, a node was pressed against it.
    let pressed_percent = |part: &&NodeReport| {
        let [cpus, gpus] =
            [part.asked.as_ref()?.cpus, part.asked.as_ref()?.gpus].map(|count| count.unwrap_or(1) as u64);
        let (limit_mib, kibibytes) = (requested?.memory?.memory_on(cpus, gpus), part.used.needs.node_kibibytes);
        (sizing::roomy_mib(kibibytes).saturating_mul(100).checked_div(limit_mib))
            .filter(|_| kibibytes / 1024 / 9 * 10 >= limit_mib)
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
fn programs(parts: &[&NodeReport]) -> Vec<ProgramUsage> {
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
