//! One process from sample to sample.

use std::collections::BTreeMap;
use std::rc::Rc;

use cpu_config::ids::{Cpu, CpuSet};

use super::active::Active;
use super::footprint::Footprint;
use super::spending::Spending;
use super::stay::Stay;
use crate::evidence::Crowd;
use crate::observation::Observation;
use crate::report::Span;
use crate::sample::{ProcessSample, Resources, Role, ThreadSample};

/// Of a process that has lived for less than this, the clock's ticks say too little about its pace.
const SHORTEST_LIFE_MS: u64 = 30;

pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub started_ms: i64,
    pub is_reaper: bool,
    pub ignores_sigchld: bool,
    /// The parent of the process's furthest ancestor that is watched, such as a slurmstepd.
    pub step: u32,
    pub is_root: bool,
    pub footprint: Footprint,
    pub spending: Spending,
    pub name: Rc<str>,
    pub rank: usize,
    pub observation: Rc<Observation>,
    /// The kernel's counters at the last sample.
    pub running_ms: u64,
    pub reaped_ms: u64,
    /// The CPU time of the present program, and how much of that it had used when its devices were last read.
    pub program_ms: u64,
    pub inspected_ms: u64,
    pub watched_ms: u64,
    /// How many of the process's threads ran in the last interval, and how many CPUs they wanted.
    pub active_threads: usize,
    pub pace: f64,
    pub threads: BTreeMap<u32, Thread>,
    /// The mask that the program was given, and whether that is certain yet.
    pub given: Option<CpuSet>,
    is_given_certain: bool,
    /// From the last sample, until they are accounted for.
    pub resources: Option<Resources>,
}

pub struct Thread {
    running_ms: u64,
    waiting_ms: u64,
    stay: Stay,
}

/// A process that has gone since the last sample.
pub struct Ended {
    pub process: Process,
    /// The process's nearest ancestor that is still there, whose count its time has probably joined.
    pub heir: Option<u32>,
}

impl Process {
    pub fn new(seen: &ProcessSample, parent: Option<&Self>, rank: usize, observation: Rc<Observation>) -> Self {
        let is_attached = seen.role == Role::Attached;
        let forked = parent.filter(|parent| seen.is_fork && !parent.is_reaper).zip(seen.pages);
        let as_found = |thread: &ThreadSample| {
            let ThreadSample { id, running_ms, waiting_ms, .. } = *thread;
            (id, Thread { running_ms, waiting_ms, stay: Stay::from_before(thread.mask.clone()) })
        };
        Self {
            pid: seen.pid,
            parent: seen.parent,
            started_ms: seen.started_ms,
            is_reaper: false,
            ignores_sigchld: false,
            step: parent.map_or(seen.parent, |parent| parent.step),
            is_root: parent.is_none(),
            footprint: forked
                .map(|(parent, pages)| Footprint::inherited(&parent.footprint, &pages))
                .unwrap_or_default(),
            spending: Spending::new(seen),
            name: seen.name.as_str().into(),
            rank,
            observation,
            running_ms: if is_attached { seen.running_ms } else { 0 },
            reaped_ms: if is_attached { seen.reaped_ms } else { 0 },
            program_ms: 0,
            inspected_ms: 0,
            watched_ms: 0,
            active_threads: 0,
            pace: 0.0,
            threads: if is_attached { seen.threads.iter().map(as_found).collect() } else { BTreeMap::new() },
            given: None,
            is_given_certain: false,
            resources: None,
        }
    }

    /// The CPU time that its parent would reap, as far as samples have seen it.
    pub fn seen_ms(&self) -> u64 {
        self.running_ms + self.reaped_ms
    }

    /// The main thread, as a crowd of one.
    pub fn crowd(&self) -> Crowd {
        Crowd {
            program: self.name.clone(),
            observation: self.observation.clone(),
            processes: 1,
            threads: 1,
            workers: 1,
            cpus: CpuSet::default(),
            lost_ms: 0,
        }
    }

    /// PyTorch renames its main thread, and so does a script that is run by its own name.
    pub fn is_python(&self) -> bool {
        let has_script = self.observation.setup.script.as_ref().is_some_and(|script| script.ends_with(".py"));
        has_script || self.name.starts_with("python") || &*self.name == "pt_main_thread"
    }

    /// Whether the process has a daemon start its tasks, which are then not its children.
    pub fn hands_off_tasks(&self) -> bool {
        self.observation.setup.step_flags.is_some()
    }

    pub fn start_program(&mut self, observation: Observation) {
        self.observation = Rc::new(observation);
        (self.program_ms, self.inspected_ms) = (0, 0);
        (self.given, self.is_given_certain) = (None, false);
    }

