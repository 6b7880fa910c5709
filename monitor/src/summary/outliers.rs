//! The odd ones among jobs that do the same.

use cpu_config::wording::{duration, size};
use itertools::Itertools;
use serde::Serialize;

use super::Job;
use crate::report::WithheldReason::{Failed, Killed, OutOfMemory, OutOfTime};

/// A job is odd only if it needed at least this much more than the middle one.
const NOTICEABLE_MS: u64 = 2000;
const NOTICEABLE_KIB: u64 = 64 << 10;
const NOTICEABLE_CPUS: u64 = 2;

#[derive(Serialize)]
pub struct Outlier {
    /// As Slurm writes its id.
    pub job: String,
    pub array_task: Option<u32>,
    pub why: String,
}

/// The jobs that did not end well, or that needed over twice what the middle one did.
pub fn of(jobs: &[&Job]) -> Vec<Outlier> {
    let median = |figure: fn(&Job) -> u64| {
        jobs.iter().map(|job| figure(job)).sorted().nth(jobs.len().saturating_sub(1) / 2).unwrap_or(0)
    };
    let (usual_ms, usual_kib) = (median(|job| job.elapsed_ms), median(|job| job.peak_kibibytes));
    let usual_cpus = median(|job| job.busy_cpus as u64);
    let exceeds = |own: u64, usual: u64, noticeable: u64| own / 2 > usual && own - usual >= noticeable;
    let mut outliers = Vec::new();
    for job in jobs {
        let ending = job.demand.doubts.iter().find(|doubt| [OutOfMemory, OutOfTime, Killed, Failed].contains(doubt));
        let mut reasons = Vec::from_iter(ending.map(|ending| ending.reason().to_owned()));
        if exceeds(job.elapsed_ms, usual_ms, NOTICEABLE_MS) {
            reasons.push(format!("it took {}, against a usual {}", duration(job.elapsed_ms), duration(usual_ms)));
        }
        if exceeds(job.peak_kibibytes, usual_kib, NOTICEABLE_KIB) {
            reasons.push(format!("it needed {}, against a usual {}", size(job.peak_kibibytes), size(usual_kib)));
        }
        if exceeds(job.busy_cpus as u64, usual_cpus, NOTICEABLE_CPUS) {
            reasons.push(format!("it kept {} CPUs busy, against a usual {usual_cpus}", job.busy_cpus));
        }
        if !reasons.is_empty() {
            outliers.push(Outlier {
                job: job.name.slurm_id(),
                array_task: job.name.array_task,
                why: reasons.join("; "),
            });
        }
    }
    outliers
}
