//! Standing beside a task of the plugin. slurmstepd reaps the task, and calls to say how it has ended.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cpu_config::host::files::Files;
use cpu_config::host::stat::{ProcessStat, TICK_MS, uptime_ms};
use cpu_config::watched::Ending;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::line::{Line, Occasion};
use crate::Result;
use crate::process::helper;
use crate::process::rendezvous::clients;
use crate::process::signals::Signals;
use crate::watch::Settings;

/// A task's epilog runs before the call. Under `srun --wait-for-children` none comes until we have ended.
const PATIENCE: Duration = Duration::from_secs(10);

/// The task does not wait for us to load. So the watching counts from the tick in which this process was made.
fn own_start() -> Instant {
    let age_ms = || uptime_ms(&Files::under("/"))?.checked_sub(ProcessStat::of(std::process::id())?.started_ms);
    Instant::now() - Duration::from_millis(age_ms().unwrap_or(0) + TICK_MS)
}

pub fn run(task: Pid, occasion: Occasion, settings: &Settings) -> Result<i32> {
    let (signals, inherited) = (Signals::block(SigSet::all())?, helper::descriptors());
    let Some(mut line) = Line::open(task, own_start(), occasion, settings, &inherited) else { return Ok(0) };
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    helper::release(&inherited);

    let mut last_seen = Instant::now();
    while last_seen.elapsed() < PATIENCE {
        let _ = poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 1000_u16);
        std::iter::from_fn(|| signals.next(Duration::ZERO)).for_each(|signal| line.note(signal));
        // slurmstepd waits for its calls to end.
        let calls = clients(&listener)?;
        let said = |(call, _): &(_, u32)| serde_json::from_reader::<_, Ending>(BufReader::new(call)).ok();
        if let Some(ending) = calls.first().and_then(said) {
            line.finish(ending);
            break;
        }
        if ProcessStat::of(task.as_raw() as u32).is_some() {
            last_seen = Instant::now();
        }
    }
    Ok(0)
}
