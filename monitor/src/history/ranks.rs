//! Which rank a process belongs to. A rank begins where a process's variables give it another position than its
//! parent's, and has all that the process starts. A farm's slot is one rank, whatever tasks take turns in it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use itertools::{Itertools, izip};

use super::process::Process;
use super::programs::{Programs, UNSEEN};
use super::rank::{Busiest, RankHistory};
use super::spending::Mix;
use crate::evidence::load::Load;
use crate::evidence::{AuditedRank, Evidence};
use crate::observation::{Observation, Position, Setup};
use crate::sample::{ProcessSample, Reaper, Role};

/// Beyond this many ranks, a new one goes on with an earlier one of the same position and CPUs.
const MOST_RANKS: usize = 512;
/// A script around ranks is a rank itself only if it ran for this long, and for one part in so many of the whole.
const LEAST_SCRIPT_MS: u64 = 200;
const LEAST_SCRIPT_PART: u64 = 20;

/// A process that has started ranks.
#[derive(Clone, Default)]
struct Starter {
    rank: usize,
    running_ms: u64,
    started: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct Ranks {
    list: Vec<RankHistory>,
    /// The ranks' CPU time by program, and by how many CPUs were busy.
    pub programs: Programs,
    pub load: Load,
    /// The time in each runtime that the timeline does not have yet, of this interval and of the one before.
    pub runtimes_ms: [f64; 3],
    pub earlier_runtimes_ms: [f64; 3],
    starters: BTreeMap<u32, Starter>,
    /// For a parent and a count of ranks: the number of its latest launch, and the local ranks that this has.
    launches: BTreeMap<(Option<u32>, usize), (usize, BTreeSet<usize>)>,
    /// The latest rank with each position and mask.
    latest_ranks: BTreeMap<(Position, CpuSet), usize>,
}

/// Whether a program that was started with `new` is still the rank that began with `first`.
fn is_same_rank(first: &Setup, new: &Setup) -> bool {
    let is_same_launch = match (&first.placement, &new.placement) {
        (Some(first), Some(new)) => first.cpus == new.cpus,
        (None, Some(_)) => true,
        (Some(_), None) => false,
        (None, None) => first.launcher.name == new.launcher.name,
    };
    let is_lone_in_slot = first.is_slot() && new.position.is_some_and(|position| position.size == 1);
    new.position.is_none() || (new.position == first.position || is_lone_in_slot) && is_same_launch
}

impl Ranks {
    pub fn get(&self, rank: usize) -> &RankHistory {
        &self.list[rank]
    }

    pub fn get_mut(&mut self, rank: usize) -> &mut RankHistory {
        &mut self.list[rank]
    }

    pub fn running_ms(&self) -> u64 {
        self.list.iter().map(|rank| rank.usage.running_ms).sum()
    }

    /// The rank of a process whose parent is not watched. The steps of a batch script count as started `around` its rank.
    pub fn start_root(&mut self, seen: &ProcessSample, first: Rc<Observation>, around: Option<usize>) -> usize {
        let pid = if let Role::Reaper(Reaper { command, .. }) = seen.role { command } else { seen.pid };
        // Processes that a user names together are judged together, and numbered in turn.
        let (launch, number) = match (seen.role, first.setup.position) {
            (Role::Attached, _) => (0, self.list.iter().filter(|rank| rank.evidence.is_root).count()),
            (_, Some(position)) => (self.launch(Some(seen.parent), position), 0),
            (_, None) => (self.list.len(), 0),
        };
        if let Some(earlier) = first.setup.position.and_then(|position| self.earlier_rank(position, &first)) {
            return earlier;
        }
        let bound = seen.parents_cpus.iter().chain([&first.cpus]).collect();
        let evidence = Evidence { is_root: true, bound, ..Evidence::default() };
        self.push(RankHistory { pid, number, launch, around, evidence, ..RankHistory::default() }, first)
    }

