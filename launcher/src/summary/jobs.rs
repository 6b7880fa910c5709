//! Reports, gathered by job, and the tables of jobs.

use std::collections::BTreeMap;

use cpu_config::wording::duration;
use cpu_config_monitor::live::now_ms;
use cpu_config_monitor::report::{JobName, NodeReport, Timeline, Used};
use cpu_config_monitor::verdict::next::NextRequest;
use cpu_config_monitor::verdict::{JobAllocation, JobVerdict, State};
use itertools::Itertools;
use serde::Serialize;

use super::arrays::Array;
use super::idle::{Hours, most_wasteful};
use super::selection::{Selection, date};
use crate::output::the_rest;
use crate::show::table::table;
use crate::watch::text;
use crate::watch::verdict::{job_id, size};

/// The page has this many rows in a table, and shows this many arrays. The JSON has them all.
const MOST_ROWS: usize = 200;
const MOST_RECENT: usize = 20;
const MOST_ARRAYS: usize = 10;
/// For a picture, so many reports keep the times of each CPU.
const MOST_DETAILED: usize = 1024;

#[derive(Default)]
pub struct Jobs {
    /// By the job's id, its owner and its cluster.
    reports: BTreeMap<(u32, Option<String>, Option<String>), Vec<NodeReport>>,
    /// Those of commands that ran in no job.
    outside: Vec<NodeReport>,
    /// `None` unless a picture is wanted.
    detailed: Option<usize>,
}

/// A job, or one task of an array, with the verdict of all its reports.
#[derive(Serialize)]
pub struct Job {
    #[serde(flatten)]
    pub name: JobName,
    state: State,
    status: Option<i32>,
    idle_nodes: Vec<String>,
    request: NextRequest,
    asked: JobAllocation,
    pub used: Used,
    #[serde(skip)]
    pub verdict: JobVerdict,
    /// They are kept only for a picture.
    #[serde(skip)]
    pub reports: Vec<NodeReport>,
}

impl Jobs {
    pub fn new(keeps_times: bool) -> Self {
        Self { detailed: keeps_times.then_some(0), ..Self::default() }
    }

    pub fn add(&mut self, report: NodeReport) {
        self.detailed = self.detailed.map(|count| count + 1);
        let report = match self.detailed {
            Some(..=MOST_DETAILED) => report,
            Some(_) => report.without_details(),
            None => NodeReport { timeline: Timeline::default(), ..report.without_details() },
        };
        match &report.job {
            Some(job) => self
                .reports
                .entry((job.id, job.user.clone(), job.cluster.clone()))
                .or_insert_with(|| Vec::with_capacity(1))
                .push(report),
            None => self.outside.extend(self.detailed.filter(|&count| count <= MOST_DETAILED).map(|_| report)),
        }
    }

    /// The jobs, with an array's tasks together and in their order, and the reports that are of no job.
    pub fn combined(self, selection: &Selection) -> (Vec<Job>, Vec<NodeReport>) {
        let job = |parts: Vec<NodeReport>| {
            let verdict = JobVerdict::of(&parts[0], &parts[1..]);
            let (state, end_ms) = (verdict.state(now_ms()), parts.iter().map(NodeReport::end_ms).max()?);
            let JobVerdict { job, status, idle_nodes, request, asked, used, .. } = verdict.clone();
            let name =
                job.filter(|job| selection.admits(Some(job), if state == State::Running { u64::MAX } else { end_ms }))?;
            let reports = if self.detailed.is_some() { parts } else { Vec::new() };
            Some(Job { name, state, status, idle_nodes, request, asked, used, verdict, reports })
        };
        let order = |Job { name, .. }: &Job| (name.array_id.unwrap_or(name.id), name.array_task);
        (self.reports.into_values().filter_map(job).sorted_by_cached_key(order).collect(), self.outside)
    }
}

impl Job {
    fn title(&self) -> String {
        self.name.title().unwrap_or_default().into()
    }

