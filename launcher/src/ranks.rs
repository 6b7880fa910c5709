//! `launch -n N`: starting the ranks, and seeing to it that none of their processes outlives us.
//!
//! We fork a supervisor, which forks the ranks and is still there to end their families if we get SIGKILL. All stay in
//! our process group, so that the terminal's keys and job control work as for any command.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::{self, File};

use cpu_config::{Placement, Request};
use nix::errno::Errno;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::{self, ForkResult, Pid, alarm};

use crate::{FAILED, Result, exec};

const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
/// Tells the supervisor that we are gone.
const ORPHANED: Signal = Signal::SIGURG;
const PASSED_ON: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];

/// Our signal state as we found it, which each rank gets back.
struct Inherited {
    mask: SigSet,
    on_child: SigHandler,
}

extern "C" fn do_nothing(_: libc::c_int) {}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as libc::c_int, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// `grace` is the seconds between asking the ranks to end and killing them.
pub fn start(request: &Request, grace: u32) -> Result<i32> {
    let placement = exec::decide(request, || true)?;
    // Under nohup, a hangup is not our business either.
    let outside = ENDING.into_iter().chain(PASSED_ON).filter(|&signal| !is_ignored(signal));
    let awaited: SigSet = outside.chain([Signal::SIGCHLD, Signal::SIGALRM, ORPHANED]).collect();
    let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the handler does nothing. Without one, an ignored SIGCHLD would take the ranks' statuses with it.
    let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::Handler(do_nothing)) }?;
    let inherited = Inherited { mask, on_child };
    let outermost = unistd::getpid();
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return relay(child, &awaited);
    }
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true).and(nix::sys::prctl::set_pdeathsig(ORPHANED))?;
    if unistd::getppid() != outermost {
        return Ok(FAILED);
    }

    let mut family = Family { ranks: Vec::new(), status: 0, ending: false, grace, outermost };
    let parent = unistd::getpid();
    for rank in 0..request.ranks.unwrap_or(1) {
        // SAFETY: this process has one thread.
        match unsafe { unistd::fork() } {
            Ok(ForkResult::Parent { child }) => family.ranks.push(child),
            Ok(ForkResult::Child) => return become_rank(request, placement.as_deref(), rank, &inherited, parent),
            Err(error) => {
                log::error!("cannot start rank {rank}: {}", error.desc());
                family.end(FAILED, Some(Signal::SIGTERM));
                break;
            }
        }
    }
    family.supervise(&awaited)
}

/// Passes signals on to the supervisor, and ends as it does.
fn relay(supervisor: Pid, awaited: &SigSet) -> Result<i32> {
    let mut is_interrupted = false;
    let status = loop {
        match reap()? {
            Some((pid, status)) if pid == supervisor => break status,
            // A shell that execs us may leave us children of its own.
            Some(_) => continue,
            None => {}
        }
        match next_signal(awaited) {
            Ok((Signal::SIGCHLD, _)) | Err(Errno::EINTR) => {}
            Ok((signal, already_sent)) => {
                is_interrupted |= signal == Signal::SIGINT;
                Family::send(if already_sent { &[] } else { std::slice::from_ref(&supervisor) }, signal);
            }
            Err(error) => return Err(error.into()),
        }
    };
    // A shell goes on with its loop unless its child dies of the interrupt.
    if is_interrupted {
        SigSet::from(Signal::SIGINT).thread_unblock()?;
        signal::raise(Signal::SIGINT)?;
    }
    Ok(status)
}

fn become_rank(
    request: &Request,
    placement: Option<&Placement>,
    rank: usize,
    inherited: &Inherited,
    parent: Pid,
) -> Result<i32> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if unistd::getppid() != parent {
        return Ok(FAILED);
    }
    // SAFETY: a program starts with the default disposition or with SIG_IGN, and that is what goes back.
    unsafe { signal::signal(Signal::SIGCHLD, inherited.on_child) }?;
    inherited.mask.thread_set_mask()?;
    if rank > 0 {
        unistd::dup2_stdin(File::open("/dev/null")?)?;
    }
    exec::become_command(request, placement.map(|placement| (placement, rank)))
}

