//! Starting a watcher: above this process for the wrapper, and apart from it for slurmstepd.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::errno::Errno;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult};

use super::{child, socket};

/// Forks, and returns in the child once the parent has become `program`, with the child's id as one more argument. The
/// parent is a subreaper, with every signal blocked. If that fails, the caller goes on as the one process that it was.
/// The caller must have one thread.
pub fn become_child_of(program: &mut Command) -> io::Result<()> {
    // The exec closes it.
    let (mut has_become, open_until_then) = io::pipe()?;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the caller has one thread.
    let result = match unsafe { unistd::fork() } {
        Ok(ForkResult::Child) => {
            drop(open_until_then);
            has_become.read_to_end(&mut Vec::new()).map(drop)
        }
        Ok(ForkResult::Parent { child }) => {
            let _ = nix::sys::prctl::set_child_subreaper(true);
            // SAFETY: the default runs no code of ours. Were the signal ignored, the child's status would be lost.
            let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) };
            let error = program.arg(child.to_string()).exec();
            let _ = signal::kill(child, Signal::SIGKILL).and_then(|()| waitpid(child, None));
            let _ = nix::sys::prctl::set_child_subreaper(false);
            // SAFETY: it puts back what was there.
            let _ = on_child.and_then(|handler| unsafe { signal::signal(Signal::SIGCHLD, handler) });
            Err(error)
        }
        Err(error) => Err(error.into()),
    };
    mask.thread_set_mask()?;
    result
}

/// Starts `program` as a process that Slurm neither signals nor waits for: it is no descendant of ours, has a session
/// of its own, and joins the cgroups of these `cgroup.procs` files.
///
/// The program's standard input listens on the socket `name` in the name of `user`, by the time that this returns.
pub fn start_daemon(program: &mut Command, name: &str, user: u32, cgroups: &[PathBuf]) {
    // SAFETY: the child takes no lock that another thread may hold, apart from malloc's, which fork hands over.
    match unsafe { unistd::fork() } {
        Ok(ForkResult::Child) => {
            let _ = catch_unwind(AssertUnwindSafe(|| spawn_listening(program, name, user, cgroups)));
            child::exit();
        }
        Ok(ForkResult::Parent { child }) => while waitpid(child, None) == Err(Errno::EINTR) {},
        Err(_) => {}
    }
}

fn spawn_listening(program: &mut Command, name: &str, user: u32, cgroups: &[PathBuf]) -> io::Result<()> {
    child::close_all_but(|descriptor| descriptor <= 2);
    unistd::setsid()?;
    for processes in cgroups {
        std::fs::write(processes, "0")?;
    }
    // slurmstepd is exempt from the kernel's kills for want of memory, and a user's process must not be.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    let daemons = unistd::geteuid();
    unistd::seteuid(user.into())?;
    let listener = socket::listen(name)?;
    unistd::seteuid(daemons)?;
    program.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}
