//! The tables of jobs.

use cpu_config::wording::{duration, size};
use cpu_config_monitor::summary::Job;
use cpu_config_monitor::summary::arrays::Array;
use cpu_config_monitor::verdict::State;
use cpu_config_monitor::verdict::next::NextRequest;
use itertools::Itertools;

use super::selection::date;
use super::spool::Spool;
use super::{arrays, idle};
use crate::Result;
use crate::output::{the_rest, wrapped};
use crate::show::table::table;
use crate::watch::text;

/// The page has this many rows in a table, and shows this many arrays and outliers. The JSON has them all.
const MOST_ROWS: usize = 200;
const MOST_RECENT: usize = 20;
const MOST_ARRAYS: usize = 10;
const MOST_OUTLIERS: usize = 10;

/// The cells that every table of jobs has.
fn cells(job: &Job) -> [String; 6] {
    let outcome = match job.state {
        State::Ended => job.status.map_or("unknown".into(), |status| status.to_string()),
        State::Running => "running".into(),
        State::Lost => "lost".into(),
    };
    let (title, busy) = (job.name.title().unwrap_or_default().into(), format!("{:.1}", job.average_cpus));
    [job.name.slurm_id(), title, outcome, duration(job.elapsed_ms), busy, size(job.peak_kibibytes)]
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
        let [id, title, outcome, time, busy, peak] = cells(job);
        [id, title, outcome, time, busy, peak, next_time(&job.request())]
    };
    let names = ["JOB", "NAME", "STATUS", "TIME", "BUSY", "PEAK", "NEXT TIME"];
    table(names, jobs.iter().take(MOST_ROWS).map(row)) + &the_rest(jobs.len(), MOST_ROWS, "jobs")
}

/// The latest comes last, where its reader is.
pub fn recent(jobs: &[Job]) -> String {
    let row = |job: &Job| {
        let [id, title, outcome, time, busy, peak] = cells(job);
        let fault = job.first_fault.map(|kind| kind.to_string()).unwrap_or_default();
        [id, title, date(job.started_ms), outcome, time, busy, peak, fault]
    };
    let latest = jobs.iter().sorted_by_key(|job| job.started_ms).tail(MOST_RECENT);
    let rows = table(["JOB", "NAME", "STARTED", "STATUS", "TIME", "BUSY", "PEAK", "FAULT"], latest.map(row));
    the_rest(jobs.len(), MOST_RECENT, "jobs") + &rows + "launch summary --job ID gives a job's verdict.\n"
}

pub fn outliers(mut all: impl Iterator<Item = String>) -> String {
    let shown: String = all.by_ref().take(MOST_OUTLIERS).map(|odd| wrapped("outlier: ", &odd)).collect();
    shown + &the_rest(all.count(), 0, "outliers")
}

/// One job gets its whole verdict, and several get a row each.
pub fn text(jobs: &[Job], arrays: &[Array<'_>], spool: &Spool) -> Result<String> {
    if let [job] = jobs
        && arrays.iter().all(|array| array.unreported == 0)
    {
        return Ok(text::page(&spool.verdict(job)?, &[]));
    }
    let others = jobs.iter().filter(|job| job.name.array_id.is_none()).collect_vec();
    let mut parts = vec![if others.len() > MOST_ROWS { idle::worst_jobs(jobs) } else { rows(&others) }];
    parts.extend(arrays.iter().take(MOST_ARRAYS).map(arrays::text));
    parts.push(the_rest(arrays.len(), MOST_ARRAYS, "arrays"));
    Ok(parts.iter().filter(|part| !part.is_empty()).join("\n"))
}
