//! Taking one sample of a job after another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::family::Family;
use super::process::observe_whole;
use super::resources::ResourceReader;
use super::threads;
use crate::audit::{ProcessSample, Role, Sample, ThreadSample};
use crate::host::Host;
use crate::host::stat::ProcessStat;
use crate::ids::CpuSet;
use crate::launchers::slurm;
use crate::node::Node;

/// The name of the idle process with which a watcher tells signals apart. It is no part of the job.
#[doc(hidden)]
pub const WITNESS_NAME: &str = "cpu-config-idle";

/// What the parent of a watched command says of itself. It reaps the command and all its orphans.
#[doc(hidden)]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reaper {
    pub command: u32,
    /// The CPU time of children that it had reaped before it started the command.
    pub earlier_ms: u64,
    /// Once the command has ended: the CPU time of all that it has reaped since, more exactly than /proc gives it.
    pub reaped_ms: Option<u64>,
}

/// What is kept of a process so that less has to be read the next time.
struct Known {
    started_ms: u64,
    /// The name and the addresses of the program that was last observed in it. Both change at an exec.
    program: Option<(String, [u64; 3])>,
    threads: Vec<ThreadSample>,
}

pub(crate) struct Sampler {
    pub(crate) host: Host,
    pub(crate) node: Node,
    has_adapters: bool,
    has_schedstat: bool,
    /// When the watching began, since the boot.
    start_ms: u64,
    family: Family,
    reapers: BTreeMap<u32, Reaper>,
    /// Whether the next sample is the first of processes that were running already.
    is_attaching: bool,
    known: BTreeMap<u32, Known>,
}

impl Sampler {
    pub(crate) fn new(host: Host, node: Node, has_adapters: bool, age_ms: u64) -> Self {
        let uptime =
            host.files.line("proc/uptime").and_then(|line| line.split(' ').next()?.replace('.', "").parse().ok());
        Self {
            has_schedstat: threads::kernel_counts_waiting(&host),
            start_ms: (uptime.unwrap_or(0_u64) * 10).saturating_sub(age_ms),
            host,
            node,
            has_adapters,
            family: Family::default(),
            reapers: BTreeMap::new(),
            is_attaching: false,
            known: BTreeMap::new(),
        }
    }

    pub(crate) fn attach(&mut self, pid: u32) {
        self.is_attaching = true;
        self.family.add(pid);
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub(crate) fn follow(&mut self, pid: u32, reaper: Reaper) {
        self.reapers.insert(pid, reaper);
        self.family.add(pid);
    }

    /// The sample, and whether any process is still running.
    pub(crate) fn sample(&mut self, at_ms: u64) -> (Sample, bool) {
        let stats = self.family.read(&self.host);
        let is_running = stats.iter().any(|(_, stat)| !stat.has_ended());
        let mut earlier = std::mem::take(&mut self.known);
        let processes: Vec<ProcessSample> = stats
            .into_iter()
            .map(|(pid, stat)| {
                let known = earlier.remove(&pid).filter(|known| known.started_ms == stat.started_ms);
                self.process(pid, stat, known)
            })
            .collect();
        self.reapers.retain(|pid, _| self.known.contains_key(pid));
        self.is_attaching = false;
        (Sample { at_ms, processes, lacks_waiting: !self.has_schedstat }, is_running)
    }

    fn process(&mut self, pid: u32, stat: ProcessStat, known: Option<Known>) -> ProcessSample {
        let Self { host, node, .. } = &*self;
        let mut known = known.unwrap_or(Known { started_ms: stat.started_ms, program: None, threads: Vec::new() });
        let program = Some((stat.name.clone(), stat.addresses));
        let observation = (known.program != program).then(|| observe_whole(host, node, pid, &stat)).flatten();
        if observation.is_some() {
            known.program = program;
        }
        known.threads = threads::sample(host, pid, &stat, &known.threads, self.has_schedstat);
        let (role, reaped_ms) = match self.reapers.get(&pid) {
            Some(&Reaper { command, earlier_ms, reaped_ms, .. }) => {
                (Role::Reaper { command }, reaped_ms.unwrap_or(stat.reaped_ms.saturating_sub(earlier_ms)))
            }
            None => (if self.is_attaching { Role::Attached } else { Role::Member }, stat.reaped_ms),
        };
        let sample = ProcessSample {
            pid,
            parent: stat.parent,
            started_ms: stat.started_ms as i64 - self.start_ms as i64,
            role,
            running_ms: stat.running_ms,
            reaped_ms,
            threads: known.threads.clone(),
            parents_cpus: self.is_attaching.then(|| parents_cpus(host, pid, stat.parent)).flatten(),
            observation,
            hands_off_tasks: slurm::hands_off_tasks(&stat.name),
            name: stat.name,
            resources: None,
        };
        self.known.insert(pid, known);
        sample
    }

    pub(crate) fn add_resources(&self, sample: &mut Sample) {
        let Self { host, node, has_adapters, .. } = self;
        let mut reader = ResourceReader { host, node, has_adapters: *has_adapters, quotas: BTreeMap::new() };
        // The files and pages of a process that is ending are gone, which says nothing about its life.
        let is_at_work = |process: &&mut ProcessSample| !matches!(process.role, Role::Reaper { .. });
        for process in sample.processes.iter_mut().filter(is_at_work) {
            process.resources = Some(reader.read(process.pid));
        }
    }
}

/// The mask of the shell or script that started a process. A daemon's mask says nothing about the job.
fn parents_cpus(host: &Host, pid: u32, parent: u32) -> Option<CpuSet> {
    let step = |pid: u32| host.environ_of(pid as i32).map(|environ| slurm::step_name(&environ));
    host.mask_of_thread(parent).filter(|_| parent > 1 && step(parent) == step(pid))
}
