//! Step 5: which cores. Ranks are seated in sockets, then NUMA nodes, then L3 groups, nearest their GPU first; those
//! that fit inside no domain gather what is left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use itertools::Itertools;

use super::anchors::{AnchorId, Anchors};
use super::kinds::{self, Sizes};
use super::layout::{LEVELS, Layout, UnitId};
use super::shares::Allotment;
use crate::ids::CpuSet;
use crate::node::Node;

/// Cores that a rank is owed near one anchor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    rank: usize,
    pub(super) size: usize,
    anchor: Option<AnchorId>,
    /// Whether it is the rank's whole share. Only then is it worth keeping inside a domain.
    pub(super) whole: bool,
}

/// Each rank's units.
pub(super) fn pick(
    node: &Node,
    layout: &Layout,
    anchors: &Anchors,
    tied: &[Vec<AnchorId>],
    allotment: &Allotment,
) -> Vec<Vec<UnitId>> {
    let (mut pooled, mut roaming) = (vec![Vec::new(); anchors.pools.len()], Vec::new());
    for (rank, (own, quotas)) in tied.iter().zip(&allotment.quotas).enumerate() {
        let mut lacking = allotment.size;
        for &(pool, quota) in quotas {
            let here: Vec<AnchorId> =
                own.iter().copied().filter(|&anchor| anchors.list[anchor].pool == Some(pool)).collect();
            let part = |(turn, &anchor): (usize, &AnchorId)| Claim {
                rank,
                size: (quota + here.len() - 1 - turn) / here.len(),
                anchor: Some(anchor),
                whole: own.len() == 1,
            };
            pooled[pool].extend(here.iter().enumerate().map(part).filter(|claim| claim.size > 0));
            lacking = lacking.saturating_sub(quota);
        }
        if lacking > 0 {
            roaming.push(Claim { rank, size: lacking, anchor: own.first().copied(), whole: quotas.is_empty() });
        }
    }

    let domain_counts = std::array::from_fn(|level| layout.domains(&layout.all(), level).count());
    let mut picker = Picker {
        node,
        layout,
        anchors,
        domain_counts,
        held: vec![Vec::new(); tied.len()],
        taken: vec![false; layout.units.len()],
    };
    let sizes = |is_last: bool| {
        if allotment.asked {
            Sizes::Fixed
        } else if is_last {
            Sizes::Free
        } else {
            Sizes::MayShrink
        }
    };
    for (units, claims) in anchors.pools.iter().zip(pooled) {
        picker.place(units.clone(), claims, sizes(roaming.is_empty()));
    }
    picker.place(picker.free(&layout.all()), roaming, sizes(true));
    picker.held
}

struct Picker<'a> {
    node: &'a Node,
    layout: &'a Layout,
    anchors: &'a Anchors,
    held: Vec<Vec<UnitId>>,
    taken: Vec<bool>,
    /// How many domains each level has.
    domain_counts: [usize; LEVELS],
}

/// A domain while ranks are being seated in it.
struct Table<'a> {
    units: &'a [UnitId],
    seats: usize,
    seated: Vec<Claim>,
}

