//! A job that did not ask for placement keeps the launcher's masks, unless ours remove a fault and cost it nothing.

use itertools::Itertools;

use super::Decision;
use crate::error::Result;
use crate::faults::{Fault, Faults, Holding, judge};
use crate::ids::CpuSet;
use crate::job::{Binding, CpuBinding, Job, Mask, MaskSource};
use crate::node::Node;
use crate::options::{Given, Near, Options, Smt, Spare, Subject};
use crate::plan::{self, Plan, Share};

/// What the launcher gave a job that did not ask, and the kinds of fault in that and in our decision.
pub struct Comparison<'a> {
    pub given: &'a [CpuSet],
    pub faults: Vec<Fault>,
    pub remaining: Vec<Fault>,
}

impl Decision {
    /// A fault counts only as far as our plan for a job that asked has less of it.
    pub fn comparison(&self) -> Option<Comparison<'_>> {
        let Self { node, job, options, plan, .. } = self;
        let given = job.launchers_masks.as_deref()?;
        let open = Job { binding: Binding { cpus: None, ..job.binding.clone() }, ..job.clone() };
        let (best, judge) = (plan::plan(node, &open, options).ok()?, Judge::new(node, job, options));
        let least = judge.faults(&best, &masks_of(&best));
        let dealt = if job.binding.cpus.is_some() { &best } else { plan };
        Some(Comparison {
            given,
            faults: judge.faults(&best, given).beyond(&least),
            remaining: judge.faults(dealt, &masks_of(plan)).beyond(&least),
        })
    }
}

/// The job, with the launcher's masks as its binding if they are to stay, and its plan.
pub(super) fn plan(node: &Node, mut job: Job, options: &Options) -> Result<(Job, Plan)> {
    let is_open = job.binding.cpus.is_none() && !options.given.iter().any(|given| chooses_cpus(given, options));
    if is_open && let Some(masks) = &job.launchers_masks {
        if let Some(plan) = improvement(node, &job, options, masks) {
            return Ok((job, plan));
        }
        let source = MaskSource::Launcher { by: "the launcher's own masks", note: "" };
        job.binding.cpus = Some(CpuBinding { masks: Mask::of_each(masks), source });
    }
    plan::plan(node, &job, options).map(|plan| (job, plan))
}

/// Whether the site has itself said which CPUs such a job's ranks get.
fn chooses_cpus(given: &Given, options: &Options) -> bool {
    match given.setting.info.name {
        "reserve" => false,
        "smt" => options.smt == Smt::Off,
        "spare" => options.spare == Spare::Idle,
        _ => given.setting.info.subject == Subject::Cpus,
    }
}

fn improvement(node: &Node, job: &Job, options: &Options, masks: &[CpuSet]) -> Option<Plan> {
    let judge = Judge::new(node, job, options);
    let held = masks.iter().collect::<CpuSet>().intersection(&job.cpus).without(&judge.reserved);
    let (asked, threads) = (job.cpus_per_task.map_or(1, |per_task| per_task.cpus), judge.threads.unwrap_or(1));
    let is_better = |plan: &Plan| {
        let ours = masks_of(plan);
        let used: CpuSet = ours.iter().collect();
        // Tasks that outnumber the CPUs are better off where the kernel can balance them.
        let is_apart = ours.iter().map(CpuSet::len).sum::<usize>() == used.len();
        // Threads that were already short of CPUs lose none.
        let has_enough = |(own, given): (&CpuSet, &CpuSet)| own.len() >= asked.max(threads.min(given.len()));
        let [before, after] = [masks, &ours].map(|masks| judge.faults(plan, masks));
        is_apart
            && held.is_subset(&used)
            && ours.iter().zip(masks).all(has_enough)
            && after.beyond(&before).is_empty()
            && !before.beyond(&after).is_empty()
    };
    // Shares that fit inside NUMA nodes may be too small for the threads, where larger ones would do.
    let per_core = node.cores_of(&held).map(|core| core.intersection(&held).len()).min().unwrap_or(1);
    let sizes = [None, judge.threads.map(|threads| threads.max(asked).div_ceil(per_core))].into_iter().dedup();
    let planned = |(cores, near): (Option<usize>, Near)| {
        plan::plan(node, job, &Options { cores, near, spare: Spare::Share, ..options.clone() }).ok()
    };
    sizes.cartesian_product([options.near, Near::Node]).dedup().filter_map(planned).find(is_better)
}

fn masks_of(plan: &Plan) -> Vec<CpuSet> {
    plan.shares.iter().map(|share| share.cpus.clone()).collect()
}

/// What is the same in every placement of one job.
struct Judge<'a> {
    node: &'a Node,
    reserved: CpuSet,
    /// The most threads that each task runs whatever its mask is.
    threads: Option<usize>,
}

impl<'a> Judge<'a> {
    fn new(node: &'a Node, job: &Job, options: &Options) -> Self {
        let threads = plan::given_threads(job, options).max(job.other_threads);
        Self { node, reserved: plan::reserved_cpus(node, options), threads }
    }

    /// The faults of ranks that have `masks`, and the GPUs that `plan` deals them.
    fn faults(&self, plan: &Plan, masks: &[CpuSet]) -> Faults {
        let holding = |(share, mask): (&Share, &CpuSet)| Holding {
            cpus: mask.clone(),
            gpus: plan.gpus_of(share).filter_map(|entry| entry.gpu).collect(),
            threads: self.threads,
        };
        judge(self.node, &plan.shares.iter().zip(masks).map(holding).collect::<Vec<_>>(), &plan.usable, &self.reserved)
    }
}
