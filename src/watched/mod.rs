//! The option `watch`: where the reports go, and how the wrapper starts its watcher. `step` does that for the plugin.
#![forbid(unsafe_code)]

pub mod message;
mod places;

use std::process::Command;
use std::time::Duration;

pub use places::{Places, STORE, WatchedScript, store};

use crate::env::Variable;
use crate::environ::Environ;
use crate::launchers::slurm::batch::UNWATCHED;
use crate::options::Watch;
use crate::programs::launch::find_launch;
use crate::sys;
pub use message::Ending;

/// The name of the idle process with which a watcher tells signals apart. It is no part of the job.
pub const WITNESS_NAME: &std::ffi::CStr = c"cpu-config-idle";

/// How long a watcher waits for slurmctld. A client that meets a rate limit tries again after 1, 3 and 6 seconds.
pub const SLURM_TIMEOUT: Duration = Duration::from_secs(8);

/// How long a watcher may take to store and show its last report. A whole script or command gets longer than a step.
pub fn report_timeout(is_whole: bool) -> Duration {
    Duration::from_millis(if is_whole { 4500 } else { 1700 })
}

/// How long the end of a command waits for its watcher. A watcher keeps its own timeouts, unless it is stopped or stuck.
pub fn watcher_timeout(is_whole: bool, may_ask_slurm: bool) -> Duration {
    let for_slurm = if may_ask_slurm { SLURM_TIMEOUT } else { Duration::ZERO };
    report_timeout(is_whole) + for_slurm + Duration::from_millis(500)
}

/// From what `wait` gives to what a shell does.
pub fn shell_status(wait_status: i32) -> i32 {
    if libc::WIFSIGNALED(wait_status) { 128 + libc::WTERMSIG(wait_status) } else { libc::WEXITSTATUS(wait_status) }
}

/// A command that the wrapper is to watch.
#[derive(Debug)]
pub struct Watched {
    watch: Watch,
    /// The task's variables before its placement.
    environ: Environ,
}

impl Watched {
    pub fn new(watch: &Watch, environ: &Environ) -> Option<Self> {
        (*watch != Watch::Off).then(|| Self { watch: watch.clone(), environ: environ.clone() })
    }

    /// The command goes on in a child, and `launch watch` becomes its parent. That must come before any view, from inside
    /// which other tasks could not be read. `variables` are the placement's changes.
    ///
    /// Returns a note if a command that asked has to run unwatched.
    pub fn start(&self, variables: &[Variable]) -> Option<String> {
        let script = WatchedScript::around(&self.environ);
        let places = Places::new(&self.watch, &self.environ, script.as_ref());
        let problem = self.fork(&places, variables).err()?;
        let is_news = !places.is_silent() && !self.environ.has(UNWATCHED);
        is_news.then(|| format!("running unwatched: {problem}"))
    }

    fn fork(&self, places: &Places, variables: &[Variable]) -> Result<(), String> {
        let mut environ = self.environ.clone();
        for variable in variables {
            environ.set(&variable.name, variable.value.as_deref());
        }
        let mut watcher = Command::new(find_launch(&self.environ)?);
        watcher.env_clear().envs(environ.pairs()).arg("watch").args(places.flags()).arg("--task");
        sys::become_child_of(&mut watcher).map_err(|error| format!("cannot start the watcher: {error}"))
    }
}