    pub fn rank_after_exec(&mut self, process: &Process, parent: Option<&Process>) -> usize {
        let (current, new) = (&mut self.list[process.rank], &process.observation);
        let position = if is_same_rank(&current.first.setup, &new.setup) { None } else { new.setup.position };
        let Some(position) = position else {
            if current.first.setup.placement.is_none() && new.setup.placement.is_some() {
                current.begin_with(new.clone());
            }
            return process.rank;
        };
        let (number, bound) = (current.number, current.bound.clone());
        if let Some(earlier) = self.earlier_rank(position, new) {
            return earlier;
        }
        let launch = self.launch((!new.setup.is_slot()).then_some(process.parent), position);
        let (around, evidence) = (Some(process.rank), Evidence { bound, ..Evidence::default() });
        let rank = RankHistory { pid: process.pid, number, launch, around, evidence, ..RankHistory::default() };
        let rank = self.push(rank, new.clone());
        if let Some(parent) = parent {
            let first = || Starter { rank: parent.rank, running_ms: parent.program_ms, started: Vec::new() };
            self.starters.entry(parent.pid).or_insert_with(first).started.push(rank);
        }
        rank
    }

    /// The earlier rank that a process goes on with, if any. Otherwise the next new rank becomes the latest there.
    fn earlier_rank(&mut self, position: Position, new: &Observation) -> Option<usize> {
        let cpus = new.setup.placement.as_ref().map_or(&new.cpus, |placement| &placement.cpus);
        let (next, key) = (self.list.len(), (position, cpus.clone()));
        let goes_on =
            |&earlier: &usize| new.setup.is_slot() && self.list[earlier].first.setup.is_slot() || next >= MOST_RANKS;
        let earlier = self.latest_ranks.get(&key).copied().filter(goes_on);
        self.latest_ranks.insert(key, earlier.unwrap_or(next));
        earlier
    }

    /// The number of the launch that a new rank is part of. A local rank that comes again begins the next.
    fn launch(&mut self, parent: Option<u32>, position: Position) -> usize {
        let next = self.list.len();
        let (number, taken) = self.launches.entry((parent, position.size)).or_insert((next, BTreeSet::new()));
        if !taken.insert(position.rank) {
            (*number, *taken) = (next, BTreeSet::from([position.rank]));
        }
        *number
    }

    fn push(&mut self, mut rank: RankHistory, first: Rc<Observation>) -> usize {
        if let Some(around) = rank.around {
            self.list[around].evidence.has_inner_ranks = true;
        }
        rank.begin_with(first);
        self.list.push(rank);
        self.list.len() - 1
    }

    pub fn credit(&mut self, process: &Process, running_ms: u64) {
        self.add_time(process.rank, &process.name, running_ms, process.spending.mix);
        let rank = &mut self.list[process.rank];
        let most_ms = rank.busiest.running_ms;
        if !process.is_reaper && (process.program_ms > most_ms || most_ms == 0 && process.pid == rank.pid) {
            rank.busiest = Busiest {
                running_ms: process.program_ms,
                program: Some(process.name.clone()),
                observation: process.observation.clone(),
            };
        }
        if let Some(starter) = self.starters.get_mut(&process.pid).filter(|starter| starter.rank == process.rank) {
            starter.running_ms += running_ms;
        }
    }

    /// Divides time that was credited without a mix. Most of it was in the last interval.
    pub fn catch_up(&mut self, rank: usize, mix: Mix, running_ms: u64) {
        let rank = &mut self.list[rank];
        rank.unsampled_ms = rank.unsampled_ms.saturating_sub(running_ms);
        mix.add_to(&mut rank.runtimes_ms, running_ms);
        mix.add_to(&mut self.earlier_runtimes_ms, running_ms);
        rank.evidence.load.discount(mix.spinning_ms(running_ms));
        self.load.discount(mix.spinning_ms(running_ms));
    }

    /// The time of processes that no sample saw.
    pub fn credit_unseen(&mut self, rank: usize, running_ms: u64) {
        self.add_time(rank, &UNSEEN.into(), running_ms, Some(Mix::default()));
    }

