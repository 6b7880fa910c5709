//! Rule 2: every rank gets a GPU and every GPU a rank, as evenly as the counts allow.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::layout::{CoreId, LEVELS, Layout};
use super::locality::{Localities, Locality, LocalityId};
use super::{Position, Problem};
use crate::ids::CpuSet;
use crate::job::Demand;
use crate::options::Order;

#[derive(Clone, Copy)]
pub(super) struct Dealer<'a> {
    pub(super) problem: Problem<'a>,
    pub(super) layout: &'a Layout,
    pub(super) localities: &'a Localities,
    pub(super) demands: &'a [Demand],
}

impl Dealer<'_> {
    /// Each rank's GPUs. Ranks that give a count take theirs in order, and the others share the rest. Where that
    /// leaves a choice, it suits ranks of `size` cores.
    pub(super) fn deal(self, size: Option<usize>) -> Vec<Vec<Position>> {
        let selection = self.problem.selection;
        if let Some(assigned) = &selection.assigned {
            return assigned.clone();
        }
        let mut gpus = (0..selection.entries.len()).map(Position);
        let left = gpus.len() - self.demands.iter().filter_map(|demand| demand.gpus).sum::<usize>();
        let sharers = self.demands.iter().filter(|demand| demand.gpus.is_none()).count();
        let mut shared = None;
        let mut sets = Vec::new();
        for demand in self.demands {
            sets.push(match demand.gpus {
                Some(count) => gpus.by_ref().take(count).collect(),
                None => {
                    let share_out =
                        || self.share(&gpus.by_ref().take(left).collect::<Vec<_>>(), sharers, size).into_iter();
                    shared.get_or_insert_with(share_out).next().unwrap_or_default()
                }
            });
        }
        sets
    }

    fn share(self, gpus: &[Position], ranks: usize, size: Option<usize>) -> Vec<Vec<Position>> {
        if gpus.is_empty() {
            Vec::new()
        } else if ranks < gpus.len() {
            neighbours(self.problem, self.localities, gpus, ranks)
        } else {
            let whole_rounds = gpus.iter().copied().cycle().take(ranks - ranks % gpus.len());
            let mut dealt: Vec<Position> = whole_rounds.chain(self.partial_round(gpus, ranks, size)).collect();
            if self.problem.options.order == Order::Block {
                dealt.sort();
            }
            dealt.into_iter().map(|gpu| vec![gpu]).collect()
        }
    }

    /// The GPUs with the most room, picked one at a time. The first choice is where another rank of `size` fits: into
    /// the pool, inside its NUMA nodes, into the GPU's own NUMA node, and inside the pool's L3 groups. Then it is where
    /// the ranks would have the most cores each: in the pool, in the GPU's own NUMA node, and right next to the GPU.
    fn partial_round(self, gpus: &[Position], ranks: usize, size: Option<usize>) -> Vec<Position> {
        let Self { layout, localities, .. } = self;
        let (rounds, extra, size) = (ranks / gpus.len(), ranks % gpus.len(), size.unwrap_or(1));
        if extra == 0 {
            return Vec::new();
        }
        let among = |cpus: &CpuSet| layout.all().into_iter().filter(|&core| layout.is_in(core, cpus)).collect();
        let areas_around = |locality: &Locality| {
            let areas = [localities.pools[locality.pool?].clone(), among(&locality.local), among(&locality.nearest)];
            Some(areas.map(|cores| Area::new(layout, cores, size)))
        };
        let mut areas: Vec<Option<[Area; 3]>> = localities.list.iter().map(areas_around).collect();
        for locality in gpus.iter().filter_map(|&gpu| localities.of(gpu)) {
            add_ranks(&mut areas, locality, rounds);
        }

        let (mut open, mut chosen) = (gpus.to_vec(), Vec::new());
        for _ in 0..extra {
            let room = |gpu: Position| match localities.of(gpu).and_then(|locality| areas[locality].as_ref()) {
                Some([pool, local, nearest]) => {
                    let fits = [
                        pool.capacity > pool.ranks,
                        pool.capacity_in_numa > pool.ranks,
                        local.capacity_in_numa > local.ranks,
                        pool.capacity_in_l3 > pool.ranks,
                    ];
                    let cores_each = [pool, local, nearest].map(|area| (area.cores.len() << 20) / (area.ranks + 1));
                    (fits, cores_each)
                }
                // A GPU that is nowhere in particular is never far.
                None => ([true, false, false, false], [0; 3]),
            };
            let Some(best) = (0..open.len()).max_by_key(|&place| (room(open[place]), Reverse(place))) else { break };
            if let Some(locality) = localities.of(open[best]) {
                add_ranks(&mut areas, locality, 1);
            }
            chosen.push(open.remove(best));
        }
        chosen.sort();
        chosen
    }
}

