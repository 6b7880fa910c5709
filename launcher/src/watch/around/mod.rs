//! Watching a command, which must run exactly as it would unwatched.
//!
//! This process stays the command's parent and does little: it passes on signals, reaps, and ends as the command did.
//! A child of its own, the [`sampler`](super::sampler), reads /proc and writes the report, so that nothing which goes
//! wrong there can touch the job.

mod connection;

use std::ffi::OsString;
use std::time::Instant;

use connection::{Connection, Occasion};
use cpu_config::watched::Ending;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::Settings;
use crate::Result;
use crate::process::helper;
use crate::process::supervisor::Supervisor;
use crate::run::exec;

pub fn run(command: &[OsString], settings: &Settings) -> Result<i32> {
    let (mut supervisor, start) = (Supervisor::new(SigSet::all())?, Instant::now());
    match supervisor.fork() {
        Ok(false) => return supervise(supervisor, start, Occasion::Command, settings),
        Ok(true) => {}
        Err(error) => {
            log::warn!("running unwatched: cannot start a process: {}", error.desc());
            let _ = nix::sys::prctl::set_child_subreaper(false);
            supervisor.signals.restore()?;
        }
    }
    exec::execute(command)
}

/// For the option `watch`, whose task is running already.
pub fn take_over(task: u32, settings: &Settings) -> Result<i32> {
    let mut supervisor = Supervisor::new(SigSet::all())?;
    supervisor.children.push(Pid::from_raw(task as i32));
    supervise(supervisor, Instant::now(), Occasion::Task, settings)
}

fn supervise(mut supervisor: Supervisor, start: Instant, occasion: Occasion, settings: &Settings) -> Result<i32> {
    let inherited = helper::descriptors();
    supervisor.start_witness();
    let mut connection = Connection::open(supervisor.children[0], start, occasion, settings, &inherited);
    helper::release(&inherited);

    let end = supervisor.relay(|signal| {
        if let Some(connection) = &mut connection {
            connection.note(signal);
        }
    });
    supervisor.dismiss_witness();
    if let Some(connection) = connection {
        let (reaped, largest_kib) = (supervisor.reaped_cpu_time, supervisor.largest_reaped_kib);
        let own_kib = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64);
        let (status, reaped_ms) = (end.status(), reaped.as_millis() as u64);
        connection.finish(Ending { status, reaped_ms, largest_kib, own_kib });
    }
    end.end_likewise()
}
