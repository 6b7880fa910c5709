//! One request for each kind of job: a rule of Snakemake's, a process of Nextflow's, or else a job's name.

use itertools::Itertools;

use super::{CommonRequest, Job};
use crate::report::{JobRequest, WithheldReason};
use crate::verdict::next::Occasion;

pub struct Kind<'a> {
    pub jobs: Vec<&'a Job>,
    pub latest: &'a Job,
}

/// The one that ran last comes last.
pub fn of(jobs: &[Job]) -> Vec<Kind<'_>> {
    let sorted = jobs.iter().sorted_by_key(|job| (job.name.kind(), &job.name.user)).collect_vec();
    let alike = sorted.chunk_by(|a, b| (a.name.kind(), &a.name.user) == (b.name.kind(), &b.name.user));
    let kinds = alike
        .filter_map(|jobs| Some(Kind { latest: jobs.iter().max_by_key(|job| job.started_ms)?, jobs: jobs.into() }));
    kinds.sorted_by_key(|kind| (kind.latest.started_ms, kind.name())).collect()
}

impl<'a> Kind<'a> {
    pub fn name(&self) -> &'a str {
        self.latest.name.kind().unwrap_or_default()
    }

    pub fn request(&self) -> CommonRequest {
        let (jobs, had) = if self.latest.is_of_workflow() { self.of_workflow() } else { self.of_script() };
        CommonRequest::of(&jobs, Occasion::of(Some(&self.latest.name), had.as_ref()))
    }

    /// The jobs that have a say, and what they were granted. Jobs that asked for something else than the latest did are
    /// of an earlier version of the script.
    fn of_script(&self) -> (Vec<&'a Job>, Option<JobRequest>) {
        // Nodes of different sizes do not make two requests differ.
        let flags = |job: &Job| job.requested.as_deref().map(|had| JobRequest { node_mib: None, ..had.clone() });
        let (array, latest) = (self.latest.name.array_id, flags(self.latest));
        let is_alike = |job: &&Job| array.is_some() && job.name.array_id == array || flags(job) == latest;
        (self.jobs.iter().copied().filter(is_alike).collect(), self.latest.requested.as_deref().cloned())
    }

    /// The jobs and the request of a workflow, which sizes each job by its input, and asks for more when it tries one
    /// again. Snakemake gives all the jobs of a run one name.
    fn of_workflow(&self) -> (Vec<&'a Job>, Option<JobRequest>) {
        let is_of_run = |job: &&Job| job.name.rule.is_none() || job.name.name == self.latest.name.name;
        let run = self.jobs.iter().copied().filter(is_of_run).collect_vec();
        let size = |job: &Job| job.requested.as_ref().map(|had| (had.memory.map(|size| size.count), had.minutes));
        let largest = run.iter().copied().max_by_key(|job| size(job)).unwrap_or(self.latest);
        let was_retried = |job: &&Job| {
            let limits = [WithheldReason::OutOfMemory, WithheldReason::OutOfTime];
            let has_run_out = job.demand.doubts.iter().any(|doubt| limits.contains(doubt));
            has_run_out && size(job) < size(largest) && job.started_ms < largest.started_ms
        };
        // The job with the most memory need not have had the most time or CPUs.
        let mut granted = largest.requested.as_deref().cloned();
        if let Some(granted) = &mut granted {
            for had in run.iter().filter_map(|job| job.requested.as_deref()) {
                granted.minutes = granted.minutes.zip(had.minutes).map(|(most, own)| most.max(own));
                if had.cpus.per == granted.cpus.per && had.cpus.count > granted.cpus.count {
                    (granted.cpus, granted.job_cpus) = (had.cpus, had.job_cpus.max(granted.job_cpus));
                }
            }
        }
        (run.iter().copied().filter(|job| !was_retried(job)).collect(), granted)
    }
}
