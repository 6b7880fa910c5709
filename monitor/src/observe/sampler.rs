//! Taking one sample of a job after another.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::host::Host;
use cpu_config::host::stat::{ProcessStat, uptime_ms};
use cpu_config::ids::CpuSet;
use cpu_config::node::{Gpu, GpuIndex, Node, Vendor};
use cpu_config::watched::BESIDE;

use super::family::Family;
use super::gpus::{GpuReader, has_drivers_pids};
use super::nvml::Nvidia;
use super::process::{SITE, observe_whole};
use super::profile::Profiler;
use super::resources::ResourceReader;
use super::{pages, threads};
use crate::observation::Observation;
use crate::sample::{GpuSample, Linked, Pages, ProcessSample, Reaper, Resources, Role, Sample, ThreadSample};
use crate::slurm;

/// What is kept of a process so that less has to be read the next time.
#[derive(Default)]
struct Known {
    started_ms: u64,
    /// The name and the addresses of the program that was last observed in it. Both change at an exec.
    program: Option<(String, [u64; 3])>,
    /// That of this program, until a sample has it.
    observation: Option<Observation>,
    threads: Vec<ThreadSample>,
    pages: Option<Pages>,
    /// Its counts of page faults and resident pages when those were read.
    counts: [u64; 2],
    bytes: Option<[u64; 3]>,
}

impl Known {
    /// Observes the process, if it runs another program than before and can be read whole.
    fn observe(&mut self, host: &Host, node: &Node, pid: u32, stat: &ProcessStat) {
        let program = Some((stat.name.clone(), stat.addresses));
        if self.program != program
            && let Some(observation) = observe_whole(host, node, pid, stat)
        {
            (self.program, self.observation) = (program, Some(observation));
        }
    }
}

pub struct Sampler {
    pub host: Host,
    pub node: Node,
    has_adapters: bool,
    has_schedstat: bool,
    /// When the watching began, since the boot.
    start_ms: u64,
    family: Family,
    reapers: BTreeMap<u32, Reaper>,
    /// The reapers that have spoken since the last sample.
    heard_from: Vec<u32>,
    profiler: Profiler,
    gpus: GpuReader,
    pub nvidia: Nvidia,
    opened_gpus: BTreeSet<GpuIndex>,
    /// Whether the next sample is the first of processes that were running already.
    is_attaching: bool,
    known: BTreeMap<u32, Known>,
}

impl Sampler {
    pub fn new(host: Host, node: Node, has_adapters: bool, age_ms: u64) -> Self {
        Self {
            has_schedstat: threads::kernel_counts_waiting(&host),
            start_ms: uptime_ms(&host.files).unwrap_or(0).saturating_sub(age_ms),
            host,
            node,
            has_adapters,
            family: Family::default(),
            reapers: BTreeMap::new(),
            heard_from: Vec::new(),
            profiler: Profiler::new(SITE.programs()),
            gpus: GpuReader::default(),
            nvidia: Nvidia::default(),
            opened_gpus: BTreeSet::new(),
            is_attaching: false,
            known: BTreeMap::new(),
        }
    }

