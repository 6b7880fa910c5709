//! The odd ones among jobs that do the same.

use cpu_config::wording::duration;
use cpu_config_monitor::report::{Used, WithheldReason};
use itertools::Itertools;
use serde::Serialize;

use super::jobs::Job;
use crate::output::{the_rest, wrapped};
use crate::watch::verdict::{job_id, size};

const MOST_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Outlier {
    /// As Slurm writes its id.
    pub job: String,
    pub array_task: Option<u32>,
    why: String,
}

/// The jobs that did not end well, or that needed over twice what the middle one did, and noticeably more.
pub fn of(jobs: &[&Job]) -> Vec<Outlier> {
    let median = |figure: fn(&Used) -> u64| jobs.iter().map(|job| figure(&job.used)).sorted().nth((jobs.len() - 1) / 2);
    let (time_ms, memory_kib) =
        (median(|used| used.elapsed_ms).unwrap_or(0), median(|used| used.peak_kibibytes).unwrap_or(0));
    let cpus = median(|used| used.busy_cpus as u64).unwrap_or(0);
    let exceeds = |own: u64, usual: u64, least: u64| own / 2 > usual && own - usual >= least;
    let outlier = |job: &&Job| {
        let Used { elapsed_ms, peak_kibibytes, busy_cpus, doubts, .. } = &job.used;
        let ends =
            [WithheldReason::OutOfMemory, WithheldReason::OutOfTime, WithheldReason::Killed, WithheldReason::Failed];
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
        (!why.is_empty()).then_some(Outlier { job: job_id(&job.name), array_task: job.name.array_task, why })
    };
    jobs.iter().filter_map(outlier).collect()
}

pub fn text<'a>(outliers: impl Iterator<Item = (String, &'a Outlier)> + Clone) -> String {
    let lines =
        outliers.clone().take(MOST_SHOWN).map(|(name, odd)| wrapped("outlier: ", &format!("{name}: {}", odd.why)));
    lines.collect::<String>() + &the_rest(outliers.count(), MOST_SHOWN, "outliers")
}
