//! `spare=share`: each idle core goes to the smallest of the ranks nearest to it.

use super::layout::{CoreId, LEVELS};
use super::search::{Candidate, Search};

pub(super) fn hand_out(search: &Search<'_>, Candidate { deal, cores: mut held }: Candidate) -> Candidate {
    let Search { layout, localities, demands, .. } = search;
    let mut owners = vec![None; layout.cores.len()];
    for (rank, cores) in held.iter().enumerate() {
        for &core in cores {
            owners[core] = Some(rank);
        }
    }
    // Among ranks that differ, those that gave a count keep to it.
    let all_exact = demands.iter().all(|demand| demand.cores.is_some());
    for core in layout.all().into_iter().filter(|&core| owners[core].is_none()) {
        // near= still holds, and so does one kind of core to a rank.
        let may_take = |&rank: &usize| {
            let pools = localities.pools_of(&deal.localities[rank]);
            let is_near = pools.iter().all(|&pool| localities.pools[pool].is_empty())
                || pools.iter().any(|&pool| localities.pool_holds(pool, core));
            let has_kind = held[rank].iter().any(|&own| layout.cores[own].kind == layout.cores[core].kind);
            is_near && has_kind && (all_exact || demands[rank].cores.is_none())
        };
        // At depth 0 the domain is the whole node.
        let smallest = |depth: usize| {
            let is_around =
                |&other: &CoreId| depth == 0 || layout.domain_of(other, depth - 1) == layout.domain_of(core, depth - 1);
            let around = (0..core).rev().take_while(is_around).chain((core..owners.len()).take_while(is_around));
            around.filter_map(|other| owners[other]).filter(may_take).min_by_key(|&rank| (held[rank].len(), rank))
        };
        if let Some(rank) = (0..=LEVELS).rev().find_map(smallest) {
            held[rank].push(core);
        }
    }
    for cores in &mut held {
        cores.sort();
    }
    Candidate { deal, cores: held }
}