impl Picker<'_> {
    fn free(&self, units: &[UnitId]) -> Vec<UnitId> {
        units.iter().copied().filter(|&unit| !self.taken[unit]).collect()
    }

    fn give(&mut self, claim: &mut Claim, units: impl Iterator<Item = UnitId>) {
        for unit in units {
            self.taken[unit] = true;
            self.held[claim.rank].push(unit);
            claim.size -= 1;
        }
    }

    fn place(&mut self, units: Vec<UnitId>, claims: Vec<Claim>, sizes: Sizes) {
        for (units, claims) in kinds::split(self.layout, units, claims, sizes, self.held.len()) {
            if claims.iter().all(|claim| claim.whole && claim.size == claims[0].size) {
                self.seat(&units, claims, 0);
            } else {
                self.gather(&units, claims, LEVELS - 1);
            }
        }
    }

    /// How far a unit's memory is from an anchor, and then how far their numbers are apart.
    fn distance(&self, anchor: Option<AnchorId>, unit: UnitId) -> (u32, usize) {
        match (anchor.and_then(|anchor| self.anchors.list[anchor].numa), self.layout.units[unit].numa) {
            (Some(from), Some(to)) => {
                (self.node.numa_nodes[from].distance(self.node.numa_nodes[to].id), from.abs_diff(to))
            }
            _ => (0, 0),
        }
    }

    /// Seats claims of one size in the domains at `level`, and goes on inside each.
    fn seat(&mut self, units: &[UnitId], claims: Vec<Claim>, level: usize) {
        let layout = self.layout;
        let Some(size) = claims.first().map(|claim| claim.size).filter(|_| level < LEVELS) else {
            return self.gather(units, claims, LEVELS - 1);
        };
        if layout.domains(units, level).nth(1).is_none() {
            return self.seat(units, claims, level + 1);
        }
        // Seats are counted at the innermost level at which all fit, so that no choice here spoils that.
        let fence = (level..LEVELS).rev().find(|&inner| layout.seats(units, inner, size) >= claims.len());
        let table =
            |units| Table { units, seats: layout.seats(units, fence.unwrap_or(level), size), seated: Vec::new() };
        let mut tables: Vec<Table<'_>> = layout.domains(units, level).map(table).collect();

        let mut waiting: Vec<(Option<AnchorId>, VecDeque<Claim>)> =
            claims.into_iter().into_grouping_map_by(|claim| claim.anchor).collect().into_iter().collect();
        waiting.sort_by_key(|(anchor, _)| *anchor);
        let touches = |table: &Table<'_>, cpus: &CpuSet| table.units.iter().any(|&unit| layout.is_in(unit, cpus));
        // First the seats right next to each GPU, so that no GPU's overflow takes those of its neighbour in a domain.
        for (tier, right_next) in [(0, true), (0, false), (1, false)] {
            for (anchor, queue) in &mut waiting {
                let Some(near) = anchor.map(|anchor| &self.anchors.list[anchor].tiers[tier]) else { continue };
                self.spread(&mut tables, queue, |table| {
                    let units: Vec<UnitId> =
                        table.units.iter().copied().filter(|&unit| layout.is_in(unit, near)).collect();
                    if right_next || units.is_empty() {
                        layout.seats(&units, fence.unwrap_or(level), size)
                    } else {
                        table.seats
                    }
                });
            }
        }
        // A rank that would have no core next to its GPU reaches across to them, if some rank has to span domains
        // anyway or there are too few ranks to give each domain one.
        let may_span = fence.is_none() || self.held.len() < self.domain_counts[level];
        let mut spanning = Vec::new();
        for (anchor, queue) in waiting.iter_mut().filter(|_| may_span) {
            let Some(near) = anchor.map(|anchor| &self.anchors.list[anchor].tiers[1]) else { continue };
            let has_leftovers = |table: &Table<'_>| table.units.len() > table.seats * size && touches(table, near);
            if tables.iter().any(has_leftovers)
                && !tables.iter().flat_map(|table| &table.seated).any(|claim| claim.anchor == *anchor)
            {
                spanning.extend(queue.pop_front());
            }
        }
        for (_, queue) in waiting.iter_mut().rev() {
            self.spread(&mut tables, queue, |table| table.seats);
        }

        for table in tables {
            self.seat(table.units, table.seated, level + 1);
        }
        spanning.extend(waiting.into_iter().flat_map(|(_, queue)| queue));
        self.gather(&self.free(units), spanning, level);
    }

    /// Seats claims with one anchor at the nearest tables that have room, and among those at the emptiest, since small
    /// ranks gain from every domain's bandwidth. `most` says how many of them a table may take.
    fn spread(&self, tables: &mut [Table<'_>], queue: &mut VecDeque<Claim>, most: impl Fn(&Table<'_>) -> usize) {
        let Some(anchor) = queue.front().map(|claim| claim.anchor) else { return };
        let limits: Vec<usize> = tables.iter().map(|table| table.seats.min(table.seated.len() + most(table))).collect();
        let rating = |place: usize, table: &Table<'_>| {
            let (distance, apart) = self.distance(anchor, table.units[0]);
            (table.seated.len() < limits[place]).then_some(Reverse((
                distance,
                table.seated.len(),
                apart,
                Reverse(table.seats),
                place,
            )))
        };
        let mut open: BinaryHeap<_> =
            tables.iter().enumerate().filter_map(|(place, table)| rating(place, table)).collect();
        while let Some(Reverse((.., place))) = open.pop()
            && let Some(claim) = queue.pop_front()
        {
            tables[place].seated.push(claim);
            open.extend(rating(place, &tables[place]));
        }
    }

    /// Fills claims without regard to fences: each first takes its part of the cores next to its anchor, and then the
    /// nearest of the rest.
    fn gather(&mut self, units: &[UnitId], mut claims: Vec<Claim>, level: usize) {
        let (layout, anchors) = (self.layout, self.anchors);
        for tier in (0..2).filter(|_| !anchors.list.is_empty()) {
            let nearest = |claim: &&mut Claim| claim.anchor.map(|anchor| &anchors.list[anchor].tiers[tier]);
            let by_place = claims.iter_mut().filter(|claim| claim.size > 0).into_group_map_by(nearest);
            for (cpus, rivals) in by_place.into_iter().sorted_by_key(|(cpus, _)| *cpus) {
                let Some(cpus) = cpus else { continue };
                let mut near: VecDeque<UnitId> =
                    self.free(units).into_iter().filter(|&unit| layout.is_in(unit, cpus)).collect();
                let parts = fair_parts(near.len(), &rivals.iter().map(|claim| claim.size).collect::<Vec<_>>());
                for (claim, part) in rivals.into_iter().zip(parts) {
                    self.give(claim, near.drain(..part));
                }
            }
        }

        claims.retain(|claim| claim.size > 0);
        claims.sort_by_key(|claim| Reverse(claim.anchor));
        let mut slack = self.free(units).len() - claims.iter().map(|claim| claim.size).sum::<usize>();
        for alike in claims.chunk_by_mut(|a, b| a.anchor == b.anchor) {
            let mut rest = self.free(units);
            rest.sort_by_key(|&unit| self.distance(alike[0].anchor, unit));
            let mut rest = &rest[..];
            for claim in alike {
                let (own, after) = rest.split_at(claim.size);
                self.give(claim, own.iter().copied());
                // A rank that spans domains starts on a fresh one where cores can be spared, and so spans fewer.
                let domain = |&unit: &UnitId| layout.domain_of(unit, level);
                let spans = own.first().map(domain) != own.last().map(domain);
                let tail =
                    after.iter().take_while(|&unit| spans && Some(domain(unit)) == own.last().map(domain)).count();
                let skipped = if tail <= slack { tail } else { 0 };
                (rest, slack) = (&after[skipped..], slack - skipped);
            }
        }
    }
}

/// Divides `total` as evenly as possible, giving nobody more than is wanted.
fn fair_parts(mut total: usize, wanted: &[usize]) -> Vec<usize> {
    let (mut parts, mut modest_first) = (vec![0; wanted.len()], (0..wanted.len()).collect::<Vec<_>>());
    modest_first.sort_by_key(|&place| wanted[place]);
    for (left, place) in (1..=wanted.len()).rev().zip(modest_first) {
        parts[place] = total.div_ceil(left).min(wanted[place]);
        total -= parts[place];
    }
    parts
}