/// Some of the cores around a GPU, while a partial round is being dealt.
struct Area {
    cores: Vec<CoreId>,
    /// How many ranks the area holds: in all, inside NUMA nodes, and inside L3 groups.
    capacity: usize,
    capacity_in_numa: usize,
    capacity_in_l3: usize,
    /// How many ranks have a GPU that the area is around.
    ranks: usize,
}

impl Area {
    fn new(layout: &Layout, cores: Vec<CoreId>, size: usize) -> Self {
        let inside = |level: usize| layout.capacity(&cores, level, size);
        Self {
            capacity: cores.len() / size,
            capacity_in_numa: inside(layout.numa_level),
            capacity_in_l3: inside(LEVELS - 1),
            cores,
            ranks: 0,
        }
    }
}

/// Counts more ranks in the areas around a locality, and in those of other localities that are the same cores.
fn add_ranks(areas: &mut [Option<[Area; 3]>], locality: LocalityId, ranks: usize) {
    let Some(own) = areas[locality].as_ref().map(|own| own.each_ref().map(|area| area.cores.clone())) else { return };
    for (area, cores) in areas.iter_mut().flatten().flat_map(|around| around.iter_mut().zip(&own)) {
        if area.cores == *cores {
            area.ranks += ranks;
        }
    }
}

/// Fewer ranks than GPUs: lines the GPUs up by socket and locality, and cuts the line into runs whose lengths differ by
/// at most one, with as many cuts as possible between sockets, then between localities, then between cards.
fn neighbours(
    Problem { node, selection, .. }: Problem<'_>,
    localities: &Localities,
    gpus: &[Position],
    ranks: usize,
) -> Vec<Vec<Position>> {
    let mut line: Vec<Position> = gpus.to_vec();
    let socket = |gpu: Position| localities.of(gpu).map(|locality| &localities.list[locality].socket);
    let first_on = |gpu: Position| localities.list.iter().position(|locality| Some(&locality.socket) == socket(gpu));
    line.sort_by_key(|&gpu| (first_on(gpu), localities.of(gpu)));
    let card = |gpu: Position| selection.entries[gpu.0].gpu.map(|gpu| node.gpus[gpu.0].pci());
    let worth = |cut: usize| match (line[cut - 1], line.get(cut)) {
        (a, Some(&b)) => {
            u64::from(socket(a) != socket(b)) << 40
                | u64::from(localities.of(a) != localities.of(b)) << 20
                | u64::from(card(a) != card(b))
        }
        _ => 0,
    };

    // best[rank][used]: the most that the cuts from this rank on are worth, if `used` of the long runs came before it.
    let (short, long_runs) = (line.len() / ranks, line.len() % ranks);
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

/// Where the cores came first, passes the ranks' sets of GPUs round so that each mask has the nearest that it can.
pub(super) fn match_to_cpus(localities: &Localities, sets: &[Vec<Position>], masks: &[&CpuSet]) -> Vec<Vec<Position>> {
    let mut waiting: BTreeMap<Option<LocalityId>, VecDeque<usize>> = BTreeMap::new();
    for (set, gpus) in sets.iter().enumerate().filter(|(_, gpus)| !gpus.is_empty()) {
        waiting.entry(localities.of(gpus[0])).or_default().push_back(set);
    }
    let tests: [fn(Option<&Locality>, &CpuSet) -> bool; 4] = [
        |place, mask| place.is_some_and(|place| place.nearest.intersects(mask)),
        |place, mask| place.is_some_and(|place| place.local.intersects(mask)),
        |place, mask| place.is_some_and(|place| place.socket.intersects(mask)),
        |_, _| true,
    ];
    let mut matched = vec![Vec::new(); masks.len()];
    for is_near in tests {
        for (gpus, mask) in matched.iter_mut().zip(masks).filter(|(gpus, _)| gpus.is_empty()) {
            let near = waiting
                .iter_mut()
                .filter(|(id, queue)| !queue.is_empty() && is_near(id.map(|id| &localities.list[id]), mask));
            if let Some(set) = near.min_by_key(|(_, queue)| queue[0]).and_then(|(_, queue)| queue.pop_front()) {
                *gpus = sets[set].clone();
            }
        }
    }
    matched
}
