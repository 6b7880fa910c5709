//! `spare=share`: each idle core goes to the smallest of the ranks nearest to it.

use super::anchors::{AnchorId, Anchors};
use super::layout::{LEVELS, Layout, UnitId};

pub(super) fn hand_out(layout: &Layout, anchors: &Anchors, tied: &[Vec<AnchorId>], held: &mut [Vec<UnitId>]) {
    let mut owners = vec![None; layout.units.len()];
    for (rank, units) in held.iter().enumerate() {
        units.iter().for_each(|&unit| owners[unit] = Some(rank));
    }
    for unit in layout.all().into_iter().filter(|&unit| owners[unit].is_none()) {
        // near= still holds, and so does one kind of core to a rank.
        let may_take = |&rank: &usize| {
            let pools = anchors.pools_of(&tied[rank]);
            let is_home = pools.iter().all(|&pool| anchors.pools[pool].is_empty())
                || pools.iter().any(|&pool| anchors.pools[pool].binary_search(&unit).is_ok());
            is_home
                && [held[rank].first(), held[rank].last()]
                    .into_iter()
                    .flatten()
                    .any(|&own| layout.units[own].kind == layout.units[unit].kind)
        };
        // At depth 0 the domain is the whole node.
        let smallest = |depth: usize| {
            let is_around =
                |other: &UnitId| depth == 0 || layout.domain_of(*other, depth - 1) == layout.domain_of(unit, depth - 1);
            let around = (0..unit).rev().take_while(is_around).chain((unit..owners.len()).take_while(is_around));
            around.filter_map(|other| owners[other]).filter(may_take).min_by_key(|&rank| (held[rank].len(), rank))
        };
        if let Some(rank) = (0..=LEVELS).rev().find_map(smallest) {
            held[rank].push(unit);
        }
    }
}
