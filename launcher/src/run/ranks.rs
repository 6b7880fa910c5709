//! `launch -n N`: starting the ranks, and seeing to it that none of their processes outlives us.
//!
//! We fork a second supervisor, which forks the ranks and is still there to end their families if we get SIGKILL. All stay
//! in our process group, so that the terminal's keys and job control work as for any command.

use std::fs::File;
use std::time::Duration;

use cpu_config::Request;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

use super::exec;
use crate::process::signals::End;
use crate::process::supervisor::{Event, Supervisor};
use crate::{FAILED, Result};

/// `grace` is the seconds between asking the ranks to end and killing them.
pub fn start(request: &Request, grace: u32) -> Result<i32> {
    let placement = exec::decide(request, || true)?;
    let (mut outer, outermost) = (Supervisor::new(SigSet::all())?, unistd::getpid());
    if !outer.fork()? {
        outer.start_witness();
        // A shell goes on with its loop unless its child dies of the interrupt.
        let mut was_interrupted = false;
        let end = outer.relay(|signal| was_interrupted |= signal.number == libc::SIGINT && signal.is_ending());
        outer.dismiss_witness();
        return if was_interrupted { End::Signal(libc::SIGINT) } else { end }.end_likewise();
    }
    let (mut inner, parent) = (Supervisor::new(SigSet::all())?, unistd::getpid());
    // This signal only wakes us.
    if !follow(outermost, Signal::SIGCHLD)? {
        return Ok(FAILED);
    }
    let (grace, mut status) = (Duration::from_secs(grace.into()), None);
    for rank in 0..request.ranks.unwrap_or(1) {
        match inner.fork() {
            Ok(false) => {}
            Ok(true) if !follow(parent, Signal::SIGKILL)? => return Ok(FAILED),
            Ok(true) => {
                if rank > 0 {
                    unistd::dup2_stdin(File::open("/dev/null")?)?;
                }
                return exec::become_command(request, placement.as_deref().map(|placement| (placement, rank)));
            }
            Err(error) => {
                log::error!("cannot start rank {rank}: {}", error.desc());
                status = Some(FAILED);
                inner.end_family(libc::SIGTERM.into(), grace);
                break;
            }
        }
    }
    inner.start_witness();
    while inner.has_family() {
        match inner.next(Duration::MAX) {
            _ if unistd::getppid() != outermost => inner.end_family(libc::SIGKILL.into(), Duration::ZERO),
            Event::Ended(end) if status.is_none() && (end.status() != 0 || inner.children.is_empty()) => {
                status = Some(end.status());
                inner.end_family(libc::SIGTERM.into(), grace);
            }
            Event::Signal(signal) if signal.is_ending() => {
                status.get_or_insert(128 + signal.number);
                inner.end_family(signal, grace);
            }
            Event::Signal(signal) => inner.pass_on(signal),
            Event::Ended(_) | Event::Nothing => {}
        }
    }
    inner.dismiss_witness();
    if let Some(placement) = &placement {
        placement.wait_for_mps_daemons();
    }
    Ok(status.unwrap_or(0))
}

/// Has this process sent `signal` when its `parent` ends. False if that has happened already.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn follow(parent: Pid, signal: Signal) -> Result<bool> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(signal)?;
    Ok(unistd::getppid() == parent)
}
