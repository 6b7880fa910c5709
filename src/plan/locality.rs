//! The places that pull a rank's cores towards them, and the cores that a rank may have to count as being there.

use itertools::Itertools;

use super::layout::{CoreId, Layout};
use super::{Position, Problem};
use crate::ids::{CpuSet, NumaSet};
use crate::node::{Gpu, Node};
use crate::options::Near;

/// A place in [`Localities::list`].
pub(super) type LocalityId = usize;
/// A place in [`Localities::pools`].
pub(super) type PoolId = usize;

/// Where a GPU, or a rank's bound memory, is. GPUs that are equally near to every core share one.
#[derive(Clone, Debug)]
pub(super) struct Locality {
    /// The CPUs that the GPU is wired to, which are `local` or fewer.
    pub(super) nearest: CpuSet,
    /// The CPUs that the firmware calls local.
    pub(super) local: CpuSet,
    pub(super) socket: CpuSet,
    /// A place in [`Node::numa_nodes`].
    pub(super) numa: Option<usize>,
    /// `None` if the locality's pool would overlap a smaller one; its ranks then take what others leave.
    pub(super) pool: Option<PoolId>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Localities {
    pub(super) list: Vec<Locality>,
    /// A pool is the usable cores that `near=` holds a locality's ranks to: by default, a socket. No core is in two.
    pub(super) pools: Vec<Vec<CoreId>>,
    /// For each [`Position`]; `None` for a GPU whose place is unknown.
    of_gpu: Vec<Option<LocalityId>>,
}

impl Localities {
    pub(super) fn of_gpus(Problem { node, selection, options, .. }: Problem<'_>, layout: &Layout) -> Self {
        let mut localities = Self::default();
        for entry in &selection.entries {
            let is_somewhere = |gpu: &&Gpu| *gpu.local_cpus() != node.cpus;
            let gpu = entry.gpu.map(|gpu| &node.gpus[gpu.0]).filter(is_somewhere);
            let locality = gpu.map(|gpu| localities.add(node, gpu.local_cpus(), &gpu.device.local));
            localities.of_gpu.push(locality);
        }
        localities.with_pools(node, layout, options.near)
    }

    /// The localities of each rank's bound memory, and which is whose.
    pub(super) fn of_memory(node: &Node, bound: &[NumaSet], layout: &Layout) -> (Self, Vec<Vec<LocalityId>>) {
        let mut localities = Self::default();
        let mut of_rank = Vec::new();
        for nodes in bound {
            let cpus: CpuSet =
                node.numa_nodes.iter().filter(|numa| nodes.contains(numa.id)).map(|numa| &numa.cpus).collect();
            of_rank.push(if cpus.is_empty() { Vec::new() } else { vec![localities.add(node, &cpus, &cpus)] });
        }
        (localities.with_pools(node, layout, Near::Strict), of_rank)
    }

    fn add(&mut self, node: &Node, nearest: &CpuSet, local: &CpuSet) -> LocalityId {
        self.list.iter().position(|known| (&known.nearest, &known.local) == (nearest, local)).unwrap_or_else(|| {
            let numa = node.numa_cpus().position(|cpus| cpus.intersects(nearest));
            let socket = node.sockets_of(local);
            self.list.push(Locality { nearest: nearest.clone(), local: local.clone(), socket, numa, pool: None });
            self.list.len() - 1
        })
    }

    fn with_pools(mut self, node: &Node, layout: &Layout, near: Near) -> Self {
        let reach = |locality: &Locality| match near {
            Near::Strict => locality.nearest.clone(),
            Near::Socket => locality.socket.clone(),
            Near::Node => node.cpus.clone(),
        };
        let mut pools: Vec<CpuSet> = Vec::new();
        for locality in self.list.iter_mut().sorted_by_key(|locality| reach(locality).len()) {
            let cpus = reach(locality);
            if pools.iter().all(|pool| !pool.intersects(&cpus)) {
                pools.push(cpus.clone());
            }
            locality.pool = pools.iter().position(|pool| *pool == cpus);
        }
        self.pools = vec![Vec::new(); pools.len()];
        for core in layout.all() {
            if let Some(pool) = pools.iter().position(|cpus| layout.is_in(core, cpus)) {
                self.pools[pool].push(core);
            }
        }
        self
    }

    /// The same localities, with pools of only these sorted cores.
    pub(super) fn within(&self, cores: &[CoreId]) -> Self {
        let mut localities = self.clone();
        for pool in &mut localities.pools {
            pool.retain(|core| cores.binary_search(core).is_ok());
        }
        localities
    }

    pub(super) fn of(&self, gpu: Position) -> Option<LocalityId> {
        self.of_gpu[gpu.0]
    }

    /// The distinct localities of a rank's GPUs.
    pub(super) fn of_all(&self, gpus: &[Position]) -> Vec<LocalityId> {
        gpus.iter().filter_map(|&gpu| self.of(gpu)).sorted().dedup().collect()
    }

    /// The distinct pools of a rank's localities.
    pub(super) fn pools_of(&self, localities: &[LocalityId]) -> Vec<PoolId> {
        localities.iter().filter_map(|&locality| self.list[locality].pool).sorted().dedup().collect()
    }

    pub(super) fn pool_holds(&self, pool: PoolId, core: CoreId) -> bool {
        self.pools[pool].binary_search(&core).is_ok()
    }
}
