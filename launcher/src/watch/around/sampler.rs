//! The process that takes the samples and writes the report.

use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use cpu_config::sys::socket;
use cpu_config_monitor::sample::Reaper;
use cpu_config_monitor::watcher::Watcher;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Result;
use crate::process::rendezvous::guests;
use crate::watch::Settings;
use crate::watch::destination::Destination;

/// How long the last parent is kept waiting, for ranks that have not started. A script waits twice as long, for its steps.
const LINGER: Duration = Duration::from_millis(800);
/// By default Slurm follows SIGTERM with SIGKILL after 30 s. A script that is still there by then gets its verdict first.
const BEFORE_THE_KILL: Duration = Duration::from_secs(22);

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

struct Parent {
    pid: u32,
    line: BufReader<UnixStream>,
    said: String,
    has_ended: bool,
}

struct Service {
    watcher: Watcher,
    listener: Option<UnixListener>,
    /// The first is the one that started us. A script's stays the first.
    parents: Vec<Parent>,
    /// How many more are expected.
    awaited: usize,
    /// The first command, and whether it is a script whose end is the end of all.
    command: Option<u32>,
    is_script: bool,
    /// When the scheduler told the script to end.
    terminated: Option<Instant>,
    /// When the last command ended.
    ended: Option<Instant>,
    /// Whether the nodes of a step must learn at once that this one can reach the store.
    must_announce: bool,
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
    let mut service = Service {
        watcher: Watcher::new(start, settings.interval)?,
        listener,
        parents: Vec::from_iter(socket::peer(&first).and_then(|(_, pid)| Parent::new(first, pid))),
        awaited: parents - 1,
        command: None,
        is_script: false,
        terminated: None,
        ended: None,
        must_announce: settings.store.is_some(),
    };
    settings.script.iter().for_each(|path| service.watcher.read_script(path));
    // A job that runs on after SIGTERM has only been warned.
    while let (false, true) = (service.run(destination), service.watcher.ask_slurm(patience * 2 / 5)) {
        service.terminated = None;
    }
    // The parents give up a little later.
    let deadline = service.ended.unwrap_or_else(Instant::now) + patience - Duration::from_millis(200);
    destination.deliver(&service.watcher.report(), service.watcher.seat(), deadline)
}

impl Parent {
    fn new(stream: UnixStream, pid: u32) -> Option<Self> {
        stream.set_nonblocking(true).ok()?;
        Some(Self { pid, line: BufReader::new(stream), said: String::new(), has_ended: false })
    }

    /// What it has said since it was last heard. One that hangs up has been killed.
    fn hear(&mut self) -> Vec<Reaper> {
        let mut messages: Vec<Reaper> = Vec::new();
        while !self.has_ended {
            match self.line.read_line(&mut self.said) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => self.has_ended = true,
                Ok(_) => {
                    messages.extend(serde_json::from_str::<Reaper>(&std::mem::take(&mut self.said)));
                    self.has_ended = messages.last().is_some_and(|message| message.ending.is_some());
                }
            }
        }
        messages
    }
}

impl Service {
    /// Samples until there is no more to wait for. The parents that are left wait for the report. Returns false if the
    /// script has not ended, but SIGKILL may be near.
    fn run(&mut self, destination: &mut Destination) -> bool {
        loop {
            self.wait(self.watcher.pause().min(if self.ended.is_some() { LINGER / 10 } else { Duration::MAX }));
            let has_news = self.listen();
            if self.command.is_none() && !self.parents.iter().all(|parent| parent.has_ended) {
                continue;
            }
            if !has_news && self.ended.is_none() && !self.watcher.pause().is_zero() {
                continue;
            }
            let is_running = self.watcher.sample();
            if let Some(command) = self.command {
                destination.follow_standard_error(command);
            }

            let is_over = if self.is_script {
                self.parents[0].has_ended
            } else {
                self.parents.iter().all(|parent| parent.has_ended)
            };
            // Those that have ended have been sampled for the last time. The script, or else the last task, must wait.
            let must_wait = |place: usize| if self.is_script { place == 0 } else { is_over };
            let parents = std::mem::take(&mut self.parents).into_iter().enumerate();
            self.parents.extend(
                parents.filter(|(place, parent)| !parent.has_ended || must_wait(*place)).map(|(_, parent)| parent),
            );
            self.ended = is_over.then(|| self.ended.unwrap_or_else(Instant::now));
            let at_once = std::mem::take(&mut self.must_announce) && self.watcher.seat().nodes > 1;
            if let Some(report) = (!is_over).then(|| self.watcher.interim_report(at_once)).flatten() {
                let _ = destination.save(&report);
            }
            // mpirun does not wait for the step of its daemons.
            let has_steps = self.is_script && self.parents.len() > 1;
            let linger = if self.is_script { LINGER * 2 } else { LINGER };
            let is_more_to_come = self.awaited > 0 || has_steps || self.terminated.is_some() && is_running;
            if self.ended.is_some_and(|since| !is_more_to_come || since.elapsed() >= linger) {
                self.listener = None;
                return true;
            }
            if self.terminated.is_some_and(|since| since.elapsed() >= BEFORE_THE_KILL) {
                return false;
            }
        }
    }

    fn wait(&self, time: Duration) {
        let lines = self.parents.iter().filter(|parent| !parent.has_ended).map(|parent| parent.line.get_ref().as_fd());
        let sources = lines.chain(self.listener.iter().map(AsFd::as_fd));
        let mut sources: Vec<PollFd<'_>> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let _ = poll(&mut sources, PollTimeout::try_from(time + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
    }

    /// Returns whether a command has started or ended.
    fn listen(&mut self) -> bool {
        match self.listener.as_ref().map(guests) {
            Some(Ok(guests)) => {
                self.awaited = self.awaited.saturating_sub(guests.len());
                self.parents.extend(guests.into_iter().filter_map(|(stream, pid)| Parent::new(stream, pid)));
            }
            _ => self.listener = None,
        }
        let mut has_news = false;
        for parent in self.parents.iter_mut().filter(|parent| !parent.has_ended) {
            for reaper in parent.hear() {
                self.command.get_or_insert(reaper.command);
                self.is_script |= reaper.is_script;
                if reaper.is_script && reaper.is_terminated && reaper.ending.is_none() {
                    self.terminated.get_or_insert_with(Instant::now);
                }
                self.watcher.follow(parent.pid, reaper);
                has_news = true;
            }
            has_news |= parent.has_ended;
        }
        has_news
    }
}
