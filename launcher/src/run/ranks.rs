//! `launch -n N`: starting the ranks, and seeing to it that none of their processes outlives us.
//!
//! We fork a supervisor, which forks the ranks and is still there to end their families if we get SIGKILL. All stay in
//! our process group, so that the terminal's keys and job control work as for any command.
#![allow(unsafe_code)]

use std::fs::File;

use cpu_config::{Placement, Request};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::{self, ForkResult, Pid, alarm};

use super::exec;
use crate::descendants::descendants;
use crate::signals::{ENDING, End, Signals, reap, send};
use crate::{FAILED, Result};

/// Tells the supervisor that we are gone.
const ORPHANED: Signal = Signal::SIGURG;

/// `grace` is the seconds between asking the ranks to end and killing them.
pub fn start(request: &Request, grace: u32) -> Result<i32> {
    let placement = exec::decide(request, || true)?;
    let signals = Signals::block(&[ORPHANED])?;
    let outermost = unistd::getpid();
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        // A shell goes on with its loop unless its child dies of the interrupt.
        let (end, was_interrupted) = signals.relay(child)?;
        return if was_interrupted { End::Signal(Signal::SIGINT as i32) } else { end }.imitate();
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
            Ok(ForkResult::Child) => return become_rank(request, placement.as_deref(), rank, &signals, parent),
            Err(error) => {
                log::error!("cannot start rank {rank}: {}", error.desc());
                family.end(FAILED, Some(Signal::SIGTERM));
                break;
            }
        }
    }
    family.supervise(&signals)
}

fn become_rank(
    request: &Request,
    placement: Option<&Placement>,
    rank: usize,
    signals: &Signals,
    parent: Pid,
) -> Result<i32> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if unistd::getppid() != parent {
        return Ok(FAILED);
    }
    signals.restore()?;
    if rank > 0 {
        unistd::dup2_stdin(File::open("/dev/null")?)?;
    }
    exec::become_command(request, placement.map(|placement| (placement, rank)))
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
        descendants(&[]).filter(|found| !found.is_empty()).unwrap_or_else(|| self.ranks.clone())
    }

    fn end(&mut self, status: i32, signal: Option<Signal>) {
        if !std::mem::replace(&mut self.ending, true) {
            self.status = status;
            alarm::set(self.grace.max(1));
        }
        if self.grace == 0 {
            self.kill();
        } else if let Some(signal) = signal {
            send(&self.descendants(), signal);
        }
    }

    /// Again every second, for what was forked meanwhile.
    fn kill(&self) {
        send(&self.descendants(), Signal::SIGKILL);
        alarm::set(1);
    }

    fn supervise(mut self, signals: &Signals) -> Result<i32> {
        loop {
            match reap() {
                Ok(Some((pid, end))) => {
                    let status = end.status();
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
            match signals.next() {
                Ok((Signal::SIGCHLD, _)) | Err(Errno::EINTR) => {}
                Ok((Signal::SIGALRM, _)) if self.ending => self.kill(),
                Ok((ORPHANED, _)) if unistd::getppid() != self.outermost => {
                    self.grace = 0;
                    self.end(FAILED, None);
                }
                Ok((signal, _)) if !ENDING.contains(&signal) => send(&self.ranks, signal),
                Ok((signal, already_sent)) => self.end(128 + signal as i32, (!already_sent).then_some(signal)),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
