//! Folding samples into what each rank did. Its size does not grow with the length of the run.

mod active;
mod cpu_time;
mod crowding;
mod endings;
mod failures;
mod footprint;
mod gpus;
mod masks;
mod memory;
mod overheads;
mod peak;
mod process;
mod programs;
mod rank;
mod ranks;
mod resources;
mod spending;
mod sruns;
mod stalls;
mod stay;
mod waiting;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cpu_config::ids::{Cpu, CpuSet};
use cpu_config::node::Node;
use cpu_time::Ledger;
use endings::Endings;
use failures::Failures;
use itertools::Itertools;
use memory::Memory;
use overheads::Overheads;
pub use overheads::StepSize;
use process::{Ended, Process};
use ranks::Ranks;
use spending::Interval;
use sruns::Sruns;
use stalls::Stalls;
use workers::Workers;

use crate::evidence::{AuditedRank, Gap};
use crate::report::{ProgramUsage, Row, Span, Timeline};
use crate::sample::{ProcessSample, Reaper, Role, Sample};

#[derive(Default)]
pub struct History {
    /// The CPUs over which the kernel does not balance threads.
    isolated: CpuSet,
    pub at_ms: u64,
    last_span: Span,
    /// Each CPU's idle time at the last sample.
    idle_ms: BTreeMap<Cpu, u64>,
    processes: BTreeMap<u32, Process>,
    ranks: Ranks,
    ledger: Ledger,
    memory: Memory,
    pub overheads: Overheads,
    pub workers: Workers,
    pub sruns: Sruns,
    /// What the job needed at the last sample, and so at the start of the next interval.
    need_kib: u64,
    pub endings: Endings,
    pub failures: Failures,
    pub stalls: Stalls,
    timeline: Timeline,
    /// When the GPUs were last read.
    gpus_at_ms: u64,
    lacks_waiting: bool,
    pub lacks_hits: bool,
}

impl History {
    pub fn new(isolated: CpuSet) -> Self {
        Self { isolated, ..Self::default() }
    }

