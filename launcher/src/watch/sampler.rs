//! The process that takes the samples and writes the report. It connects the watcher's loop to this node.
//!
//! Each watched command is a client of the loop. The wrapper speaks for its command on one lasting connection. A task of
//! the plugin has one connection on which it starts, and another on which slurmstepd ends it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use cpu_config::deadline::Deadline;
use cpu_config::host::Host;
use cpu_config::watched::message::{StepMessage, TaskStart};
use cpu_config::watched::{WatchedScript, report_timeout};
use cpu_config_monitor::live::{self, PacedSampler};
use cpu_config_monitor::recording::{RECORDINGS, Recorder};
use cpu_config_monitor::report::NodeReport;
use cpu_config_monitor::sample::{Reaper, Sample, stand_in_for};
use cpu_config_monitor::service::{self, Message, ServiceConfig, Source, Wakeup};
use cpu_config_monitor::slurm::{self, Answer};
use cpu_config_monitor::watcher::Watcher;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use serde::Deserialize;

use super::Settings;
use super::destination::Destination;
use crate::Result;
use crate::process::rendezvous;

/// A task's epilog runs before slurmstepd tells of its end. Under `srun --wait-for-children` that may take for ever.
const ENDING_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: usize = 16 << 20;

pub struct SamplerConfig<'a> {
    /// This node, with the job's variables.
    pub host: Host,
    pub listener: Option<UnixListener>,
    /// How many commands are expected, the first included.
    pub clients: usize,
    /// Whether the first command is a batch script, or the command of `launch watch`.
    pub is_whole: bool,
    pub start: Instant,
    pub settings: &'a Settings,
}

pub enum FirstClient {
    /// The wrapper that has started this process.
    Wrapper(UnixStream, u32),
    Task {
        stepd: u32,
        pid: u32,
        task: Box<TaskStart>,
    },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Request {
    Step(StepMessage),
    Wrapper(Reaper),
}

struct Connection {
    peer: u32,
    stream: BufReader<UnixStream>,
    /// The part of a line that has arrived.
    line: Vec<u8>,
    /// The client that the connection has spoken for, if the connection lasts until that client is let go.
    client: Option<u32>,
    is_open: bool,
}

struct Node<'a> {
    sampler: PacedSampler,
    destination: &'a mut Destination,
    listener: Option<UnixListener>,
    connections: Vec<Connection>,
    /// The plugin's tasks that have not ended, by process id, with the time by which each must be seen again.
    tasks: BTreeMap<u32, (Reaper, Deadline)>,
    /// The slurmstepd that has started this process. Nothing keeps the watcher from ending with it.
    stepd: Option<u32>,
    /// What the loop has yet to hear.
    messages: Vec<Message>,
    first_command: Option<u32>,
    may_ask_slurm: bool,
}

/// Unlike /proc, this also knows the processes that `hidepid` hides.
pub fn exists(pid: u32) -> bool {
    nix::sys::signal::kill(Pid::from_raw(pid as i32), None) != Err(nix::Error::ESRCH)
}

/// Tells of its own failure, and otherwise returns once the report is written.
pub fn serve(config: SamplerConfig<'_>, first: FirstClient, destination: &mut Destination) {
    let served = cpu_config::Error::catch(|| Ok(report(config, first, destination)));
    if let Err(error) = served.unwrap_or_else(|panic| Err(panic.into())) {
        destination.warn(&format!("there is no report: {error}"), "");
    }
}

fn report(config: SamplerConfig<'_>, first: FirstClient, destination: &mut Destination) -> Result<()> {
    let SamplerConfig { host, listener, clients, is_whole, start, settings } = config;
    // Each rank takes a descriptor.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let recordings = host.environ.raw(RECORDINGS).map(ToOwned::to_owned);
    // slurmctld serves the whole cluster. So a job's script or first step asks it for all steps that print nothing.
    let is_part = |(step, _)| step > 0 || WatchedScript::around(&host.environ).is_some();
    let may_ask_slurm = !(settings.is_silent && slurm::step_of(&host.environ).is_some_and(is_part));
    let script = if let FirstClient::Task { task, .. } = &first { task.script.as_ref().map(Path::new) } else { None };

    let (sampler, mut watcher) = live::start(host, start, settings.interval, script)?;
    let mut node = Node {
        sampler,
        destination,
        listener,
        connections: Vec::new(),
        tasks: BTreeMap::new(),
        stepd: None,
        messages: Vec::new(),
        first_command: None,
        may_ask_slurm,
    };
    match first {
        FirstClient::Wrapper(stream, pid) => node.admit(stream, pid),
        FirstClient::Task { stepd, pid, task } => {
            node.stepd = Some(stepd);
            node.start_task(pid, &task);
        }
    }
    let config = ServiceConfig { clients, must_announce: settings.store.is_some() };
    node.run(&mut watcher, config, recordings.as_ref().map(Path::new));
    node.destination.deliver(&watcher.report(), watcher.position(), Deadline::after(report_timeout(is_whole)))
}

impl Connection {
    /// The next whole line that has arrived. One that is too long ends the connection.
    fn next_request(&mut self) -> Option<Request> {
        let room = LONGEST_MESSAGE.saturating_sub(self.line.len()) as u64;
        match (&mut self.stream).take(room).read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            _ => {
                let request = serde_json::from_slice(&std::mem::take(&mut self.line)).ok();
                self.is_open = request.is_some();
                request
            }
        }
    }
}

