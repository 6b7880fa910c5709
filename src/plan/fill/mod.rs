//! Rules 5 and 6: which cores. Each pool is filled by the ranks that have a quota in it, and then the cores that are
//! left anywhere by those that still lack some.

mod nearest;
mod nested;
mod packed;

use std::cmp::Reverse;

use itertools::Itertools;

use super::layout::{CoreId, LEVELS};
use super::locality::{Locality, LocalityId};
use super::quotas::{Need, Quotas};
use super::search::Search;

/// A way to choose the cores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filling {
    /// Ranks go inside sockets, NUMA nodes and L3 groups. Those that fit inside none take what is left.
    Nested,
    /// Like `Nested`, but a rank that would have no core next to its GPU reaches across domains to them.
    Reaching,
    /// Ranks lie end to end in the order of their GPUs, so that none is scattered over leftovers.
    Packed,
}

impl Filling {
    pub(super) const ALL: [Self; 3] = [Self::Nested, Self::Reaching, Self::Packed];
}

/// Cores that a rank is still owed near one locality.
#[derive(Clone, Copy, Debug)]
struct Claim {
    rank: usize,
    size: usize,
    locality: Option<LocalityId>,
    /// Whether the claim is the rank's whole share. Only then is it worth keeping inside a domain.
    is_whole: bool,
}

struct Filler<'a> {
    search: &'a Search<'a>,
    filling: Filling,
    /// Each rank's cores so far.
    held: Vec<Vec<CoreId>>,
    taken: Vec<bool>,
}

/// Each rank's cores, sorted.
pub(super) fn fill(search: &Search<'_>, needs: &[Need], quotas: &Quotas, filling: Filling) -> Vec<Vec<CoreId>> {
    let localities = &search.localities;
    let (mut pooled, mut elsewhere) = (vec![Vec::new(); localities.pools.len()], Vec::new());
    for (rank, (need, quotas)) in needs.iter().zip(&quotas.of_rank).enumerate() {
        let is_whole = need.localities.len() == 1;
        for &(pool, quota) in quotas {
            let here: Vec<&LocalityId> =
                need.localities.iter().filter(|&&id| localities.list[id].pool == Some(pool)).collect();
            let parts = here.iter().enumerate().map(|(turn, &&id)| (id, (quota + here.len() - 1 - turn) / here.len()));
            let claims = parts.map(|(id, size)| Claim { rank, size, locality: Some(id), is_whole });
            pooled[pool].extend(claims.filter(|claim| claim.size > 0));
        }
        let size = need.cores.saturating_sub(quotas.iter().map(|quota| quota.1).sum());
        if size > 0 {
            elsewhere.push(Claim {
                rank,
                size,
                locality: need.localities.first().copied(),
                is_whole: quotas.is_empty(),
            });
        }
    }

    let (held, taken) = (vec![Vec::new(); needs.len()], vec![false; search.layout.cores.len()]);
    let mut filler = Filler { search, filling, held, taken };
    for (cores, claims) in localities.pools.iter().zip(pooled) {
        filler.fill(cores, claims);
    }
    filler.fill(&search.cores, elsewhere);
    for cores in &mut filler.held {
        cores.sort();
    }
    filler.held
}

impl<'a> Filler<'a> {
    fn fill(&mut self, cores: &[CoreId], claims: Vec<Claim>) {
        if claims.is_empty() {
            return;
        }
        let cores = self.fastest(self.free(cores), claims.iter().map(|claim| claim.size).sum());
        if self.filling == Filling::Packed {
            self.pack(&cores, claims);
        } else if claims.iter().all(|claim| claim.is_whole) {
            // Large ranks choose first, since small ones still fit between them.
            let by_size = claims.into_iter().into_group_map_by(|claim| Reverse(claim.size));
            for (_, alike) in by_size.into_iter().sorted_by_key(|(size, _)| *size) {
                self.nest(&self.free(&cores), alike, 0);
            }
        } else {
            self.take_nearest(&cores, claims, LEVELS - 1);
        }
    }

    /// Where there are several kinds of core, only the fastest `count`.
    fn fastest(&self, cores: Vec<CoreId>, count: usize) -> Vec<CoreId> {
        let kind = |&core: &CoreId| self.search.layout.cores[core].kind;
        if cores.iter().map(kind).all_equal() {
            cores
        } else {
            cores.into_iter().sorted_by_key(kind).take(count).sorted().collect()
        }
    }

    fn free(&self, cores: &[CoreId]) -> Vec<CoreId> {
        cores.iter().copied().filter(|&core| !self.taken[core]).collect()
    }

    fn give(&mut self, claim: &mut Claim, cores: &[CoreId]) {
        for &core in cores {
            self.taken[core] = true;
        }
        self.held[claim.rank].extend(cores);
        claim.size -= cores.len();
    }

    fn locality(&self, id: Option<LocalityId>) -> Option<&'a Locality> {
        id.map(|id| &self.search.localities.list[id])
    }

    /// How far a core's memory is from a locality, and then how far their NUMA nodes' numbers are apart.
    fn distance(&self, id: Option<LocalityId>, core: CoreId) -> (u32, usize) {
        let numa_nodes = &self.search.node.numa_nodes;
        match (self.locality(id).and_then(|locality| locality.numa), self.search.layout.cores[core].numa) {
            (Some(from), Some(to)) => (numa_nodes[from].distance(numa_nodes[to].id), from.abs_diff(to)),
            _ => (0, 0),
        }
    }
}
