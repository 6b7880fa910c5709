//! Doing work in another process: a child that the caller waits for only so long, or one that outlives the caller.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

use super::Child;

const LONGEST_ANSWER: usize = 1 << 20;
/// A child that only lacks a CPU is waited for this long. Every child ends by itself then.
const LIFETIME: Duration = Duration::from_secs(10);

/// What `work` returns, unless it cannot be started, or is asleep when `timeout` has passed.
pub fn in_child(child: Child, timeout: Duration, work: impl FnOnce() -> Vec<u8>) -> Option<Vec<u8>> {
    let (ours, theirs) = UnixStream::pair().ok()?;
    // SAFETY: the child takes no lock that another thread may hold, apart from malloc's, which fork hands over.
    let ForkResult::Parent { child: pid } = unsafe { unistd::fork() }.ok()? else {
        let _ = catch_unwind(AssertUnwindSafe(|| answer(child, &theirs, work)));
        exit();
    };
    drop(theirs);
    let bytes = receive(&ours, timeout);
    // The socket ends only when the child exits, so this wait is short.
    let _ = waitpid(pid, if bytes.is_some() { None } else { Some(WaitPidFlag::WNOHANG) });
    bytes
}

/// The child sends its process id before it does anything that may hang, and then its answer.
fn receive(mut socket: &UnixStream, timeout: Duration) -> Option<Vec<u8>> {
    let (start, mut pid, mut bytes) = (Instant::now(), [0; 4], Vec::new());
    socket.set_read_timeout(Some(LIFETIME)).and_then(|()| socket.read_exact(&mut pid)).ok()?;
    socket.set_read_timeout(Some(timeout)).ok()?;
    let is_only_slow = || start.elapsed() < LIFETIME && is_runnable(u32::from_ne_bytes(pid));
    loop {
        match socket.take((LONGEST_ANSWER - bytes.len()) as u64).read_to_end(&mut bytes) {
            Ok(_) => return (bytes.len() < LONGEST_ANSWER).then_some(bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock && is_only_slow() => {}
            Err(_) => return None,
        }
    }
}

fn is_runnable(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("State:\tR"))
}

fn answer(child: Child, mut socket: &UnixStream, work: impl FnOnce() -> Vec<u8>) -> nix::Result<()> {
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
    unistd::alarm::set(LIFETIME.as_secs() as u32);
    close_all_but(|descriptor| descriptor == socket.as_raw_fd());
    let _ = socket.write_all(&std::process::id().to_ne_bytes()).and_then(|()| socket.write_all(&work()));
    Ok(())
}

/// Runs `work` in a process of this `name`, which has a session of its own, adopts its orphans and has no descriptor of
/// ours but `kept`. Its parent is a second such process, which runs `rescue` if the first is killed.
pub fn detach(name: &CStr, kept: &File, work: impl FnOnce(), rescue: impl FnOnce()) -> io::Result<()> {
    // SAFETY: the child takes no lock that another thread may hold, apart from malloc's, which fork hands over.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
        let _ = catch_unwind(AssertUnwindSafe(|| leave_caller(name, kept).and_then(|()| stand_by(work, rescue))));
        exit();
    };
    let _ = waitpid(child, None);
    Ok(())
}

fn leave_caller(name: &CStr, kept: &File) -> io::Result<()> {
    use Signal::{SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    drop_root()?;
    unistd::setsid()?;
    nix::sys::prctl::set_name(name)?;
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the only handler does nothing.
    unsafe {
        // Slurm sends a signal that is meant for the tasks to every process of their step.
        for meant_for_tasks in [SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGUSR1, SIGUSR2] {
            signal::signal(meant_for_tasks, SigHandler::SigIgn)?;
        }
        // A program that we start would go on ignoring this one, and may need it to end its own children.
        signal::signal(SIGTERM, SigHandler::Handler(do_nothing))?;
        signal::signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
    }
    SigSet::empty().thread_set_mask()?;
    close_all_but(|descriptor| descriptor == kept.as_raw_fd());
    // Files that are opened later must not become the standard descriptors.
    while File::options().read(true).write(true).open("/dev/null")?.into_raw_fd() < 2 {}
    // SAFETY: this process has one thread.
    if unsafe { unistd::fork() }?.is_parent() {
        exit();
    }
    Ok(())
}

fn stand_by(work: impl FnOnce(), rescue: impl FnOnce()) -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    // SAFETY: this process has one thread.
    match unsafe { unistd::fork() }? {
        ForkResult::Child => {
            nix::sys::prctl::set_child_subreaper(true)?;
            work();
        }
        ForkResult::Parent { child } if waitpid(child, None)? != WaitStatus::Exited(child, 0) => rescue(),
        ForkResult::Parent { .. } => {}
    }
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
pub(super) fn close_all_but(is_kept: impl Fn(RawFd) -> bool) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| !is_kept(descriptor)) {
        // SAFETY: the child never returns to the code that owns these.
        unsafe { libc::close(descriptor) };
    }
}

pub(super) fn exit() -> ! {
    // SAFETY: it takes a number, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}
