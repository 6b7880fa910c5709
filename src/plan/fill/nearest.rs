//! Giving ranks the nearest cores, without regard to the domains that those are in.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Claim, Filler};
use crate::ids::CpuSet;
use crate::plan::layout::CoreId;
use crate::plan::locality::Locality;

impl Filler<'_> {
    /// Each claim first takes its part of the cores next to its locality, and then the nearest of the rest.
    pub(super) fn take_nearest(&mut self, cores: &[CoreId], mut claims: Vec<Claim>, level: usize) {
        self.share_those_in(|locality| &locality.nearest, cores, &mut claims);
        self.share_those_in(|locality| &locality.local, cores, &mut claims);

        let layout = self.search.layout;
        let domain = |&core: &CoreId| layout.domain_of(core, level);
        claims.retain(|claim| claim.size > 0);
        claims.sort_by_key(|claim| Reverse(claim.locality));
        let mut slack = self.free(cores).len() - claims.iter().map(|claim| claim.size).sum::<usize>();
        for alike in claims.chunk_by_mut(|a, b| a.locality == b.locality) {
            let mut rest = self.free(cores);
            rest.sort_by_cached_key(|&core| self.distance(alike[0].locality, core));
            let mut rest = &rest[..];
            for claim in alike {
                let (own, after) = rest.split_at(claim.size);
                self.give(claim, own);
                // After a rank that spans domains, the next starts on a fresh one where cores can be spared.
                let last = own.last().map(domain).filter(|&last| own.first().map(domain) != Some(last));
                let tail = after.iter().take_while(|&core| Some(domain(core)) == last).count();
                let skipped = if tail <= slack { tail } else { 0 };
                (rest, slack) = (&after[skipped..], slack - skipped);
            }
        }
    }

    /// Divides the free cores in one part of each locality among the claims that are near it.
    fn share_those_in(&mut self, part: fn(&Locality) -> &CpuSet, cores: &[CoreId], claims: &mut [Claim]) {
        let unmet = claims.iter_mut().filter(|claim| claim.size > 0);
        let rivals = unmet.filter_map(|claim| Some((part(self.locality(claim.locality)?), claim))).into_group_map();
        for (cpus, rivals) in rivals.into_iter().sorted_by_key(|(cpus, _)| *cpus) {
            let mut near = self.free(cores);
            near.retain(|&core| self.search.layout.is_in(core, cpus));
            let parts = fair_parts(near.len(), &rivals.iter().map(|claim| claim.size).collect::<Vec<_>>());
            let mut start = 0;
            for (claim, part) in rivals.into_iter().zip(parts) {
                self.give(claim, &near[start..start + part]);
                start += part;
            }
        }
    }
}

/// Divides `total` as evenly as possible, giving nobody more than is wanted.
fn fair_parts(mut total: usize, wanted: &[usize]) -> Vec<usize> {
    let mut parts = vec![0; wanted.len()];
    let modest_first = (0..wanted.len()).sorted_by_key(|&place| wanted[place]);
    for (left, place) in (1..=wanted.len()).rev().zip(modest_first) {
        parts[place] = total.div_ceil(left).min(wanted[place]);
        total -= parts[place];
    }
    parts
}
