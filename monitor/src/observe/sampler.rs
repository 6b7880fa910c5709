//! Taking one sample of a job after another.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::host::Host;
use cpu_config::host::cgroup::Cgroup;
use cpu_config::host::stat::{ProcessStat, uptime_ms};
use cpu_config::ids::CpuSet;
use cpu_config::node::{Gpu, GpuIndex, Node, Vendor};
use cpu_config::watched::message::TaskStart;
use itertools::Itertools;

use super::exits::Exits;
use super::family::Family;
use super::gpus::{GpuReader, has_drivers_pids};
use super::nvml::Nvidia;
use super::process::{GpuAccess, Observer, SITE};
use super::profile::Profiler;
use super::resources::ResourceReader;
use super::{pages, threads};
use crate::observation::Observation;
use crate::report::Span;
use crate::sample::{
    Bytes, GpuSample, Linked, Pages, ProcessSample, Reaper, Resources, Role, Sample, Sleep, State, ThreadSample,
    stand_in_for,
};
use crate::slurm;

/// What is kept of a process so that less has to be read the next time.
#[derive(Default)]
struct Known {
    started_ms: u64,
    /// The name and the addresses of the program that was last observed in it. Both change at an exec.
    program: Option<(String, [u64; 3])>,
    /// The observation of this program, until a sample has it.
    observation: Option<Observation>,
    threads: Vec<ThreadSample>,
    pages: Option<Pages>,
    /// The counts of page faults and resident pages when `pages` was read.
    counts: (u64, u64),
    bytes: Option<Bytes>,
    sleep: Option<Sleep>,
    /// Whether its program is one of several ranks, or a part of one.
    is_in_launch: bool,
}

