//! Reading this node: the running processes at their cadence, and Slurm.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use cpu_config::discover::Topology;
use cpu_config::error::Result;
use cpu_config::host::Host;
use cpu_config::host::files::read_limited;
use cpu_config::launchers::slurm::SlurmConf;
use cpu_config::launchers::{self, Nesting};
use cpu_config::node::{PciAddress, Vendor};
use cpu_config::watched::SLURM_TIMEOUT;
use cpu_config::watched::message::TaskStart;
use nix::sys::resource::{self, UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::cadence::Cadence;
use crate::findings::account::Account;
use crate::observation::Observation;
use crate::observe::sampler::Sampler;
use crate::protected;
use crate::report::RankReport;
use crate::sample::{Exit, Reaper, Sample};
use crate::slurm::{self, Answer};
use crate::watcher::{Context, Watcher};

/// Takes samples as often as their cost allows.
pub struct PacedSampler {
    sampler: Sampler,
    cadence: Cadence,
    start: Instant,
}

/// Since 1970.
pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn this_host() -> Host {
    let host = Host::live(std::env::vars_os().collect());
    Host { environ: slurm::forget_inherited_step(&host, host.environ.clone()), ..host }
}

/// `host` has the job's variables. The watching began at `start`, and `interval` is the longest pause between two samples. `script` is set where the
/// command is that batch script.
pub fn start(host: Host, start: Instant, interval: Duration, script: Option<&Path>) -> Result<(PacedSampler, Watcher)> {
    let (inventory, age_ms) = (Topology::live().read()?, start.elapsed().as_millis() as u64);
    let variables = slurm::describing_variables(&host.environ);
    let sampler = Sampler::new(host, inventory.node.clone(), !inventory.nics.is_empty(), age_ms);
    let context = Context {
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
        variables,
        started_ms: now_ms().saturating_sub(age_ms),
        interval,
        script: script.and_then(read_script),
    };
    let cadence = Cadence { interval, ..Cadence::default() };
    Ok((PacedSampler { sampler, cadence, start }, Watcher::new(inventory, context)))
}

/// Watches processes that are running already. Only what they do from now on counts.
pub fn attach(pids: &[u32], interval: Duration) -> Result<(PacedSampler, Watcher)> {
    let (mut paced, mut watcher) = start(this_host(), Instant::now(), interval, None)?;
    for &pid in pids {
        paced.observe(pid)?;
        watcher.belong_to(&paced.sampler.host.environ_of(pid as i32).unwrap_or_default());
        paced.sampler.attach(pid);
    }
    if !pids.is_empty() {
        paced.sample(|sample| watcher.add(sample));
    }
    Ok((paced, watcher))
}

fn read_script(path: &Path) -> Option<String> {
    let bytes = read_limited(File::open(path).ok()?, path, 4).ok()?;
    // salloc's shell is a program.
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
}

/// Reads slurm.conf, and runs scontrol if there is a `query` for it.
pub fn ask_slurm(query: Option<[String; 4]>) -> Answer {
    let record = query.and_then(|query| protected::answer("scontrol", &query, SLURM_TIMEOUT));
    Answer::new(SlurmConf::read().ok().as_ref(), record)
}

/// The CPU time that `work` takes. Its wall time says more about the machine's load.
fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let micros = |usage: resource::Usage| (usage.user_time() + usage.system_time()).num_microseconds() as u64;
    let used = || Duration::from_micros(getrusage(UsageWho::RUSAGE_SELF).map_or(0, micros));
    let (before, result) = (used(), work());
    (result, used().saturating_sub(before))
}

impl PacedSampler {
    /// The time since the watching began.
    pub fn age(&self) -> Duration {
        self.start.elapsed()
    }

    /// The time until the next sample is due.
    pub fn pause(&self) -> Duration {
        self.cadence.next_sample.saturating_sub(self.age())
    }

    /// Looks at a process on this node, which must be the caller's own or one that it may trace.
    pub fn observe(&self, pid: u32) -> Result<Observation> {
        self.sampler.observer().observe(pid)
    }

    /// Follows the children of process `pid`, or takes its last word.
    pub fn follow(&mut self, pid: u32, reaper: Reaper) {
        if let Some(ending) = reaper.ending {
            let at_ms = self.age().as_millis() as u64;
            self.sampler.exits.seen.push(Exit { pid: reaper.command, at_ms, status: Some(ending.status) });
        }
        self.sampler.follow(pid, reaper);
    }

    /// Each becomes readable when a rank ends. Call [`Self::note_exits`] then.
    pub fn exit_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.exits.descriptors()
    }

    pub fn note_exits(&mut self) {
        let at_ms = self.age().as_millis() as u64;
        self.sampler.exits.look(&self.sampler.host, at_ms);
    }

    /// Gives a task of the plugin its stand-in, which must then be followed.
    pub fn add_task(&mut self, pid: u32, task: &TaskStart) {
        self.sampler.add_task(pid, task);
    }

    /// Takes a stand-in out of the samples. Any other client is a process, which leaves them by itself.
    pub fn forget_task(&mut self, client: u32) {
        self.sampler.forget_task(client);
    }

    /// Hands a sample to `add`, whose time counts as part of its cost. Returns false once all the processes have ended.
    pub fn sample(&mut self, add: impl FnOnce(Sample)) -> bool {
        let (age, has_gpus) = (self.age(), !self.sampler.node.gpus.is_empty());
        let Self { sampler, cadence, .. } = self;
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
        cadence.after_sample(age, reading + timed(|| add(sample)).1);
        is_running
    }

    /// This process's account of itself, as local rank `rank`. `ask` asks a vendor's runtime for its GPUs.
    pub fn account(
        &self,
        rank: usize,
        own: &Observation,
        ask: impl Fn(Vendor) -> Result<Vec<PciAddress>, String>,
    ) -> Account {
        let Sampler { host, node, .. } = &self.sampler;
        let expected = launchers::gpus(node, &Nesting::read(&host.environ), |gpu| gpu.accessible);
        Account::new(RankReport::of(rank, std::process::id(), own), node, &expected, ask)
    }
}