    pub fn attach(&mut self, pid: u32) {
        self.is_attaching = true;
        self.family.add(pid);
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub fn follow(&mut self, pid: u32, reaper: Reaper) {
        self.heard_from.push(pid);
        self.family.has_steps |= reaper.is_script;
        self.family.add(pid);
        self.family.adopt(reaper.command, reaper.ending.is_none().then_some(pid));
        self.reapers.insert(pid, reaper);
    }

    /// There is no sample while a command has been reaped and its watcher has not said so, since the command's time is
    /// then in no count.
    pub fn sample(&mut self, at_ms: u64) -> Option<Sample> {
        let stats = self.family.read(&self.host, |pid, stat| {
            let mut known = Known { started_ms: stat.started_ms, ..Known::default() };
            known.observe(&self.host, &self.node, pid, stat);
            let is_whole = known.observation.is_some();
            self.known.insert(pid, known);
            is_whole
        });
        let present: BTreeSet<u32> = stats.iter().map(|(pid, _)| *pid).collect();
        let is_late = |(pid, reaper): (&u32, &Reaper)| {
            reaper.ending.is_none() && present.contains(pid) && !present.contains(&reaper.command)
        };
        if self.heard_from.is_empty() && self.reapers.iter().any(is_late) {
            return None;
        }
        let is_running = stats.iter().any(|(pid, stat)| !stat.has_ended() && !self.reapers.contains_key(pid));
        let mut earlier = std::mem::take(&mut self.known);
        let mut processes: Vec<ProcessSample> = stats
            .into_iter()
            .map(|(pid, stat)| {
                let known = earlier.remove(&pid).filter(|known| known.started_ms == stat.started_ms);
                self.process(pid, stat, known)
            })
            .collect();
        self.profiler.add_to(&self.host, &mut processes, at_ms);
        self.reapers.retain(|pid, _| self.known.contains_key(pid));
        self.is_attaching = false;
        // Kills are counted from a reaper's start to its end.
        let counted = std::mem::take(&mut self.heard_from).into_iter();
        // Only the plugin starts a watcher for every task of a step.
        let job = self.host.environ.has(BESIDE).then(|| slurm::memory_cgroup(&self.host)).flatten();
        Some(Sample {
            at_ms,
            processes,
            is_running,
            lacks_waiting: !self.has_schedstat,
            lacks_hits: self.profiler.is_refused,
            idle_ms: threads::idle_ms(&self.host),
            cgroup: job.and_then(|job| pages::of_cgroup(&self.host, &job)),
            oom_kills: counted.filter_map(|pid| pages::oom_kills(&self.host, pid)).collect(),
            gpus: None,
        })
    }

    fn process(&mut self, pid: u32, stat: ProcessStat, known: Option<Known>) -> ProcessSample {
        let Self { host, node, .. } = &*self;
        let mut known = known.unwrap_or(Known { started_ms: stat.started_ms, ..Known::default() });
        known.observe(host, node, pid, &stat);
        let threads = threads::sample(host, pid, &stat, &known.threads, self.has_schedstat);
        let is_reaper = self.reapers.contains_key(&pid);
        if is_reaper || threads != known.threads {
            known.bytes = bytes(host, pid, is_reaper).or(known.bytes);
        }
        known.threads = threads;
        let counts = [stat.faults, stat.resident_pages];
        let pages = known.pages.filter(|_| known.counts == counts);
        (known.pages, known.counts) = (pages.or_else(|| pages::resident(host, pid, stat.faults)), counts);
        let (role, reaped_ms) = match self.reapers.get(&pid) {
            Some(&reaper) => {
                let so_far_ms = stat.reaped_ms.saturating_sub(reaper.earlier_ms);
                (Role::Reaper(reaper), reaper.ending.map_or(so_far_ms, |ending| ending.reaped_ms))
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
            ignores_sigchld: stat.ignores_sigchld,
            pages: known.pages,
            is_fork: stat.is_fork,
            threads: known.threads.clone(),
            parents_cpus: self.is_attaching.then(|| parents_cpus(host, pid, stat.parent)).flatten(),
            observation: known.observation.take(),
            linked: Linked::default(),
            bytes: known.bytes,
            name: stat.name,
            resources: None,
        };
        self.known.insert(pid, known);
        sample
    }

    pub fn add_resources(&self, sample: &mut Sample) {
        let Self { host, node, has_adapters, .. } = self;
        let mut reader = ResourceReader { host, node, has_adapters: *has_adapters, quotas: BTreeMap::new() };
        let mut at_work: Vec<&mut ProcessSample> =
            sample.processes.iter_mut().filter(|process| !matches!(process.role, Role::Reaper(_))).collect();
        let shares = proportional_shares(host, &at_work);
        for (index, process) in at_work.iter_mut().enumerate() {
            let own = shares.as_ref().map(|shares| shares[index]);
            let (proportional_kib, file_share_kib) = (own.map(|[pages, _]| pages), own.map_or(0, |[_, files]| files));
            process.resources = Some(Resources { proportional_kib, file_share_kib, ..reader.read(process.pid) });
        }
    }

    /// NVML is asked only about the GPUs that the job has opened, since asking wakes a GPU.
    pub fn add_gpus(&mut self, sample: &mut Sample) {
        let Self { host, node, gpus: reader, nvidia, opened_gpus, .. } = self;
        let pids: Vec<u32> = sample.processes.iter().map(|process| process.pid).collect();
        let mut gpus = reader.read(host, node, &pids, sample.at_ms);
        let resources = sample.processes.iter().filter_map(|process| process.resources.as_ref());
        opened_gpus.extend(resources.flat_map(|resources| resources.opened_gpus.iter().flatten()));
        let opened: Vec<&Gpu> =
            node.gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia && opened_gpus.contains(&gpu.index)).collect();
        if !opened.is_empty() && has_drivers_pids(host) {
            let GpuSample { readable, readings } = nvidia.read(&opened);
            gpus.readable.extend(readable);
            gpus.readings.extend(readings);
        }
        sample.gpus = Some(gpus);
    }
}

/// Of a reaper only its children's bytes count.
fn bytes(host: &Host, pid: u32, is_reaper: bool) -> Option<[u64; 3]> {
    let all = threads::bytes(host, &format!("proc/{pid}"))?;
    let own = if is_reaper { threads::bytes(host, &format!("proc/{pid}/task/{pid}"))? } else { [0; 3] };
    Some([0, 1, 2].map(|way| all[way].saturating_sub(own[way])))
}

/// Each process's share of its pages. There are none if one has ended meanwhile, since that has changed the others'.
fn proportional_shares(host: &Host, processes: &[&mut ProcessSample]) -> Option<Vec<[u64; 2]>> {
    let resident = |process: &ProcessSample| process.pages.map_or(0, |pages| pages.resident_kib);
    let large: BTreeSet<u32> = processes
        .iter()
        .filter(|process| {
            process.pages.is_some_and(|pages| pages.resident_kib.max(pages.file_kib / 4) >= pages::LEAST_SHARING_KIB)
        })
        .map(|process| process.pid)
        .collect();
    let may_share = |pid: u32| large.len() > 1 && large.contains(&pid);
    let share = |process: &&mut ProcessSample| {
        let measured = may_share(process.pid).then(|| pages::proportional(host, process.pid));
        measured.flatten().unwrap_or([resident(process), 0])
    };
    let shares = processes.iter().map(share).collect();
    large.iter().all(|&pid| !may_share(pid) || pages::resident(host, pid, 0).is_some()).then_some(shares)
}

/// The mask of the shell or script that started a process. A daemon's mask says nothing about the job.
fn parents_cpus(host: &Host, pid: u32, parent: u32) -> Option<CpuSet> {
    let step = |pid: u32| host.environ_of(pid as i32).map(|environ| cpu_config::launchers::slurm::step_name(&environ));
    host.mask_of_thread(parent).filter(|_| parent > 1 && step(parent) == step(pid))
}
