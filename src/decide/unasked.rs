//! A job that did not ask for placement keeps the launcher's masks, unless ours remove a fault and cost it nothing.

use itertools::Itertools;

use super::Decision;
use crate::error::Result;
use crate::ids::{CpuSet, Labels};
use crate::job::{Binding, CpuBinding, Job, Mask, MaskSource};
use crate::node::Node;
use crate::options::{Given, Near, Options, Smt, Spare, Subject};
use crate::plan::{self, Plan, Share};

/// The kinds that [`faults`] counts, named as `launch check` names them.
const KINDS: [&str; 5] = ["shared_cores", "far_gpu", "spans_numa", "reserved_cores", "idle_cores"];

/// What the launcher gave a job that did not ask, and the kinds of fault in that and in our decision.
pub(crate) struct Comparison<'a> {
    pub(crate) given: &'a [CpuSet],
    pub(crate) faults: Vec<&'static str>,
    pub(crate) remaining: Vec<&'static str>,
}

impl Decision {
    /// A fault counts only as far as our plan for a job that asked has less of it.
    pub(crate) fn comparison(&self) -> Option<Comparison<'_>> {
        let Self { node, job, options, plan, .. } = self;
        let given = job.launchers_masks.as_deref()?;
        let open = Job { binding: Binding { cpus: None, ..job.binding.clone() }, ..job.clone() };
        let (best, reserved) = (plan::plan(node, &open, options).ok()?, plan::reserved_cpus(node, options));
        let masks = |plan: &Plan| plan.shares.iter().map(|share| share.cpus.clone()).collect::<Vec<_>>();
        let least = faults(node, &best, &masks(&best), &reserved);
        let kinds = |counts: [usize; 5]| {
            (0..KINDS.len()).filter(|&kind| counts[kind] > least[kind]).map(|kind| KINDS[kind]).collect()
        };
        let dealt = if job.binding.cpus.is_some() { &best } else { plan };
        let remaining = kinds(faults(node, dealt, &masks(plan), &reserved));
        Some(Comparison { given, faults: kinds(faults(node, &best, given, &reserved)), remaining })
    }
}

/// The job, with the launcher's masks as its binding if they are to stay, and its plan.
pub(super) fn plan(node: &Node, mut job: Job, options: &Options) -> Result<(Job, Plan)> {
    let is_open = job.binding.cpus.is_none() && !options.given.iter().any(|given| chooses_cpus(given, options));
    if let Some(masks) = job.launchers_masks.as_ref().filter(|_| is_open) {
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
    let reserved = plan::reserved_cpus(node, options);
    let held = masks.iter().collect::<CpuSet>().intersection(&job.cpus).without(&reserved);
    let asked = job.cpus_per_task.map_or(1, |per_task| per_task.cpus);
    let is_better = |plan: &Plan| {
        let ours: Vec<CpuSet> = plan.shares.iter().map(|share| share.cpus.clone()).collect();
        let used: CpuSet = ours.iter().collect();
        // Tasks that outnumber the CPUs are better off where the kernel can balance them.
        let is_apart = ours.iter().map(CpuSet::len).sum::<usize>() == used.len();
        let [before, after] = [masks, &ours].map(|masks| faults(node, plan, masks, &reserved));
        let has_no_new_fault = after.iter().zip(before).all(|(after, before)| *after <= before);
        is_apart
            && held.is_subset(&used)
            && ours.iter().all(|cpus| cpus.len() >= asked)
            && has_no_new_fault
            && after != before
    };
    let planned = |near: Near| plan::plan(node, job, &Options { near, spare: Spare::Share, ..options.clone() }).ok();
    [options.near, Near::Node].into_iter().dedup().filter_map(planned).find(is_better)
}

/// How many ranks share a core, are far from their GPU, span NUMA nodes and run on reserved CPUs, and the idle cores.
fn faults(node: &Node, plan: &Plan, masks: &[CpuSet], reserved: &CpuSet) -> [usize; 5] {
    let cores = Labels::new(&node.cores);
    let holders = masks.iter().flat_map(|mask| cores.of_all(mask)).counts();
    let count = |has: &dyn Fn(&CpuSet) -> bool| masks.iter().filter(|mask| has(mask)).count();
    let is_far = |(share, mask): &(&Share, &CpuSet)| {
        let mut gpus = plan.gpus_of(share).filter_map(|entry| entry.gpu);
        gpus.any(|gpu| !node.sockets_of(node.gpus[gpu.0].local_cpus()).intersects(mask))
    };
    [
        count(&|mask| cores.of_all(mask).iter().any(|core| holders[core] > 1)),
        plan.shares.iter().zip(masks).filter(is_far).count(),
        count(&|mask| node.numa_of(mask).len() > 1),
        count(&|mask| mask.intersects(reserved)),
        cores.of_all(&plan.usable).iter().filter(|core| !holders.contains_key(core)).count(),
    ]
}
