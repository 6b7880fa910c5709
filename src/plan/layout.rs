//! The usable cores in the order of the topology, each with the domains that hold it.

use crate::ids::{Cpu, CpuSet, Labels};
use crate::node::Node;

/// Socket, NUMA node and L3.
pub(super) const LEVELS: usize = 3;

/// A place in [`Layout::cores`].
pub(super) type CoreId = usize;

/// A usable core, or one rank's part of a core when there are more ranks than cores.
#[derive(Clone, Debug)]
pub(super) struct Core {
    pub(super) cpus: CpuSet,
    /// The core's domain at each level, outermost first, named by the domain's first CPU.
    path: [u32; LEVELS],
    /// A place in [`Node::numa_nodes`].
    pub(super) numa: Option<usize>,
    /// A place in [`Node::core_kinds`]; lower is faster.
    pub(super) kind: usize,
}

#[derive(Debug)]
pub(super) struct Layout {
    /// Sorted, so that a domain's cores are side by side.
    pub(super) cores: Vec<Core>,
    pub(super) numa_level: usize,
    /// Whether there are more ranks than cores, which have been cut into parts.
    pub(super) crowded: bool,
}

impl Layout {
    pub(super) fn new(node: &Node, usable: &CpuSet) -> Self {
        let usable: Vec<CpuSet> =
            node.cores.iter().map(|core| core.intersection(usable)).filter(|core| !core.is_empty()).collect();
        let names = |domains: Vec<&CpuSet>| -> Vec<u32> {
            let labels = Labels::new(domains.iter().copied());
            usable
                .iter()
                .map(|core| {
                    labels.of_first(core).and_then(|label| domains[label].first()).map_or(u32::MAX, |cpu| cpu.0)
                })
                .collect()
        };
        let numa = names(node.numa_cpus().collect());

        // A level goes outside NUMA only if it really encloses the NUMA nodes: an L3 does with sub-NUMA clustering, and
        // a socket may not in a virtual machine.
        let mut by_numa: Vec<usize> = (0..usable.len()).collect();
        by_numa.sort_by_key(|&core| numa[core]);
        let encloses = |level: &Vec<u32>| {
            by_numa.windows(2).all(|pair| numa[pair[0]] != numa[pair[1]] || level[pair[0]] == level[pair[1]])
        };
        let others = [names(node.packages.iter().collect()), names(node.l3_groups.iter().collect())];
        let (outer, inner): (Vec<&Vec<u32>>, Vec<&Vec<u32>>) = others.iter().partition(|level| encloses(level));
        let levels = [&outer[..], &[&numa], &inner].concat();

        let (numa_of, kind_of) =
            (Labels::new(node.numa_cpus()), Labels::new(node.core_kinds.iter().map(|kind| &kind.cpus)));
        let core = |(core, cpus): (usize, &CpuSet)| Core {
            path: std::array::from_fn(|level| levels[level][core]),
            numa: numa_of.of_first(cpus),
            kind: kind_of.of_first(cpus).unwrap_or(0),
            cpus: cpus.clone(),
        };
        let mut cores: Vec<Core> = usable.iter().enumerate().map(core).collect();
        cores.sort_by_key(|core| (core.path, core.cpus.first()));
        Self { cores, numa_level: outer.len(), crowded: false }
    }

    /// Exactly one part for each of more ranks than there are cores. Every core takes a rank before any takes a second,
    /// and every hardware thread likewise.
    pub(super) fn divided_among(self, ranks: usize) -> Self {
        let threads: Vec<Vec<Cpu>> = self.cores.iter().map(|core| core.cpus.iter().collect()).collect();
        let total: usize = threads.iter().map(Vec::len).sum();
        let mut loads: Vec<usize> = threads.iter().map(|own| ranks / total * own.len()).collect();
        let (mut left, mut round) = (ranks % total, 0);
        while left > 0 {
            let open: Vec<usize> = (0..threads.len()).filter(|&core| threads[core].len() > round).collect();
            let taking = left.min(open.len());
            // A last, partial round is spaced evenly, and so over the domains.
            for turn in 0..taking {
                loads[open[turn * open.len() / taking]] += 1;
            }
            (left, round) = (left - taking, round + 1);
        }
        let width = threads.iter().zip(&loads).map(|(own, load)| own.len() / load).min().unwrap_or(1).max(1);
        let parts = self.cores.iter().zip(&threads).zip(loads).flat_map(|((core, own), load)| {
            (0..load).map(move |part| {
                let start = if load > own.len() { part * own.len() / load } else { part * width };
                Core { cpus: own[start..start + width].iter().copied().collect(), ..core.clone() }
            })
        });
        Self { cores: parts.collect(), crowded: true, ..self }
    }

    pub(super) fn all(&self) -> Vec<CoreId> {
        (0..self.cores.len()).collect()
    }

    pub(super) fn cpus_of(&self, cores: &[CoreId]) -> CpuSet {
        cores.iter().map(|&core| &self.cores[core].cpus).collect()
    }

    pub(super) fn is_in(&self, core: CoreId, cpus: &CpuSet) -> bool {
        self.cores[core].cpus.intersects(cpus)
    }

    /// How many domains at `level` hold some of `cores`, which are sorted.
    pub(super) fn span(&self, cores: &[CoreId], level: usize) -> usize {
        self.domains(cores, level).count()
    }

    /// How many NUMA nodes hold some of `cores`, which are sorted.
    pub(super) fn numa_span(&self, cores: &[CoreId]) -> usize {
        self.span(cores, self.numa_level)
    }

    /// The name of a core's domain at `level`.
    pub(super) fn domain_of(&self, core: CoreId, level: usize) -> &[u32] {
        &self.cores[core].path[..=level]
    }

    /// Splits sorted cores into their domains at `level`.
    pub(super) fn domains<'a>(&'a self, cores: &'a [CoreId], level: usize) -> impl Iterator<Item = &'a [CoreId]> {
        cores.chunk_by(move |&a, &b| self.domain_of(a, level) == self.domain_of(b, level))
    }

    /// How many ranks of `size` fit into sorted cores with none of them spanning two domains at `level`.
    pub(super) fn capacity(&self, cores: &[CoreId], level: usize, size: usize) -> usize {
        self.domains(cores, level).map(|domain| domain.len() / size).sum()
    }
}
