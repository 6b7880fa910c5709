//! What a rank holds, the kinds of fault, and the one judge that `decide`, `audit` and the log all call. Pure.
#![forbid(unsafe_code)]

mod kind;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::Hash;

use itertools::Itertools;
pub use kind::Fault;

use crate::ids::{CpuSet, Labels};
use crate::node::{GpuIndex, Node};

/// What one rank holds, whether we planned it, a launcher gave it, or it was observed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub cpus: CpuSet,
    pub gpus: Vec<GpuIndex>,
    /// The count of threads that it is told to run, if it is told one.
    pub threads: Option<usize>,
}

/// What the judge found. Whether a fault could have been avoided shows beside the faults of another placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Faults {
    /// For each kind, the indexes of the holdings that have it.
    ranks: BTreeMap<Fault, Vec<usize>>,
    idle_cores: usize,
}

/// Whether none of `cpus` is on the socket of a device whose nearest CPUs are `local`.
pub fn is_far(node: &Node, local: &CpuSet, cpus: &CpuSet) -> bool {
    !node.sockets_of(local).intersects(cpus)
}

pub fn has_far_gpu(node: &Node, gpus: &[GpuIndex], cpus: &CpuSet) -> bool {
    gpus.iter().filter_map(|gpu| node.gpus.get(gpu.0)).any(|gpu| is_far(node, gpu.local_cpus(), cpus))
}

pub fn spans_numa(node: &Node, cpus: &CpuSet) -> bool {
    node.numa_of(cpus).len() > 1
}

/// How many cores of `allocation` have none of the CPUs that are `in_use`.
pub fn idle_cores(node: &Node, allocation: &CpuSet, in_use: &CpuSet) -> usize {
    node.cores_of(allocation).filter(|core| !core.intersects(in_use)).count()
}

/// Judges ranks that run at the same time, had `allocation` to share, and were to keep off `reserved`.
pub fn judge(node: &Node, holdings: &[Holding], allocation: &CpuSet, reserved: &CpuSet) -> Faults {
    let cores = Labels::new(&node.cores);
    let ranks_where = |has: &dyn Fn(&Holding) -> bool| holdings.iter().positions(has).collect();
    let ranks = BTreeMap::from([
        (Fault::SharedCores, sharing(holdings, |rank| cores.of_all(&rank.cpus))),
        (Fault::TooManyThreads, ranks_where(&|rank| rank.threads.is_some_and(|threads| threads > rank.cpus.len()))),
        (Fault::SpansNuma, ranks_where(&|rank| spans_numa(node, &rank.cpus))),
        (Fault::FarGpu, ranks_where(&|rank| has_far_gpu(node, &rank.gpus, &rank.cpus))),
        (Fault::SharedGpu, sharing(holdings, |rank| rank.gpus.iter().copied().unique().collect())),
        (Fault::ReservedCores, ranks_where(&|rank| rank.cpus.intersects(reserved))),
    ]);
    let in_use = holdings.iter().map(|rank| &rank.cpus).collect();
    Faults { ranks, idle_cores: idle_cores(node, allocation, &in_use) }
}

/// The holdings that have something in common with another.
fn sharing<T: Hash + Eq>(holdings: &[Holding], things: impl Fn(&Holding) -> Vec<T>) -> Vec<usize> {
    let things: Vec<Vec<T>> = holdings.iter().map(things).collect();
    let holders = things.iter().flatten().counts();
    things.iter().positions(|own| own.iter().any(|thing| holders[thing] > 1)).collect()
}

impl Faults {
    /// The indexes of the holdings that have a fault.
    pub fn ranks(&self, kind: Fault) -> &[usize] {
        self.ranks.get(&kind).map_or(&[], Vec::as_slice)
    }

    /// How many ranks have a fault, or how many cores are idle.
    pub fn count(&self, kind: Fault) -> usize {
        if kind == Fault::IdleCores { self.idle_cores } else { self.ranks(kind).len() }
    }

    /// The kinds of which there is more here than in `other`.
    pub fn beyond(&self, other: &Self) -> Vec<Fault> {
        let kinds = self.ranks.keys().copied().chain([Fault::IdleCores]);
        kinds.filter(|&kind| self.count(kind) > other.count(kind)).collect()
    }
}
