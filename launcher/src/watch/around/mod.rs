//! Watching a command, which must run exactly as it would unwatched.
//!
//! This process stays the command's parent and does little: it passes on signals, reaps, and ends as the command did.
//! Two more children help it. The [`witness`] tells which signals the command has had already. The [`sampler`] reads
//! /proc and writes the report, so that nothing which goes wrong there can touch the job.
#![allow(unsafe_code)]

mod line;
mod relay;
mod sampler;
mod witness;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::time::Instant;

use line::{Line, Occasion};
use nix::sys::prctl;
use nix::unistd::{self, ForkResult, Pid};
use relay::Relay;
use witness::Witness;

use super::Settings;
use super::destination::descriptors;
use crate::Result;
use crate::run::exec;
use crate::signals::Signals;

pub fn run(command: &[OsString], settings: &Settings) -> Result<i32> {
    let signals = Signals::block_all()?;
    // Without it, orphans are followed only if they are seen before their parent ends.
    let _ = prctl::set_child_subreaper(true);
    let start = Instant::now();
    // SAFETY: this process has one thread.
    match unsafe { unistd::fork() } {
        Ok(ForkResult::Parent { child }) => supervise(child, start, Occasion::Command, settings),
        forked => {
            if let Err(error) = forked {
                log::warn!("running unwatched: cannot start a process: {}", error.desc());
                let _ = prctl::set_child_subreaper(false);
            }
            signals.restore()?;
            exec::execute(command)
        }
    }
}

/// For the option `watch`, which has forked the command already.
pub fn take_over(child: u32, is_script: bool, settings: &Settings) -> Result<i32> {
    Signals::block_all()?;
    supervise(
        Pid::from_raw(child as i32),
        Instant::now(),
        if is_script { Occasion::Script } else { Occasion::Task },
        settings,
    )
}

/// `command` is our child, and all our signals are blocked.
fn supervise(command: Pid, start: Instant, occasion: Occasion, settings: &Settings) -> Result<i32> {
    // The witness comes first, since until it is there a signal to the group reaches the command twice.
    let inherited = descriptors();
    let witness = Witness::start(&inherited).ok();
    let mut line = Line::open(command, start, occasion, settings, &inherited);
    release(&inherited);

    let (end, ending) = Relay::new(command, witness).run(|| line.iter_mut().for_each(Line::note_termination))?;
    line.into_iter().for_each(|line| line.finish(ending));
    end.imitate()
}

/// Closes the descriptors that the command has too, since our copies would keep open what it has closed.
fn release(inherited: &[RawFd]) {
    let null = File::options().read(true).write(true).open("/dev/null");
    for &descriptor in inherited {
        // SAFETY: nothing in this process owns these. The standard three stay taken, so that no message goes astray.
        unsafe {
            match &null {
                Ok(null) if descriptor <= 2 => libc::dup2(null.as_raw_fd(), descriptor),
                _ => libc::close(descriptor),
            }
        };
    }
    // Where it has itself become one of the three, it stays.
    let _ = null.map(|null| (null.as_raw_fd() <= 2).then(|| null.into_raw_fd()));
}

/// Runs `work` in a child, which has our signals blocked too and none of the `inherited` descriptors.
fn helper(inherited: &[RawFd], work: impl FnOnce()) -> nix::Result<Pid> {
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok(child);
    }
    release(inherited);
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    // SAFETY: it takes a number. The child must not return into its parent's work.
    unsafe { libc::_exit(0) }
}
