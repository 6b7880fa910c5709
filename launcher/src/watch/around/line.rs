//! The parent's line to the sampler. It sends a [`Reaper`] as a line of JSON when the command starts, and again when
//! that has ended. The sampler hangs up once it has no more need of the parent.
//!
//! Under the option `watch`, one sampler serves a whole job or launch on its node. The first parent to arrive starts it,
//! and the others find it on an abstract Unix socket.

use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use cpu_config::launchers::{Identity, Nesting};
use cpu_config::sys::socket;
use cpu_config::watched::{Ending, patience};
use cpu_config_monitor::live::this_host;
use cpu_config_monitor::sample::Reaper;
use cpu_config_monitor::slurm;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{self, Signal};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getppid};

use super::sampler::{self, Duty};
use crate::Result;
use crate::process::helper;
use crate::process::rendezvous::Rendezvous;
use crate::process::signals::Received;
use crate::watch::Settings;
use crate::watch::destination::Destination;

/// Who has asked for the watching.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Command,
    /// The option `watch`, for a task or for a batch script.
    Task,
    Script,
}

pub struct Line {
    stream: UnixStream,
    reaper: Reaper,
    patience: Duration,
    /// The sampler, if it ends when we do.
    own: Option<Pid>,
}

enum Arrangement {
    Join(UnixStream),
    /// Start a sampler, which so many parents are expected to join.
    Host(Option<UnixListener>, usize),
}

fn arrange(occasion: Occasion, settings: &Settings) -> Arrangement {
    if occasion == Occasion::Command {
        return Arrangement::Host(None, 1);
    }
    let host = this_host();
    let job = slurm::job_on_node(&host.environ);
    let identity = Identity::find(&host, &Nesting::read(&host.environ), None, None).ok();
    let launch = identity.filter(|identity| identity.size > 1).map(|identity| (identity.group, identity.size));
    let of_job = job.as_ref().map(|job| Rendezvous::new("watch", job));
    if occasion == Occasion::Script {
        return Arrangement::Host(of_job.and_then(|of_job| of_job.host().ok()), 1);
    }
    if let Some(stream) = of_job.filter(|_| settings.is_silent).and_then(|of_job| of_job.hosts().next()) {
        return Arrangement::Join(stream);
    }
    let Some((launch, ranks)) = launch else { return Arrangement::Host(None, 1) };
    // Only those whose reports would go to the same place share a sampler.
    let of_launch = Rendezvous::new("watch", &format!("{job:?} {launch} {:?} {}", settings.output, settings.is_silent));
    // A socket has its name a moment before it listens.
    for pause_ms in [1, 4, 15, 30, 0] {
        if let Some(stream) = of_launch.hosts().next() {
            return Arrangement::Join(stream);
        }
        if let Some(listener) = of_launch.host_if_first() {
            return Arrangement::Host(Some(listener), ranks);
        }
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
    // A stranger holds the name, and so can only keep the ranks from sharing one report.
    Arrangement::Host(None, 1)
}

impl Line {
    /// `None` if the command runs unwatched.
    pub fn open(
        command: Pid,
        start: Instant,
        occasion: Occasion,
        settings: &Settings,
        inherited: &[RawFd],
    ) -> Option<Self> {
        let mut destination = Destination::new(settings);
        let earlier = getrusage(UsageWho::RUSAGE_CHILDREN)
            .map_or(0, |usage| (usage.user_time() + usage.system_time()).num_milliseconds());
        let (command, is_script) = (command.as_raw() as u32, occasion == Occasion::Script);
        let reaper = Reaper { command, earlier_ms: earlier as u64, is_script, ..Reaper::default() };
        // We give up on the report just before slurmstepd gives up on us.
        let patience = patience(occasion != Occasion::Task) - Duration::from_millis(100);
        let mut open = || -> Result<Self> {
            let (stream, own) = match arrange(occasion, settings) {
                Arrangement::Join(stream) => (stream, None),
                Arrangement::Host(listener, parents) => {
                    let (stream, far_end) = UnixStream::pair()?;
                    let duty = Duty { first: far_end, listener, parents, patience, start, settings };
                    let unwanted = [inherited, &[stream.as_raw_fd()]].concat();
                    let pid = helper::start(&unwanted, || sampler::serve(duty, &mut destination))?;
                    (stream, (parents == 1).then_some(pid))
                }
            };
            let mut line = Self { stream, reaper, patience, own };
            line.tell();
            Ok(line)
        };
        open().inspect_err(|error| destination.warn(&format!("running unwatched: {error}"), "")).ok()
    }

    /// A sampler that has gone has said why, if it could.
    fn tell(&mut self) {
        let _ = socket::send(&self.stream, &self.reaper);
    }

    /// slurmstepd ends a task with SIGTERM.
    pub fn note(&mut self, signal: Received) {
        if (signal.number, signal.sender) == (libc::SIGTERM, getppid().as_raw()) {
            self.reaper.is_terminated = true;
            self.tell();
        }
    }

    pub fn finish(mut self, ending: Ending) {
        self.reaper.ending = Some(ending);
        self.tell();
        let _ = self.stream.set_read_timeout(Some(self.patience)).and_then(|()| self.stream.read(&mut [0]));
        // It has hung up and is about to end, or else it is stuck. If it has been reaped, its id is no longer ours.
        if let Some(pid) =
            self.own.filter(|&pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)).is_ok_and(|state| state.pid().is_none()))
        {
            let _ = signal::kill(pid, Signal::SIGKILL);
            // One that is stuck in a file system may not even die.
            (0..50).find(|_| {
                std::thread::sleep(Duration::from_millis(1));
                waitpid(pid, Some(WaitPidFlag::WNOHANG)).is_ok_and(|state| state.pid().is_some())
            });
        }
    }
}
