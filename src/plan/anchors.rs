//! The places that pull a rank's cores towards them, and the pools of cores that each place allows.

use super::Position;
use super::Problem;
use super::layout::{Layout, UnitId};
use crate::ids::{CpuSet, NumaSet};
use crate::node::{Gpu, Node};
use crate::options::Near;

/// A place in [`Anchors::list`].
pub(super) type AnchorId = usize;
/// A place in [`Anchors::pools`].
pub(super) type PoolId = usize;

/// Where a GPU, or a rank's bound memory, is. GPUs that are equally near to every core share one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Anchor {
    /// The nearest CPUs, and then those that the firmware calls local.
    pub(super) tiers: [CpuSet; 2],
    pub(super) socket: CpuSet,
    /// The CPUs that its ranks are held to, by `near=`.
    home: CpuSet,
    /// A place in [`Node::numa_nodes`].
    pub(super) numa: Option<usize>,
    /// How many usable units its nearest CPUs hold, and how many its NUMA node.
    pub(super) near_units: usize,
    pub(super) numa_units: usize,
    /// `None` if its home overlaps a smaller one; its ranks then take what others leave.
    pub(super) pool: Option<PoolId>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Anchors {
    pub(super) list: Vec<Anchor>,
    /// The usable units of each distinct home. No unit is in two.
    pub(super) pools: Vec<Vec<UnitId>>,
    /// How many usable units there are, in pools or not.
    pub(super) units: usize,
    /// For each [`Position`]; `None` for a GPU whose place is unknown.
    of_gpu: Vec<Option<AnchorId>>,
}

impl Anchors {
    pub(super) fn of_gpus(Problem { node, selection, options, .. }: Problem<'_>, layout: &Layout) -> Self {
        let mut anchors = Self::default();
        for entry in &selection.entries {
            let is_placed = |gpu: &&Gpu| *gpu.local_cpus() != node.cpus;
            let gpu = entry.gpu.map(|gpu| &node.gpus[gpu.0]).filter(is_placed);
            let anchor =
                gpu.map(|gpu| anchors.add(node, [gpu.local_cpus().clone(), gpu.device.local.clone()], options.near));
            anchors.of_gpu.push(anchor);
        }
        anchors.with_pools(layout)
    }

    /// The anchors, and each rank's.
    pub(super) fn of_memory(node: &Node, homes: &[NumaSet], layout: &Layout) -> (Self, Vec<Vec<AnchorId>>) {
        let mut anchors = Self::default();
        let mut tie = |home: &NumaSet| {
            let cpus: CpuSet =
                node.numa_nodes.iter().filter(|numa| home.contains(numa.id)).map(|numa| &numa.cpus).collect();
            if cpus.is_empty() { Vec::new() } else { vec![anchors.add(node, [cpus.clone(), cpus], Near::Strict)] }
        };
        let tied = homes.iter().map(&mut tie).collect();
        (anchors.with_pools(layout), tied)
    }

    fn add(&mut self, node: &Node, tiers: [CpuSet; 2], near: Near) -> AnchorId {
        if let Some(known) = self.list.iter().position(|anchor| anchor.tiers == tiers) {
            return known;
        }
        let socket = node.sockets_of(&tiers[1]);
        let home = match near {
            Near::Strict => tiers[0].clone(),
            Near::Socket => socket.clone(),
            Near::Node => node.cpus.clone(),
        };
        let numa = node.numa_cpus().position(|cpus| cpus.intersects(&tiers[0]));
        self.list.push(Anchor { tiers, socket, home, numa, near_units: 0, numa_units: 0, pool: None });
        self.list.len() - 1
    }

    fn with_pools(mut self, layout: &Layout) -> Self {
        let mut smallest_first: Vec<&mut Anchor> = self.list.iter_mut().collect();
        smallest_first.sort_by_key(|anchor| anchor.home.len());
        let mut homes: Vec<CpuSet> = Vec::new();
        for anchor in smallest_first {
            if homes.iter().all(|home| !home.intersects(&anchor.home)) {
                homes.push(anchor.home.clone());
            }
            anchor.pool = homes.iter().position(|home| *home == anchor.home);
            anchor.near_units = (0..layout.units.len()).filter(|&unit| layout.is_in(unit, &anchor.tiers[0])).count();
            anchor.numa_units = layout.units.iter().filter(|unit| unit.numa == anchor.numa).count();
        }
        self.units = layout.units.len();
        self.pools = vec![Vec::new(); homes.len()];
        for unit in layout.all() {
            if let Some(pool) = homes.iter().position(|home| layout.is_in(unit, home)) {
                self.pools[pool].push(unit);
            }
        }
        self
    }

    pub(super) fn of(&self, gpu: Position) -> Option<AnchorId> {
        self.of_gpu[gpu.0]
    }

    /// The distinct anchors of a rank's GPUs.
    pub(super) fn behind(&self, gpus: &[Position]) -> Vec<AnchorId> {
        let mut anchors: Vec<AnchorId> = gpus.iter().filter_map(|&gpu| self.of(gpu)).collect();
        anchors.sort();
        anchors.dedup();
        anchors
    }

    /// The distinct pools of a rank's anchors.
    pub(super) fn pools_of(&self, anchors: &[AnchorId]) -> Vec<PoolId> {
        let mut pools: Vec<PoolId> = anchors.iter().filter_map(|&anchor| self.list[anchor].pool).collect();
        pools.sort();
        pools.dedup();
        pools
    }
}
