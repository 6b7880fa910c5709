//! Putting ranks of one size inside sockets, then NUMA nodes, then L3 groups, nearest their GPU first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::{Claim, Filler, Filling};
use crate::ids::CpuSet;
use crate::plan::layout::{CoreId, LEVELS};
use crate::plan::locality::{Locality, LocalityId};

/// The claims that are in no domain yet.
type Waiting = BTreeMap<Option<LocalityId>, VecDeque<Claim>>;

/// A domain while ranks are being put into it.
struct Domain<'a> {
    cores: &'a [CoreId],
    /// How many ranks the domain holds.
    capacity: usize,
    claims: Vec<Claim>,
}

impl Filler<'_> {
    /// Puts the claims into the domains at `level`, and goes on inside each.
    pub(super) fn nest(&mut self, cores: &[CoreId], claims: Vec<Claim>, level: usize) {
        let layout = self.search.layout;
        let Some(size) = claims.first().map(|claim| claim.size) else { return };
        if level == LEVELS {
            return self.take_nearest(cores, claims, LEVELS - 1);
        }
        if layout.span(cores, level) == 1 {
            return self.nest(cores, claims, level + 1);
        }
        // Capacity is counted at the innermost level at which all fit, so that no choice here spoils that.
        let innermost = (level..LEVELS).rev().find(|&inner| layout.capacity(cores, inner, size) >= claims.len());
        let capacity = |cores: &[CoreId]| layout.capacity(cores, innermost.unwrap_or(level), size);
        let among = |domain: &Domain<'_>, cpus: &CpuSet| -> Vec<CoreId> {
            domain.cores.iter().copied().filter(|&core| layout.is_in(core, cpus)).collect()
        };
        let empty = |cores| Domain { cores, capacity: capacity(cores), claims: Vec::new() };
        let mut domains: Vec<Domain<'_>> = layout.domains(cores, level).map(empty).collect();
        let mut waiting = Waiting::new();
        for claim in claims {
            waiting.entry(claim.locality).or_default().push_back(claim);
        }

        // First the room right next to each GPU, so that no GPU's overflow takes that of its neighbour in a domain.
        let all_if =
            |domain: &Domain<'_>, cpus: &CpuSet| if among(domain, cpus).is_empty() { 0 } else { domain.capacity };
        self.spread_each(&mut domains, &mut waiting, |domain, locality| capacity(&among(domain, &locality.nearest)));
        self.spread_each(&mut domains, &mut waiting, |domain, locality| all_if(domain, &locality.nearest));
        let mut spanning = Vec::new();
        if self.filling == Filling::Reaching {
            for (&id, queue) in &mut waiting {
                let Some(locality) = self.locality(id) else { continue };
                let has_leftovers = |domain: &Domain<'_>| {
                    domain.cores.len() > domain.capacity * size && !among(domain, &locality.nearest).is_empty()
                };
                let has_a_rank = domains.iter().flat_map(|domain| &domain.claims).any(|claim| claim.locality == id);
                if !has_a_rank && domains.iter().any(has_leftovers) {
                    spanning.extend(queue.pop_front());
                }
            }
        }
        self.spread_each(&mut domains, &mut waiting, |domain, locality| all_if(domain, &locality.local));
        for queue in waiting.values_mut().rev() {
            self.spread(&mut domains, queue, |domain| domain.capacity);
        }

        for domain in domains {
            self.nest(domain.cores, domain.claims, level + 1);
        }
        spanning.extend(waiting.into_values().flatten());
        self.take_nearest(&self.free(cores), spanning, level);
    }

    fn spread_each(
        &self,
        domains: &mut [Domain<'_>],
        waiting: &mut Waiting,
        most: impl Fn(&Domain<'_>, &Locality) -> usize,
    ) {
        for (&id, queue) in waiting {
            if let Some(locality) = self.locality(id) {
                self.spread(domains, queue, |domain| most(domain, locality));
            }
        }
    }

    /// Puts claims of one locality into the nearest domains that have room, and among those into the emptiest, since
    /// small ranks gain from every domain's bandwidth. `most` says how many of them a domain may take.
    fn spread(&self, domains: &mut [Domain<'_>], queue: &mut VecDeque<Claim>, most: impl Fn(&Domain<'_>) -> usize) {
        let Some(locality) = queue.front().map(|claim| claim.locality) else { return };
        let limits: Vec<usize> =
            domains.iter().map(|domain| domain.capacity.min(domain.claims.len() + most(domain))).collect();
        let rating = |place: usize, domain: &Domain<'_>| {
            let (distance, apart) = self.distance(locality, domain.cores[0]);
            let load = domain.claims.len();
            (load < limits[place]).then_some(Reverse((distance, load, apart, Reverse(domain.capacity), place)))
        };
        let mut open: BinaryHeap<_> =
            domains.iter().enumerate().filter_map(|(place, domain)| rating(place, domain)).collect();
        while let Some(Reverse((.., place))) = open.pop()
            && let Some(claim) = queue.pop_front()
        {
            domains[place].claims.push(claim);
            open.extend(rating(place, &domains[place]));
        }
    }
}
