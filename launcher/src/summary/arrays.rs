//! One request for several jobs: the tasks of an array, or the jobs of one name.

use cpu_config_monitor::report::{Doubt, Used};
use cpu_config_monitor::verdict::next::NextRequest;
use itertools::Itertools;
use serde::Serialize;

use super::jobs::{Job, rows};
use super::selection::Selection;
use crate::output::{the_rest, wrapped};
use crate::watch::verdict::{duration, job_id, size};

const MOST_OUTLIERS: usize = 10;

#[derive(Serialize)]
pub struct Array<'a> {
    array_id: u32,
    tasks: usize,
    /// Its other tasks, of which there is no report.
    pub unreported: usize,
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

pub fn of<'a>(jobs: &'a [Job], selection: &Selection) -> Vec<Array<'a>> {
    let alike = jobs.chunk_by(|a, b| (a.name.array_id, &a.name.user) == (b.name.array_id, &b.name.user));
    let array = |tasks| {
        let rows: Vec<&Job> = <[Job]>::iter(tasks).collect();
        let occasion = rows.iter().map(|task| task.verdict.occasion()).max_by_key(|occasion| occasion.had.is_some())?;
        let (request, doubt) = NextRequest::for_all(&rows.iter().map(|task| &task.used).collect_vec(), occasion);
        let all = rows.iter().filter_map(|task| task.name.array_tasks).max();
        let is_whole = selection.is_all() || selection.job == rows[0].name.array_id.map(|id| id.to_string());
        Some(Array {
            array_id: rows[0].name.array_id?,
            tasks: rows.len(),
            unreported: all.filter(|_| is_whole).unwrap_or(0).saturating_sub(rows.len()),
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

impl Array<'_> {
    pub fn text(&self) -> String {
        let mut text = format!("Array {}:\n{}", self.array_id, rows(&self.rows));
        if self.unreported > 0 {
            let why = "They have not started, or were cancelled or killed in their first seconds.";
            text += &wrapped(
                "",
                &format!("{} of its {} tasks have not reported. {why}", self.unreported, self.unreported + self.tasks),
            );
        }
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

/// The lines that fit the jobs that `--name` has chosen, if there are several.
pub fn for_name(jobs: &[Job], selection: &Selection) -> String {
    let flags = flags(jobs)
        .ok()
        .filter(|_| selection.name.is_some() && jobs.len() > 1 && jobs.iter().all(|job| job.name.array_id.is_none()));
    let lines = |flags: String| flags.split_whitespace().map(|flag| format!("#SBATCH {flag}")).join("\n");
    flags
        .map(|flags| format!("To fit all that asked as the latest did, ask for:\n{}", lines(flags)))
        .unwrap_or_default()
}
