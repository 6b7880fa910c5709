//! Reports, gathered by job, and the tasks of job arrays.

use std::collections::BTreeMap;

use cpu_config_monitor::report::{Doubt, JobName, NodeReport, Timeline, Used};
use cpu_config_monitor::verdict::next::NextRequest;
use cpu_config_monitor::verdict::{JobAllocation, JobVerdict};
use itertools::Itertools;
use serde::Serialize;

use crate::output::{the_rest, wrapped};
use crate::show::table::table;
use crate::watch::text;
use crate::watch::verdict::{duration, job_id, size};

/// The page has this many rows in a table, and shows this many arrays and outliers. The JSON has them all.
const MOST_ROWS: usize = 200;
const MOST_ARRAYS: usize = 10;
const MOST_OUTLIERS: usize = 10;

/// By the job's id and its owner, since two clusters may use one id.
#[derive(Default)]
pub struct Jobs(BTreeMap<(u32, Option<String>), Vec<NodeReport>>);

/// A job, or one task of an array, with the verdict of all its reports.
#[derive(Serialize)]
pub struct Job {
    #[serde(flatten)]
    pub name: JobName,
    status: Option<i32>,
    request: NextRequest,
    asked: JobAllocation,
    pub used: Used,
    #[serde(skip)]
    pub verdict: JobVerdict,
}

#[derive(Serialize)]
pub struct Array<'a> {
    array_id: u32,
    tasks: usize,
    outliers: Vec<Outlier>,
    /// One that fits every task.
    request: NextRequest,
    #[serde(skip)]
    doubt: Option<Doubt>,
    #[serde(skip)]
    rows: Vec<&'a Job>,
}

#[derive(Serialize)]
struct Outlier {
    array_task: Option<u32>,
    why: String,
}

impl Jobs {
    pub fn add(&mut self, report: NodeReport) {
        if let Some(job) = &report.job {
            let parts = self.0.entry((job.id, job.user.clone())).or_insert_with(|| Vec::with_capacity(1));
            parts.push(NodeReport { timeline: Timeline::default(), ..report });
        }
    }

    /// An array's tasks come together, in their order.
    pub fn combined(self) -> Vec<Job> {
        let job = |parts: Vec<NodeReport>| {
            let verdict = JobVerdict::of(&parts[0], &parts[1..]);
            let JobVerdict { job, status, request, asked, used, .. } = verdict.clone();
            Some(Job { name: job?, status, request, asked, used, verdict })
        };
        let order = |Job { name, .. }: &Job| (name.array_id.unwrap_or(name.id), name.array_task);
        self.0.into_values().filter_map(job).sorted_by_cached_key(order).collect()
    }
}

pub fn arrays(jobs: &[Job]) -> Vec<Array<'_>> {
    let alike = jobs.chunk_by(|a, b| (a.name.array_id, &a.name.user) == (b.name.array_id, &b.name.user));
    let array = |tasks| {
        let rows: Vec<&Job> = <[Job]>::iter(tasks).collect();
        let occasion = rows.iter().map(|task| task.verdict.occasion()).max_by_key(|occasion| occasion.had.is_some())?;
        let (request, doubt) = NextRequest::for_all(&rows.iter().map(|task| &task.used).collect_vec(), occasion);
        Some(Array {
            array_id: rows[0].name.array_id?,
            tasks: rows.len(),
            outliers: outliers(&rows),
            request,
            doubt,
            rows,
        })
    };
    alike.filter_map(array).collect()
}

/// The tasks that did not end well, or that needed over twice what the middle one did, and noticeably more.
fn outliers(tasks: &[&Job]) -> Vec<Outlier> {
    let median =
        |figure: fn(&Used) -> u64| tasks.iter().map(|task| figure(&task.used)).sorted().nth((tasks.len() - 1) / 2);
    let (time_ms, memory_kib) =
        (median(|used| used.elapsed_ms).unwrap_or(0), median(|used| used.peak_kibibytes).unwrap_or(0));
    let cpus = median(|used| used.busy_cpus as u64).unwrap_or(0);
    let exceeds = |own: u64, usual: u64, least: u64| own / 2 > usual && own - usual >= least;
    let outlier = |task: &&Job| {
        let Used { elapsed_ms, peak_kibibytes, busy_cpus, doubts, .. } = &task.used;
        let ends = [Doubt::OutOfMemory, Doubt::OutOfTime, Doubt::Killed, Doubt::Failed];
        let reasons = [
            doubts.iter().find(|doubt| ends.contains(doubt)).map(|doubt| doubt.reason().to_owned()),
            exceeds(*elapsed_ms, time_ms, 2000)
                .then(|| format!("it took {}, against a usual {}", duration(*elapsed_ms), duration(time_ms))),
            exceeds(*peak_kibibytes, memory_kib, 64 << 10)
                .then(|| format!("it needed {}, against a usual {}", size(*peak_kibibytes), size(memory_kib))),
            exceeds(*busy_cpus as u64, cpus, 2)
                .then(|| format!("it kept {busy_cpus} CPUs busy, against a usual {cpus}")),
        ];
        let why = reasons.into_iter().flatten().join("; ");
        (!why.is_empty()).then_some(Outlier { array_task: task.name.array_task, why })
    };
    tasks.iter().filter_map(outlier).collect()
}

