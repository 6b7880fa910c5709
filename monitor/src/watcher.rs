//! Looking at running processes, for `launch check` and `launch watch`.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use cpu_config::discover::Topology;
use cpu_config::error::Result;
use cpu_config::host::Host;
use cpu_config::host::files::read_limited;
use cpu_config::launchers::slurm::{SlurmConf, surely_held};
use cpu_config::launchers::{self, Nesting};
use cpu_config::node::{Inventory, Nic, PciAddress, Vendor};
use cpu_config::programs::answer_of;
use itertools::Itertools;

use crate::cadence::{Cadence, FIRST_REPORT, GRACE, timed};
use crate::evidence::AuditedRank;
use crate::findings::Machine;
use crate::findings::account::{self, Account};
use crate::history::History;
use crate::observation::Observation;
use crate::observe::sampler::Sampler;
use crate::report::{Check, Doubt, NodeReport, RankReport, SHORTEST_MS};
use crate::sample::Reaper;
use crate::slurm::{Booked, Script};
use crate::{conclusion, slurm};

/// Samples a job, and keeps its history.
pub struct Watcher {
    sampler: Sampler,
    history: History,
    cadence: Cadence,
    start: Instant,
    nics: Vec<Nic>,
    booked: Booked,
}

/// Since 1970.
pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn this_host() -> Host {
    let host = Host::live(std::env::vars_os().collect());
    Host { environ: slurm::forget_inherited_step(&host, host.environ.clone()), ..host }
}

impl Watcher {
    /// The watching began at `start`. `interval` is the longest pause between two samples.
    pub fn new(start: Instant, interval: Duration) -> Result<Self> {
        let Inventory { node, nics, .. } = Topology::live().read()?;
        let (history, age) = (History::new(node.isolated.clone()), start.elapsed());
        let sampler = Sampler::new(this_host(), node, !nics.is_empty(), age.as_millis() as u64);
        let booked = slurm::booked(&sampler.host.environ, now_ms().saturating_sub(age.as_millis() as u64));
        Ok(Self {
            sampler,
            history,
            cadence: Cadence { interval, next_report: FIRST_REPORT, ..Cadence::default() },
            start,
            nics,
            booked,
        })
    }

    /// Watches processes that are running already. Only what they do from now on counts.
    pub fn attached(pids: &[u32], interval: Duration) -> Result<Self> {
        let mut watcher = Self::new(Instant::now(), interval)?;
        for &pid in pids {
            watcher.observe(pid)?;
            // The job that counts is the process's, not ours.
            let environ = watcher.sampler.host.environ_of(pid as i32).unwrap_or_default();
            watcher.booked = slurm::booked(&environ, watcher.booked.started_ms);
            watcher.sampler.attach(pid);
        }
        if !pids.is_empty() {
            watcher.sample();
        }
        Ok(watcher)
    }

    pub fn node(&self) -> &cpu_config::node::Node {
        &self.sampler.node
    }

