//! Findings about what the ranks of one launch were allowed: their masks, variables and GPUs.

use cpu_config::faults::{Fault, Faults, Holding, judge};
use cpu_config::ids::CpuSet;
use itertools::Itertools;

use super::advice::{self, Advice};
use super::{Machine, Standard, mps, reference};
use crate::evidence::AuditedRank;
use crate::report::Finding;

struct Launch<'a> {
    machine: &'a Machine<'a>,
    ranks: &'a [&'a AuditedRank],
    cores: usize,
    faults: Faults,
    /// The faults of our own plan, if one can be made.
    least: Option<Faults>,
}

/// Under [`Standard::Happened`] these are all notes, since they cost nothing that was seen.
pub fn findings(machine: &Machine<'_>, ranks: &[&AuditedRank], standard: Standard) -> Vec<Finding> {
    let node = machine.node;
    // Without the others, neither our plan for a rank nor the idle cores can be known.
    let is_partial = ranks.iter().filter_map(|rank| rank.setup().position).any(|position| position.size > ranks.len());
    let held = ranks.iter().flat_map(|AuditedRank { observation, .. }| {
        [&observation.cpus, if is_partial { &observation.cpus } else { &observation.allocation }]
    });
    let allocation = held.collect::<CpuSet>().intersection(&node.cpus);
    let judged = |holdings: Vec<Holding>| judge(node, &holdings, &allocation, &CpuSet::default());
    let launch = Launch {
        machine,
        ranks,
        cores: node.cores_of(&allocation).count(),
        faults: judged(ranks.iter().map(|rank| rank.holding()).collect()),
        least: (!is_partial).then(|| reference::holdings(node, ranks, &allocation)).flatten().map(judged),
    };
    let is_check = standard == Standard::Allowed;
    let found = [
        if is_check { launch.shared_cores() } else { None },
        launch.too_many_threads(),
        launch.far_gpu(),
        launch.spans_numa(),
        launch.shared_gpu(),
        launch.idle_cores(),
    ];
    found.into_iter().flatten().map(|finding| Finding { fault: finding.fault && is_check, ..finding }).collect()
}

impl Launch<'_> {
    /// A finding about the ranks that have a fault, with the advice for the first of them.
    fn about(&self, kind: Fault, fault: bool, what: &str, advice: impl Fn(&AuditedRank) -> Advice) -> Option<Finding> {
        let ranks: Vec<&AuditedRank> = self.faults.ranks(kind).iter().map(|&index| self.ranks[index]).collect();
        let finding = advice(ranks.first()?).finding(kind, fault, what.into());
        Some(finding.about(ranks.iter().map(|rank| rank.number()), self.machine.name))
    }

    fn is_avoidable(&self, kind: Fault) -> bool {
        self.least.as_ref().is_some_and(|least| self.faults.count(kind) > least.count(kind))
    }

    /// What we were told to leave unused is no fault.
    fn is_placed(&self) -> bool {
        self.ranks.iter().all(|rank| rank.setup().placement.is_some())
    }

    fn shared_cores(&self) -> Option<Finding> {
        let advice = |rank: &AuditedRank| advice::for_sharing(rank, self.ranks.len(), self.cores);
        // Where only a count of the CPUs was booked, the ranks are meant to float over all of them.
        let is_meant = self.ranks.iter().all(|rank| rank.setup().placement.as_ref().is_some_and(|ours| ours.is_booked));
        if is_meant {
            return None;
        }
        self.about(Fault::SharedCores, true, "cores are shared with another rank", advice)
    }

    fn too_many_threads(&self) -> Option<Finding> {
        let what = "OMP_NUM_THREADS is more than the rank's CPUs";
        self.about(Fault::TooManyThreads, true, what, advice::for_thread_count)
    }

    /// A fault if more ranks have it than in our own plan.
    fn distance(&self, kind: Fault, what: &str, otherwise: &str) -> Option<Finding> {
        let fault = self.is_avoidable(kind);
        self.about(kind, fault, what, |rank| match advice::for_placing(rank) {
            advice if fault || advice.change.is_some() && self.is_placed() => advice,
            _ => Advice::plain(otherwise),
        })
    }

    fn far_gpu(&self) -> Option<Finding> {
        let what = "a GPU is on another socket than the CPUs";
        self.distance(Fault::FarGpu, what, "ask for cores next to the GPUs, or for a whole node")
    }

    fn spans_numa(&self) -> Option<Finding> {
        let what = "the CPUs are on several NUMA nodes";
        self.distance(Fault::SpansNuma, what, "start a rank for each NUMA node to avoid that")
    }

    fn shared_gpu(&self) -> Option<Finding> {
        let used: Vec<_> = self.ranks.iter().flat_map(|rank| &rank.observation.gpus).unique().collect();
        let fault = self.ranks.len() <= used.len()
            || self.ranks.iter().any(|rank| rank.observation.gpus.len() > 1)
            || !self.is_placed() && self.machine.job_gpus.iter().any(|gpu| !used.contains(&gpu));
        let sharers = self.faults.ranks(Fault::SharedGpu).iter().map(|&index| self.ranks[index]).collect_vec();
        if !fault && let Some(finding) = mps::shared_gpu(self.machine, &sharers) {
            return Some(finding);
        }
        let advice = |rank: &AuditedRank| {
            if fault { advice::for_placing(rank) } else { Advice::plain("start a rank for each GPU to avoid that") }
        };
        self.about(Fault::SharedGpu, fault, "a GPU is shared with another rank", advice)
    }

    fn idle_cores(&self) -> Option<Finding> {
        let idle = Some(self.faults.count(Fault::IdleCores)).filter(|&idle| idle > 0)?;
        let ours = self.least.as_ref().map_or(0, |least| self.cores - least.count(Fault::IdleCores));
        let fault = !self.is_placed() && (self.cores - idle) * 5 < ours * 4;
        let problem = format!("{idle} of {} cores are in no rank's mask", self.cores);
        Some(advice::for_spare_cores(self.ranks.first()?).finding(Fault::IdleCores, fault, problem))
    }
}
