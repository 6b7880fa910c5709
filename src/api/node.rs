//! A machine as one flat value.

use crate::discover::Topology;
use crate::error::Result;
use crate::ids::{CpuSet, NumaId, NumaSet};
use crate::node::{self, Cache, CoreKind, Gpu, Inventory, Memory, Nic, Processor, Structure};

/// One machine. Its domains need not nest, and its numbers may have holes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Node {
    /// The online CPUs.
    pub cpus: CpuSet,
    /// The hardware threads of each core.
    pub cores: Vec<CpuSet>,
    /// Clusters of cores, where the processor has them.
    pub modules: Vec<CpuSet>,
    /// The dies; a package that reports none is one die.
    pub dies: Vec<CpuSet>,
    /// The sockets.
    pub packages: Vec<CpuSet>,
    /// Data and unified caches.
    pub caches: Vec<Cache>,
    /// NUMA nodes, by ascending id.
    pub numa_nodes: Vec<NumaNode>,
    /// Fastest first; one on a uniform processor.
    pub core_kinds: Vec<CoreKind>,
    /// What the processor is and can do.
    pub processor: Processor,
    /// Compute GPUs in PCI order, partitions in turn, whether or not the job may use them.
    pub gpus: Vec<Gpu>,
    /// Network adapters in PCI order.
    pub nics: Vec<Nic>,
    /// What discovery had to work around.
    pub notes: Vec<String>,
    tiles: Vec<CpuSet>,
    /// What it was made from, for the fields that are not public.
    source: node::Node,
}

/// One NUMA node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NumaNode {
    /// The kernel's number for it.
    pub id: NumaId,
    /// Its own CPUs, if it has any.
    pub cpus: CpuSet,
    /// Its memory, or 0 if that is unknown.
    pub bytes: u64,
    /// The distance to each node, as the firmware gives it.
    pub distances: Vec<(NumaId, u32)>,
    memory: Memory,
}

impl NumaNode {
    /// `host`, `hbm`, `gpu`, `other` or `none`.
    pub fn memory_kind(&self) -> &'static str {
        match self.memory {
            Memory::None => "none",
            Memory::Host => "host",
            Memory::Fast(_) => "hbm",
            Memory::Far => "other",
            Memory::Gpu => "gpu",
        }
    }
}

impl Node {
    /// The CPUs of each cache of one level.
    pub fn caches_at(&self, level: u8) -> impl Iterator<Item = &CpuSet> {
        self.caches.iter().filter(move |cache| cache.level == level).map(|cache| &cache.cpus)
    }

    /// The NUMA nodes that hold some of `cpus`.
    pub fn numa_of(&self, cpus: &CpuSet) -> NumaSet {
        self.numa_nodes.iter().filter(|numa| numa.cpus.intersects(cpus)).map(|numa| numa.id).collect()
    }

    /// The whole sockets that hold some of `cpus`.
    pub fn sockets_of(&self, cpus: &CpuSet) -> CpuSet {
        self.packages.iter().filter(|package| package.intersects(cpus)).collect()
    }

    /// The cores that hold some of `cpus`.
    pub fn cores_of<'a>(&'a self, cpus: &'a CpuSet) -> impl Iterator<Item = &'a CpuSet> {
        self.cores.iter().filter(|core| core.intersects(cpus))
    }

    /// The active adapters of the fastest fabric, which leaves out storage and management ports.
    pub fn rails(&self) -> Vec<&Nic> {
        node::rails(&self.nics)
    }

    pub(crate) fn of(Inventory { node, structure, processor, nics }: Inventory) -> Self {
        let Structure { modules, tiles, dies, caches, memory_bytes } = structure;
        let node::Node { cpus, cores, packages, numa_nodes, core_kinds, gpus, notes, .. } = node.clone();
        let with_size = |node::NumaNode { id, cpus, distances, memory }| NumaNode {
            id,
            cpus,
            bytes: memory_bytes.get(&id).copied().unwrap_or(0),
            distances,
            memory,
        };
        let numa_nodes = numa_nodes.into_iter().map(with_size).collect();
        Self {
            cpus,
            cores,
            modules,
            dies,
            packages,
            caches,
            numa_nodes,
            core_kinds,
            processor,
            gpus,
            nics,
            notes,
            tiles,
            source: node,
        }
    }

    /// What a placement read of a machine: of its structure, only which CPUs share an L3.
    pub(crate) fn as_placed(node: &node::Node, nics: &[Nic]) -> Self {
        let caches = node.l3_groups.iter().map(|cpus| Cache { level: 3, bytes: 0, cpus: cpus.clone() }).collect();
        let structure = Structure { caches, dies: node.packages.clone(), ..Structure::default() };
        Self::of(Inventory { node: node.clone(), structure, nics: nics.to_vec(), ..Inventory::default() })
    }

    /// The machine, with whatever the caller has changed in the public fields.
    pub(crate) fn inventory(&self) -> Inventory {
        let Self { cpus, cores, packages, core_kinds, gpus, notes, numa_nodes, source, .. } = self.clone();
        let Self { modules, tiles, dies, caches, processor, nics, .. } = self.clone();
        let memory_bytes = numa_nodes.iter().map(|numa| (numa.id, numa.bytes)).collect();
        let without_size =
            |NumaNode { id, cpus, distances, memory, .. }| node::NumaNode { id, cpus, distances, memory };
        let numa_nodes = numa_nodes.into_iter().map(without_size).collect();
        let node = node::Node { cpus, cores, packages, numa_nodes, core_kinds, gpus, notes, ..source };
        Inventory { node, structure: Structure { modules, tiles, dies, caches, memory_bytes }, processor, nics }.tidy()
    }
}

impl Topology {
    /// Reads all there is to know about the node.
    pub fn read(&self) -> Result<Node> {
        self.inventory().map(Node::of)
    }
}

/// A node that has been read stands for a machine of its own: all of its CPUs are allowed.
impl From<Node> for Topology {
    fn from(node: Node) -> Self {
        Self::described(node.inventory())
    }
}
