//! The option `watch`. A task that has been placed starts `launch watch` before any view, from inside which other tasks
//! could not be read.
//!
//! Under the wrapper the task goes on in a child, and the watcher becomes its parent. Slurm ties a task's process group,
//! terminal and tracking to its process id, so under the plugin the watcher runs *beside* it, as another child of
//! slurmstepd. That tells it how the task has ended.
#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::env::Variable;
use crate::environ::Environ;
use crate::launchers::slurm::batch::UNWATCHED;
use crate::launchers::slurm::variables::STEP_IDS;
use crate::options::Watch;
use crate::programs::launch::find_launch;
use crate::sys;

/// The name of the idle process with which a watcher tells signals apart. It is no part of the job.
pub const WITNESS_NAME: &std::ffi::CStr = c"cpu-config-idle";
/// A watcher beside a task has the task's variables, and this one. Its standard input is a listening socket.
pub const BESIDE: &str = "CPU_CONFIG_BESIDE";

/// How long the end of a script or of a step waits for its report. After that Slurm kills whatever is left of it.
pub fn patience(is_script: bool) -> Duration {
    Duration::from_secs(if is_script { 5 } else { 2 })
}

/// How a watched command has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// As a shell gives it.
    pub status: i32,
    /// The CPU time of the command and of all that was reaped with it, more exactly than /proc gives it.
    pub reaped_ms: u64,
    /// The most resident memory that any one of those processes had, and the most that their reaper had.
    pub largest_kib: u64,
    pub own_kib: u64,
}

/// A task that is to be watched.
#[derive(Debug)]
pub struct Watched {
    output: Option<PathBuf>,
    /// Its variables before its placement.
    environ: Environ,
    /// The path of the batch script, if it is one.
    script: Option<OsString>,
    /// The name of the socket on which a watcher beside the task hears of its [`Ending`].
    socket: Option<String>,
}

impl Watched {
    pub fn new(watch: &Watch, environ: &Environ, script: Option<&OsString>) -> Option<Self> {
        let output = match watch {
            Watch::Off => return None,
            Watch::On => None,
            Watch::Into(path) => Some(path.clone()),
        };
        Some(Self { output, environ: environ.clone(), script: script.cloned(), socket: None })
    }

    pub fn beside(self, socket: String) -> Self {
        Self { socket: Some(socket), ..self }
    }

    /// `variables` are the placement's changes. Returns a note if the task has to run unwatched.
    pub fn start(&self, variables: &mut Vec<Variable>) -> Option<String> {
        let problem = self.fork(variables).err()?;
        variables.extend(self.script.as_ref().map(|_| Variable::new(UNWATCHED, Some("1".as_ref()), "")));
        (self.script.is_some() || !self.environ.has(UNWATCHED)).then(|| format!("running unwatched: {problem}"))
    }

    fn fork(&self, variables: &[Variable]) -> Result<(), String> {
        let mut environ = self.environ.clone();
        variables.iter().for_each(|variable| environ.set(&variable.name, variable.value.as_deref()));
        // A job inherits these from a step that submits it.
        self.script.iter().flat_map(|_| STEP_IDS).for_each(|name| environ.set(name, None));
        let output = self.output.iter().map(|path| OsString::from_iter(["--output=".as_ref(), path.as_os_str()]));
        let mut watcher = Command::new(find_launch(&environ)?);
        watcher.env_clear().envs(environ.pairs()).arg("watch").args(output);
        watcher.args(self.script.iter().flat_map(|path| ["--script".as_ref(), path.as_os_str()])).arg("--task");
        let started = match &self.socket {
            None => sys::become_child_of(&mut watcher),
            Some(name) => sys::socket::listen(name).and_then(|listener| {
                let watcher = watcher.arg(std::process::id().to_string()).env(BESIDE, "1");
                sys::start_sibling(watcher.stdin(OwnedFd::from(listener)))
            }),
        };
        started.map_err(|error| format!("cannot start the watcher: {error}"))
    }
}
