//! `spare=share`: each idle core goes to the smallest of the ranks nearest to it.

use std::collections::BTreeMap;

use super::anchors::{AnchorId, Anchors};
use super::layout::{LEVELS, Layout, UnitId};

pub(super) fn hand_out(layout: &Layout, anchors: &Anchors, tied: &[Vec<AnchorId>], held: &mut [Vec<UnitId>]) {
    let mut idle = vec![true; layout.units.len()];
    // The ranks that have a core in each domain; the empty name stands for the whole node.
    let mut present: BTreeMap<&[u32], Vec<usize>> = BTreeMap::new();
    present.insert(&[], (0..held.len()).collect());
    for (rank, units) in held.iter().enumerate() {
        for &unit in units {
            idle[unit] = false;
            for level in 0..LEVELS {
                let ranks = present.entry(layout.domain_of(unit, level)).or_default();
                if ranks.last() != Some(&rank) {
                    ranks.push(rank);
                }
            }
        }
    }
    for unit in layout.all().into_iter().filter(|&unit| idle[unit]) {
        // near= still holds, and so does one kind of core to a rank.
        let may_take = |&rank: &usize| {
            let pools = anchors.pools_of(&tied[rank]);
            let is_home = pools.iter().all(|&pool| anchors.pools[pool].is_empty())
                || pools.iter().any(|&pool| anchors.pools[pool].binary_search(&unit).is_ok());
            is_home && held[rank].iter().any(|&own| layout.units[own].kind == layout.units[unit].kind)
        };
        let path = layout.domain_of(unit, LEVELS - 1);
        let smallest = |depth: usize| {
            present.get(&path[..depth])?.iter().copied().filter(may_take).min_by_key(|&rank| held[rank].len())
        };
        if let Some(rank) = (0..=LEVELS).rev().find_map(smallest) {
            held[rank].push(unit);
        }
    }
}
