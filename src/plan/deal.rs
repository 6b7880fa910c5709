//! Step 2: every rank gets a GPU and every GPU a rank, as evenly as the counts allow.

use std::cmp::Reverse;
use std::collections::VecDeque;

use itertools::Itertools;

use super::Position;
use super::anchors::{AnchorId, Anchors};
use super::layout::{LEVELS, Layout, UnitId};
use super::shares::inside_numa;
use super::{Problem, Share};

/// Each rank's GPUs.
pub(super) fn deal(problem: Problem<'_>, layout: &Layout, anchors: &Anchors) -> Vec<Vec<Position>> {
    let (ranks, gpus) = (problem.job.ranks().len(), problem.selection.entries.len());
    match &problem.selection.assigned {
        Some(dealt) => dealt.clone(),
        None if gpus == 0 => vec![Vec::new(); ranks],
        None if ranks < gpus => neighbours(problem, anchors),
        None => {
            let rounds = (0..ranks - ranks % gpus).map(|rank| Position(rank % gpus));
            rounds.chain(roomiest(ranks, gpus, layout, anchors)).map(|gpu| vec![gpu]).collect()
        }
    }
}

/// The GPUs for a last, partial round. A first try shows the share that there is room for; the second keeps that share,
/// and prefers the sockets where it also fits inside the domains.
fn roomiest(ranks: usize, gpus: usize, layout: &Layout, anchors: &Anchors) -> Vec<Position> {
    let (_, loads) = partial_round(ranks, gpus, anchors, |_, _| ());
    let shares = anchors.pools.iter().zip(loads).filter_map(|(units, load)| units.len().checked_div(load));
    let share = shares.filter(|&share| share > 0).fold(anchors.units / ranks, usize::min).max(1);
    let fit = |units: &[UnitId], load: usize| {
        let in_numa = inside_numa(layout, &[(units, load)], share, share);
        let seats = |level: usize| layout.seats(units, level, in_numa) >= load;
        (units.len() >= load * share, seats(layout.numa_level).then_some(in_numa), seats(LEVELS - 1))
    };
    partial_round(ranks, gpus, anchors, fit).0
}

/// Picks GPUs one at a time: by how well their pool would `fit` another rank, then by the cores that its ranks would
/// have, then by those right next to the GPU. Also returns the ranks in each pool.
fn partial_round<F: Ord + Copy>(
    ranks: usize,
    gpus: usize,
    anchors: &Anchors,
    fit: impl Fn(&[UnitId], usize) -> F,
) -> (Vec<Position>, Vec<usize>) {
    let (mut pool_loads, mut near_loads) = (vec![0; anchors.pools.len()], vec![0; anchors.list.len()]);
    let pooled = |gpu: Position| anchors.of(gpu).and_then(|anchor| Some((anchor, anchors.list[anchor].pool?)));
    let mut open: Vec<Position> = (0..gpus).map(Position).collect();
    for (anchor, pool) in open.iter().filter_map(|&gpu| pooled(gpu)) {
        pool_loads[pool] += ranks / gpus;
        near_loads[anchor] += ranks / gpus;
    }
    let each = |cores: usize, load: usize| (cores << 20) / (load + 1);
    let mut chosen = Vec::new();
    for _ in 0..ranks % gpus {
        let rooms: Vec<_> = anchors
            .pools
            .iter()
            .zip(&pool_loads)
            .map(|(units, &load)| (units.len() > load, Some(fit(units, load + 1)), each(units.len(), load)))
            .collect();
        let room = |gpu: Position| match pooled(gpu) {
            Some((anchor, pool)) => (rooms[pool], each(anchors.list[anchor].near_units, near_loads[anchor])),
            // A GPU that is nowhere in particular is never far.
            None => ((true, None, 0), 0),
        };
        let Some(best) = (0..open.len()).max_by_key(|&place| (room(open[place]), Reverse(place))) else { break };
        if let Some((anchor, pool)) = pooled(open[best]) {
            pool_loads[pool] += 1;
            near_loads[anchor] += 1;
        }
        chosen.push(open.remove(best));
    }
    chosen.sort();
    (chosen, pool_loads)
}

