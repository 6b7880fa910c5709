//! Which rank gets which share, among ranks that ask for the same.

use itertools::Itertools;

use super::Problem;
use super::search::{Candidate, Search};
use crate::options::Order;

/// Ranks that are near the same places can swap cores, so they ascend in rank order, faster kinds first.
pub(super) fn ascending(search: &Search<'_>, mut candidate: Candidate) -> Candidate {
    let Candidate { deal, cores } = &mut candidate;
    let alike = (0..cores.len()).into_group_map_by(|&rank| (search.demands[rank], &deal.localities[rank]));
    for ranks in alike.into_values() {
        let mut shares: Vec<_> = ranks.iter().map(|&rank| std::mem::take(&mut cores[rank])).collect();
        shares.sort_by_cached_key(|own| own.iter().map(|&core| (search.layout.cores[core].kind, core)).min());
        for (&rank, own) in ranks.iter().zip(shares) {
            cores[rank] = own;
        }
    }
    candidate
}

/// `order=`: whole shares, GPUs and all, change owners.
pub(super) fn as_asked(
    Problem { job, selection, options, .. }: Problem<'_>,
    search: &Search<'_>,
    candidate: Candidate,
) -> Candidate {
    let is_fixed = job.binding.memory_nodes().is_some() || selection.assigned.is_some();
    if is_fixed || !matches!(options.order, Order::Cpu | Order::Random) {
        return candidate;
    }
    let mut ordered = candidate.clone();
    for ranks in (0..search.demands.len()).into_group_map_by(|&rank| search.demands[rank]).into_values() {
        let mut sources = ranks.clone();
        match options.order {
            Order::Random => shuffle(&mut sources, job.seed),
            _ => sources.sort_by_key(|&rank| candidate.cores[rank][0]),
        }
        for (rank, source) in ranks.into_iter().zip(sources) {
            ordered.cores[rank] = candidate.cores[source].clone();
            ordered.deal.gpus[rank] = candidate.deal.gpus[source].clone();
            ordered.deal.localities[rank] = candidate.deal.localities[source].clone();
        }
    }
    ordered
}

/// Fisher-Yates over SplitMix64. Ranks plan apart and must agree, which no library's generator promises across
/// versions.
pub(super) fn shuffle<T>(items: &mut [T], mut seed: u64) {
    for last in (1..items.len()).rev() {
        seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (seed ^ seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        items.swap(last, ((mixed ^ mixed >> 31) % (last as u64 + 1)) as usize);
    }
}
