//! The hardware of one node as plain data. No I/O.
#![forbid(unsafe_code)]

mod boards;
mod gpu;
mod kinds;
mod microarchitecture;
mod nic;
mod pci;
mod processor;

pub use gpu::{Gpu, GpuIndex, Vendor};
pub(crate) use gpu::{GpuRole, role_of};
pub use kinds::CoreKind;
pub(crate) use kinds::{group_by_speed, name_kinds};
pub use nic::Nic;
pub(crate) use nic::{NIC_CLASSES, NIC_TYPES, Port};
pub use pci::PciAddress;
pub(crate) use pci::PciDevice;
pub use processor::Processor;

use crate::ids::{CpuSet, Labels, NumaId, NumaSet};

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
    pub(crate) tiles: Vec<CpuSet>,
    /// Integrated graphics. They steer nothing, but their vendor's runtime counts them.
    pub(crate) integrated: Vec<Gpu>,
    /// The CPUs that a saved topology was restricted to.
    pub(crate) allowed: Option<CpuSet>,
    pub(crate) board: String,
}

/// One cache.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// 1, 2 or 3.
    pub level: u8,
    /// Its size, or 0 if that is unknown.
    pub bytes: u64,
    /// The CPUs that share it.
    pub cpus: CpuSet,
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
    pub(crate) memory: Memory,
}

/// What a NUMA node's memory is good for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    None,
    Host,
    /// High-bandwidth memory next to these CPUs.
    Fast(CpuSet),
    /// CXL, persistent memory, or anything else without CPUs.
    Far,
    Gpu,
}

impl NumaNode {
    pub(crate) fn new(id: NumaId, cpus: CpuSet) -> Self {
        let memory = if cpus.is_empty() { Memory::Far } else { Memory::Host };
        Self { id, cpus, bytes: 0, distances: Vec::new(), memory }
    }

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

    pub(crate) fn distance(&self, to: NumaId) -> u32 {
        let given = self.distances.iter().find(|(id, _)| *id == to);
        given.map_or(if to == self.id { 10 } else { 20 }, |&(_, distance)| distance)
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
        nic::fastest(&self.nics)
    }

    pub(crate) fn numa_cpus(&self) -> impl Iterator<Item = &CpuSet> {
        self.numa_nodes.iter().map(|numa| &numa.cpus)
    }

    /// Makes what a reader found consistent, so that nothing later has to doubt it: cores and packages each cover the
    /// online CPUs exactly once, no domain holds an offline CPU, and everything is in order.
    pub(crate) fn tidy(mut self) -> Self {
        let online = &self.cpus;
        let (cores, uncovered) = disjoint(&self.cores, online);
        self.cores = cores.into_iter().chain(uncovered.iter().map(|cpu| CpuSet::from_iter([cpu]))).collect();
        self.cores.sort();
        let (packages, uncovered) = disjoint(&self.packages, online);
        self.packages = packages.into_iter().chain(Some(uncovered).filter(|rest| !rest.is_empty())).collect();
        for domains in [&mut self.modules, &mut self.tiles, &mut self.dies] {
            *domains = disjoint(domains, online).0;
        }
        // Kernels and hypervisors that know no dies or modules report one for each core.
        if self.dies.is_empty() || self.dies == self.cores {
            self.dies = self.packages.clone();
        }
        if self.modules == self.cores || self.modules == self.packages {
            self.modules.clear();
        }
        for cache in self.caches.iter_mut().filter(|cache| !cache.cpus.is_subset(online)) {
            cache.cpus = cache.cpus.intersection(online);
        }
        self.caches.retain(|cache| !cache.cpus.is_empty());
        self.caches.sort_by_key(|cache| (cache.level, cache.cpus.first(), cache.cpus.len()));
        self.caches.dedup_by(|a, b| a.level == b.level && a.cpus == b.cpus);
        self.core_kinds = kinds::complete(&self);
        self.tidy_numa();
        self.tidy_devices();
        self
    }

    fn tidy_numa(&mut self) {
        self.numa_nodes.sort_by_key(|numa| numa.id);
        self.numa_nodes.dedup_by_key(|numa| numa.id);
        for numa in &mut self.numa_nodes {
            numa.cpus = numa.cpus.intersection(&self.cpus);
        }
        if self.numa_nodes.is_empty() {
            self.numa_nodes.push(NumaNode::new(NumaId(0), self.cpus.clone()));
        }
        if self.numa_cpus().map(CpuSet::len).sum::<usize>() > self.numa_cpus().collect::<CpuSet>().len() {
            self.notes.push("the firmware puts CPUs in several NUMA nodes at once; a BIOS update may mend that".into());
        }
    }

    fn tidy_devices(&mut self) {
        let gpus = self.gpus.iter_mut().chain(&mut self.integrated).map(|gpu| &mut gpu.device);
        for device in gpus.chain(self.nics.iter_mut().map(|nic| &mut nic.device)) {
            device.local = device.local.intersection(&self.cpus);
            if device.local.is_empty() {
                device.local = self.cpus.clone();
            }
        }
        self.gpus.sort_by_key(|gpu| (gpu.device.address, gpu.partition));
        self.nics.sort_by_key(|nic| (nic.device.address, nic.name.clone()));
        for (index, gpu) in self.gpus.iter_mut().enumerate() {
            gpu.index = GpuIndex(index);
            let wired = boards::wired_cpu(&self.board, gpu.device.address);
            let l3 = self.caches.iter().find(|l3| l3.level == 3 && wired.is_some_and(|cpu| l3.cpus.contains(cpu)));
            gpu.wired = l3.map(|l3| l3.cpus.clone()).filter(|cpus| cpus.is_subset(&gpu.device.local));
        }
    }
}

/// The online part of each domain with overlaps removed, in order, and the online CPUs that are in none.
fn disjoint(domains: &[CpuSet], online: &CpuSet) -> (Vec<CpuSet>, CpuSet) {
    let labels = Labels::new(domains);
    let mut members = vec![Vec::new(); domains.len() + 1];
    for cpu in online.iter() {
        members[labels.of(cpu).unwrap_or(domains.len())].push(cpu);
    }
    let uncovered = members.pop().into_iter().flatten().collect();
    let mut found: Vec<CpuSet> = members.into_iter().filter(|cpus| !cpus.is_empty()).map(CpuSet::from_iter).collect();
    found.sort();
    (found, uncovered)
}
