//! The figures of `launch summary`: what many jobs, nodes and steps have in common. Pure.

pub mod arrays;
pub mod idle;
pub mod kinds;
pub mod nodes;
pub mod outliers;
pub mod steps;

use std::collections::HashSet;
use std::rc::Rc;

use cpu_config::faults::Fault;
use idle::{Hours, Idle, Waste};

use crate::report::{JobName, JobRequest, Needs, WithheldReason};
use crate::verdict::next::{Demand, NextRequest, Occasion};
use crate::verdict::{JobVerdict, State};

/// A job, or one task of an array. It holds little of its verdict, since a site's folder has very many jobs.
pub struct Job {
    /// The job's place among the verdicts that were added.
    pub number: usize,
    pub name: JobName,
    pub state: State,
    pub status: Option<i32>,
    pub started_ms: u64,
    pub elapsed_ms: u64,
    pub average_cpus: f64,
    pub peak_kibibytes: u64,
    pub first_fault: Option<Fault>,
    pub waste: Waste,
    busy_cpus: usize,
    demand: Demand,
    requested: Option<Rc<JobRequest>>,
}

#[derive(Default)]
pub struct Jobs {
    pub all: Vec<Job>,
    pub idle: Idle,
    /// Most jobs ask for the same as many others.
    requests: HashSet<Rc<JobRequest>>,
}

impl Jobs {
    pub fn add(&mut self, verdict: JobVerdict, now_ms: u64) {
        let (hours, state) = (Hours::of(&verdict), verdict.state(now_ms));
        self.idle.add(&verdict, &hours);
        let JobVerdict { job, status, used, findings, demand, requested, .. } = verdict;
        let requested = requested.map(|own| self.requests.get(&own).cloned().unwrap_or_else(|| Rc::new(own)));
        self.requests.extend(requested.clone());
        self.all.push(Job {
            number: self.all.len(),
            name: JobName { node: None, unseen_nodes: Vec::new(), ..job.unwrap_or_default() },
            state,
            status,
            started_ms: used.started_ms,
            elapsed_ms: used.elapsed_ms,
            average_cpus: used.average_cpus(),
            peak_kibibytes: used.peak_kibibytes,
            first_fault: findings.iter().find(|found| found.fault).map(|found| found.kind),
            waste: hours.waste(),
            busy_cpus: used.busy_cpus,
            demand,
            requested,
        });
    }

    /// Puts the jobs in the order of their ids, with an array's tasks together.
    pub fn sort(&mut self) {
        self.all
            .sort_unstable_by_key(|job| (job.name.array_id.unwrap_or(job.name.id), job.name.array_task, job.number));
    }
}

impl Job {
    pub fn request(&self) -> NextRequest {
        NextRequest::after(&self.demand, Occasion::of(Some(&self.name), self.requested.as_deref()))
    }

    pub fn is_of_workflow(&self) -> bool {
        self.name.rule.is_some() || self.name.process().is_some()
    }
}

/// One request that fits each of some jobs.
pub struct CommonRequest {
    pub request: NextRequest,
    /// Why it is withheld, wholly or in part.
    pub withheld: Option<WithheldReason>,
}

impl CommonRequest {
    /// Jobs that were short, that failed or that were starved count with what they did use, as long as another shows the
    /// rest.
    fn of(jobs: &[&Job], occasion: Occasion<'_>) -> Self {
        use WithheldReason::{OutOfMemory, OutOfTime, UnseenNodes, UnseenSteps, UnseenTasks};
        let all = || jobs.iter().map(|job| &job.demand);
        let hides_need = [OutOfMemory, OutOfTime, UnseenNodes, UnseenSteps, UnseenTasks];
        let worst = all().flat_map(|job| &job.doubts).filter(|doubt| hides_need.contains(doubt)).min();
        let best = all().map(|job| &job.doubts).max_by_key(|doubts| (doubts.is_empty(), doubts.first()));
        let demand = Demand {
            elapsed_ms: all().map(|job| job.elapsed_ms).max().unwrap_or(0),
            cpus_per_task: all().map(|job| job.cpus_per_task).max().unwrap_or(0),
            gpus: all().map(|job| job.gpus).reduce(|a, b| Some(a?.max(b?))).flatten(),
            doubts: worst.into_iter().chain(best.into_iter().flatten()).copied().collect(),
            has_idle_gpu: all().any(|job| job.has_idle_gpu),
            needs: all().fold(Needs::default(), |needs, job| needs.or(&job.needs)),
        };
        Self { request: NextRequest::after(&demand, occasion), withheld: demand.doubts.first().copied() }
    }
}
