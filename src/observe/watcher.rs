//! Following processes and all that they start, and adding up what each rank among them does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::threads::{self, Active, Threads};
use super::{Timeline, allowed_cpus, resources};
use crate::audit::{Observation, Usage};
use crate::environ::Environ;
use crate::host::Host;
use crate::ids::CpuSet;
use crate::node::Node;

/// The dear readings are spaced so that they take at most one part in this many of the time, after the first few.
const THRIFT: u32 = 1000;
const FIRST_SAMPLES: usize = 6;

/// The process that was named, and the local rank and size that a launcher or a placement below it gives.
type RankKey = (u32, Option<(usize, usize)>);

struct Process {
    key: RankKey,
    /// It changes at an exec, and the variables with it.
    name: Option<String>,
    threads: Threads,
}

/// A rank, with its first process.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Watched {
    pub pid: u32,
    pub observation: Observation,
}

struct Rank {
    first: Watched,
    usage: Usage,
    /// Each quota's counts when they were first read.
    periods: BTreeMap<String, [u64; 2]>,
    last_cpus: CpuSet,
}

impl Rank {
    fn new(first: Watched) -> Self {
        Self { first, usage: Usage::default(), periods: BTreeMap::new(), last_cpus: CpuSet::default() }
    }

    /// A program may bind itself after its start, and hwloc binds it to each CPU in turn for a moment. So a mask counts
    /// once two readings in a row have found it.
    fn follow_mask(&mut self, host: &Host) {
        let Some(environ) = host.environ_of(self.first.pid as i32) else { return };
        let cpus = allowed_cpus(&host.files, self.first.pid, &environ);
        if cpus == self.last_cpus && !cpus.is_empty() {
            self.first.observation.cpus = cpus.clone();
        }
        self.last_cpus = cpus;
    }
}

#[doc(hidden)]
pub struct Watcher {
    host: Host,
    node: Node,
    processes: BTreeMap<u32, Process>,
    ranks: BTreeMap<RankKey, Rank>,
    timeline: Timeline,
    start: Instant,
    last: Instant,
    samples: usize,
    next_dear_reading: Instant,
}

impl Watcher {
    /// Only what the processes do from now on counts. One that is never seen again is reported as `roots` has it.
    pub(crate) fn start(roots: &[Watched], node: Node) -> Self {
        let now = Instant::now();
        let process = |&Watched { pid, .. }: &Watched| {
            (pid, Process { key: (pid, None), name: None, threads: Threads::default() })
        };
        let mut watcher = Self {
            host: Host::live(Environ::default()),
            node,
            processes: roots.iter().map(process).collect(),
            ranks: roots.iter().map(|root| ((root.pid, None), Rank::new(root.clone()))).collect(),
            timeline: Timeline::default(),
            start: now,
            last: now,
            samples: 0,
            next_dear_reading: now,
        };
        watcher.read_threads();
        watcher.read_resources();
        watcher
    }

    /// False once all the processes have ended.
    pub fn sample(&mut self) -> bool {
        let (active, now) = (self.read_threads(), Instant::now());
        let span = [self.last, now].map(|moment| (moment - self.start).as_millis() as u64);
        for (key, threads) in &active {
            let Some(Rank { first, usage, .. }) = self.ranks.get_mut(key) else { continue };
            threads::account(
                usage,
                threads,
                (now - self.last).as_nanos() as u64,
                &first.observation.room,
                &self.node.isolated,
            );
            threads.iter().for_each(|thread| self.timeline.add(thread.last_cpu, span, thread.running / 1_000_000));
        }
        (self.last, self.samples) = (now, self.samples + 1);
        if self.samples < FIRST_SAMPLES || now >= self.next_dear_reading {
            self.read_resources();
            self.next_dear_reading = now + now.elapsed() * THRIFT;
        }
        !self.processes.is_empty()
    }

