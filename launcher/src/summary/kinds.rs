//! One request for each kind of job: a rule of Snakemake's, a process of Nextflow's, or else a job's name.

use cpu_config_monitor::report::WithheldReason;
use cpu_config_monitor::verdict::next::NextRequest;
use itertools::Itertools;
use serde::Serialize;

use super::jobs::{Job, next_time};
use super::outliers::{self, Outlier};
use crate::output::the_rest;
use crate::show::table::table;
use crate::watch::verdict::job_id;

const MOST_ROWS: usize = 40;

#[derive(Serialize)]
pub struct Kind<'a> {
    name: &'a str,
    jobs: usize,
    outliers: Vec<Outlier>,
    request: NextRequest,
    #[serde(skip)]
    doubt: Option<WithheldReason>,
    #[serde(skip)]
    latest: &'a Job,
}

/// The one that ran last comes last.
pub fn of(jobs: &[Job]) -> Vec<Kind<'_>> {
    let alike = jobs.iter().into_group_map_by(|job| (job.name.kind(), &job.name.user));
    let kinds = alike.into_values().filter_map(|jobs| Kind::of(&jobs));
    kinds.sorted_by_key(|kind| (kind.latest.used.started_ms, kind.name)).collect()
}

fn is_of_workflow(job: &Job) -> bool {
    job.name.rule.is_some() || job.name.process().is_some()
}

impl<'a> Kind<'a> {
    fn of(all: &[&'a Job]) -> Option<Self> {
        let latest = *all.iter().max_by_key(|job| job.used.started_ms)?;
        let (model, jobs) =
            if is_of_workflow(latest) { of_workflow(all, latest) } else { (latest, of_script(all, latest)) };
        let (request, doubt) =
            NextRequest::for_all(&jobs.iter().map(|job| &job.used).collect_vec(), model.verdict.occasion());
        let name = latest.name.kind().unwrap_or_default();
        Some(Self { name, jobs: all.len(), outliers: outliers::of(all), request, doubt, latest })
    }

    fn why_not(&self) -> &'static str {
        self.doubt.map_or("Slurm's record of the job's own flags is missing", WithheldReason::reason)
    }
}

/// Jobs that asked for something else than the latest did are of an earlier version of the script, and have no say.
fn of_script<'a>(all: &[&'a Job], latest: &Job) -> Vec<&'a Job> {
    let is_alike = |job: &&Job| {
        job.name.array_id.is_some() && job.name.array_id == latest.name.array_id
            || job.verdict.requested == latest.verdict.requested
    };
    all.iter().copied().filter(is_alike).collect()
}

/// The job that asked for the most, and those that have a say. A workflow sizes each job by its input, and asks for more
/// when it tries one again. Snakemake gives all the jobs of a run one name.
fn of_workflow<'a>(all: &[&'a Job], latest: &'a Job) -> (&'a Job, Vec<&'a Job>) {
    let run = all.iter().copied().filter(|job| job.name.rule.is_none() || job.name.name == latest.name.name);
    let size = |job: &Job| {
        job.verdict.requested.as_ref().map(|had| (had.memory.map(|size| size.count), had.minutes, had.job_cpus))
    };
    let largest = run.clone().max_by_key(|job| size(job)).unwrap_or(latest);
    let was_retried = |job: &&Job| {
        let has_run_out = job
            .used
            .doubts
            .iter()
            .any(|doubt| [WithheldReason::OutOfMemory, WithheldReason::OutOfTime].contains(doubt));
        has_run_out && size(job) < size(largest) && job.used.started_ms < largest.used.started_ms
    };
    (largest, run.filter(|job| !was_retried(job)).collect())
}

