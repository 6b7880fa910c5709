//! The hardware of one node as plain data. No I/O.
#![forbid(unsafe_code)]

mod boards;
mod gpu;
mod inventory;
mod kinds;
mod microarchitecture;
mod nic;
mod pci;
mod processor;

pub use gpu::{Gpu, GpuIndex, Vendor};
pub use gpu::{GpuRole, MOST_GPUS, role_of};
pub use inventory::Cache;
pub use inventory::{Inventory, Structure};
pub use kinds::CoreKind;
pub use kinds::{group_by_speed, name_kinds};
pub use microarchitecture::{Signature, names as microarchitectures};
pub use nic::Nic;
pub use nic::{NIC_CLASSES, NIC_TYPES, Port, rails, tidy_nics};
pub use pci::PciAddress;
pub use pci::PciDevice;
pub use processor::Processor;

use crate::ids::{Cpu, CpuSet, LIMIT, Labels, NumaId, NumaSet};

/// What every placement needs to know of a machine. Its domains need not nest, and its numbers may have holes. The
/// rest, which costs system calls on every start of every rank, is in an [`Inventory`].
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The online CPUs.
    pub cpus: CpuSet,
    /// The CPUs over which the kernel does not balance threads.
    pub isolated: CpuSet,
    /// The hardware threads of each core.
    pub cores: Vec<CpuSet>,
    pub packages: Vec<CpuSet>,
    /// The CPUs around each L3.
    pub l3_groups: Vec<CpuSet>,
    /// By ascending id.
    pub numa_nodes: Vec<NumaNode>,
    /// Fastest first; one on a uniform processor.
    pub core_kinds: Vec<CoreKind>,
    /// Compute GPUs in PCI order, partitions in turn, whether or not the job may use them.
    pub gpus: Vec<Gpu>,
    /// Integrated graphics and display cards. They steer nothing, but their vendor's runtime counts them.
    pub integrated: Vec<Gpu>,
    /// Whether there are GPUs of which nothing can be read, as under WSL.
    pub has_unseen_gpus: bool,
    /// The CPUs that a saved topology was restricted to.
    pub allowed: Option<CpuSet>,
    /// The DMI name of the board, on which the wiring of AMD's GPUs depends.
    pub board: String,
    /// What discovery had to work around.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct NumaNode {
    pub id: NumaId,
    /// The NUMA node's own CPUs, if it has any.
    pub cpus: CpuSet,
    /// The distance to each node, as the firmware gives it.
    pub distances: Vec<(NumaId, u32)>,
    pub memory: Memory,
}

/// What a NUMA node's memory is good for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Memory {
    None,
    Host,
    /// High-bandwidth memory next to these CPUs.
    Fast(CpuSet),
    /// CXL, persistent memory, or anything else without CPUs.
    Far,
    Gpu,
}

impl Memory {
    pub fn name(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Host => "host",
            Self::Fast(_) => "hbm",
            Self::Far => "other",
            Self::Gpu => "gpu",
        }
    }
}

impl NumaNode {
    pub fn new(id: NumaId, cpus: CpuSet) -> Self {
        let memory = if cpus.is_empty() { Memory::Far } else { Memory::Host };
        Self { id, cpus, distances: Vec::new(), memory }
    }

    pub fn distance(&self, to: NumaId) -> u32 {
        let given = self.distances.iter().find(|(id, _)| *id == to);
        given.map_or(if to == self.id { 10 } else { 20 }, |&(_, distance)| distance)
    }
}

impl Node {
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

    /// The cores as hwloc, and so Slurm, numbers them: depth first, and at each level by lowest CPU.
    pub fn logical_cores(&self) -> Vec<&CpuSet> {
        let mut levels: [Vec<&CpuSet>; 3] =
            [self.packages.iter().collect(), self.numa_cpus().collect(), self.l3_groups.iter().collect()];
        levels.sort_by_key(|domains| domains.iter().filter(|cpus| !cpus.is_empty()).count());
        let labels = levels.each_ref().map(|domains| Labels::new(domains.iter().copied()));
        let first_of = |level: usize, core: &CpuSet| levels[level][labels[level].of_first(core)?].first();
        let mut cores: Vec<&CpuSet> = self.cores.iter().collect();
        cores.sort_by_cached_key(|core| [0, 1, 2].map(|level| first_of(level, core).unwrap_or(Cpu(LIMIT))));
        cores
    }

    pub fn numa_cpus(&self) -> impl Iterator<Item = &CpuSet> {
        self.numa_nodes.iter().map(|numa| &numa.cpus)
    }

    /// Makes what a reader found consistent, so that nothing later has to doubt it: cores and packages each cover the
    /// online CPUs exactly once, no domain holds an offline CPU, and everything is in order.
    pub fn tidy(mut self) -> Self {
        let online = &self.cpus;
        let (cores, uncovered) = disjoint(&self.cores, online);
        self.cores = cores.into_iter().chain(uncovered.iter().map(|cpu| CpuSet::from_iter([cpu]))).collect();
        self.cores.sort();
        let (packages, uncovered) = disjoint(&self.packages, online);
        self.packages = packages.into_iter().chain(Some(uncovered).filter(|rest| !rest.is_empty())).collect();
        self.l3_groups = disjoint(&self.l3_groups, online).0;
        self.core_kinds = kinds::complete(&self);
        self.tidy_numa();
        self.tidy_gpus();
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
        let note = "the firmware puts CPUs in several NUMA nodes at once; a BIOS update may mend that".to_owned();
        let overlap = self.numa_cpus().map(CpuSet::len).sum::<usize>() > self.numa_cpus().collect::<CpuSet>().len();
        if overlap && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn tidy_gpus(&mut self) {
        self.integrated.extend(gpu::take_display_cards(&mut self.gpus));
        for gpu in self.gpus.iter_mut().chain(&mut self.integrated) {
            gpu.device.keep_online(&self.cpus);
        }
        self.gpus.sort_by_key(|gpu| (gpu.device.address, gpu.partition));
        for (index, gpu) in self.gpus.iter_mut().enumerate() {
            gpu.index = GpuIndex(index);
            let wired = boards::wired_cpu(&self.board, gpu.device.address);
            let l3 = self.l3_groups.iter().find(|l3| wired.is_some_and(|cpu| l3.contains(cpu)));
            gpu.wired = l3.filter(|l3| l3.is_subset(&gpu.device.local)).cloned();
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
