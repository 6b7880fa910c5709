//! Judging what a node's ranks have been given, and what they did with it. Distance and idleness are faults only where
//! our own plan for the same CPUs and GPUs does better. Pure.
#![forbid(unsafe_code)]

mod happened;
#[cfg(test)]
mod tests;
mod usage;

use itertools::Itertools;
pub use usage::Usage;

use crate::decide::decide;
use crate::environ::Environ;
use crate::error::Result;
use crate::ids::CpuSet;
use crate::job::{Gpus, Job};
use crate::node::{GpuIndex, Nic, Node};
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
    /// What it did, if it was watched.
    #[doc(hidden)]
    pub usage: Option<Usage>,
    /// How to have a rank of its launcher placed.
    #[doc(hidden)]
    pub advice: String,
    /// Its local rank and the count of those, where its launcher or its placement says.
    #[doc(hidden)]
    pub place: Option<(usize, usize)>,
    /// Whether a variable names its GPUs, as opposed to its seeing whatever the node has.
    pub(crate) lists_gpus: bool,
    /// The CPUs that its threads could use, had they not been bound more narrowly.
    pub(crate) room: CpuSet,
}

/// What makes a finding a fault.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// That the masks and variables allow it, as for `launch check`.
    Allowed,
    /// That it was seen to happen, as for `launch watch`.
    Happened,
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
    advice: &'a str,
    /// Whether these are only some of the node's ranks.
    is_partial: bool,
}

/// `job_gpus` are those that the job is known to hold, whatever its ranks were shown.
pub(crate) fn judge(
    node: &Node,
    nics: &[Nic],
    observed: &[Observation],
    job_gpus: &[GpuIndex],
    evidence: Evidence,
) -> Result<Vec<Finding>> {
    let holding = |rank: &Observation| Holding {
        cpus: rank.cpus.clone(),
        gpus: rank.gpus.iter().copied().filter(|gpu| gpu.0 < node.gpus.len()).collect(),
    };
    let ranks: Vec<Holding> = observed.iter().map(holding).collect();
    let is_partial = evidence == Evidence::Happened
        && observed.iter().any(|rank| rank.place.is_some_and(|(_, size)| size > observed.len()));
    let held = observed.iter().flat_map(|rank| [if is_partial { &rank.cpus } else { &rank.allocation }, &rank.cpus]);
    let allocation = held.collect::<CpuSet>().intersection(&node.cpus);
    let audit = Audit {
        best: best(node, &ranks, &allocation)?,
        cores: node.cores_of(&allocation).count(),
        placed: observed.iter().all(|rank| rank.placed),
        advice: observed.iter().map(|rank| rank.advice.as_str()).find(|advice| !advice.is_empty()).unwrap_or(PLACE),
        is_partial,
        node,
        observed,
        ranks,
    };
    let happened = [
        audit.piled_threads(),
        audit.oversubscribed(|rank| audit.shares_cores(rank)),
        audit.throttled(),
        audit.remote_memory(),
    ];
    let allowed =
        [audit.too_many_threads(), audit.spans_numa(), audit.far_gpu(), audit.shared_gpu(job_gpus), audit.idle_cores()];
    let findings: Vec<Option<Finding>> = match evidence {
        Evidence::Allowed => [audit.shared_cores(None)].into_iter().chain(allowed).chain(happened).collect(),
        Evidence::Happened => {
            let waiting = Some(audit.waiting_for_others(|rank| audit.shares_cores(rank)));
            let devices = [audit.opened_far_gpu(), audit.unused_gpu(), audit.far_nic(nics), audit.unused_cores()];
            let harmless = allowed.map(|finding| finding.map(|finding| Finding { fault: false, ..finding }));
            [audit.shared_cores(waiting)].into_iter().chain(happened).chain(devices).chain(harmless).collect()
        }
    };
    Ok(findings.into_iter().flatten().unique_by(|finding| finding.kind).collect())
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
    fn mend(&self) -> String {
        if self.placed {
            "leave out --cpu-bind, --gpu-bind, cpus= and near=, so that cpu-config can choose"
        } else {
            self.advice
        }
        .into()
    }

    /// The number by which a finding names a rank.
    fn number(&self, place: usize) -> usize {
        self.observed[place].place.filter(|_| self.is_partial).map_or(place, |(rank, _)| rank)
    }

    fn numbers(&self, places: impl IntoIterator<Item = usize>) -> Vec<usize> {
        places.into_iter().map(|place| self.number(place)).collect()
    }

    /// Where the others are out of sight, a rank that has the whole allocation shares it.
    fn shares_cores(&self, rank: &Observation) -> bool {
        let cores: CpuSet = self.node.cores_of(&rank.cpus).collect();
        self.observed.iter().filter(|other| other.cpus.intersects(&cores)).count() > 1
            || self.is_partial && rank.allocation.is_subset(&rank.cpus)
    }

    /// The ranks that have something in common with another.
    fn sharing<T: std::hash::Hash + Eq>(&self, things: impl Fn(&Holding) -> Vec<T>) -> Vec<usize> {
        let holders = self.ranks.iter().flat_map(&things).counts();
        self.numbers(self.ranks.iter().positions(|rank| things(rank).iter().any(|thing| holders[thing] > 1)))
    }

    /// A fault if more ranks have it than in our own plan.
    fn avoidable(
        &self,
        kind: &'static str,
        has: impl Fn(&Holding) -> bool,
        what: &str,
        otherwise: &str,
    ) -> Option<Finding> {
        let ranks = self.numbers(self.ranks.iter().positions(&has));
        let fault = ranks.len() > self.best.iter().filter(|rank| has(rank)).count();
        about(&ranks, kind, fault, what, &if fault { self.mend() } else { otherwise.into() })
    }

    /// With `waiting`, only those ranks count that lost time by it.
    fn shared_cores(&self, waiting: Option<(Vec<usize>, u64)>) -> Option<Finding> {
        let too_few = format!("there are only {} cores, so ask for more or start fewer ranks", self.cores);
        let fix = if self.ranks.len() > self.cores { too_few } else { self.mend() };
        let what = "cores are shared with another rank";
        let (ranks, what) = match waiting {
            Some((ranks, lost)) => (ranks, format!("{what}, and threads lost {lost}% of their time waiting")),
            None => (self.sharing(|rank| self.node.cores_of(&rank.cpus).map(CpuSet::first).collect()), what.into()),
        };
        about(&ranks, "shared_cores", true, &what, &fix)
    }

    fn too_many_threads(&self) -> Option<Finding> {
        let is_over = |rank: &Observation| rank.threads.is_some_and(|threads| threads > rank.cpus.len());
        let ranks = self.numbers(self.observed.iter().positions(is_over));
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
        let fix = if fault { self.mend() } else { "start a rank for each GPU to avoid that".into() };
        let ranks = self.sharing(|rank| rank.gpus.iter().copied().unique().collect());
        about(&ranks, "shared_gpu", fault, "a GPU is shared with another rank", &fix)
    }

    fn idle_cores(&self) -> Option<Finding> {
        let in_use = |ranks: &[Holding]| self.node.cores_of(&ranks.iter().map(|rank| &rank.cpus).collect()).count();
        let used = in_use(&self.ranks);
        let fault = !self.placed && used * 5 < in_use(&self.best) * 4;
        (used < self.cores).then(|| Finding {
            kind: "idle_cores",
            fault,
            problem: format!("{} of {} cores are idle", self.cores - used, self.cores),
            fix: if fault { self.advice } else { "spare=share and near=node hand them out" }.into(),
        })
    }
}
