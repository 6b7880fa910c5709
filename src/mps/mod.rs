//! The option `mps`: a private control daemon of NVIDIA's Multi-Process Service for each GPU that ranks share.
//!
//! All of this runs in a rank's own process, with only the user's ids. The ranks of a GPU meet in a [`Folder`]. The first
//! one there starts the *keeper*, which runs the daemon for as long as that has clients, and then removes the folder.
#![forbid(unsafe_code)]

mod control;
mod folder;
mod keeper;

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use control::Control;
use folder::{Folder, Launch};
use keeper::Keeper;

use crate::decide::Decision;
use crate::env::{MpsDaemon, RankView, without_mps};
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::host::stat::ProcessStat;
use crate::job::gpus::{MPS_PIPES, is_mig_slice};
use crate::job::{Entry, Task};
use crate::launchers::{Identity, slurm};
use crate::options::Mps;
use crate::programs::launch::gives_selinux_context;
use crate::wording::quoted;

const KEEPER_NAME: &CStr = c"cpu-config-mps";
/// Where CUDA looks for a daemon unless a variable names another folder.
const DEFAULT_PIPES: &str = "/tmp/nvidia-mps";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

/// A keeper and its descendants are not ranks, and must outlast the ranks.
pub fn is_keeper(process: &ProcessStat) -> bool {
    process.name.as_bytes() == KEEPER_NAME.to_bytes()
}

/// Why a rank has to do without MPS.
enum Failure {
    /// Every rank on the node meets this failure.
    Common(String),
    /// Only the ranks of one daemon meet this failure. The flag is set for the first rank of the launch that meets such
    /// a failure.
    OfDaemon(String, bool),
}

/// Makes the calling process a client, if `rank` is to be one of our daemons, and returns the folder of its pipes.
/// `speaks` says whether this rank is the one to mention a failure that all the ranks have.
pub fn join(
    decision: &Decision,
    identity: &Identity,
    task: &Task,
    speaks: impl FnOnce() -> bool,
) -> Result<Option<PathBuf>> {
    let options = decision.options();
    // A rank that was placed before has tried already.
    if options.mps == Mps::Off || identity.placed && !options.is_new("mps") {
        return Ok(None);
    }
    let (reason, is_news) = match try_to_join(decision, identity, task) {
        Ok(folder) => return Ok(folder),
        Err(Failure::Common(reason) | Failure::OfDaemon(reason, _)) if options.strict => {
            return Err(Error::option("mps", format!("cannot use MPS: {reason}")));
        }
        Err(Failure::Common(reason)) => (reason, speaks()),
        Err(Failure::OfDaemon(reason, is_first)) => (reason, is_first),
    };
    if is_news && !options.quiet {
        log::warn!("{}", without_mps(&reason));
    }
    Ok(None)
}

fn try_to_join(decision: &Decision, identity: &Identity, task: &Task) -> Result<Option<PathBuf>, Failure> {
    let environ = &task.inherited.users;
    let control = Control::find(environ);
    if identity.rank == 0 {
        folder::remove_abandoned(control.as_ref());
    }
    let Some(view) = decision.view(identity.rank, task) else { return Ok(None) };
    let own = view.mps_daemon();
    if let Some(MpsDaemon::Impossible(reason)) = own {
        // The notes of the plan have this reason, unless an outer placement has printed those.
        return Err(Failure::OfDaemon(reason, identity.placed && identity.rank == 0));
    }
    // The rank that speaks for the node may have a GPU to itself.
    let mut all = decision.job().ranks().filter_map(|rank| decision.view(rank, task)?.mps_daemon());
    if all.all(|daemon| matches!(daemon, MpsDaemon::Impossible(_))) {
        return Ok(None);
    }
    if has_daemon(environ) {
        return Ok(None);
    }
    if let Some(pipes) = environ.get(MPS_PIPES) {
        return Err(Failure::Common(format!(
            "no daemon answers in {}, which {MPS_PIPES} names; start one there, or unset that variable",
            quoted(&pipes)
        )));
    }
    let Some(control) = control else {
        let advice = "it comes with NVIDIA's driver, so add its folder to PATH or ask the site to install it";
        return Err(Failure::Common(format!("{} is not on PATH; {advice}", control::PROGRAM)));
    };
    if gives_selinux_context() {
        let reason = "the daemon would run outside the job's SELinux context; give the option to launch instead";
        return Err(Failure::Common(reason.into()));
    }
    let Some(MpsDaemon::Private(gpu)) = own else { return Ok(None) };
    let folder = launch_of(decision, identity, environ, &control).folder(&name_of(gpu));
    match become_client(view, gpu, &folder, &control) {
        Ok(()) => Ok(Some(folder.path().to_owned())),
        Err(reason) => Err(Failure::OfDaemon(reason, folder.claim_note())),
    }
}