    fn add_time(&mut self, rank: usize, program: &Rc<str>, running_ms: u64, mix: Option<Mix>) {
        if running_ms > 0 {
            let rank = &mut self.list[rank];
            rank.usage.running_ms += running_ms;
            rank.unsampled_ms += if mix.is_none() { running_ms } else { 0 };
            let mix = mix.unwrap_or_default();
            mix.add_to(&mut rank.runtimes_ms, running_ms);
            mix.add_to(&mut self.runtimes_ms, running_ms);
            let needed_ms = running_ms - mix.spinning_ms(running_ms);
            rank.evidence.load.credit(needed_ms);
            self.load.credit(needed_ms);
            self.programs.get_mut(program).running_ms += running_ms;
        }
    }

    /// The ranks in order. Launchers and scripts that only start ranks are none themselves, and leave those their time.
    pub fn conclude(mut self, node: &Node, lacks_hits: bool) -> Vec<AuditedRank> {
        for Starter { rank, running_ms, started } in std::mem::take(&mut self.starters).into_values() {
            let Setup { position, launcher, .. } = &self.list[started[0]].first.setup;
            let is_launcher = launcher.name.is_some() || position.is_some_and(|position| position.size > 1);
            let theirs_ms: u64 = started.iter().map(|&rank| self.list[rank].usage.running_ms).sum();
            if is_launcher || running_ms * 4 <= theirs_ms {
                self.hand_down(rank, running_ms, &started);
            }
        }
        let total_ms = self.running_ms();
        let inner = (0..self.list.len()).filter_map(|rank| Some((self.list[rank].around?, rank))).into_group_map();
        let mut shown = Vec::new();
        for rank in 0..self.list.len() {
            let usage = &self.list[rank].usage;
            let is_minor = usage.own_ms() < LEAST_SCRIPT_MS || usage.own_ms() * LEAST_SCRIPT_PART < total_ms;
            match inner.get(&rank) {
                Some(inner) if is_minor => {
                    self.hand_down(rank, usage.running_ms, inner);
                    self.hand_down_files(rank, inner);
                }
                _ => shown.push(rank),
            }
        }
        for rank in &mut self.list {
            rank.settle(lacks_hits);
        }
        let shown: Vec<&RankHistory> = shown.into_iter().map(|rank| &self.list[rank]).collect();
        let given: Vec<CpuSet> = shown.iter().map(|rank| rank.given()).collect();
        let fellows = |own: usize| {
            let is_fellow = |&other: &usize| other != own && shown[other].launch == shown[own].launch;
            (0..shown.len()).filter(is_fellow).map(|other| &given[other]).collect()
        };
        let audited = (0..shown.len()).map(|rank| shown[rank].audited(given[rank].clone(), &fellows(rank), node));
        audited.sorted_by_key(|rank| (rank.launch, rank.local_rank)).collect()
    }

    fn hand_down(&mut self, from: usize, running_ms: u64, to: &[usize]) {
        let running_ms = running_ms.min(self.list[from].usage.running_ms);
        self.list[from].usage.running_ms -= running_ms;
        for (&rank, part_ms) in to.iter().zip(divided(running_ms, &vec![1; to.len()])) {
            self.list[rank].usage.running_ms += part_ms;
            self.list[rank].usage.launcher_ms += part_ms;
        }
    }

    fn hand_down_files(&mut self, from: usize, to: &[usize]) {
        let RankHistory { files_ms, bytes, .. } = self.list[from];
        let evenly = |total: u64| divided(total, &vec![1; to.len()]);
        for (&rank, files_ms, read, written) in izip!(to, evenly(files_ms), evenly(bytes.read), evenly(bytes.written)) {
            let rank = &mut self.list[rank];
            rank.files_ms += files_ms;
            rank.bytes.read += read;
            rank.bytes.written += written;
        }
    }
}

/// `total` in parts that go by `weights` and add up to it exactly, unless there is no weight at all.
pub fn divided(total: u64, weights: &[u64]) -> Vec<u64> {
    let sum: u128 = weights.iter().map(|&weight| u128::from(weight)).sum();
    let (mut weighed, mut given) = (0, 0);
    let part = |&weight: &u64| {
        weighed += u128::from(weight);
        let part = (u128::from(total) * weighed).checked_div(sum).unwrap_or(0) as u64 - given;
        given += part;
        part
    };
    weights.iter().map(part).collect()
}
