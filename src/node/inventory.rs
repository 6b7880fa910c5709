//! What a machine has beyond its [`Node`]. Each part is read only where an option, a rule or `launch info` names it.

use std::collections::BTreeMap;

use super::{Nic, Node, Processor, disjoint, tidy_nics};
use crate::ids::{CpuSet, NumaId};

/// All that there is to know about a machine.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub node: Node,
    pub structure: Structure,
    pub processor: Processor,
    pub nics: Vec<Nic>,
}

/// The levels that the planner does not tell apart, and the sizes of caches and memory.
#[derive(Clone, Debug, Default)]
pub struct Structure {
    pub modules: Vec<CpuSet>,
    pub tiles: Vec<CpuSet>,
    pub dies: Vec<CpuSet>,
    /// Data and unified caches.
    pub caches: Vec<Cache>,
    pub memory_bytes: BTreeMap<NumaId, u64>,
}

/// One cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cache {
    /// 1, 2 or 3.
    pub level: u8,
    /// The cache's size, or 0 if that is unknown.
    pub bytes: u64,
    /// The CPUs that share the cache.
    pub cpus: CpuSet,
}

impl Inventory {
    /// Makes what a reader found consistent, as [`Node::tidy`] does. The L3 groups are those of the caches.
    pub fn tidy(self) -> Self {
        let node = Node { l3_groups: self.structure.caches_at(3), ..self.node }.tidy();
        Self { structure: self.structure.tidy(&node), nics: tidy_nics(self.nics, &node.cpus), node, ..self }
    }
}

impl Structure {
    /// The size of a NUMA node's memory, or 0 if that is unknown.
    pub fn bytes_of(&self, numa: NumaId) -> u64 {
        self.memory_bytes.get(&numa).copied().unwrap_or(0)
    }

    /// The CPUs of each cache of one level.
    pub fn caches_at(&self, level: u8) -> Vec<CpuSet> {
        self.caches.iter().filter(|cache| cache.level == level).map(|cache| cache.cpus.clone()).collect()
    }

    pub fn tidy(mut self, node: &Node) -> Self {
        for domains in [&mut self.modules, &mut self.tiles, &mut self.dies] {
            *domains = disjoint(domains, &node.cpus).0;
        }
        // Kernels and hypervisors that know no dies or modules report one for each core.
        if self.dies.is_empty() || self.dies == node.cores {
            self.dies = node.packages.clone();
        }
        if self.modules == node.cores || self.modules == node.packages {
            self.modules.clear();
        }
        for cache in &mut self.caches {
            cache.cpus = cache.cpus.intersection(&node.cpus);
        }
        self.caches.retain(|cache| !cache.cpus.is_empty());
        self.caches.sort_by_key(|cache| (cache.level, cache.cpus.first(), cache.cpus.len()));
        self.caches.dedup_by(|a, b| a.level == b.level && a.cpus == b.cpus);
        self
    }
}