/// Whether CUDA would find a daemon in a process with these variables.
pub fn has_daemon(environ: &Environ) -> bool {
    let pipes = Path::new(environ.raw(MPS_PIPES).filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PIPES.as_ref()));
    match Control::find(environ) {
        _ if !pipes.is_dir() => false,
        Some(control) => control.answers(pipes, ANSWER_TIMEOUT),
        // A container may have the daemon's folder without its program.
        None => pipes.join(control::PID_FILE).exists(),
    }
}

/// Under a device cgroup, ranks have the same word for different GPUs.
fn name_of(entry: &Entry) -> String {
    match entry.gpu {
        Some(gpu) if !is_mig_slice(&entry.word) => gpu.to_string(),
        _ => format!("entry {}", entry.word),
    }
}

/// A daemon serves only ranks that are killed together, since it is killed along with the rank that has started it.
fn launch_of(decision: &Decision, identity: &Identity, environ: &Environ, control: &Control) -> Launch {
    // The tasks of a farm have no launcher in common.
    let group = if decision.job().is_farm {
        std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
    } else {
        identity.group.clone()
    };
    let pids = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    Launch::new(&format!("{group} {} {pids:?} {:?}", slurm::unique_step_name(environ), control.path()))
}

/// Returns once the daemon answers. The ranks take turns here, so only one of them waits for a daemon that hangs.
fn become_client(view: RankView<'_>, gpu: &Entry, folder: &Folder, control: &Control) -> Result<(), String> {
    let unusable = |error: std::io::Error| {
        format!(
            "cannot use the folder {}: {error}; it must be yours alone, in a /tmp with room",
            folder.path().display()
        )
    };
    let _lock = folder.enter(control).map_err(unusable)?;
    folder.add_client(std::process::id()).map_err(unusable)?;
    if !folder.is_kept() {
        let keeper = Keeper::new(view, gpu, folder, control);
        keeper.start().map_err(|error| format!("cannot start the daemon: {error}"))?;
    }
    let answered = wait_for_answer(folder, control);
    match &answered {
        Ok(()) => folder.mark_as_ready(),
        // Once its last real client has gone, the next task of a farm starts a new daemon.
        Err(_) if folder.was_ready() => folder.remove_client(std::process::id()),
        Err(_) => {}
    }
    answered
}

fn wait_for_answer(folder: &Folder, control: &Control) -> Result<(), String> {
    let deadline = Instant::now() + ANSWER_TIMEOUT;
    loop {
        if let Some(reason) = folder.failure() {
            return Err(reason);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() || !folder.is_kept() {
            let (program, seconds) = (control::PROGRAM, ANSWER_TIMEOUT.as_secs());
            return Err(folder.fail(format!("{program} did not answer within {seconds} s; {}", control::ADVICE)));
        }
        if control.answers(folder.path(), left) {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
}

/// For the process that has started all the ranks and seen them end: waits until their daemons have gone too.
pub fn wait_for_daemons(decision: &Decision, identity: &Identity, environ: &Environ) {
    if decision.options().mps == Mps::Off {
        return;
    }
    let Some(control) = Control::find(environ) else { return };
    let launch = launch_of(decision, identity, environ, &control);
    wait_until(ANSWER_TIMEOUT, || !launch.has_keepers());
}

fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let (deadline, mut pause) = (Instant::now() + timeout, Duration::from_millis(1));
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(pause);
        pause = PAUSE.min(pause * 2);
    }
    true
}