/// A child that has ended, with its status as a shell would give it. nix cannot name a real-time signal here.
fn reap() -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: it writes one int.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    let status = if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    Ok((pid != 0).then_some((Pid::from_raw(pid), status)))
}

/// The next signal, and whether the terminal has already sent it to the whole group.
fn next_signal(awaited: &SigSet) -> nix::Result<(Signal, bool)> {
    #[cfg(target_os = "linux")]
    // SAFETY: zeros are a valid `siginfo_t`, which the call fills in.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let signal = Signal::try_from(Errno::result(libc::sigwaitinfo(awaited.as_ref(), &mut info))?)?;
        Ok((signal, info.si_code == libc::SI_KERNEL && signal != Signal::SIGHUP))
    }
    #[cfg(not(target_os = "linux"))]
    Ok((awaited.wait()?, false))
}

struct Family {
    /// The ranks that still run.
    ranks: Vec<Pid>,
    /// The first failure.
    status: i32,
    ending: bool,
    grace: u32,
    /// The process that the user started.
    outermost: Pid,
}

impl Family {
    /// The ranks and all that they started. Orphans are adopted by us, so none is missed where there is a /proc.
    fn descendants(&self) -> Vec<Pid> {
        let mut children: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let parent = || {
                let pid = entry.file_name().to_str()?.parse().ok()?;
                let stat = fs::read(entry.path().join("stat")).ok()?;
                // The name in brackets can hold anything; the state and the parent follow it.
                let parent = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?)
                    .ok()?
                    .split_whitespace()
                    .nth(1)?
                    .parse()
                    .ok()?;
                Some((Pid::from_raw(parent), Pid::from_raw(pid)))
            };
            if let Some((parent, pid)) = parent() {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut found = children.remove(&unistd::getpid()).unwrap_or_else(|| self.ranks.clone());
        let mut next = 0;
        while let Some(&pid) = found.get(next) {
            found.extend(children.remove(&pid).unwrap_or_default());
            next += 1;
        }
        found
    }

    fn send(pids: &[Pid], signal: Signal) {
        for &pid in pids {
            // It may have ended meanwhile.
            let _ = signal::kill(pid, signal);
        }
    }

    fn end(&mut self, status: i32, signal: Option<Signal>) {
        if !std::mem::replace(&mut self.ending, true) {
            self.status = status;
            alarm::set(self.grace.max(1));
        }
        if self.grace == 0 {
            self.kill();
        } else if let Some(signal) = signal {
            Self::send(&self.descendants(), signal);
        }
    }

    /// Again every second, for what was forked meanwhile.
    fn kill(&self) {
        Self::send(&self.descendants(), Signal::SIGKILL);
        alarm::set(1);
    }

    fn supervise(mut self, awaited: &SigSet) -> Result<i32> {
        loop {
            match reap() {
                Ok(Some((pid, status))) => {
                    let Some(rank) = self.ranks.iter().position(|&rank| rank == pid) else { continue };
                    self.ranks.remove(rank);
                    if status != 0 && !self.ending {
                        self.end(status, Some(Signal::SIGTERM));
                    }
                    continue;
                }
                Ok(None) if self.ranks.is_empty() && self.descendants().is_empty() => return Ok(self.status),
                Ok(None) if self.ranks.is_empty() && !self.ending => self.end(0, Some(Signal::SIGTERM)),
                Ok(None) => {}
                Err(_) => return Ok(self.status),
            }
            match next_signal(awaited) {
                Ok((Signal::SIGCHLD, _)) | Err(Errno::EINTR) => {}
                Ok((Signal::SIGALRM, _)) if self.ending => self.kill(),
                Ok((ORPHANED, _)) if unistd::getppid() != self.outermost => {
                    self.grace = 0;
                    self.end(FAILED, None);
                }
                Ok((signal, _)) if !ENDING.contains(&signal) => Self::send(&self.ranks, signal),
                Ok((signal, already_sent)) => self.end(128 + signal as i32, (!already_sent).then_some(signal)),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