/// Fewer ranks than GPUs: lines the GPUs up by socket and locality, and cuts the line into runs whose lengths differ by
/// at most one, with as many cuts as possible between sockets, then between localities, then between cards.
fn neighbours(Problem { node, job, selection, .. }: Problem<'_>, anchors: &Anchors) -> Vec<Vec<Position>> {
    let mut line: Vec<Position> = (0..selection.entries.len()).map(Position).collect();
    let socket = |gpu: Position| anchors.of(gpu).map(|anchor| &anchors.list[anchor].socket);
    let first_on = |gpu: Position| anchors.list.iter().position(|anchor| Some(&anchor.socket) == socket(gpu));
    line.sort_by_key(|&gpu| (first_on(gpu), anchors.of(gpu)));
    let card = |gpu: Position| selection.entries[gpu.0].gpu.map(|gpu| node.gpus[gpu.0].pci());
    let worth = |cut: usize| match (line[cut - 1], line.get(cut)) {
        (a, Some(&b)) => {
            u64::from(socket(a) != socket(b)) << 40
                | u64::from(anchors.of(a) != anchors.of(b)) << 20
                | u64::from(card(a) != card(b))
        }
        _ => 0,
    };

    // best[rank][used]: the most that the cuts from this rank on are worth, if `used` of the long runs came before it.
    let (ranks, short, long_runs) = (job.ranks().len(), line.len() / job.ranks().len(), line.len() % job.ranks().len());
    let mut best = vec![vec![None; long_runs + 2]; ranks + 1];
    best[ranks][long_runs] = Some(0);
    let value = |best: &[Vec<Option<u64>>], rank: usize, used: usize| {
        best[rank + 1][used].map(|rest| rest + worth((rank + 1) * short + used))
    };
    for rank in (0..ranks).rev() {
        for used in 0..=long_runs {
            best[rank][used] = value(&best, rank, used).max(value(&best, rank, used + 1));
        }
    }
    let mut used = 0;
    let run = |rank: usize| {
        let start = rank * short + used;
        used += usize::from(value(&best, rank, used + 1) >= value(&best, rank, used));
        let mut own = line[start..(rank + 1) * short + used].to_vec();
        own.sort();
        own
    };
    (0..ranks).map(run).collect()
}

/// Where the cores came first, passes the hands of GPUs round so that each rank holds the nearest that it can.
pub(super) fn match_to_cpus(anchors: &Anchors, shares: &mut [Share]) {
    let dealt: Vec<Vec<Position>> = shares.iter_mut().map(|share| std::mem::take(&mut share.gpus)).collect();
    let anchor_of = |&hand: &usize| anchors.of(dealt[hand][0]);
    let held = (0..dealt.len()).filter(|&hand| !dealt[hand].is_empty());
    let mut hands: Vec<(Option<AnchorId>, VecDeque<usize>)> =
        held.into_grouping_map_by(anchor_of).collect().into_iter().collect();
    for tier in 0..4 {
        for share in shares.iter_mut().filter(|share| share.gpus.is_empty()) {
            let is_near = |anchor: &Option<AnchorId>| {
                let around = anchor
                    .map(|anchor| &anchors.list[anchor])
                    .map(|anchor| [&anchor.tiers[0], &anchor.tiers[1], &anchor.socket]);
                tier == 3 || around.is_some_and(|around| around[tier].intersects(&share.cpus))
            };
            let near = hands.iter_mut().filter(|(anchor, queue)| !queue.is_empty() && is_near(anchor));
            if let Some(hand) = near.min_by_key(|(_, queue)| queue[0]).and_then(|(_, queue)| queue.pop_front()) {
                share.gpus = dealt[hand].clone();
            }
        }
    }
}
