//! The wrapper's connection to its sampler. It sends a [`Reaper`] as a line of JSON when the command starts, and again
//! when that has ended. The sampler hangs up once it has no more need of the wrapper.
//!
//! Under the option `watch`, one sampler serves a whole launch on its node. The first wrapper to arrive starts it, and
//! the others find it on an abstract Unix socket.

use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use cpu_config::deadline::Deadline;
use cpu_config::host::Host;
use cpu_config::launchers::slurm::node_name;
use cpu_config::launchers::{Identity, Nesting};
use cpu_config::sys::socket;
use cpu_config::watched::message::socket_name;
use cpu_config::watched::{Ending, WatchedScript, watcher_timeout};
use cpu_config_monitor::live::this_host;
use cpu_config_monitor::sample::Reaper;
use cpu_config_monitor::slurm;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{self, Signal};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, geteuid, getppid};

use crate::Result;
use crate::process::helper;
use crate::process::rendezvous::Rendezvous;
use crate::process::signals::Received;
use crate::watch::Settings;
use crate::watch::destination::Destination;
use crate::watch::sampler::{self, FirstClient, SamplerConfig};

/// Who has asked for the watching.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// `launch watch`
    Command,
    /// The option `watch`.
    Task,
}

pub struct Connection {
    stream: UnixStream,
    reaper: Reaper,
    timeout: Duration,
    /// The sampler, if it ends when we do.
    own: Option<Pid>,
}

enum Arrangement {
    Join(UnixStream),
    /// Start a sampler, which so many wrappers are expected to join.
    Host(Option<UnixListener>, usize),
}

fn arrange(host: &Host, occasion: Occasion, settings: &Settings) -> Arrangement {
    if occasion == Occasion::Command {
        return Arrangement::Host(None, 1);
    }
    if settings.is_silent
        && let (Some(script), Some(node)) = (WatchedScript::around(&host.environ), node_name())
        && let Some(stream) = socket::connect(&socket_name(script.key, &node), geteuid().as_raw(), Duration::ZERO)
    {
        return Arrangement::Join(stream);
    }
    let identity = Identity::find(host, &Nesting::read(&host.environ), None, None).ok();
    let Some(Identity { group, size, .. }) = identity.filter(|identity| identity.size > 1) else {
        return Arrangement::Host(None, 1);
    };
    // Only those whose reports would go to the same place share a sampler.
    let job = slurm::job_on_node(&host.environ);
    let of_launch = Rendezvous::new("watch", &format!("{job:?} {group} {:?} {}", settings.output, settings.is_silent));
    // A socket has its name a moment before it listens.
    for pause_ms in [1, 4, 15, 30, 0] {
        if let Some(stream) = of_launch.hosts().next() {
            return Arrangement::Join(stream);
        }
        if let Some(listener) = of_launch.host_if_first() {
            return Arrangement::Host(Some(listener), size);
        }
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
    // A stranger holds the name, and so can only keep the ranks from sharing one report.
    Arrangement::Host(None, 1)
}

impl Connection {
    /// `None` if the command runs unwatched.
    pub fn open(
        command: Pid,
        start: Instant,
        occasion: Occasion,
        settings: &Settings,
        inherited: &[RawFd],
    ) -> Option<Self> {
        let (host, mut destination) = (this_host(), Destination::new(settings, true));
        let earlier = getrusage(UsageWho::RUSAGE_CHILDREN)
            .map_or(0, |usage| (usage.user_time() + usage.system_time()).num_milliseconds());
        let reaper = Reaper { command: command.as_raw() as u32, earlier_ms: earlier as u64, ..Reaper::default() };
        let is_whole = occasion == Occasion::Command;
        let timeout = watcher_timeout(is_whole, slurm::job_on_node(&host.environ).is_some());
        let open = || -> Result<Self> {
            let (stream, own) = match arrange(&host, occasion, settings) {
                Arrangement::Join(stream) => (stream, None),
                Arrangement::Host(listener, clients) => {
                    let (stream, far_end) = UnixStream::pair()?;
                    let first = FirstClient::Wrapper(far_end, host.pid);
                    let config = SamplerConfig { host, listener, clients, is_whole, start, settings };
                    let unwanted = [inherited, &[stream.as_raw_fd()]].concat();
                    let pid = helper::start(&unwanted, || sampler::serve(config, first, &mut destination))?;
                    (stream, (clients == 1).then_some(pid))
                }
            };
            let connection = Self { stream, reaper, timeout, own };
            connection.tell();
            Ok(connection)
        };
        open().inspect_err(|error| destination.warn(&format!("running unwatched: {error}"), "")).ok()
    }

    /// A sampler that has gone has said why, if it could.
    fn tell(&self) {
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
        let _ = self.stream.set_read_timeout(Some(self.timeout)).and_then(|()| self.stream.read(&mut [0]));
        // The sampler has hung up and is about to end, or else it is stuck. Once reaped, its id is no longer ours.
        let is_alive = |pid: Pid| waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive);
        if let Some(pid) = self.own.filter(|&pid| is_alive(pid)) {
            let _ = signal::kill(pid, Signal::SIGKILL);
            // A process that is stuck in a file system may not even die.
            let deadline = Deadline::after(Duration::from_millis(50));
            while is_alive(pid) && !deadline.has_passed() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
