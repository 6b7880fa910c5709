//! Looking at running processes, for `launch check` and `launch watch`.

use std::time::Duration;

use super::Node;
use crate::audit::{self, AuditedRank, History, Machine, Observation, RankReport, Report, Sample, Standard};
use crate::environ::Environ;
use crate::error::Result;
use crate::host::Host;
use crate::launchers::slurm;
use crate::node::{self, Nic};
use crate::observe::{self, Reaper, Sampler};

fn this_host() -> Host {
    Host::live(std::env::vars_os().collect())
}

fn judged(node: &node::Node, nics: &[Nic], environ: &Environ, report: impl FnOnce(&Machine<'_>) -> Report) -> Report {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Report { host, ..report(&Machine { node, nics, job_gpus: &slurm::surely_held(node, environ) }) }
}

impl Observation {
    /// Looks at a process on this node, which must be the caller's own or one that it may trace.
    pub fn of(pid: u32, node: &Node) -> Result<Self> {
        observe::observe(&this_host(), &node.inventory().node, pid)
    }
}

impl Report {
    /// Judges the accounts that a node's ranks have given. `own` is this process's.
    pub fn of_check(ranks: &[RankReport], own: &Observation, node: &Node) -> Result<Self, String> {
        let ranks = ranks.iter().map(|rank| AuditedRank::from_report(rank, ranks.len(), own));
        let ranks = ranks.collect::<Result<Vec<_>, _>>()?;
        Ok(judged(&node.inventory().node, &node.nics, &this_host().environ, |machine| audit::check(machine, &ranks)))
    }
}

/// Samples a job, and keeps its history.
#[doc(hidden)]
pub struct Watcher {
    sampler: Sampler,
    history: History,
    nics: Vec<Nic>,
    /// The sample that is being taken.
    sample: Sample,
}

impl Watcher {
    /// The watching began `age` ago.
    pub fn new(node: &Node, age: Duration) -> Self {
        let (nics, node) = (node.nics.clone(), node.inventory().node);
        let history = History::new(node.isolated.clone());
        let sampler = Sampler::new(this_host(), node, !nics.is_empty(), age.as_millis() as u64);
        Self { sampler, history, nics, sample: Sample::default() }
    }

    /// The processes to attach to for a Slurm job.
    pub fn pids_of_job(job: u32) -> Vec<u32> {
        observe::roots_of_job(&this_host(), job)
    }

    /// Only what the process does after the next sample counts.
    pub fn attach(&mut self, pid: u32) {
        self.sampler.attach(pid);
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub fn follow(&mut self, pid: u32, reaper: Reaper) {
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

    /// Ends the sample.
    pub fn fold(&mut self) {
        self.history.add(std::mem::take(&mut self.sample));
    }

    pub fn report(&self, standard: Standard) -> Report {
        let Sampler { host, node, .. } = &self.sampler;
        judged(node, &self.nics, &host.environ, |machine| self.history.report(machine, standard))
    }
}
