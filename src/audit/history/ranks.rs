//! Which rank a process belongs to. A rank begins where a process's variables give it another position than its
//! parent's, and has all that the process starts. A farm's slot is one rank, whatever tasks take turns in it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use itertools::Itertools;

use super::cpu_time::divided;
use super::masks::Masks;
use super::process::Process;
use super::{Crowd, Evidence};
use crate::audit::{AuditedRank, Observation, Position, ProcessSample, Quota, Role, Setup, Usage};
use crate::ids::CpuSet;

/// Beyond this many ranks, a new one goes on with an earlier one of the same position and CPUs.
const MOST_RANKS: usize = 512;
/// A script around ranks is a rank itself only if it ran for this long, and for one part in so many of the whole.
const LEAST_SCRIPT_MS: u64 = 200;
const LEAST_SCRIPT_PART: u64 = 20;

#[derive(Clone, Default)]
pub(super) struct RankHistory {
    pid: u32,
    /// The number of a rank that has no position among others.
    number: usize,
    launch: usize,
    /// The rank in which its launcher ran.
    around: Option<usize>,
    /// That of its first process, which gives its position.
    first: Rc<Observation>,
    /// Its busiest process: the CPU time, the program's name, and what that was given.
    busiest: (u64, Option<Rc<str>>, Rc<Observation>),
    /// All that it can have been given.
    pub(super) bound: CpuSet,
    pub(super) masks: Masks,
    pub(super) usage: Usage,
    pub(super) evidence: Evidence,
    /// Each quota's counts when they were first read.
    pub(super) quotas: BTreeMap<String, Quota>,
}