fn rows(jobs: &[&Job]) -> String {
    let row = |job: &&Job| {
        let Job { name, used, request, .. } = job;
        let next = [
            request.cpus_per_task.map(|cpus| format!("-c{cpus}")),
            request.mem_mib.map(|size| format!("{size}M")),
            request.minutes.map(|minutes| format!("{minutes} min")),
        ];
        [
            job_id(name),
            name.name.clone().unwrap_or_default(),
            job.status.map_or("unknown".into(), |status| status.to_string()),
            duration(used.elapsed_ms),
            format!("{:.1}", used.running_ms as f64 / used.elapsed_ms.max(1) as f64),
            size(used.peak_kibibytes),
            next.into_iter().flatten().join(" "),
        ]
    };
    let names = ["JOB", "NAME", "STATUS", "TIME", "BUSY", "PEAK", "NEXT TIME"];
    table(names, jobs.iter().take(MOST_ROWS).map(row)) + &the_rest(jobs.len(), MOST_ROWS, "jobs")
}

impl Array<'_> {
    fn text(&self) -> String {
        let mut text = format!("Array {}:\n{}", self.array_id, rows(&self.rows));
        for Outlier { array_task, why } in self.outliers.iter().take(MOST_OUTLIERS) {
            text += &wrapped("outlier: ", &format!("task {}: {why}", array_task.unwrap_or_default()));
        }
        text += &the_rest(self.outliers.len(), MOST_OUTLIERS, "outliers");
        if let Some(doubt) = self.doubt {
            text +=
                &wrapped("", &format!("These runs do not show all that every task needs, because {}.", doubt.reason()));
        }
        self.request.edits.iter().for_each(|edit| text += &wrapped("", edit));
        match self.request.sbatch_lines() {
            lines if lines.is_empty() => text,
            lines => format!("{text}To fit every task that ran to its end, ask for:\n{lines}"),
        }
    }
}

/// One job gets its whole verdict, and several get a row each.
pub fn text(jobs: &[Job], arrays: &[Array<'_>]) -> String {
    if let [job] = jobs {
        return text::page(&job.verdict, &[]);
    }
    let others = jobs.iter().filter(|job| job.name.array_id.is_none()).collect_vec();
    let more = [the_rest(arrays.len(), MOST_ARRAYS, "arrays")];
    let parts = [rows(&others)].into_iter().chain(arrays.iter().take(MOST_ARRAYS).map(Array::text)).chain(more);
    parts.filter(|part| !part.is_empty()).join("\n")
}

/// The flags that fit some jobs of one name, for `sbatch $(...)`. Those that asked for something else than the latest
/// did are of an earlier version of the script, and have no say.
pub fn flags(jobs: &[Job]) -> Result<String, String> {
    let latest = jobs.iter().max_by_key(|job| job.used.started_ms).ok_or("these reports are of no Slurm job")?;
    if let Some(other) =
        jobs.iter().find(|job| (&job.name.name, &job.name.user) != (&latest.name.name, &latest.name.user))
    {
        let ids = [other, latest].map(|job| job_id(&job.name)).join(" and ");
        return Err(format!(
            "jobs {ids} have different names or users, and so no single request; choose with --job or --name"
        ));
    }
    let is_alike = |job: &&Job| {
        job.name.array_id.is_some() && job.name.array_id == latest.name.array_id
            || job.verdict.requested == latest.verdict.requested
    };
    let alike = jobs.iter().filter(is_alike).map(|job| &job.used).collect_vec();
    match NextRequest::for_all(&alike, latest.verdict.occasion()) {
        (request, _) if !request.flags.is_empty() => Ok(request.flags.join(" ") + "\n"),
        (_, Some(doubt)) => Err(format!("there is no request, because {}", doubt.reason())),
        (_, None) => Err("there is no request, because Slurm's record of the job's own flags is missing".into()),
    }
}
