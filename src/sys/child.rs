//! Doing work that may hang in a child process, which the caller waits for only so long.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{self, ForkResult};

use super::Child;

const LONGEST_ANSWER: u64 = 1 << 20;

/// What `work` returns, unless it takes longer than `seconds` or cannot be started. The child then ends by itself.
pub fn in_child(child: Child, seconds: u32, work: impl FnOnce() -> Vec<u8>) -> Option<Vec<u8>> {
    let (ours, theirs) = UnixStream::pair().ok()?;
    ours.set_read_timeout(Some(Duration::from_secs(seconds.into()))).ok()?;
    // SAFETY: the child takes no lock that another thread may hold, apart from malloc's, which fork hands over.
    let ForkResult::Parent { child: pid } = unsafe { unistd::fork() }.ok()? else {
        let _ = catch_unwind(AssertUnwindSafe(|| answer(child, seconds, &theirs, work)));
        exit();
    };
    drop(theirs);
    let mut bytes = Vec::new();
    let has_ended =
        ours.take(LONGEST_ANSWER).read_to_end(&mut bytes).is_ok_and(|length| (length as u64) < LONGEST_ANSWER);
    // The socket ends only when the child exits, so this wait is short.
    let _ = waitpid(pid, if has_ended { None } else { Some(WaitPidFlag::WNOHANG) });
    (has_ended && !bytes.is_empty()).then_some(bytes)
}

fn answer(child: Child, seconds: u32, mut socket: &UnixStream, work: impl FnOnce() -> Vec<u8>) -> nix::Result<()> {
    if child == Child::WithoutRoot {
        // Slurm drains a node where a child of slurmstepd hangs, but does not wait for a grandchild.
        // SAFETY: this process has one thread.
        if unsafe { unistd::fork() }?.is_parent() {
            exit();
        }
        drop_root()?;
    }
    // SAFETY: the default runs no code of ours.
    unsafe { signal::signal(Signal::SIGALRM, SigHandler::SigDfl) }?;
    SigSet::from(Signal::SIGALRM).thread_unblock()?;
    unistd::alarm::set(seconds);
    close_all_but(socket.as_raw_fd());
    let _ = socket.write_all(&work());
    Ok(())
}

/// Makes the effective ids the only ones. The process is a copy of a root daemon, so its user must not trace it.
fn drop_root() -> nix::Result<()> {
    let (user, group) = (unistd::geteuid(), unistd::getegid());
    nix::sys::prctl::set_dumpable(false)?;
    unistd::setresgid(group, group, group)?;
    unistd::setresuid(user, user, user)
}

/// A child that hangs must not keep the task's output or the daemon's sockets open.
fn close_all_but(kept: RawFd) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| descriptor != kept) {
        // SAFETY: the child never returns to the code that owns these.
        unsafe { libc::close(descriptor) };
    }
}

fn exit() -> ! {
    // SAFETY: it takes a number, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}