    fn outcome(&self) -> String {
        match self.state {
            State::Ended => self.status.map_or("unknown".into(), |status| status.to_string()),
            State::Running => "running".into(),
            State::Lost => "lost".into(),
        }
    }

    fn busy(&self) -> String {
        format!("{:.1}", self.used.running_ms as f64 / self.used.elapsed_ms.max(1) as f64)
    }
}

/// "-c4 900M 10 min".
pub fn next_time(request: &NextRequest) -> String {
    let parts = [
        request.cpus_per_task.map(|cpus| format!("-c{cpus}")),
        request.mem_mib.map(|size| format!("{size}M")),
        request.minutes.map(|minutes| format!("{minutes} min")),
    ];
    parts.into_iter().flatten().join(" ")
}

pub fn rows(jobs: &[&Job]) -> String {
    let row = |job: &&Job| {
        let Job { name, used, request, .. } = job;
        let (title, next) = (job.title(), next_time(request));
        [job_id(name), title, job.outcome(), duration(used.elapsed_ms), job.busy(), size(used.peak_kibibytes), next]
    };
    let names = ["JOB", "NAME", "STATUS", "TIME", "BUSY", "PEAK", "NEXT TIME"];
    table(names, jobs.iter().take(MOST_ROWS).map(row)) + &the_rest(jobs.len(), MOST_ROWS, "jobs")
}

/// The latest comes last, where its reader is.
pub fn recent(jobs: &[Job]) -> String {
    let row = |job: &Job| {
        let Job { name, used, verdict, .. } = job;
        let fault = verdict.findings.iter().find(|found| found.fault).map(|found| found.kind.to_string());
        let (title, time) = (job.title(), duration(used.elapsed_ms));
        [
            job_id(name),
            title,
            date(used.started_ms),
            job.outcome(),
            time,
            job.busy(),
            size(used.peak_kibibytes),
            fault.unwrap_or_default(),
        ]
    };
    let latest = jobs.iter().sorted_by_key(|job| job.used.started_ms).tail(MOST_RECENT);
    let rows = table(["JOB", "NAME", "STARTED", "STATUS", "TIME", "BUSY", "PEAK", "FAULT"], latest.map(row));
    the_rest(jobs.len(), MOST_RECENT, "jobs") + &rows + "launch summary --job ID gives a job's verdict.\n"
}

pub fn worst(jobs: &[Job]) -> String {
    let row = |(job, hours): (&Job, Hours)| {
        let (user, title) = (job.name.user.clone().unwrap_or_default(), job.title());
        let [cores, memory, gpus] =
            hours.idle().map(|hours| if hours > 0.0 { format!("{hours:.2}") } else { String::new() });
        [job_id(&job.name), user, title, cores, memory, gpus, hours.finding().unwrap_or_default()]
    };
    let worst = most_wasteful(jobs.iter().map(|job| (job, Hours::of(job))).collect());
    let rest = the_rest(jobs.len(), worst.len(), "jobs");
    let names = ["JOB", "USER", "NAME", "CORE-HOURS", "GIB-HOURS", "GPU-HOURS", "FINDING"];
    format!("The jobs that left the most idle:\n{}{rest}", table(names, worst.into_iter().map(row)))
}

/// One job gets its whole verdict, and several get a row each.
pub fn text(jobs: &[Job], arrays: &[Array<'_>]) -> String {
    if let [job] = jobs
        && arrays.iter().all(|array| array.unreported == 0)
    {
        return text::page(&job.verdict, &[]);
    }
    let others = jobs.iter().filter(|job| job.name.array_id.is_none()).collect_vec();
    let others = if others.len() > MOST_ROWS { worst(jobs) } else { rows(&others) };
    let more = the_rest(arrays.len(), MOST_ARRAYS, "arrays");
    let parts = [others].into_iter().chain(arrays.iter().take(MOST_ARRAYS).map(Array::text)).chain([more]);
    parts.filter(|part| !part.is_empty()).join("\n")
}