    /// Looks at a process on this node, which must be the caller's own or one that it may trace.
    pub fn observe(&self, pid: u32) -> Result<Observation> {
        crate::observe::process::observe(&self.sampler.host, &self.sampler.node, pid)
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub fn follow(&mut self, pid: u32, reaper: Reaper) {
        if let Some(job) = &mut self.booked.job {
            job.is_batch |= reaper.is_script;
        }
        self.sampler.follow(pid, reaper);
    }

    /// Says that the command is the batch script at `path`.
    pub fn read_script(&mut self, path: &Path) {
        let bytes = File::open(path).ok().and_then(|file| read_limited(file, path, 4).ok()).unwrap_or_default();
        // salloc's shell is a program.
        if !bytes.contains(&0) {
            self.booked.script = Script::read(&String::from_utf8_lossy(&bytes));
        }
    }

    /// Asks for Slurm's record of the job, and returns whether that says that the job is still running.
    ///
    /// The controller serves the whole cluster. So only the watcher of a job's first rank asks, and only about a run that
    /// has failed or may be long enough for advice.
    pub fn ask_slurm(&mut self, patience: Duration) -> bool {
        let (environ, endings) = (&self.sampler.host.environ, &self.history.endings);
        let is_long = self.history.at_ms >= SHORTEST_MS || slurm::has_other_nodes(environ);
        let is_telling = endings.script.is_some() || is_long || endings.status() != Some(0);
        let Some(query) = slurm::query(environ).filter(|_| is_telling) else { return false };
        let conf = SlurmConf::read().ok();
        let gathering =
            conf.as_ref().and_then(|conf| conf.get("JobAcctGatherParams")).unwrap_or_default().to_lowercase();
        self.booked.adds_sizes = gathering.contains("overmemorykill") && !gathering.contains("usepss");
        let is_first = |rank: &AuditedRank| rank.setup().position.is_none_or(|position| position.rank == 0);
        self.booked.record = None;
        if slurm::is_first_node(environ)
            && self.history.ranks(&self.sampler.node).iter().any(is_first)
            && let Some(answer) = answer_of(Command::new("scontrol").args(query), patience)
        {
            self.booked.learn(&answer, environ);
        }
        self.booked.record.as_ref().is_some_and(|record| record.is_running)
    }

    /// The time until the next sample is due.
    pub fn pause(&self) -> Duration {
        self.cadence.next_sample.saturating_sub(self.start.elapsed())
    }

    /// False once all the processes have ended.
    pub fn sample(&mut self) -> bool {
        let Self { sampler, history, cadence, .. } = self;
        let (age, has_gpus) = (self.start.elapsed(), !sampler.node.gpus.is_empty());
        let (sample, reading) = timed(|| sampler.sample(age.as_millis() as u64));
        let Some(mut sample) = sample else {
            cadence.after_sample(age, reading);
            return true;
        };
        if age >= cadence.next_resources {
            cadence.after_resources(age, timed(|| sampler.add_resources(&mut sample)).1, has_gpus);
        }
        if has_gpus && age >= cadence.next_gpus {
            let was_loaded = sampler.nvidia.is_loaded();
            let cost = timed(|| sampler.add_gpus(&mut sample)).1;
            // Loading NVML takes long, but only once.
            if sampler.nvidia.is_loaded() == was_loaded {
                cadence.after_gpus(age, cost);
            }
        }
        let is_running = sample.is_running;
        cadence.after_sample(age, reading + timed(|| history.add(sample)).1);
        is_running
    }

    fn judged<T>(&self, judge: impl FnOnce(&Machine<'_>) -> T) -> T {
        let (host, node) = (nix::unistd::gethostname().unwrap_or_default(), self.node());
        let job_gpus = &surely_held(node, &self.sampler.host.environ);
        judge(&Machine { host: &host.to_string_lossy(), node, nics: &self.nics, job_gpus })
    }

    /// What the processes have done so far.
    pub fn report(&self) -> NodeReport {
        self.judged(|machine| conclusion::report(machine, &self.history, &self.booked))
    }

    /// The same for a job that is still running, if it is time for that or it is wanted `at_once`.
    pub fn interim_report(&mut self, at_once: bool) -> Option<NodeReport> {
        let is_news = self.cadence.is_news_of_stall(Duration::from_millis(self.history.stalled_ms()));
        let age = Some(self.start.elapsed()).filter(|&age| at_once || is_news || age >= self.cadence.next_report)?;
        self.cadence.after_report(age);
        let due = self.cadence.next_report + self.cadence.interval + GRACE;
        let mut report =
            NodeReport { due_ms: Some(self.booked.started_ms + due.as_millis() as u64), status: None, ..self.report() };
        report.used.doubts = report.used.doubts.into_iter().chain([Doubt::Unfinished]).sorted().dedup().collect();
        Some(report)
    }

    pub fn seat(&self) -> slurm::Seat {
        slurm::seat(&self.sampler.host.environ)
    }

    /// The same processes, judged by what their masks and variables allow.
    pub fn check(&self) -> Check {
        self.judged(|machine| conclusion::check(machine, &self.history.ranks(machine.node), &self.history.gaps()))
    }

    /// This process's account of itself, as local rank `rank`. `ask` asks a vendor's runtime for its GPUs.
    pub fn account(
        &self,
        rank: usize,
        own: &Observation,
        ask: impl Fn(Vendor) -> Result<Vec<PciAddress>, String>,
    ) -> Account {
        let expected = launchers::gpus(self.node(), &Nesting::read(&self.sampler.host.environ), |gpu| gpu.accessible);
        Account::new(RankReport::of(rank, std::process::id(), own), self.node(), &expected, ask)
    }

    /// Judges the accounts that a node's ranks have given of themselves. `own` is this process's.
    pub fn check_accounts(&self, accounts: Vec<Account>, own: &Observation) -> Result<Check, String> {
        let ranks = accounts.iter().map(|Account { report, gpus, .. }| {
            AuditedRank::from_report(&RankReport { gpus: gpus.clone(), ..report.clone() }, accounts.len(), own)
        });
        let ranks = ranks.collect::<Result<Vec<_>, _>>()?;
        let check = self.judged(|machine| conclusion::check(machine, &ranks, &[]));
        let findings = check.findings.into_iter().chain(account::findings(&accounts)).sorted_by_key(|found| found.kind);
        let (findings, ranks) = (findings.collect(), accounts.into_iter().map(|account| account.report).collect());
        Ok(Check { ranks, findings, ..check })
    }
}