impl Known {
    /// Observes the process, if it runs another program than before and can be read whole.
    fn observe(&mut self, observer: Observer<'_>, pid: u32, stat: &ProcessStat) {
        let program = Some((stat.name.clone(), stat.addresses));
        if self.program != program
            && let Some(observation) = observer.observe_whole(pid, stat)
        {
            self.is_in_launch = observation.setup.among_several().is_some();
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
    /// The memory cgroup of each reaper, and that of the whole job or step where the plugin has that watched.
    cgroups: BTreeMap<u32, Cgroup>,
    job_cgroup: Option<Cgroup>,
    /// The first task's cgroup, with which Slurm suspends it.
    freezer: Option<Cgroup>,
    gpu_access: GpuAccess,
    /// The reapers that have spoken since the last sample.
    heard_from: Vec<u32>,
    pub exits: Exits,
    /// The first and the last time since the last sample at which the job was found suspended.
    suspension_ms: Option<Span>,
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
        let mut gpu_access = GpuAccess::default();
        gpu_access.add(0, &host, &node, std::process::id(), |gpu| gpu.accessible);
        Self {
            has_schedstat: threads::kernel_counts_waiting(&host),
            start_ms: uptime_ms(&host.files).unwrap_or(0).saturating_sub(age_ms),
            host,
            node,
            has_adapters,
            family: Family::default(),
            reapers: BTreeMap::new(),
            cgroups: BTreeMap::new(),
            job_cgroup: None,
            freezer: None,
            gpu_access,
            heard_from: Vec::new(),
            exits: Exits::default(),
            suspension_ms: None,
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

    pub fn observer(&self) -> Observer<'_> {
        Observer { host: &self.host, node: &self.node, gpu_access: &self.gpu_access }
    }

    pub fn add_task(&mut self, pid: u32, task: &TaskStart) {
        let (stand_in, started_ms) = (stand_in_for(pid), uptime_ms(&self.host.files).unwrap_or(0));
        let can_open =
            |gpu: &Gpu| gpu.device_file.as_ref().map_or(gpu.accessible, |path| task.gpu_files.contains(path));
        self.gpu_access.add(stand_in, &self.host, &self.node, pid, can_open);
        self.cgroups.extend(self.host.cgroup_of(pid, "memory").map(|cgroup| (stand_in, cgroup)));
        self.job_cgroup = self.job_cgroup.take().or_else(|| slurm::memory_cgroup(&self.host, pid));
        self.freezer = self.freezer.take().or_else(|| self.host.cgroup_of(pid, "freezer"));
        self.family.stand_ins.insert(stand_in, ProcessStat { parent: task.step, started_ms, ..ProcessStat::default() });
        let observation = Some(self.observer().observe_task(stand_in, task));
        self.known.insert(stand_in, Known { started_ms, observation, ..Known::default() });
    }

    pub fn forget_task(&mut self, stand_in: u32) {
        self.family.stand_ins.remove(&stand_in);
        self.gpu_access.remove(stand_in);
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub fn follow(&mut self, pid: u32, reaper: Reaper) {
        self.heard_from.push(pid);
        self.cgroups.extend(self.host.cgroup_of(pid, "memory").map(|cgroup| (pid, cgroup)));
        self.family.add(pid);
        self.family.adopt(reaper.command, reaper.ending.is_none().then_some(pid));
        self.reapers.insert(pid, reaper);
    }

    /// There is no sample while a command has been reaped and its reaper has not said so, since the command's time is
    /// then in no count. Nor is there one of a suspended job, which would seem to hang or to wait for files.
    pub fn sample(&mut self, at_ms: u64) -> Option<Sample> {
        let stats = self.family.read(&self.host);
        let present: BTreeSet<u32> = stats.iter().map(|(pid, _)| *pid).collect();
        let is_late = |(pid, reaper): (&u32, &Reaper)| {
            reaper.ending.is_none() && present.contains(pid) && !present.contains(&reaper.command)
        };
        if self.heard_from.is_empty() && self.reapers.iter().any(is_late) {
            return None;
        }
        if self.heard_from.is_empty() && self.is_suspended(&stats) {
            let start_ms = self.suspension_ms.map_or(at_ms, |span| span.start_ms);
            self.suspension_ms = Some(Span { start_ms, end_ms: at_ms });
            return None;
        }
        self.exits.look(&self.host, at_ms);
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
        let counted = std::mem::take(&mut self.heard_from).into_iter().filter_map(|pid| self.cgroups.get(&pid));
        let oom_kills = counted.filter_map(|cgroup| pages::oom_kills(&self.host, cgroup)).collect();
        self.cgroups.retain(|pid, _| self.known.contains_key(pid));
        Some(Sample {
            at_ms,
            processes,
            is_running,
            lacks_waiting: !self.has_schedstat,
            lacks_hits: self.profiler.is_refused,
            idle_ms: threads::idle_ms(&self.host),
            cgroup: self.job_cgroup.as_ref().and_then(|job| pages::of_cgroup(&self.host, job)),
            oom_kills,
            gpus: None,
            exits: std::mem::take(&mut self.exits.seen),
            suspended_ms: self.suspension_ms.take().map_or(0, Span::length_ms),
        })
    }

    /// Slurm freezes the job's cgroup, or else it stops every process.
    fn is_suspended(&self, stats: &[(u32, ProcessStat)]) -> bool {
        let is_frozen = |Cgroup { folder, is_v2 }: &Cgroup| {
            let (file, sign) = if *is_v2 { ("cgroup.events", "frozen 1") } else { ("freezer.state", "FROZEN") };
            self.host.files.text(&format!("{folder}/{file}")).is_some_and(|text| text.contains(sign))
        };
        let states = stats.iter().filter(|(pid, stat)| !self.reapers.contains_key(pid) && !stat.has_ended());
        states.map(|(_, stat)| stat.state).all_equal_value() == Ok('T') || self.freezer.as_ref().is_some_and(is_frozen)
    }

    fn process(&mut self, pid: u32, stat: ProcessStat, known: Option<Known>) -> ProcessSample {
        let host = &self.host;
        let mut known = known.unwrap_or(Known { started_ms: stat.started_ms, ..Known::default() });
        known.observe(self.observer(), pid, &stat);
        let threads = threads::sample(host, pid, &stat, &known.threads, self.has_schedstat);
        let is_reaper = self.reapers.contains_key(&pid);
        if known.observation.is_some() && known.is_in_launch && !is_reaper && !stat.is_fork {
            self.exits.follow(pid);
        }
        let main = |threads: &[ThreadSample]| threads.iter().find(|thread| thread.id == pid).cloned();
        if main(&threads) != main(&known.threads) {
            let is_asleep = main(&threads).is_some_and(|thread| thread.state == State::Asleep);
            known.sleep = if is_asleep { threads::sleep(host, pid) } else { None };
        }
        if is_reaper || threads != known.threads {
            known.bytes = bytes(host, pid, is_reaper).or(known.bytes);
        }
        known.threads = threads;
        let counts = (stat.faults, stat.resident_pages);
        if known.pages.is_none() || known.counts != counts {
            known.pages = pages::resident(host, pid, stat.faults);
            known.counts = counts;
        }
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
            sleep: known.sleep,
            bytes: known.bytes,
            name: stat.name,
            resources: None,
        };
        self.known.insert(pid, known);
        sample
    }

    pub fn add_resources(&self, sample: &mut Sample) {
        let mut reader =
            ResourceReader { observer: self.observer(), has_adapters: self.has_adapters, quotas: BTreeMap::new() };
        let mut at_work: Vec<&mut ProcessSample> =
            sample.processes.iter_mut().filter(|process| !matches!(process.role, Role::Reaper(_))).collect();
        let shares = proportional_shares(&self.host, &at_work);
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
fn bytes(host: &Host, pid: u32, is_reaper: bool) -> Option<Bytes> {
    let all = threads::bytes(host, &format!("proc/{pid}"))?;
    Some(if is_reaper { all.beyond(threads::bytes(host, &format!("proc/{pid}/task/{pid}"))?) } else { all })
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
    if parent > 1 && step(parent) == step(pid) { host.mask_of_thread(parent) } else { None }
}
