//! The option `watch`. A task that has been placed forks, and goes on in the child while the parent becomes
//! `launch watch`. That happens before any view, from inside which other tasks could not be read.
#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::env::Variable;
use crate::environ::Environ;
use crate::launchers::slurm::batch::UNWATCHED;
use crate::options::Watch;
use crate::programs::find_launch;
use crate::sys;

/// The name of the idle process with which a watcher tells signals apart. It is no part of the job. A `launch` that
/// holds this text can take a child over.
pub const WITNESS_NAME: &std::ffi::CStr = c"cpu-config-idle";

/// A task that is to be watched.
#[derive(Debug)]
pub struct Watched {
    output: Option<PathBuf>,
    /// Its variables before its placement.
    environ: Environ,
    is_script: bool,
}

impl Watched {
    pub fn new(watch: &Watch, environ: &Environ, is_script: bool) -> Option<Self> {
        let output = match watch {
            Watch::Off => return None,
            Watch::On => None,
            Watch::Into(path) => Some(path.clone()),
        };
        Some(Self { output, environ: environ.clone(), is_script })
    }

    /// `variables` are the placement's changes. Returns a note if the task has to run unwatched.
    pub fn start(&self, variables: &mut Vec<Variable>) -> Option<String> {
        let problem = self.fork(variables).err()?;
        variables.extend(self.is_script.then(|| Variable::new(UNWATCHED, Some("1".as_ref()), "")));
        (self.is_script || !self.environ.has(UNWATCHED)).then(|| format!("running unwatched: {problem}"))
    }

    fn fork(&self, variables: &[Variable]) -> Result<(), String> {
        let mut environ = self.environ.clone();
        variables.iter().for_each(|variable| environ.set(&variable.name, variable.value.as_deref()));
        let output = self.output.iter().map(|path| [OsString::from("--output="), path.into()].into_iter().collect());
        let script = self.is_script.then(|| "--script".into());
        let words = [launch(&environ)?.into(), "watch".into()]
            .into_iter()
            .chain(output)
            .chain(script)
            .chain(["--child".into()]);
        let entries = environ.pairs().map(|(name, value)| [name, "=".as_ref(), value].into_iter().collect());
        sys::become_child_of(words.collect(), entries.collect())
            .map_err(|error| format!("cannot start the watcher: {error}"))
    }
}

/// Once it is the task's parent, its failure would be the task's. So any but this very program is tried first.
fn launch(environ: &Environ) -> Result<PathBuf, String> {
    if let Some(own) = std::env::current_exe().ok().filter(|path| path.ends_with("launch")) {
        return Ok(own);
    }
    let path =
        find_launch(environ, "cpu-config-idle").ok_or("launch is not on the job's PATH; add its folder to PATH")?;
    let mut trial = Command::new(&path);
    trial
        .args(["watch", "--script", "--child", "1", "--help"])
        .env_clear()
        .envs(environ.pairs())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    match trial.status() {
        Ok(status) if status.success() => Ok(path),
        _ => Err(format!("{} does not run on this node", path.display())),
    }
}