/// A process that has started ranks.
#[derive(Clone, Default)]
struct Starter {
    rank: usize,
    running_ms: u64,
    started: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Ranks {
    list: Vec<RankHistory>,
    starters: BTreeMap<u32, Starter>,
    /// For a parent and a count of ranks: the number of its latest launch, and the local ranks that this has.
    launches: BTreeMap<(Option<u32>, usize), (usize, BTreeSet<usize>)>,
    /// The latest rank with each position and mask.
    seats: BTreeMap<(Position, CpuSet), usize>,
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
    pub(super) fn get_mut(&mut self, rank: usize) -> &mut RankHistory {
        &mut self.list[rank]
    }

    /// The rank of a process whose parent is not watched.
    pub(super) fn start_root(&mut self, seen: &ProcessSample, first: Rc<Observation>) -> usize {
        let (pid, launch) = match (seen.role, first.setup.position) {
            (Role::Reaper { command }, Some(position)) => (command, self.launch(Some(seen.parent), position)),
            (Role::Reaper { command }, None) => (command, self.list.len()),
            // Those that a user names together are judged together.
            _ => (seen.pid, 0),
        };
        let number = self.list.iter().filter(|rank| rank.evidence.is_root).count();
        let bound = seen.parents_cpus.iter().chain([&first.cpus]).collect();
        let evidence = Evidence { is_root: true, bound, ..Evidence::default() };
        self.push(RankHistory { pid, number, launch, evidence, ..RankHistory::default() }, first)
    }

    pub(super) fn rank_after_exec(&mut self, process: &Process, parent: Option<&Process>) -> usize {
        let (current, new) = (&mut self.list[process.rank], &process.observation);
        let Some(position) = new.setup.position.filter(|_| !is_same_rank(&current.first.setup, &new.setup)) else {
            if current.first.setup.placement.is_none() && new.setup.placement.is_some() {
                current.begin_with(new.clone());
            }
            return process.rank;
        };
        let (number, bound) = (current.number, current.bound.clone());
        let seat = (position, new.setup.placement.as_ref().map_or(&new.cpus, |placement| &placement.cpus).clone());
        if let Some(&earlier) = self.seats.get(&seat)
            && (new.setup.is_slot() && self.list[earlier].first.setup.is_slot() || self.list.len() >= MOST_RANKS)
        {
            return earlier;
        }
        let launch = self.launch(Some(process.parent).filter(|_| !new.setup.is_slot()), position);
        let (around, evidence) = (Some(process.rank), Evidence { bound, ..Evidence::default() });
        let rank = RankHistory { pid: process.pid, number, launch, around, evidence, ..RankHistory::default() };
        let rank = self.push(rank, new.clone());
        self.seats.insert(seat, rank);
        if let Some(parent) = parent {
            let first = || Starter { rank: parent.rank, running_ms: parent.program_ms, started: Vec::new() };
            self.starters.entry(parent.pid).or_insert_with(first).started.push(rank);
        }
        rank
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
        rank.begin_with(first);
        self.list.push(rank);
        self.list.len() - 1
    }

    pub(super) fn credit(&mut self, process: &Process, running_ms: u64) {
        let rank = &mut self.list[process.rank];
        rank.usage.running_ms += running_ms;
        if !process.is_reaper && (process.program_ms > rank.busiest.0 || rank.busiest.0 == 0 && process.pid == rank.pid)
        {
            rank.busiest = (process.program_ms, Some(process.name.clone()), process.observation.clone());
        }
        if let Some(starter) = self.starters.get_mut(&process.pid).filter(|starter| starter.rank == process.rank) {
            starter.running_ms += running_ms;
        }
    }

    /// The time of processes that no sample saw.
    pub(super) fn credit_unseen(&mut self, rank: usize, running_ms: u64) {
        self.list[rank].usage.running_ms += running_ms;
    }

    /// The ranks in order. Launchers and scripts that only start ranks are none themselves, and leave those their time.
    pub(super) fn conclude(mut self) -> Vec<AuditedRank> {
        for Starter { rank, running_ms, started } in std::mem::take(&mut self.starters).into_values() {
            let Setup { position, launcher, .. } = &self.list[started[0]].first.setup;
            let is_launcher = launcher.name.is_some() || position.is_some_and(|position| position.size > 1);
            let theirs_ms: u64 = started.iter().map(|&rank| self.list[rank].usage.running_ms).sum();
            if is_launcher || running_ms * 4 <= theirs_ms {
                self.hand_down(rank, running_ms, &started);
            }
        }
        let total_ms: u64 = self.list.iter().map(|rank| rank.usage.running_ms).sum();
        let inner = (0..self.list.len()).filter_map(|rank| Some((self.list[rank].around?, rank))).into_group_map();
        let mut shown = Vec::new();
        for rank in 0..self.list.len() {
            let usage = &self.list[rank].usage;
            let is_minor = usage.own_ms() < LEAST_SCRIPT_MS || usage.own_ms() * LEAST_SCRIPT_PART < total_ms;
            match inner.get(&rank).filter(|_| is_minor) {
                Some(inner) => self.hand_down(rank, usage.running_ms, inner),
                None => shown.push(rank),
            }
        }
        let shown: Vec<&RankHistory> = shown.into_iter().map(|rank| &self.list[rank]).collect();
        let given: Vec<CpuSet> = shown.iter().map(|rank| rank.given()).collect();
        let fellows = |own: usize| {
            let is_fellow = |&other: &usize| other != own && shown[other].launch == shown[own].launch;
            (0..shown.len()).filter(is_fellow).map(|other| &given[other]).collect()
        };
        let audited = (0..shown.len()).map(|rank| shown[rank].audited(given[rank].clone(), &fellows(rank)));
        audited.sorted_by_key(|rank| (rank.launch, rank.number)).collect()
    }

    fn hand_down(&mut self, from: usize, running_ms: u64, to: &[usize]) {
        let running_ms = running_ms.min(self.list[from].usage.running_ms);
        self.list[from].usage.running_ms -= running_ms;
        for (&rank, part_ms) in to.iter().zip(divided(running_ms, &vec![1; to.len()])) {
            self.list[rank].usage.running_ms += part_ms;
            self.list[rank].usage.launcher_ms += part_ms;
        }
    }
}

impl RankHistory {
    fn begin_with(&mut self, first: Rc<Observation>) {
        self.bound = first.setup.placement.as_ref().map_or(&self.evidence.bound, |placement| &placement.cpus).clone();
        self.busiest = (0, None, first.clone());
        self.first = first;
    }

    /// Adds an interval in which it had a process.
    pub(super) fn extend_to(&mut self, [start, end]: [u64; 2]) {
        self.evidence.span_ms = [if self.usage.watched_ms == 0 { start } else { self.evidence.span_ms[0] }, end];
        self.usage.watched_ms += end - start;
    }

    /// Counts a process that has ended, or that is running at the end.
    pub(super) fn close(&mut self, process: &Process) {
        self.masks.close(process);
        self.evidence.inspected_ms += process.inspected_ms;
    }

