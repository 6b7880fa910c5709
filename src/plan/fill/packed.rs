//! Laying ranks end to end along the cores, with the idle cores as gaps where they do the most good.

use std::ops::Range;

use itertools::Itertools;

use super::{Claim, Filler};
use crate::plan::layout::{CoreId, LEVELS};

/// The limit on gaps bounds the work. With more idle cores than this, ranks fit inside domains anyway.
const MOST_GAPS: usize = 128;

/// What a run of cores costs a claim. As in the score, an earlier field beats all later ones.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// The square of the number of NUMA nodes beyond two.
    wide_span: usize,
    /// 1 if the run leaves a locality that has no other claim.
    deserted: usize,
    extra_numa_nodes: usize,
    /// 1 if the run has none of the nearest cores.
    off_nearest: usize,
    extra_l3_groups: usize,
}

impl Cost {
    fn plus(self, other: Self) -> Self {
        Self {
            wide_span: self.wide_span + other.wide_span,
            deserted: self.deserted + other.deserted,
            extra_numa_nodes: self.extra_numa_nodes + other.extra_numa_nodes,
            off_nearest: self.off_nearest + other.off_nearest,
            extra_l3_groups: self.extra_l3_groups + other.extra_l3_groups,
        }
    }
}

impl Filler<'_> {
    pub(super) fn pack(&mut self, cores: &[CoreId], claims: Vec<Claim>) {
        let layout = self.search.layout;
        let numbered = |level: usize| -> Vec<usize> {
            layout
                .domains(cores, level)
                .enumerate()
                .flat_map(|(number, domain)| domain.iter().map(move |_| number))
                .collect()
        };
        let (numa, l3) = (numbered(layout.numa_level), numbered(LEVELS - 1));
        let nearest: Vec<Option<Range<usize>>> = (self.search.localities.list.iter())
            .map(|locality| {
                let (first, last) =
                    cores.iter().positions(|&core| layout.is_in(core, &locality.nearest)).minmax().into_option()?;
                Some(first..last + 1)
            })
            .collect();
        let nearest_to = |claim: &Claim| claim.locality.and_then(|id| nearest[id].clone());
        let sharers = claims.iter().map(|claim| claim.locality).counts();
        let cost = |claim: &Claim, start: usize| -> Cost {
            let last = start + claim.size - 1;
            let is_off = nearest_to(claim).is_some_and(|near| near.end <= start || last < near.start);
            let extra_numa_nodes = numa[last] - numa[start];
            Cost {
                wide_span: extra_numa_nodes.saturating_sub(1).pow(2),
                deserted: usize::from(is_off && sharers[&claim.locality] == 1),
                extra_numa_nodes,
                off_nearest: usize::from(is_off),
                extra_l3_groups: l3[last] - l3[start],
            }
        };

        let claims: Vec<Claim> =
            claims.into_iter().sorted_by_key(|claim| nearest_to(claim).map_or(usize::MAX, |near| near.start)).collect();
        let gaps = (cores.len() - claims.iter().map(|claim| claim.size).sum::<usize>()).min(MOST_GAPS);
        for (mut claim, start) in claims.iter().copied().zip(cheapest_starts(&claims, gaps, cost)) {
            let own = &cores[start..start + claim.size];
            self.give(&mut claim, own);
        }
    }
}

/// Where each claim starts, in the cheapest line with at most `gaps` idle cores between and before them.
fn cheapest_starts(claims: &[Claim], gaps: usize, cost: impl Fn(&Claim, usize) -> Cost) -> Vec<usize> {
    // rows[n][g]: the least that the first n claims cost with at most g gaps, and how many come before the last.
    let mut rows: Vec<Vec<(Cost, usize)>> = vec![vec![(Cost::default(), 0); gaps + 1]];
    let mut filled = 0;
    for claim in claims {
        let mut row: Vec<(Cost, usize)> = Vec::new();
        for (used, (before, _)) in rows[rows.len() - 1].iter().enumerate() {
            let here = (before.plus(cost(claim, filled + used)), used);
            row.push(row.last().map_or(here, |&fewer| fewer.min(here)));
        }
        rows.push(row);
        filled += claim.size;
    }
    let (mut starts, mut most) = (vec![0; claims.len()], gaps);
    for (place, claim) in claims.iter().enumerate().rev() {
        (filled, most) = (filled - claim.size, rows[place + 1][most].1);
        starts[place] = filled + most;
    }
    starts
}