    pub fn count_pages(&mut self, seen: &ProcessSample) {
        // What a fork shared with its parent is gone once it has become another program.
        if !seen.is_fork && seen.observation.is_some() {
            self.footprint = Footprint::default();
        }
        self.footprint.update(seen.pages.unwrap_or_default());
    }

    /// The time that the process has run since the last sample, and that of the children which it has reaped since.
    pub fn count_times(&mut self, seen: &ProcessSample) -> (u64, u64) {
        let own = if self.is_reaper { 0 } else { seen.running_ms.saturating_sub(self.running_ms) };
        let reaped = seen.reaped_ms.saturating_sub(self.reaped_ms);
        self.running_ms += own;
        self.program_ms += own;
        self.reaped_ms += reaped;
        (own, reaped)
    }

    /// The threads that wanted a CPU during `span`, and their time in lasting masks. `bound` is the rank's.
    pub fn follow_threads(
        &mut self,
        seen: &[ThreadSample],
        span: Span,
        bound: &CpuSet,
        isolated: &CpuSet,
    ) -> (Vec<Active>, Vec<Crowd>) {
        let lived_ms = span.length_since_ms(self.started_ms);
        self.watched_ms += lived_ms;
        let (mut earlier, mut active, mut stays) = (std::mem::take(&mut self.threads), Vec::new(), Vec::new());
        let seen = if self.is_reaper { &[] } else { seen };
        for now in seen {
            let new = || Thread { running_ms: 0, waiting_ms: 0, stay: Stay::new(now.mask.clone()) };
            let (is_new, before) = earlier.remove(&now.id).map_or_else(|| (true, new()), |thread| (false, thread));
            let running_ms = now.running_ms.saturating_sub(before.running_ms);
            let waiting_ms = now.waiting_ms.saturating_sub(before.waiting_ms);
            // Of a new thread or a new mask, nothing says how long it has been so.
            let mut stay = before.stay;
            if stay.mask != now.mask {
                stay = Stay::new(now.mask.clone());
            } else if !is_new {
                let (lost_ms, threads) = (stay.prolong(lived_ms, running_ms), if now.id == self.pid { 1 } else { 2 });
                if lost_ms > 0 {
                    stays.push(Crowd { threads, cpus: stay.mask.clone(), lost_ms, ..self.crowd() });
                }
            }
            if running_ms + waiting_ms > 0 {
                let share = |time_ms: u64| (time_ms as f64 / lived_ms.max(SHORTEST_LIFE_MS) as f64).min(1.0);
                active.push(Active {
                    id: now.id,
                    rank: self.rank,
                    pid: self.pid,
                    running_ms,
                    waiting_ms,
                    wanting: share(running_ms + waiting_ms),
                    running: share(running_ms),
                    last_cpu: now.last_cpu,
                    mask: now.mask.clone(),
                    reach: reach(&stay, now.last_cpu, bound, isolated),
                });
            }
            self.threads.insert(now.id, Thread { running_ms: now.running_ms, waiting_ms: now.waiting_ms, stay });
        }
        (self.active_threads, self.pace) = (active.len(), active.iter().map(|thread| thread.wanting).sum());
        self.learn_given_mask();
        (active, stays)
    }

    /// The given mask is the main thread's first lasting mask. Where OpenMP pins each thread apart, it is theirs
    /// together.
    fn learn_given_mask(&mut self) {
        if self.is_given_certain {
            return;
        }
        let Some(Thread { stay, .. }) = self.threads.get(&self.pid) else { return };
        let mask = if self.observation.setup.pins_threads {
            self.threads.values().map(|thread| &thread.stay.mask).collect()
        } else {
            stay.mask.clone()
        };
        // Until a mask lasts, the widest is the best guess, and CPU 0 alone the worst: that is where MPI_Init goes.
        let merit = |mask: &CpuSet| (mask.len(), mask.iter().next_back() != Some(Cpu(0)));
        self.is_given_certain = stay.is_lasting();
        if self.is_given_certain || self.given.as_ref().is_none_or(|earlier| merit(&mask) >= merit(earlier)) {
            self.given = Some(mask);
        }
    }
}

/// The CPUs that a thread can be said to be confined to. `bound` holds all that its rank can have been given.
fn reach(stay: &Stay, last_cpu: Cpu, bound: &CpuSet, isolated: &CpuSet) -> CpuSet {
    if !stay.is_lasting() {
        [&stay.mask, bound].into_iter().collect()
    } else if isolated.contains(last_cpu) {
        // The kernel never moves a thread off an isolated CPU.
        CpuSet::from_iter([last_cpu])
    } else {
        stay.mask.clone()
    }
}