    pub fn add(&mut self, sample: Sample) {
        let span = Span { start_ms: self.at_ms, end_ms: sample.at_ms.max(self.at_ms) };
        self.at_ms = span.end_ms;
        self.lacks_waiting |= sample.lacks_waiting;
        self.lacks_hits |= sample.lacks_hits;
        let awake_span = Span { start_ms: span.end_ms.min(span.start_ms + sample.suspended_ms), ..span };
        let ended = self.take_ended(&sample);

        let (mut active, mut reaped, mut endings, mut seen_ms) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let mut intervals = BTreeMap::<usize, Interval>::new();
        for mut seen in sample.processes {
            let mut process = self.identify(&mut seen);
            let (own_ms, reaped_ms) = process.count_times(&seen);
            seen_ms += own_ms;
            if reaped_ms > 0 {
                reaped.push((seen.pid, reaped_ms));
            }
            let rank = self.ranks.get_mut(process.rank);
            let (wanting, stays) = process.follow_threads(&seen.threads, span, &rank.bound, &self.isolated);
            rank.masks.add(stays);
            let of_rank = intervals.entry(process.rank).or_default();
            *of_rank = of_rank.and(process.spending.follow(&seen, &wanting, awake_span));
            active.extend(wanting);
            self.ranks.credit(&process, own_ms);
            if let Some((mix, earlier_ms)) = process.spending.catch_up(own_ms) {
                self.ranks.catch_up(process.rank, mix, earlier_ms);
            }
            process.resources = seen.resources;
            if let Role::Reaper(Reaper { command, ending, is_terminated, .. }) = seen.role {
                self.endings.was_terminated |= is_terminated;
                endings.extend(ending.map(|ending| (seen.pid, command, ending)));
            }
            self.processes.insert(seen.pid, process);
        }

        let unseen_ms = self.ledger.settle(&reaped, &ended, &self.processes, span, &mut self.ranks);
        let present = self.processes.values().chain(ended.iter().map(|ended| &ended.process));
        for rank in present.map(|process| process.rank).unique() {
            self.ranks.get_mut(rank).extend_to(span);
        }
        self.ranks.load.pass(span.length_ms());
        self.timeline.add(Row::Total, span, seen_ms + unseen_ms);
        self.spend(intervals, awake_span);
        for thread in &active {
            self.timeline.add(Row::Cpu(thread.last_cpu), span, thread.running_ms);
        }
        let earlier = std::mem::replace(&mut self.idle_ms, sample.idle_ms);
        let idle_ms = |cpu: Cpu| Some(self.idle_ms.get(&cpu)?.saturating_sub(*earlier.get(&cpu)?));
        crowding::account_waiting(&active, span.length_ms(), seen_ms + unseen_ms, idle_ms, &mut self.ranks);
        crowding::account(&active, &self.processes, &mut self.ranks);

        self.workers.add(&self.processes, &active, span.length_ms());
        self.sruns.add(&self.processes, span.length_ms());
        self.overheads.add(&self.processes, sample.cgroup.as_ref());
        let need_kib = self.memory.account(&mut self.processes, sample.cgroup, &mut self.ranks);
        self.timeline.add_memory(span, need_kib.max(std::mem::replace(&mut self.need_kib, need_kib)));
        resources::account(&mut self.processes, &mut self.ranks);
        if let Some(gpus) = &sample.gpus {
            self.overheads.add_gpus(&self.processes, gpus);
            let since = Span { start_ms: std::mem::replace(&mut self.gpus_at_ms, span.end_ms), ..span };
            let busy = resources::account_gpus(gpus, since.length_ms(), &self.processes, &mut self.ranks);
            for (gpu, busy_ms) in busy {
                self.timeline.add(Row::Gpu(gpu), since, busy_ms);
            }
        }

        for ended in &ended {
            self.ranks.get_mut(ended.process.rank).close(&ended.process);
        }
        self.endings.count_oom_kills(sample.oom_kills);
        let exit_of = |pid: u32| sample.exits.iter().find(|exit| exit.pid == pid);
        let vanished = ended.iter().map(|ended| ended.process.pid);
        for pid in sample.exits.iter().map(|exit| exit.pid).chain(vanished).collect_vec() {
            if self.failures.is_nested(pid) {
                let (at_ms, status) = exit_of(pid).map_or((span.end_ms, None), |exit| (exit.at_ms, exit.status));
                self.failures.end(pid, at_ms, status, &self.ranks);
            }
        }
        for (pid, command, ending) in endings {
            let reaper = &self.processes[&pid];
            if reaper.is_root && self.endings.end(pid, ending) {
                self.memory.end(reaper, ending, &mut self.ranks);
                let at_ms = exit_of(command).map_or(span.end_ms, |exit| exit.at_ms);
                self.failures.end(command, at_ms, Some(ending.status), &self.ranks);
                if ending.status != 0 {
                    self.failures.fail_launchers((self.endings.script != Some(pid)).then_some(reaper.step), at_ms);
                }
            }
        }
    }

    /// `intervals` has what each rank did during `span`.
    fn spend(&mut self, intervals: BTreeMap<usize, Interval>, span: Span) {
        let earlier_ms = std::mem::take(&mut self.ranks.earlier_runtimes_ms);
        let runtimes_ms = std::mem::take(&mut self.ranks.runtimes_ms);
        self.timeline.add_spent(std::mem::replace(&mut self.last_span, span), earlier_ms, 0);
        self.timeline.add_spent(span, runtimes_ms, intervals.values().map(|interval| interval.files_ms).sum());
        for (rank, interval) in intervals {
            self.ranks.get_mut(rank).spend(&interval, span);
        }
        self.stalls.add(&self.processes, &mut self.ranks, span);
    }

    /// Removes the processes that `sample` no longer has.
    fn take_ended(&mut self, sample: &Sample) -> Vec<Ended> {
        let alive: BTreeSet<(u32, i64)> = sample.processes.iter().map(|seen| (seen.pid, seen.started_ms)).collect();
        let (living, ended): (BTreeMap<_, _>, BTreeMap<_, _>) = std::mem::take(&mut self.processes)
            .into_iter()
            .partition(|(pid, process)| alive.contains(&(*pid, process.started_ms)));
        self.processes = living;
        let mut heirs = Vec::new();
        for process in ended.values() {
            let ancestors = std::iter::successors(Some(process), |process| ended.get(&process.parent));
            let furthest = ancestors.take(ended.len()).last().unwrap_or(process);
            let heir = self.processes.get_mut(&furthest.parent);
            heirs.push(heir.as_ref().map(|heir| heir.pid));
            if let Some(heir) = heir {
                heir.footprint.take_over(&process.footprint);
                heir.spending.inherit(&process.spending);
            }
        }
        ended.into_values().zip(heirs).map(|(process, heir)| Ended { process, heir }).collect()
    }