impl Node<'_> {
    /// Runs the watcher's loop, and records that if the job names a folder for it.
    fn run(&mut self, watcher: &mut Watcher, config: ServiceConfig, recordings: Option<&Path>) {
        let Some(folder) = recordings else { return service::serve(watcher, self, config) };
        let mut recorder = Recorder::new(self, folder, watcher.context(), config);
        service::serve(watcher, &mut recorder, config);
        if let Err(error) = recorder.finish() {
            self.destination.warn(&format!("cannot write into {RECORDINGS}={}: {error}", folder.display()), "");
        }
    }

    fn admit(&mut self, stream: UnixStream, peer: u32) {
        if stream.set_nonblocking(true).is_ok() {
            let stream = BufReader::new(stream);
            self.connections.push(Connection { peer, stream, line: Vec::new(), client: None, is_open: true });
        }
    }

    fn poll(&self, timeout: Duration) {
        let open = self.connections.iter().filter(|connection| connection.is_open);
        let descriptors =
            open.map(|connection| connection.stream.get_ref().as_fd()).chain(self.listener.iter().map(AsFd::as_fd));
        let descriptors = descriptors.chain(self.sampler.exit_descriptors());
        let mut polled: Vec<PollFd<'_>> = descriptors.map(|one| PollFd::new(one, PollFlags::POLLIN)).collect();
        let timeout = PollTimeout::try_from(timeout + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut polled, timeout);
    }

    fn hear(&mut self, connection: &mut Connection) {
        while connection.is_open {
            match connection.next_request() {
                Some(Request::Wrapper(reaper)) => {
                    if connection.client.replace(connection.peer).is_none() {
                        self.messages.push(Message::Connected(connection.peer));
                    }
                    self.follow(connection.peer, reaper);
                    connection.is_open = reaper.ending.is_none();
                }
                Some(Request::Step(StepMessage::Start(task))) => self.start_task(connection.peer, &task),
                Some(Request::Step(StepMessage::End { task, ending })) => {
                    if let Some((reaper, _)) = self.tasks.remove(&task) {
                        self.follow(stand_in_for(task), Reaper { ending: Some(ending), ..reaper });
                        connection.client = Some(stand_in_for(task));
                    }
                    connection.is_open = false;
                }
                None if connection.is_open => break,
                None => self.messages.extend(connection.client.map(Message::HungUp)),
            }
        }
    }

    fn start_task(&mut self, pid: u32, task: &TaskStart) {
        let reaper = Reaper { command: pid, is_script: task.script.is_some(), ..Reaper::default() };
        if self.tasks.insert(pid, (reaper, Deadline::after(ENDING_TIMEOUT))).is_none() {
            self.sampler.add_task(pid, task);
            self.messages.push(Message::Connected(stand_in_for(pid)));
            self.follow(stand_in_for(pid), reaper);
        }
    }

    fn follow(&mut self, client: u32, reaper: Reaper) {
        self.first_command.get_or_insert(reaper.command);
        self.sampler.follow(client, reaper);
        self.messages.push(Message::Said(client, reaper));
    }

    /// Gives up on the clients whose ends will never be told.
    fn drop_lost_clients(&mut self) {
        let is_over = self.stepd.is_some_and(|stepd| !exists(stepd));
        self.tasks.retain(|&pid, (_, deadline)| {
            if exists(pid) {
                *deadline = Deadline::after(ENDING_TIMEOUT);
            }
            let is_lost = is_over || deadline.has_passed();
            if is_lost {
                self.sampler.forget_task(stand_in_for(pid));
                self.messages.push(Message::HungUp(stand_in_for(pid)));
            }
            !is_lost
        });
        if is_over {
            self.listener = None;
            self.messages.extend(self.connections.drain(..).filter_map(|other| other.client).map(Message::HungUp));
        }
    }
}

impl Source for Node<'_> {
    fn now(&self) -> Duration {
        self.sampler.age()
    }

    fn wait(&mut self, timeout: Duration) -> Wakeup {
        if self.messages.is_empty() {
            self.poll(timeout.min(self.sampler.pause()));
        }
        self.sampler.note_exits();
        match self.listener.as_ref().map(rendezvous::clients) {
            Some(Ok(arrived)) => {
                for (stream, pid) in arrived {
                    self.admit(stream, pid);
                }
            }
            _ => self.listener = None,
        }
        for mut connection in std::mem::take(&mut self.connections) {
            self.hear(&mut connection);
            if connection.is_open || connection.client.is_some() {
                self.connections.push(connection);
            }
        }
        self.drop_lost_clients();
        Wakeup { messages: std::mem::take(&mut self.messages), is_sample_due: self.sampler.pause().is_zero() }
    }

    fn sample(&mut self, add: impl FnOnce(Sample)) {
        self.sampler.sample(add);
        if let Some(command) = self.first_command {
            self.destination.follow_standard_error(command);
        }
    }

    fn frames(&mut self, pids: &[u32]) -> Vec<Option<String>> {
        cpu_config_monitor::frames::of(pids)
    }

    fn ask_slurm(&mut self, query: Option<[String; 4]>) -> Answer {
        live::ask_slurm(if self.may_ask_slurm { query } else { None })
    }

    fn save(&mut self, report: &NodeReport) {
        let _ = self.destination.save(report);
    }

    fn disconnect(&mut self, client: u32) {
        self.sampler.forget_task(client);
        self.connections.retain(|connection| connection.client != Some(client));
    }

    fn stop_listening(&mut self) {
        self.listener = None;
    }
}
