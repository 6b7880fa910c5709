//! Looking at running processes, for `launch check` and `launch watch`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::audit::{
    self, AuditedRank, Booked, GpuSample, History, Machine, Observation, RankReport, Report, Sample, Standard,
};
use crate::environ::Environ;
use crate::error::Result;
use crate::host::Host;
use crate::launchers::{Identity, Nesting, slurm};
use crate::node::{Gpu, Inventory, Nic, Node};
use crate::observe::{self, Reaper, Sampler};

fn this_host() -> Host {
    Host::live(std::env::vars_os().collect())
}

fn judged(node: &Node, nics: &[Nic], environ: &Environ, report: impl FnOnce(&Machine<'_>) -> Report) -> Report {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Report { host, ..report(&Machine { node, nics, job_gpus: &slurm::surely_held(node, environ) }) }
}

impl Observation {
    /// Looks at a process on this node, which must be the caller's own or one that it may trace.
    pub fn of(pid: u32, node: &Node) -> Result<Self> {
        observe::observe(&this_host(), node, pid)
    }
}

impl Report {
    /// Judges the accounts that a node's ranks have given. `own` is this process's.
    pub fn of_check(ranks: &[RankReport], own: &Observation, inventory: &Inventory) -> Result<Self, String> {
        let ranks = ranks.iter().map(|rank| AuditedRank::from_report(rank, ranks.len(), own));
        let ranks = ranks.collect::<Result<Vec<_>, _>>()?;
        Ok(judged(&inventory.node, &inventory.nics, &this_host().environ, |machine| audit::check(machine, &ranks)))
    }
}

/// With whom a process that the option `watch` has started can share one report.
pub struct Company {
    /// A name for its job on this node.
    pub job: Option<String>,
    /// One for the ranks that were launched with it, and their count, if there are several.
    pub launch: Option<(String, usize)>,
    /// Whether the launch has no earlier node.
    pub is_first_node: bool,
}

impl Company {
    pub fn of_this_process() -> Self {
        let host = this_host();
        let identity = Identity::find(&host, &Nesting::read(&host.environ), None, None).ok();
        Self {
            job: slurm::job_on_node(&host.environ),
            is_first_node: slurm::is_first_node(&host.environ),
            launch: identity.filter(|identity| identity.size > 1).map(|identity| (identity.group, identity.size)),
        }
    }
}

/// Samples a job, and keeps its history.
pub struct Watcher {
    sampler: Sampler,
    history: History,
    nics: Vec<Nic>,
    booked: Booked,
    /// The sample that is being taken.
    sample: Sample,
}

impl Watcher {
    /// The watching began `age` ago.
    pub fn new(inventory: &Inventory, age: Duration) -> Self {
        let (nics, node) = (inventory.nics.clone(), inventory.node.clone());
        let history = History::new(node.isolated.clone());
        let sampler = Sampler::new(this_host(), node, !nics.is_empty(), age.as_millis() as u64);
        let started = (SystemTime::now() - age).duration_since(UNIX_EPOCH).unwrap_or_default();
        let booked = slurm::booked(&sampler.host.environ, started.as_millis() as u64);
        Self { sampler, history, nics, booked, sample: Sample::default() }
    }

    /// The processes to attach to for a Slurm job.
    pub fn pids_of_job(job: u32) -> Vec<u32> {
        observe::roots_of_job(&this_host(), job)
    }

    /// Only what the process does after the next sample counts.
    pub fn attach(&mut self, pid: u32) {
        // The job that counts is the process's, not ours.
        let environ = self.sampler.host.environ_of(pid as i32).unwrap_or_default();
        self.booked = slurm::booked(&environ, self.booked.started_ms);
        self.sampler.attach(pid);
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub fn follow(&mut self, pid: u32, reaper: Reaper) {
        self.booked.job.iter_mut().for_each(|job| job.is_batch |= reaper.is_script);
        self.sampler.follow(pid, reaper);
    }

    /// Begins a sample, `at` that long after the watching began. False once all the processes have ended.
    pub fn read_threads(&mut self, at: Duration) -> bool {
        let is_running;
        (self.sample, is_running) = self.sampler.sample(at.as_millis() as u64);
        is_running
    }

    /// Adds to the sample what costs more to read.
    pub fn read_resources(&mut self) {
        self.sampler.add_resources(&mut self.sample);
    }

    /// Adds to the sample what the GPUs' drivers say. `nvidia` answers for NVIDIA's, whose driver has no files for that.
    pub fn read_gpus(&mut self, nvidia: impl FnOnce(&[&Gpu]) -> GpuSample) {
        self.sampler.add_gpus(&mut self.sample, nvidia);
    }

    /// The command that prints the job's time limit, where nothing else says it.
    pub fn time_limit_query(&self) -> Option<Vec<String>> {
        slurm::time_limit_query(&self.sampler.host.environ)
    }

    pub fn learn_time_limit(&mut self, answer: &str) {
        self.booked.learn_time_limit(answer);
    }

    /// Ends the sample.
    pub fn fold(&mut self) {
        self.history.add(std::mem::take(&mut self.sample));
    }

    pub fn report(&self, standard: Standard) -> Report {
        let Sampler { host, node, .. } = &self.sampler;
        judged(node, &self.nics, &host.environ, |machine| self.history.report(machine, &self.booked, standard))
    }
}