    fn read_threads(&mut self) -> BTreeMap<RankKey, Vec<Active>> {
        let mut active: BTreeMap<RankKey, Vec<Active>> = BTreeMap::new();
        let mut seen: BTreeSet<u32> = self.processes.keys().copied().collect();
        let mut waiting: Vec<(u32, Process)> = std::mem::take(&mut self.processes).into_iter().rev().collect();
        while let Some((pid, mut process)) = waiting.pop() {
            let Some((threads, children)) = process.threads.sample(&self.host.files, pid) else { continue };
            self.identify(pid, &mut process);
            let new = children.into_iter().filter(|&child| seen.insert(child));
            waiting.extend(
                new.map(|child| (child, Process { key: process.key, name: None, threads: Threads::default() })),
            );
            active.entry(process.key).or_default().extend(threads);
            self.processes.insert(pid, process);
        }
        active
    }

    /// A process whose variables cannot be read stays with its parent's rank, and is tried again at the next sample.
    fn identify(&mut self, pid: u32, process: &mut Process) {
        let name = self.host.files.line(&format!("proc/{pid}/comm"));
        if name == process.name {
            return;
        }
        let Some(observation) = Observation::read_whole(pid, &self.node) else { return };
        process.name = name;
        process.key.1 = observation.place.or(process.key.1);
        let first = Watched { pid, observation };
        let rank = self.ranks.entry(process.key).or_insert_with(|| Rank::new(first.clone()));
        if rank.first.pid == pid || first.observation.placed && !rank.first.observation.placed {
            rank.first = first;
        }
    }

    fn read_resources(&mut self) {
        for (key, rank) in &mut self.ranks {
            if self.processes.contains_key(&rank.first.pid) {
                rank.follow_mask(&self.host);
            }
            let Rank { first, usage, periods, .. } = rank;
            let mut kibibytes = BTreeMap::new();
            for &pid in self.processes.iter().filter(|(_, process)| process.key == *key).map(|(pid, _)| pid) {
                resources::add_devices(&self.host, &self.node, pid, usage);
                if self.node.numa_nodes.len() > 1 {
                    resources::add_pages(&self.host, pid, &mut kibibytes);
                }
            }
            // The peak says most, since a program that is ending has given its memory back.
            if kibibytes.values().sum::<u64>() >= usage.kibibytes.values().sum() {
                usage.kibibytes = kibibytes;
            }
            let throttled =
                resources::periods(&self.host, first.pid).into_iter().filter_map(|(group, [all, stopped])| {
                    let [all_before, stopped_before] = *periods.entry(group).or_insert([all, stopped]);
                    (stopped.saturating_sub(stopped_before) * 100).checked_div(all.saturating_sub(all_before))
                });
            usage.throttled_percent = throttled.max().unwrap_or(usage.throttled_percent);
        }
    }

    /// In rank order. A launcher or script around ranks is no rank itself, unless it does nearly all the work.
    pub fn ranks(&self) -> Vec<Watched> {
        let total: u64 = self.ranks.values().map(|rank| rank.usage.running_ms).sum();
        let is_around = |&(root, place): &RankKey| {
            let is_outer = |other: &Option<(usize, usize)>| {
                place.is_none_or(|(_, size)| other.is_some_and(|(_, inner)| inner > size))
            };
            self.ranks.keys().any(|(other_root, other)| *other_root == root && *other != place && is_outer(other))
        };
        let ranks = self.ranks.iter().filter(|(key, rank)| !is_around(key) || rank.usage.running_ms * 10 > total * 9);
        let with_usage = |(_, Rank { first, usage, .. }): (_, &Rank)| Watched {
            pid: first.pid,
            observation: Observation { usage: Some(usage.clone()), ..first.observation.clone() },
        };
        let mut ranks: Vec<Watched> = ranks.map(with_usage).collect();
        ranks.sort_by_key(|rank| rank.observation.place);
        ranks
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }
}
