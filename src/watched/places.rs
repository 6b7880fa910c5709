//! Where a watcher's report goes, and what a watched batch script tells its steps about that.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::{User, geteuid};
use serde::{Deserialize, Serialize};

use crate::env::Variable;
use crate::environ::Environ;
use crate::launchers::slurm::batch::{WATCHED, tell_steps, told_by_script};
use crate::options::Watch;

/// The user's store of reports, below `XDG_STATE_HOME`.
pub const STORE: &str = "cpu-config/jobs/";

fn home(environ: &Environ) -> Option<PathBuf> {
    environ.get("HOME").and(environ.raw("HOME")).map(Into::into).or_else(|| Some(User::from_uid(geteuid()).ok()??.dir))
}

pub fn store(environ: &Environ) -> PathBuf {
    let state = environ.raw("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    state.unwrap_or_else(|| home(environ).unwrap_or("/nonexistent".into()).join(".local/state")).join(STORE)
}

/// Absolute paths. At most one of `store` and `output` is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Places {
    /// Set where the verdict is to be printed, and kept in this store.
    pub store: Option<OsString>,
    /// The path of `watch=PATH`.
    pub output: Option<OsString>,
    /// The place of the batch script around a step, and the site's folder.
    pub copies: Vec<OsString>,
}

impl Places {
    /// A step that asks for the same as its `script` only adds its part to the script's report.
    pub fn new(watch: &Watch, environ: &Environ, script: Option<&WatchedScript>) -> Self {
        let mut places = Self::default();
        if let Some(script) = script {
            places.copies.extend(script.places.store.iter().chain(&script.places.output).cloned());
        }
        match watch {
            Watch::Off => {}
            Watch::On if script.is_some_and(|script| script.places.store.is_some()) => {}
            Watch::On => places.store = Some(store(environ).into()),
            Watch::Into(path) => {
                // No shell expands the `~` in a line of `#SBATCH`.
                let path = match (path.as_os_str().as_bytes().strip_prefix(b"~/"), home(environ)) {
                    (Some(rest), Some(home)) => home.join(OsStr::from_bytes(rest)),
                    _ => script.map_or_else(working_folder, |script| script.folder.clone()).join(path),
                };
                let is_scripts =
                    script.and_then(|script| script.places.output.as_ref()).is_some_and(|own| *own == path);
                places.output = (!is_scripts).then(|| path.into());
            }
        }
        places
    }

    /// Whether the report is only a part of the script's, or only for the site.
    pub fn is_silent(&self) -> bool {
        self.store.is_none() && self.output.is_none()
    }

    /// The places as arguments of `launch watch`.
    pub(super) fn flags(&self) -> Vec<&OsStr> {
        let store = self.store.iter().map(|path| ("--store", path));
        let output = self.output.iter().map(|path| ("--output", path));
        let copies = self.copies.iter().map(|path| ("--copy", path));
        store.chain(output).chain(copies).flat_map(|(flag, path)| [flag.as_ref(), path.as_os_str()]).collect()
    }
}

fn working_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

/// What a watched batch script tells its steps, in [`WATCHED`].
pub struct WatchedScript {
    /// With the node's name, it gives the socket of the script's watcher.
    pub key: u64,
    folder: PathBuf,
    places: Places,
}

impl WatchedScript {
    pub fn around(environ: &Environ) -> Option<Self> {
        let [key, folder, store, output] = <[_; 4]>::try_from(told_by_script(environ, WATCHED)?).ok()?;
        let [store, output] = [store, output].map(|path| Some(path).filter(|path| !path.is_empty()));
        let places = Places { store, output, copies: Vec::new() };
        Some(Self { key: key.to_str()?.parse().ok()?, folder: folder.into(), places })
    }

    /// The variable for the script that this process is about to become.
    pub fn variable(environ: &Environ, key: u64, places: &Places) -> Option<Variable> {
        let [store, output] = [&places.store, &places.output].map(|path| path.as_deref().unwrap_or_default());
        tell_steps(environ, WATCHED, &[key.to_string().as_ref(), working_folder().as_ref(), store, output])
    }
}
