//! Judging what a node's ranks have been given. Distance and idleness are faults only where our own plan for the same
//! CPUs and GPUs does better. Pure.
#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use itertools::Itertools;

use crate::decide::decide;
use crate::environ::Environ;
use crate::error::Result;
use crate::ids::CpuSet;
use crate::job::{Gpus, Job};
use crate::node::{GpuIndex, Node};
use crate::options::Options;
use crate::wording;

const PLACE: &str = "use srun --cpu-config=auto, or start the program with launch --";

/// A process's placement, as the kernel and its own environment tell it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// Where its threads may run. OpenMP pins each apart, so this is their union.
    pub cpus: CpuSet,
    /// Its `OMP_NUM_THREADS`.
    pub threads: Option<usize>,
    /// Its memory policy in the kernel's words, such as `default` or `bind:0`.
    pub memory: String,
    /// The GPUs that it is meant to use.
    pub gpus: Vec<GpuIndex>,
    /// The CPUs that it and its fellow ranks were allocated.
    pub allocation: CpuSet,
    /// Whether cpu-config placed it.
    pub placed: bool,
}

/// Something that is wrong with a node's ranks, or only worth knowing.
#[doc(hidden)]
#[derive(Debug)]
pub struct Finding {
    pub kind: &'static str,
    pub fault: bool,
    pub problem: String,
    pub fix: String,
}

/// A rank's CPUs and GPUs, as observed or as planned.
struct Holding {
    cpus: CpuSet,
    gpus: Vec<GpuIndex>,
}

struct Audit<'a> {
    node: &'a Node,
    observed: &'a [Observation],
    ranks: Vec<Holding>,
    /// What we would have made of the same CPUs and GPUs.
    best: Vec<Holding>,
    cores: usize,
    /// What we were told to leave unused is no fault.
    placed: bool,
}

/// `job_gpus` are those that the job is known to hold, whatever its ranks were shown.
pub(crate) fn judge(node: &Node, observed: &[Observation], job_gpus: &[GpuIndex]) -> Result<Vec<Finding>> {
    let holding = |rank: &Observation| Holding {
        cpus: rank.cpus.clone(),
        gpus: rank.gpus.iter().copied().filter(|gpu| gpu.0 < node.gpus.len()).collect(),
    };
    let ranks: Vec<Holding> = observed.iter().map(holding).collect();
    let allocation =
        observed.iter().flat_map(|rank| [&rank.allocation, &rank.cpus]).collect::<CpuSet>().intersection(&node.cpus);
    let audit = Audit {
        best: best(node, &ranks, &allocation)?,
        cores: node.cores_of(&allocation).count(),
        placed: observed.iter().all(|rank| rank.placed),
        node,
        observed,
        ranks,
    };
    let findings = [
        audit.shared_cores(),
        audit.too_many_threads(),
        audit.spans_numa(),
        audit.far_gpu(),
        audit.shared_gpu(job_gpus),
        audit.idle_cores(),
    ];
    Ok(findings.into_iter().flatten().collect())
}

fn best(node: &Node, ranks: &[Holding], allocation: &CpuSet) -> Result<Vec<Holding>> {
    // The process that judges may be confined to its own GPU.
    let mut gpus = Gpus::new(node, &Environ::default(), false, |_| true);
    let is_used = |gpu: GpuIndex| ranks.iter().any(|rank| rank.gpus.contains(&gpu));
    gpus.allocated = gpus.openable.iter().filter(|entry| entry.gpu.is_some_and(is_used)).cloned().collect();
    let job = Job { asked: true, size: ranks.len(), cpus: allocation.clone(), gpus, ..Job::default() };
    let decision = decide(node, &job, &Options::default())?;
    let plan = decision.plan();
    let gpus_of = |share| plan.gpus_of(share).filter_map(|entry| entry.gpu).collect();
    Ok(plan.shares.iter().map(|share| Holding { cpus: share.cpus.clone(), gpus: gpus_of(share) }).collect())
}

/// A finding about some ranks, if there are any.
fn about(ranks: &[usize], kind: &'static str, fault: bool, what: &str, fix: &str) -> Option<Finding> {
    (!ranks.is_empty()).then(|| Finding {
        kind,
        fault,
        problem: format!("{}: {what}", wording::ranks(ranks)),
        fix: fix.into(),
    })
}

