//! `launch watch` and `launch check`: what a command, some running processes or a job really have and do.

#[cfg(target_os = "linux")]
mod around;
mod attach;
pub mod check;
mod destination;
mod hung;
mod runtime;
#[cfg(target_os = "linux")]
mod sampler;
#[cfg(target_os = "linux")]
pub mod step;
pub mod text;
pub mod verdict;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cpu_config::watched::Places;
use cpu_config_monitor::live::{self, PacedSampler, this_host};
use cpu_config_monitor::observe::family::roots_of_job;
use cpu_config_monitor::watcher::Watcher;

use crate::Result;

/// The longest pause between two samples, unless `--interval` says otherwise.
const INTERVAL: Duration = Duration::from_secs(2);

pub enum Target {
    Command(Vec<OsString>),
    /// What the option `watch` has started us for.
    Task(u32),
    Pids(Vec<u32>),
    Job(u32),
}

#[derive(Clone)]
pub struct Settings {
    /// The longest pause between two samples.
    pub interval: Duration,
    pub output: Option<PathBuf>,
    pub json: bool,
    /// Set where the verdict is to be printed, and kept in this store.
    pub store: Option<PathBuf>,
    /// Further places for the report: those of the batch script around a step, and the site's.
    pub copies: Vec<PathBuf>,
    /// Whether the report is only a part of the script's, or only for the site.
    pub is_silent: bool,
}

impl Settings {
    /// The settings of a watcher that the option `watch` has started.
    pub fn of_option(places: Places) -> Self {
        Self {
            interval: INTERVAL,
            json: places.output.is_some(),
            is_silent: places.is_silent(),
            output: places.output.map(Into::into),
            store: places.store.map(Into::into),
            copies: places.copies.into_iter().map(Into::into).collect(),
        }
    }
}

pub fn run(target: Target, settings: Settings) -> Result<i32> {
    match target {
        #[cfg(target_os = "linux")]
        Target::Command(command) => around::run(&command, &settings),
        #[cfg(target_os = "linux")]
        Target::Task(pid) => around::take_over(pid, &settings),
        #[cfg(not(target_os = "linux"))]
        Target::Task(pid) => Err(format!("cannot watch {pid}: {ONLY_LINUX}").into()),
        #[cfg(not(target_os = "linux"))]
        Target::Command(command) => {
            log::warn!("running unwatched: {ONLY_LINUX}");
            crate::run::exec::execute(&command)
        }
        Target::Pids(pids) => attach::run(&pids, &settings),
        Target::Job(job) => match roots_of_job(&this_host(), job) {
            pids if pids.is_empty() => {
                Err(format!("no process of yours on this node is in job {job}; run this on one of the job's nodes")
                    .into())
            }
            pids => attach::run(&pids, &settings),
        },
    }
}

const ONLY_LINUX: &str = "only Linux says what a process is bound to";

fn attached(pids: &[u32], interval: Duration) -> Result<(PacedSampler, Watcher)> {
    if !cfg!(target_os = "linux") {
        return Err(ONLY_LINUX.into());
    }
    let whose = "a running process of yours on this node";
    Ok(live::attach(pids, interval).map_err(|error| format!("{error}; is that {whose}?"))?)
}
