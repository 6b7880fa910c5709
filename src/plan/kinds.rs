//! Step 4: on a hybrid processor, which kind of core each rank gets.

use super::cores::Claim;
use super::layout::{Layout, UnitId};
use super::shares::inside_numa;

/// How freely the sizes of claims may be changed to suit the kinds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sizes {
    /// The user gave them.
    Fixed,
    /// Other ranks need what is left.
    MayShrink,
    Free,
}

/// Splits a pool and its claims into groups that can be placed apart. `ranks` is how many the node has.
pub(super) fn split(
    layout: &Layout,
    units: Vec<UnitId>,
    mut claims: Vec<Claim>,
    sizes: Sizes,
    ranks: usize,
) -> Vec<(Vec<UnitId>, Vec<Claim>)> {
    let mut by_speed = units.clone();
    by_speed.sort_by_key(|&unit| layout.units[unit].kind);
    let kinds: Vec<&[UnitId]> = by_speed.chunk_by(|&a, &b| layout.units[a].kind == layout.units[b].kind).collect();
    if kinds.len() <= 1 || claims.is_empty() || layout.crowded {
        return vec![(units, claims)];
    }

    // The size is the largest at which every rank fits inside a kind and the fastest kind holds one.
    let given = claims[0].size;
    let fits = |&size: &usize| {
        kinds[0].len() >= size && kinds.iter().map(|kind| kind.len() / size).sum::<usize>() >= claims.len()
    };
    let smallest = if sizes == Sizes::Fixed { given } else { 1 };
    let is_even = claims.iter().all(|claim| claim.size == given && claim.whole);
    let Some(size) = (smallest..=given).rev().find(fits).filter(|_| is_even && ranks >= kinds.len()) else {
        // Some rank must mix kinds, so only the slowest cores are left out.
        by_speed.truncate(claims.iter().map(|claim| claim.size).sum());
        by_speed.sort();
        return vec![(by_speed, claims)];
    };
    let mut groups = Vec::new();
    for kind in kinds {
        let mut own: Vec<Claim> = claims.drain(..claims.len().min(kind.len() / size)).collect();
        let Some(most) = kind.len().checked_div(own.len()) else { continue };
        let size = match sizes {
            Sizes::Fixed => given,
            Sizes::MayShrink => most.min(given),
            Sizes::Free => inside_numa(layout, &[(kind, own.len())], most, most),
        };
        own.iter_mut().for_each(|claim| claim.size = size);
        groups.push((kind.to_vec(), own));
    }
    groups
}