    /// The process that `seen` is, in the rank that it now belongs to. One whose variables could not be read stays in
    /// its parent's rank.
    fn identify(&mut self, seen: &mut ProcessSample) -> Process {
        let known = self.processes.remove(&seen.pid);
        let is_new = known.is_none();
        let mut process = known.unwrap_or_else(|| match self.processes.get(&seen.parent) {
            Some(parent) => Process::new(seen, Some(parent), parent.rank, parent.observation.clone()),
            None => self.new_root(seen),
        });
        let was_reaper = std::mem::replace(&mut process.is_reaper, matches!(seen.role, Role::Reaper(_)));
        if process.is_root && (is_new || process.is_reaper != was_reaper) {
            self.endings.begin(&process, matches!(seen.role, Role::Reaper(Reaper { is_script: true, .. })));
        }
        (process.parent, process.ignores_sigchld) = (seen.parent, seen.ignores_sigchld);
        process.count_pages(seen);
        if *process.name != seen.name {
            process.name = seen.name.as_str().into();
        }
        if let Some(observation) = seen.observation.take() {
            // srun forks a second srun, to clean up after it.
            let was_srun = !is_new && process.hands_off_tasks();
            if let Some(flags) = &observation.setup.step_flags
                && !seen.is_fork
                && !was_srun
            {
                self.endings.hand_off(&seen.name, flags);
            }
            process.start_program(observation);
            let rank = self.ranks.rank_after_exec(&process, self.processes.get(&seen.parent));
            if std::mem::replace(&mut process.rank, rank) != rank {
                self.failures.begin(process.pid, &process, self.at_ms);
            }
        }
        process
    }

    /// A process whose parent is not watched begins a rank.
    fn new_root(&mut self, seen: &ProcessSample) -> Process {
        let observation = Rc::new(seen.observation.clone().unwrap_or_default());
        if let Some(step) = observation.setup.step {
            self.endings.count_task(step);
        }
        let script = self.endings.script.and_then(|script| self.processes.get(&script));
        let rank = self.ranks.start_root(seen, observation.clone(), script.map(|script| script.rank));
        let process = Process::new(seen, None, rank, observation);
        if let Role::Reaper(Reaper { command, is_script: false, .. }) = seen.role {
            self.failures.begin(command, &process, self.at_ms);
        }
        process
    }

    pub fn ranks(&self, node: &Node) -> Vec<AuditedRank> {
        let mut ranks = self.ranks.clone();
        for process in self.processes.values() {
            ranks.get_mut(process.rank).close(process);
        }
        ranks.conclude(node, self.lacks_hits)
    }

    /// Has `frames_of` say where the Python processes are, if a rank has newly stalled.
    pub fn take_frames(&mut self, frames_of: impl FnOnce(&[u32]) -> Vec<Option<String>>) {
        self.stalls.take_frames(&mut self.ranks, frames_of);
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let children = self.ledger.gap(self.ranks.running_ms());
        [self.endings.gap(), children, self.lacks_waiting.then_some(Gap::Waiting)].into_iter().flatten().collect()
    }

    /// An estimate of memory that was later corrected stays no higher than the peak.
    pub fn timeline(&self) -> Timeline {
        let kibibytes = self.timeline.kibibytes.iter().map(|&size| size.min(self.peak().0)).collect();
        Timeline { kibibytes, ..self.timeline.clone() }
    }

    /// The most memory that the job needed at once, in KiB, and whether that is an estimate.
    pub fn peak(&self) -> (u64, bool) {
        (self.memory.peak.kibibytes(), self.memory.peak.is_estimate())
    }

    pub fn cpus_needed(&self) -> usize {
        self.ranks.load.cpus_needed()
    }

    pub fn has_program(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.ranks.programs.names().any(wanted)
    }

    pub fn programs(&self) -> Vec<ProgramUsage> {
        self.ranks.programs.usages()
    }
}
