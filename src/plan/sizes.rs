//! The sizes that are worth trying for the ranks that gave no count. The score chooses among them.

use std::cmp::Reverse;

use itertools::Itertools;

use super::layout::CoreId;
use super::quotas::{Need, Quotas};
use super::search::Search;

impl Search<'_> {
    /// An equal share of the cores that the ranks with a count leave, if there is a rank without one.
    pub(super) fn even_share(&self) -> Option<usize> {
        let taken: usize = self.demands.iter().filter_map(|demand| demand.cores).sum();
        let sharers = self.demands.iter().filter(|demand| demand.cores.is_none()).count();
        let fits = |&share: &usize| {
            self.demands.iter().map(|demand| demand.cores_at(share)).sum::<usize>() <= self.cores.len()
        };
        (1..=(self.cores.len() - taken).checked_div(sharers)?).rev().find(fits)
    }

    /// Largest first. With only exact counts there is one, which nobody takes.
    pub(super) fn sizes(&self) -> Vec<usize> {
        let Some(even) = self.even_share() else { return vec![self.demands[0].cores.unwrap_or(1)] };
        let helpers = self.demands.iter().filter(|demand| demand.cores.is_none()).map(|demand| demand.helpers).min();
        let least = if self.is_strict { 1 } else { even / 2 }.max(helpers.unwrap_or(0) + 1).min(even);
        let on_socket = self.largest_on_socket(least, even);

        // A rank with several localities spans them anyway.
        let needs = self.needs(on_socket, &(self.deal)(Some(on_socket)).localities);
        let flexible = || needs.iter().filter(|need| !need.is_exact);
        if flexible().any(|need| need.localities.len() > 1) {
            return [even, on_socket].into_iter().dedup().collect();
        }
        let least = least.max((on_socket * 4).div_ceil(5));
        let inside_numa = |most: usize| (least..=most).rev().find(|&size| self.fits_inside_numa_nodes(size));
        let beside_gpus = flexible().flat_map(|need| &need.localities).unique().map(|&locality| {
            let numa = self.localities.list[locality].numa;
            self.cores.iter().filter(|&&core| self.layout.cores[core].numa == numa).count()
        });
        let beside_gpus = beside_gpus.filter(|cores| (least..on_socket).contains(cores)).min();
        let sizes = [Some(even), Some(on_socket), inside_numa(on_socket), beside_gpus.and_then(inside_numa)];
        sizes.into_iter().flatten().dedup().collect()
    }

    /// The largest size that keeps as many ranks in their pools as `least` does.
    fn largest_on_socket(&self, least: usize, even: usize) -> usize {
        let deal = (self.deal)(None);
        let off_socket = |size: usize| self.quotas(&self.needs(size, &deal.localities)).off_socket;
        if least == even || off_socket(even) == 0 {
            return even;
        }
        let fewest = off_socket(least);
        least + (least + 1..=even).collect::<Vec<_>>().partition_point(|&size| off_socket(size) <= fewest)
    }

    pub(super) fn quotas(&self, needs: &[Need]) -> Quotas {
        Quotas::new(&self.localities, needs, self.cores.len())
    }

    fn fits_inside_numa_nodes(&self, size: usize) -> bool {
        // Most sizes fail this first test, which is far cheaper than dealing the GPUs.
        if !self.holds_inside(&self.cores, self.demands.iter().map(|demand| demand.cores_at(size))) {
            return false;
        }
        let quotas = self.quotas(&self.needs(size, &(self.deal)(Some(size)).localities));
        let by_pool = quotas.of_rank.iter().flatten().copied().into_group_map();
        by_pool.into_iter().all(|(pool, sizes)| self.holds_inside(&self.localities.pools[pool], sizes.into_iter()))
    }

    /// Whether the NUMA nodes among `cores` have room for ranks of these sizes, when the largest choose first.
    fn holds_inside(&self, cores: &[CoreId], sizes: impl Iterator<Item = usize>) -> bool {
        let mut room: Vec<usize> = self.layout.domains(cores, self.layout.numa_level).map(<[_]>::len).collect();
        sizes.sorted_by_key(|&size| Reverse(size)).dedup_with_count().all(|(mut ranks, size)| {
            for free in &mut room {
                let fitting = ranks.min(*free / size);
                (*free, ranks) = (*free - fitting * size, ranks - fitting);
            }
            ranks == 0
        })
    }
}
