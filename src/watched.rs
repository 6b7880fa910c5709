//! The option `watch`. A task that has been placed starts `launch watch` before any view, from inside which other tasks
//! could not be read.
//!
//! Under the wrapper the task goes on in a child, and the watcher becomes its parent. Slurm ties a task's process group,
//! terminal and tracking to its process id, so under the plugin the watcher runs *beside* it, as another child of
//! slurmstepd. That tells it how the task has ended.
#![forbid(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::unistd::{User, geteuid};
use serde::{Deserialize, Serialize};

use crate::env::Variable;
use crate::environ::Environ;
use crate::launchers::slurm::batch::{UNWATCHED, WATCHED, tell_steps, told_by_script};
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

/// The user's store of reports, below `XDG_STATE_HOME`.
pub const STORE: &str = "cpu-config/jobs/";

fn home(environ: &Environ) -> Option<PathBuf> {
    environ.get("HOME").and(environ.raw("HOME")).map(Into::into).or_else(|| Some(User::from_uid(geteuid()).ok()??.dir))
}

pub fn store(environ: &Environ) -> PathBuf {
    let state = environ.raw("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    state.unwrap_or_else(|| home(environ).unwrap_or("/nonexistent".into()).join(".local/state")).join(STORE)
}

/// Where a watcher's report goes: the flag of `launch watch` that says so, and an absolute path.
type Place = (&'static str, PathBuf);
const PRINTED: &str = "--store";
const SAVED: &str = "--output";

/// What a watched batch script tells its steps, in [`WATCHED`].
struct Script {
    /// A step may have no `PATH` to find it on.
    launch: PathBuf,
    folder: PathBuf,
    /// `None` if only the site collects its reports.
    place: Option<Place>,
}

impl Script {
    fn around(environ: &Environ) -> Option<Self> {
        let [launch, folder, flag, path] = <[_; 4]>::try_from(told_by_script(environ, WATCHED)?).ok()?;
        let place = [PRINTED, SAVED].into_iter().find(|known| flag == *known).map(|flag| (flag, path.into()));
        Some(Self { launch: launch.into(), folder: folder.into(), place })
    }

    fn variable(&self, environ: &Environ) -> Option<Variable> {
        let (flag, path) = self.place.clone().unwrap_or_default();
        tell_steps(environ, WATCHED, &[self.launch.as_ref(), self.folder.as_ref(), flag.as_ref(), path.as_ref()])
    }
}

/// A task that may have to be watched: because the option says so, or its batch script is, or the site collects it.
#[derive(Debug)]
pub struct Watched {
    pub watch: Watch,
    /// Its variables before its placement.
    pub environ: Environ,
    /// The path of the batch script, if it is one.
    pub script: Option<OsString>,
    /// The site's folder.
    pub collect: Option<PathBuf>,
    /// The name of the socket on which a watcher beside the task hears of its [`Ending`].
    pub socket: Option<String>,
}

impl Watched {
    pub fn new(watch: &Watch, environ: &Environ) -> Option<Self> {
        (*watch != Watch::Off).then(|| Self {
            watch: watch.clone(),
            environ: environ.clone(),
            script: None,
            collect: None,
            socket: None,
        })
    }

    /// Whether a step with these variables is part of a watched batch job.
    pub fn is_in_script(environ: &Environ) -> bool {
        Script::around(environ).is_some()
    }

    /// `variables` are the placement's changes. Returns a note if a task that asked has to run unwatched.
    pub fn start(&self, variables: &mut Vec<Variable>) -> Option<String> {
        let around = Script::around(&self.environ).filter(|_| self.script.is_none());
        let folder =
            around.as_ref().map_or_else(|| std::env::current_dir().unwrap_or_default(), |script| script.folder.clone());
        let place = match &self.watch {
            Watch::Off => None,
            Watch::On => Some((PRINTED, store(&self.environ))),
            // No shell expands the `~` in a line of `#SBATCH`.
            Watch::Into(path) => match (path.as_os_str().as_bytes().strip_prefix(b"~/"), home(&self.environ)) {
                (Some(rest), Some(home)) => Some((SAVED, home.join(OsStr::from_bytes(rest)))),
                _ => Some((SAVED, folder.join(path))),
            },
        };
        // A step that asks for the same as its script only adds its part to the script's report.
        let (launch, scripts) = around.map(|script| (script.launch, script.place)).unzip();
        let scripts = scripts.flatten();
        let own = place
            .clone()
            .filter(|own| scripts.as_ref().is_none_or(|same| own != same && [own.0, same.0] != [PRINTED; 2]));
        let copies = scripts.map(|(_, path)| path).into_iter().chain(self.collect.clone()).map(|path| ("--copy", path));
        let script = self.script.iter().map(|path| ("--script", path.into()));
        let flags = own.iter().cloned().chain(copies).chain(script);
        let started =
            find_launch(&self.environ, launch).and_then(|launch| self.fork(&launch, flags, variables).map(|()| launch));
        if self.script.is_some() {
            let unwatched = Variable::new(UNWATCHED, Some("1".as_ref()), "");
            variables.extend(match started.clone() {
                Ok(launch) => Script { launch, folder, place }.variable(&self.environ),
                Err(_) => own.as_ref().map(|_| unwatched),
            });
        }
        let is_news = own.is_some() && (self.script.is_some() || !self.environ.has(UNWATCHED));
        started.err().filter(|_| is_news).map(|problem| format!("running unwatched: {problem}"))
    }

    fn fork(&self, launch: &Path, flags: impl Iterator<Item = Place>, variables: &[Variable]) -> Result<(), String> {
        let mut environ = self.environ.clone();
        variables.iter().for_each(|variable| environ.set(&variable.name, variable.value.as_deref()));
        // A job inherits these from a step that submits it.
        self.script.iter().flat_map(|_| STEP_IDS).for_each(|name| environ.set(name, None));
        let mut watcher = Command::new(launch);
        watcher.env_clear().envs(environ.pairs()).arg("watch");
        watcher.args(flags.flat_map(|(flag, path)| [flag.into(), path])).arg("--task");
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
