//! The one score by which candidates are compared. docs/placement.md numbers the rules.

use std::cmp::Reverse;

use itertools::Itertools;

use super::layout::{CoreId, LEVELS};
use super::search::{Candidate, Search};
use crate::ids::CpuSet;

/// Lower is better, and an earlier field beats all later ones. Every candidate keeps rules 1 and 2, and none gives a
/// rank under half of an even share for the sake of rule 3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score {
    /// Rule 3: over all ranks, the pools that a rank has no core in, or all of its pools if it has a core outside.
    off_socket: usize,
    /// Rule 7: the ranks with several kinds of core, if there is a rank for each kind.
    mixed_kinds: usize,
    /// Rule 7: over the ranks with a given thread count, how slow the slowest core is that their threads need.
    slow_threads: usize,
    /// Rule 5 may cost at most a fifth of the largest share that the rules above allow.
    costs_over_a_fifth: bool,
    /// Rule 5: the most NUMA nodes that a rank with one locality spans. With too few ranks to give each node one, a
    /// deserted node counts for the ranks whose GPU is there.
    widest_numa_span: usize,
    /// Rule 5: a rank's NUMA node should be its GPU's. A node is deserted if it has usable cores and the GPUs of some
    /// ranks, but the cores of none of them.
    deserted: usize,
    /// Rule 4.
    smallest_share: Reverse<usize>,
    /// Rule 5: whether a rank with one locality spans L3 groups.
    spans_l3: bool,
    /// Rule 6: the localities whose rank has none of the nearest cores.
    off_nearest: usize,
    /// Rule 5 again: the NUMA nodes and L3 groups that ranks touch beyond their first.
    extra_numa_nodes: usize,
    extra_l3_groups: usize,
    /// Rule 6 again: the cores that are not local to their rank's GPUs.
    distant_cores: usize,
}

/// Why a candidate with larger shares lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    OffSocket,
    MixedKinds,
    SlowThreads,
    SpansNuma,
    OffNuma,
}

impl Score {
    pub(super) fn of(search: &Search<'_>, candidate: &Candidate) -> Self {
        let Search { layout, localities, demands, .. } = search;
        let kinds = |cores: &[CoreId]| cores.iter().map(|&core| layout.cores[core].kind).sorted().dedup().count();
        let has_rank_per_kind = demands.len() >= kinds(&search.cores);
        let flexible = candidate.cores.iter().zip(demands).filter(|(_, demand)| demand.cores.is_none());
        let smallest_share = flexible.map(|(cores, _)| cores.len()).min().unwrap_or(0);

        let touch = |cores: &[CoreId], cpus: &CpuSet| cores.iter().any(|&core| layout.is_in(core, cpus));
        let deserted = deserted_numa_nodes(search, candidate);
        let has_rank_per_numa_node = demands.len() >= layout.numa_span(&search.cores);

        let mut score = Self { deserted: deserted.len(), smallest_share: Reverse(smallest_share), ..Self::default() };
        for (cores, own) in candidate.cores.iter().zip(&candidate.deal.localities) {
            let places = || own.iter().map(|&locality| &localities.list[locality]);
            score.off_socket += search.off_socket(cores, own);
            score.mixed_kinds += usize::from(has_rank_per_kind && kinds(cores) > 1);
            score.slow_threads += search.slowest_busy_kind(cores);
            score.off_nearest += places().filter(|place| !touch(cores, &place.nearest)).count();
            let is_distant =
                |&&core: &&CoreId| !own.is_empty() && !places().any(|place| layout.is_in(core, &place.local));
            score.distant_cores += cores.iter().filter(is_distant).count();

            let (numa_nodes, l3_groups) = (layout.numa_span(cores), layout.span(cores, LEVELS - 1));
            score.extra_numa_nodes += numa_nodes - 1;
            score.extra_l3_groups += l3_groups - 1;
            if own.len() <= 1 {
                let remote = places().filter(|place| !has_rank_per_numa_node && deserted.contains(&place.numa)).count();
                score.spans_l3 |= l3_groups > 1;
                score.widest_numa_span = score.widest_numa_span.max(numa_nodes + remote);
            }
        }
        score
    }

    /// Fills in the one term that depends on a candidate's rivals.
    pub(super) fn weighed_together(scores: Vec<Self>) -> Vec<Self> {
        let above = |score: &&Self| (score.off_socket, score.mixed_kinds, score.slow_threads, score.smallest_share);
        let leader = scores.iter().min_by_key(above);
        let largest = leader.map_or(0, Self::smallest_share);
        scores
            .into_iter()
            .map(|score| Self { costs_over_a_fifth: score.smallest_share() * 5 < largest * 4, ..score })
            .collect()
    }

    pub(super) fn smallest_share(&self) -> usize {
        self.smallest_share.0
    }

    /// Whether no other filling of the same size can do better.
    pub(super) fn is_compact(&self) -> bool {
        [self.off_socket, self.off_nearest, self.extra_l3_groups, self.distant_cores] == [0; 4]
    }

    /// The first term in which this, a candidate with larger shares, is behind the winner.
    pub(super) fn loses_by(&self, winner: &Self) -> Flaw {
        if self.off_socket > winner.off_socket {
            Flaw::OffSocket
        } else if self.mixed_kinds > winner.mixed_kinds {
            Flaw::MixedKinds
        } else if self.slow_threads > winner.slow_threads {
            Flaw::SlowThreads
        } else if self.widest_numa_span > winner.widest_numa_span && self.deserted <= winner.deserted {
            Flaw::SpansNuma
        } else {
            Flaw::OffNuma
        }
    }
}

fn deserted_numa_nodes(search: &Search<'_>, candidate: &Candidate) -> Vec<Option<usize>> {
    let holds =
        |cores: &[CoreId], numa: Option<usize>| cores.iter().any(|&core| search.layout.cores[core].numa == numa);
    let ranks = candidate.cores.iter().zip(&candidate.deal.localities);
    let by_node = ranks
        .flat_map(|(cores, own)| own.iter().map(move |&id| (search.localities.list[id].numa, cores)))
        .into_group_map();
    let is_deserted =
        |numa, ranks: &[&Vec<CoreId>]| !ranks.iter().any(|cores| holds(cores, numa)) && holds(&search.cores, numa);
    by_node.into_iter().filter(|(numa, ranks)| is_deserted(*numa, ranks)).map(|(numa, _)| numa).collect()
}

impl Search<'_> {
    /// The slowest kind that a rank's threads need if they take its fastest cores. Too few cores are worse than any kind.
    fn slowest_busy_kind(&self, cores: &[CoreId]) -> usize {
        let Some(busy) = self.busy_cores else { return 0 };
        let mut kinds = cores.iter().map(|&core| self.layout.cores[core].kind).sorted();
        kinds.nth(busy - 1).unwrap_or(self.node.core_kinds.len())
    }

    /// One rank's part of the score's first term.
    pub(super) fn off_socket(&self, cores: &[CoreId], localities: &[usize]) -> usize {
        let pools = self.localities.pools_of(localities);
        let holds = |pool: usize, core: CoreId| self.localities.pool_holds(pool, core);
        if cores.iter().all(|&core| pools.iter().any(|&pool| holds(pool, core))) {
            pools.iter().filter(|&&pool| !cores.iter().any(|&core| holds(pool, core))).count()
        } else {
            pools.len()
        }
    }
}
