//! The usable cores in the order of the topology, each with the domains that hold it.

use crate::ids::{Cpu, CpuSet, Labels};
use crate::node::Node;

/// Socket, NUMA node and L3.
pub(super) const LEVELS: usize = 3;

/// A place in [`Layout::units`].
pub(super) type UnitId = usize;

/// What is dealt out whole: a core, or one rank's part of a core when there are more ranks than cores.
#[derive(Clone, Debug)]
pub(super) struct Unit {
    pub(super) cpus: CpuSet,
    /// Its domain at each level, outermost first, named by the domain's first CPU.
    path: [u32; LEVELS],
    /// A place in [`Node::numa_nodes`].
    pub(super) numa: Option<usize>,
    /// A place in [`Node::core_kinds`]; lower is faster.
    pub(super) kind: usize,
}

#[derive(Debug)]
pub(super) struct Layout {
    /// Sorted, so that a domain's units are side by side.
    pub(super) units: Vec<Unit>,
    pub(super) numa_level: usize,
    /// Whether the units are parts of cores.
    pub(super) crowded: bool,
}

impl Layout {
    pub(super) fn new(node: &Node, usable: &CpuSet) -> Self {
        let cores: Vec<CpuSet> =
            node.cores.iter().map(|core| core.intersection(usable)).filter(|core| !core.is_empty()).collect();
        let names = |domains: Vec<&CpuSet>| -> Vec<u32> {
            let labels = Labels::new(domains.iter().copied());
            cores
                .iter()
                .map(|core| {
                    labels.of_first(core).and_then(|label| domains[label].first()).map_or(u32::MAX, |cpu| cpu.0)
                })
                .collect()
        };
        let numa = names(node.numa_cpus().collect());

        // A level goes outside NUMA only if it really encloses the NUMA nodes: an L3 does with sub-NUMA clustering, and
        // a socket may not in a virtual machine.
        let mut by_numa: Vec<usize> = (0..cores.len()).collect();
        by_numa.sort_by_key(|&core| numa[core]);
        let encloses = |level: &Vec<u32>| {
            by_numa.windows(2).all(|pair| numa[pair[0]] != numa[pair[1]] || level[pair[0]] == level[pair[1]])
        };
        let others = [names(node.packages.iter().collect()), names(node.l3_groups.iter().collect())];
        let (outer, inner): (Vec<&Vec<u32>>, Vec<&Vec<u32>>) = others.iter().partition(|level| encloses(level));
        let levels = [&outer[..], &[&numa], &inner].concat();

        let (numa_of, kind_of) =
            (Labels::new(node.numa_cpus()), Labels::new(node.core_kinds.iter().map(|kind| &kind.cpus)));
        let unit = |(core, cpus): (usize, &CpuSet)| Unit {
            path: std::array::from_fn(|level| levels[level][core]),
            numa: numa_of.of_first(cpus),
            kind: kind_of.of_first(cpus).unwrap_or(0),
            cpus: cpus.clone(),
        };
        let mut units: Vec<Unit> = cores.iter().enumerate().map(unit).collect();
        units.sort_by_key(|unit| (unit.path, unit.cpus.first()));
        Self { units, numa_level: outer.len(), crowded: false }
    }

    /// Exactly one unit for each of more ranks than there are cores. Every core takes a rank before any takes a second,
    /// and every hardware thread likewise.
    pub(super) fn divided_among(self, ranks: usize) -> Self {
        let threads: Vec<Vec<Cpu>> = self.units.iter().map(|unit| unit.cpus.iter().collect()).collect();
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
        let parts = self.units.iter().zip(&threads).zip(loads).flat_map(|((unit, own), load)| {
            (0..load).map(move |part| {
                let start = if load > own.len() { part * own.len() / load } else { part * width };
                Unit { cpus: own[start..start + width].iter().copied().collect(), ..unit.clone() }
            })
        });
        Self { units: parts.collect(), crowded: true, ..self }
    }

    pub(super) fn all(&self) -> Vec<UnitId> {
        (0..self.units.len()).collect()
    }

    pub(super) fn is_in(&self, unit: UnitId, cpus: &CpuSet) -> bool {
        self.units[unit].cpus.intersects(cpus)
    }

    /// The name of a unit's domain at `level`.
    pub(super) fn domain_of(&self, unit: UnitId, level: usize) -> &[u32] {
        &self.units[unit].path[..=level]
    }

    /// Splits sorted units into their domains at `level`.
    pub(super) fn domains<'a>(&'a self, units: &'a [UnitId], level: usize) -> impl Iterator<Item = &'a [UnitId]> {
        units.chunk_by(move |&a, &b| self.domain_of(a, level) == self.domain_of(b, level))
    }

    /// How many ranks of `size` fit into sorted units with none of them spanning two domains at `level`.
    pub(super) fn seats(&self, units: &[UnitId], level: usize, size: usize) -> usize {
        self.domains(units, level).map(|domain| domain.len() / size).sum()
    }
}