impl Audit<'_> {
    fn mend(&self) -> &'static str {
        if self.placed { "leave out --cpu-bind, --gpu-bind and near=, and use srun --cpu-config=auto" } else { PLACE }
    }

    /// The ranks that have something in common with another.
    fn sharing<T: std::hash::Hash + Eq>(&self, things: impl Fn(&Holding) -> Vec<T>) -> Vec<usize> {
        let holders = self.ranks.iter().flat_map(&things).counts();
        self.ranks.iter().positions(|rank| things(rank).iter().any(|thing| holders[thing] > 1)).collect()
    }

    /// A fault if more ranks have it than in our own plan.
    fn avoidable(
        &self,
        kind: &'static str,
        has: impl Fn(&Holding) -> bool,
        what: &str,
        otherwise: &str,
    ) -> Option<Finding> {
        let ranks: Vec<usize> = self.ranks.iter().positions(&has).collect();
        let fault = ranks.len() > self.best.iter().filter(|rank| has(rank)).count();
        about(&ranks, kind, fault, what, if fault { self.mend() } else { otherwise })
    }

    fn shared_cores(&self) -> Option<Finding> {
        let ranks = self.sharing(|rank| self.node.cores_of(&rank.cpus).map(CpuSet::first).collect());
        let too_few = format!("there are only {} cores, so ask for more or start fewer ranks", self.cores);
        let fix = if self.ranks.len() > self.cores { &too_few } else { self.mend() };
        about(&ranks, "shared_cores", true, "cores are shared with another rank", fix)
    }

    fn too_many_threads(&self) -> Option<Finding> {
        let is_over = |rank: &Observation| rank.threads.is_some_and(|threads| threads > rank.cpus.len());
        let ranks: Vec<usize> = self.observed.iter().positions(is_over).collect();
        let fix = "unset it and leave out threads=, so that cpu-config can set it";
        about(&ranks, "too_many_threads", true, "OMP_NUM_THREADS is more than the rank's CPUs", fix)
    }

    fn spans_numa(&self) -> Option<Finding> {
        let spans = |rank: &Holding| self.node.numa_of(&rank.cpus).len() > 1;
        self.avoidable(
            "spans_numa",
            spans,
            "the CPUs are on several NUMA nodes",
            "start a rank for each NUMA node to avoid that",
        )
    }

    fn far_gpu(&self) -> Option<Finding> {
        let socket = |gpu: &GpuIndex| self.node.sockets_of(self.node.gpus[gpu.0].local_cpus());
        let is_far = |rank: &Holding| rank.gpus.iter().any(|gpu| !socket(gpu).intersects(&rank.cpus));
        let otherwise = "ask for cores next to the GPUs, or for a whole node";
        self.avoidable("far_gpu", is_far, "a GPU is on another socket than the CPUs", otherwise)
    }

    fn shared_gpu(&self, job_gpus: &[GpuIndex]) -> Option<Finding> {
        let used: Vec<&GpuIndex> = self.ranks.iter().flat_map(|rank| &rank.gpus).unique().collect();
        let fault = self.ranks.len() <= used.len()
            || self.ranks.iter().any(|rank| rank.gpus.len() > 1)
            || !self.placed && job_gpus.iter().any(|gpu| !used.contains(&gpu));
        let fix = if fault { self.mend() } else { "start a rank for each GPU to avoid that" };
        let ranks = self.sharing(|rank| rank.gpus.iter().copied().unique().collect());
        about(&ranks, "shared_gpu", fault, "a GPU is shared with another rank", fix)
    }

    fn idle_cores(&self) -> Option<Finding> {
        let in_use = |ranks: &[Holding]| self.node.cores_of(&ranks.iter().map(|rank| &rank.cpus).collect()).count();
        let used = in_use(&self.ranks);
        let fault = !self.placed && used * 5 < in_use(&self.best) * 4;
        (used < self.cores).then(|| Finding {
            kind: "idle_cores",
            fault,
            problem: format!("{} of {} cores are idle", self.cores - used, self.cores),
            fix: if fault { PLACE } else { "spare=share and near=node hand them out" }.into(),
        })
    }
}
