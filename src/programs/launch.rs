//! Finding a `launch` that understands us, to be a watcher or to start torchrun's workers.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{answer_of, linked, on_path, open};
use crate::environ::Environ;

/// `launch` prints this when it is its one argument. The number changes with all that the plugin and `launch`, or two
/// copies of `launch`, say to each other.
pub const HANDSHAKE: &str = "--cpu-config-handshake=2";
/// The section of the file `launch` that holds the same text.
const HANDSHAKE_SECTION: &str = ".cpu_config";
/// A parallel file system may be slow to hand one program to thousands of tasks.
const TIMEOUT: Duration = Duration::from_secs(30);

/// This very program, or else the first that answers the handshake: the package's, or one on the task's `PATH`.
pub fn find_launch(environ: &Environ) -> Result<PathBuf, String> {
    if let Some(own) = std::env::current_exe().ok().filter(|path| path.ends_with("launch")) {
        return Ok(own);
    }
    if gives_selinux_context() {
        return Err("launch would run outside the job's SELinux context; start the command with launch".into());
    }
    // A script of this name is somebody else's, and must not be run.
    let is_elf = |file: File| io::read_to_string(file.take(4)).is_ok_and(|magic| magic == "\x7fELF");
    let is_compiled = |path: &PathBuf| path.is_absolute() && open(path).is_some_and(is_elf);
    let places = ["/usr/bin/launch".into()].into_iter().chain(on_path("launch".as_ref(), environ));
    let named: Vec<PathBuf> = places.filter(is_compiled).collect();
    let first = named.first().ok_or("launch is not on the job's PATH; add its folder to PATH")?;
    let problem = || format!("{} does not run on this node, or is not of the plugin's release", first.display());
    named.iter().find(|path| answers(path, environ)).cloned().ok_or_else(problem)
}

fn answers(path: &Path, environ: &Environ) -> bool {
    let answer = answer_of(Command::new(path).arg(HANDSHAKE).env_clear().envs(environ.pairs()), TIMEOUT);
    answer.is_some_and(|answer| answer == HANDSHAKE)
}

/// The handshake for a caller that must not run an unknown program.
pub fn is_of_this_release(launch: File) -> bool {
    linked::section(launch, HANDSHAKE_SECTION).is_some_and(|text| text == HANDSHAKE.as_bytes())
}

/// A slurmstepd that was built for SELinux gives a task its context only after the plugin's last hook.
pub fn gives_selinux_context() -> bool {
    std::fs::read("/sys/fs/selinux/enforce").is_ok_and(|mode| mode.starts_with(b"1"))
        && open("/proc/self/exe".as_ref()).is_some_and(|daemon| linked::calls(daemon, "setexeccon"))
}
