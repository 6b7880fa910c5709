//! The watcher that slurmstepd starts for a step. It runs outside the job's limits and with slurmd's variables. All that
//! it learns of the job comes from the tasks, as data.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cpu_config::host::Host;
use cpu_config::host::files::Files;
use cpu_config::host::stat::{ProcessStat, TICK_MS, uptime_ms};
use cpu_config::sys::socket;
use cpu_config::watched::message::{StepMessage, TaskStart};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stderr, dup2_stdout};

use super::Settings;
use super::destination::Destination;
use super::sampler::{self, SamplerConfig, exists};
use crate::Result;
use crate::process::user::become_user;
use crate::process::{helper, meeting, rendezvous};

const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// `words` are those that follow [`STEP_WATCHER`](cpu_config::watched::message::STEP_WATCHER).
pub fn run(words: &[OsString]) -> Result<i32> {
    let numbers: Option<Vec<u32>> = words.iter().map(|word| word.to_str()?.parse().ok()).collect();
    let Some([stepd, tasks, user, groups @ ..]) = numbers.as_deref() else {
        return Err("only the plugin starts launch in this way".into());
    };
    become_user(*user, groups)?;
    SigSet::all().thread_block()?;

    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some((pid, task)) = first_task(&listener, *stepd)? else { return Ok(0) };
    let settings = Settings::of_option(task.places.clone());
    // On a file system that hangs, even a look at a path would hang.
    let names_descriptor = settings.output.as_ref().is_some_and(|path| path.starts_with("/dev"));
    let mut destination = Destination::new(&settings, names_descriptor);
    helper::release(&[0, 1, 2]);

    let config = SamplerConfig {
        host: Host::live(task.variables.iter().cloned().collect()),
        listener: Some(listener),
        clients: *tasks as usize,
        is_whole: task.script.is_some(),
        start: own_start(),
        settings: &settings,
    };
    sampler::serve(config, sampler::FirstClient::Task { stepd: *stepd, pid, task }, &mut destination);
    Ok(0)
}

/// Waits for the first task to start, and takes over its standard output and error. `None` if the step ends without one.
fn first_task(listener: &UnixListener, stepd: u32) -> Result<Option<(u32, Box<TaskStart>)>> {
    while exists(stepd) {
        let _ = poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 1000_u16);
        let Some((stream, pid)) = rendezvous::next_client(listener)? else { continue };
        stream.set_read_timeout(Some(MESSAGE_TIMEOUT))?;
        let streams = socket::peek_descriptors(&stream);
        let Ok(StepMessage::Start(task)) = meeting::receive(&stream, MESSAGE_TIMEOUT) else { continue };
        if let Some([output, errors]) = streams {
            dup2_stdout(output).and_then(|()| dup2_stderr(errors))?;
        }
        return Ok(Some((pid, task)));
    }
    Ok(None)
}

/// The tasks do not wait for us to load. So the watching counts from the tick in which this process was made.
fn own_start() -> Instant {
    let age_ms = || uptime_ms(&Files::under("/"))?.checked_sub(ProcessStat::of(std::process::id())?.started_ms);
    Instant::now() - Duration::from_millis(age_ms().unwrap_or(0) + TICK_MS)
}