    /// Whether a launcher that was watched too, or that is unknown, chose its CPUs. Only its masks then show them.
    fn is_bound_by_launcher(&self) -> bool {
        !self.evidence.is_root && self.first.setup.placement.is_none()
    }

    /// The CPUs that its threads could use, had they not been bound more narrowly. They have been seen in `masks`.
    pub(super) fn room<'a>(&self, masks: impl Iterator<Item = &'a CpuSet>) -> CpuSet {
        if self.is_bound_by_launcher() { masks.collect() } else { self.bound.clone() }
    }

    pub(super) fn add_crowd(&mut self, crowd: Crowd, oversubscribed_ms: u64, piled_ms: u64) {
        self.usage.oversubscribed_ms += oversubscribed_ms;
        self.usage.piled_ms += piled_ms;
        let Evidence { oversubscribed, piled, widest, .. } = &mut self.evidence;
        for (worst, lost_ms) in [(oversubscribed, oversubscribed_ms), (piled, piled_ms)] {
            *worst = match worst.take() {
                earlier if lost_ms == 0 => earlier,
                Some(earlier) if earlier.program == crowd.program => {
                    let lost_ms = earlier.lost_ms + lost_ms;
                    Some(Crowd { lost_ms, ..if earlier.size() > crowd.size() { earlier } else { crowd.clone() } })
                }
                // Two programs wear each other's claim down, so the one that lost the most is left.
                Some(earlier) if earlier.lost_ms >= lost_ms => {
                    Some(Crowd { lost_ms: earlier.lost_ms - lost_ms, ..earlier })
                }
                _ => Some(Crowd { lost_ms, ..crowd.clone() }),
            };
        }
        if widest.as_ref().is_none_or(|widest| widest.size() < crowd.size()) {
            *widest = Some(crowd);
        }
    }

    /// The CPUs that its programs were given.
    fn given(&self) -> CpuSet {
        let masks = self.masks.given();
        let masks = if self.is_bound_by_launcher() { masks } else { masks.intersection(&self.bound) };
        if self.first.setup.placement.is_some() || masks.is_empty() { self.bound.clone() } else { masks }
    }

    /// A program may pin its threads apart before it is first seen, so the CPUs that they stayed on are its own too,
    /// unless it cannot have been given them or its `fellows` have.
    fn audited(&self, mut cpus: CpuSet, fellows: &CpuSet) -> AuditedRank {
        let possible = if self.is_bound_by_launcher() { self.bound.without(fellows) } else { self.bound.clone() };
        let possible: CpuSet = [&possible, &cpus].into_iter().collect();
        let (inside, escaped): (Vec<&Crowd>, Vec<&Crowd>) =
            self.masks.stays().partition(|stay| stay.cpus.is_subset(&possible));
        let has_mattered = |stay: &&Crowd| stay.lost_ms * 100 >= self.usage.running_ms / self.bound.len().max(1) as u64;
        cpus.add(&inside.into_iter().filter(has_mattered).map(|stay| &stay.cpus).collect());

        let outside = escaped.iter().map(|stay| &stay.cpus).collect::<CpuSet>().without(&cpus);
        let worst = escaped.iter().max_by_key(|stay| stay.lost_ms).map(|&stay| Crowd { cpus: outside, ..stay.clone() });
        let (_, program, busiest) = &self.busiest;
        let setup = Setup {
            position: self.first.setup.position,
            launcher: self.first.setup.launcher,
            placement: self.first.setup.placement.clone(),
            ..busiest.setup.clone()
        };
        let allocation = [&self.first.allocation, &self.evidence.bound];
        let allocation = if self.is_bound_by_launcher() { allocation[1].clone() } else { allocation[0].clone() };
        AuditedRank {
            number: setup.position.filter(|position| position.size > 1).map_or(self.number, |position| position.rank),
            pid: self.pid,
            program: program.clone(),
            launch: self.launch,
            observation: Observation { cpus, allocation, placed: self.first.placed, setup, ..(**busiest).clone() },
            usage: Some(Usage { escaped_ms: escaped.iter().map(|stay| stay.lost_ms).sum(), ..self.usage.clone() }),
            evidence: Evidence { escaped: worst, ..self.evidence.clone() },
        }
    }
}