/// An array has its own request, and a job on its own has its verdict.
pub fn text(kinds: &[Kind<'_>]) -> String {
    let is_news =
        |kind: &&Kind<'_>| is_of_workflow(kind.latest) || kind.jobs > 1 && kind.latest.name.array_id.is_none();
    let all = kinds.iter().filter(is_news).collect_vec();
    let shown = &all[all.len().saturating_sub(MOST_ROWS)..];
    let row = |kind: &&Kind<'_>| {
        let next = Some(next_time(&kind.request)).filter(|next| !next.is_empty());
        [
            kind.name.into(),
            kind.jobs.to_string(),
            next.unwrap_or_else(|| format!("unknown, because {}", kind.why_not())),
        ]
    };
    let odd = shown
        .iter()
        .rev()
        .flat_map(|kind| kind.outliers.iter().map(|odd| (format!("job {} of {}", odd.job, kind.name), odd)));
    the_rest(all.len(), MOST_ROWS, "kinds")
        + &table(["KIND", "JOBS", "NEXT TIME"], shown.iter().map(row))
        + &outliers::text(odd)
}

/// For `sbatch $(...)`.
pub fn flags(kinds: &[Kind<'_>]) -> Result<String, String> {
    match kinds {
        [] => Err("these reports are of no Slurm job".into()),
        [kind] if kind.request.flags.is_empty() => Err(format!("there is no request, because {}", kind.why_not())),
        [kind] => Ok(kind.request.flags.join(" ") + "\n"),
        [.., other, latest] => {
            let ids = [other, latest].map(|kind| job_id(&kind.latest.name)).join(" and ");
            Err(format!(
                "jobs {ids} have different names or users, and so no single request; choose with --job or --name"
            ))
        }
    }
}

/// The lines that fit the jobs that `--name` has chosen, if there are several.
pub fn lines(kinds: &[Kind<'_>]) -> String {
    match kinds {
        [kind] if kind.jobs > 1 && kind.latest.name.array_id.is_none() && !kind.request.flags.is_empty() => {
            let whom = if is_of_workflow(kind.latest) { "them all" } else { "all that asked as the latest did" };
            format!("To fit {whom}, ask for:\n{}", kind.request.sbatch_lines())
        }
        _ => String::new(),
    }
}

/// A profile's `config.yaml`. A rule's name is quoted only where YAML would take it for something else than text.
pub fn snakemake(kinds: &[Kind<'_>]) -> Result<String, String> {
    let rules = kinds.iter().rev().filter(|kind| kind.latest.name.rule.is_some()).unique_by(|kind| kind.name);
    let (mut remarks, mut threads, mut resources) = (String::new(), String::new(), String::new());
    for kind in rules.sorted_by_key(|kind| kind.name) {
        let is_plain = kind.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && kind.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*kind.name.to_lowercase());
        let name = if is_plain { kind.name.into() } else { serde_json::Value::from(kind.name).to_string() };
        let NextRequest { cpus_per_task, mem_mib, minutes, .. } = kind.request;
        if let Some(doubt) = kind.doubt {
            let what = if mem_mib.is_some() { "its threads and its runtime" } else { "its request" };
            remarks += &format!("# {name} keeps {what}, because {}.\n", doubt.reason());
        }
        threads.extend(cpus_per_task.map(|cpus| format!("  {name}: {cpus}\n")));
        resources.extend(mem_mib.map(|size| format!("  {name}:\n    mem_mb: {size}\n")));
        resources.extend(minutes.map(|minutes| format!("    runtime: {minutes}\n")));
    }
    if resources.is_empty() && remarks.is_empty() {
        return Err("none of these jobs has ended a rule of Snakemake's; run it with --executor slurm, and give it \
            --cpu-config=watch in slurm_extra"
            .into());
    }
    // Snakemake takes a section for a flag, and refuses one without a value. It also refuses a file of remarks alone.
    let section =
        |(key, entries): (&str, String)| if entries.is_empty() { entries } else { format!("{key}:\n{entries}") };
    let sections = [("set-threads", threads), ("set-resources", resources)].map(section).concat();
    Ok(remarks + if sections.is_empty() { "{}\n" } else { &sections })
}
