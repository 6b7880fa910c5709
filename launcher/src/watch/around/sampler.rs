//! The process that takes the samples and writes the report. It connects the watcher's loop to this node.

use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use cpu_config::sys::socket;
use cpu_config_monitor::live::{self, PacedSampler};
use cpu_config_monitor::recording::{RECORDINGS, Recorder};
use cpu_config_monitor::report::NodeReport;
use cpu_config_monitor::sample::{Reaper, Sample};
use cpu_config_monitor::service::{self, Message, ServiceConfig, Source, Wakeup};
use cpu_config_monitor::slurm::Answer;
use cpu_config_monitor::watcher::Watcher;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Result;
use crate::process::rendezvous::clients;
use crate::watch::Settings;
use crate::watch::destination::Destination;

pub struct Duty<'a> {
    /// The line to the parent that has started this process.
    pub first: UnixStream,
    pub listener: Option<UnixListener>,
    /// How many parents are expected, that one included.
    pub parents: usize,
    /// How long the last of them waits for the report.
    pub patience: Duration,
    pub start: Instant,
    pub settings: &'a Settings,
}

struct Client {
    pid: u32,
    stream: BufReader<UnixStream>,
    /// The part of a line that has arrived.
    said: String,
    has_ended: bool,
}

struct Node<'a> {
    sampler: PacedSampler,
    destination: &'a mut Destination,
    listener: Option<UnixListener>,
    clients: Vec<Client>,
    /// What the loop has yet to hear.
    messages: Vec<Message>,
    first_command: Option<u32>,
    scontrol_timeout: Duration,
}

/// Tells of its own failure, and otherwise returns once the report is written.
pub fn serve(duty: Duty<'_>, destination: &mut Destination) {
    let served = cpu_config::Error::catch(|| Ok(report(duty, destination)));
    if let Err(error) = served.unwrap_or_else(|panic| Err(panic.into())) {
        destination.warn(&format!("there is no report: {error}"), "");
    }
}

fn report(
    Duty { first, listener, parents, patience, start, settings }: Duty<'_>,
    destination: &mut Destination,
) -> Result<()> {
    // Each rank takes a descriptor.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let (sampler, mut watcher) = live::start(start, settings.interval, settings.script.as_deref())?;
    let mut node = Node {
        sampler,
        destination,
        listener,
        clients: Vec::new(),
        messages: Vec::new(),
        first_command: None,
        scontrol_timeout: patience * 2 / 5,
    };
    if let Some((_, pid)) = socket::peer(&first) {
        node.admit(first, pid);
    }
    let ended = node.run(&mut watcher, ServiceConfig { clients: parents, must_announce: settings.store.is_some() });
    // The parents give up a little later.
    let deadline = start + ended + patience - Duration::from_millis(200);
    node.destination.deliver(&watcher.report(), watcher.position(), deadline)
}

impl Client {
    /// Adds what it has done since it was last heard.
    fn hear(&mut self, messages: &mut Vec<Message>) {
        while !self.has_ended {
            match self.stream.read_line(&mut self.said) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => {
                    self.has_ended = true;
                    messages.push(Message::HungUp(self.pid));
                }
                Ok(_) => {
                    if let Ok(reaper) = serde_json::from_str::<Reaper>(&std::mem::take(&mut self.said)) {
                        self.has_ended = reaper.ending.is_some();
                        messages.push(Message::Said(self.pid, reaper));
                    }
                }
            }
        }
    }
}

impl Node<'_> {
    /// Runs the watcher's loop, and records that if the job asks for it.
    fn run(&mut self, watcher: &mut Watcher, config: ServiceConfig) -> Duration {
        let Some(folder) = std::env::var_os(RECORDINGS) else { return service::serve(watcher, self, config) };
        let mut recorder = Recorder::new(self, folder.as_ref(), watcher.context(), config);
        let ended = service::serve(watcher, &mut recorder, config);
        if let Err(error) = recorder.finish() {
            self.destination.warn(&format!("cannot write into {RECORDINGS}={}: {error}", folder.display()), "");
        }
        ended
    }

    fn admit(&mut self, stream: UnixStream, pid: u32) {
        if stream.set_nonblocking(true).is_ok() {
            self.clients.push(Client { pid, stream: BufReader::new(stream), said: String::new(), has_ended: false });
            self.messages.push(Message::Connected(pid));
        }
    }

    fn poll(&self, timeout: Duration) {
        let open = self.clients.iter().filter(|client| !client.has_ended);
        let descriptors =
            open.map(|client| client.stream.get_ref().as_fd()).chain(self.listener.iter().map(AsFd::as_fd));
        let mut polled: Vec<PollFd<'_>> = descriptors.map(|one| PollFd::new(one, PollFlags::POLLIN)).collect();
        let _ =
            poll(&mut polled, PollTimeout::try_from(timeout + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
    }
}

impl Source for Node<'_> {
    fn now(&self) -> Duration {
        self.sampler.age()
    }

    fn wait(&mut self, timeout: Duration) -> Wakeup {
        self.poll(timeout.min(self.sampler.pause()));
        match self.listener.as_ref().map(clients) {
            Some(Ok(arrived)) => {
                for (stream, pid) in arrived {
                    self.admit(stream, pid);
                }
            }
            _ => self.listener = None,
        }
        let mut messages = std::mem::take(&mut self.messages);
        for client in &mut self.clients {
            client.hear(&mut messages);
        }
        for &message in &messages {
            if let Message::Said(pid, reaper) = message {
                self.first_command.get_or_insert(reaper.command);
                self.sampler.follow(pid, reaper);
            }
        }
        Wakeup { messages, is_sample_due: self.sampler.pause().is_zero() }
    }

    fn sample(&mut self, add: impl FnOnce(Sample)) {
        self.sampler.sample(add);
        if let Some(command) = self.first_command {
            self.destination.follow_standard_error(command);
        }
    }

    fn ask_slurm(&mut self, query: Option<[String; 4]>) -> Answer {
        live::ask_slurm(query, self.scontrol_timeout)
    }

    fn save(&mut self, report: &NodeReport) {
        let _ = self.destination.save(report);
    }

    fn disconnect(&mut self, pid: u32) {
        self.clients.retain(|client| client.pid != pid);
    }

    fn stop_listening(&mut self) {
        self.listener = None;
    }
}
