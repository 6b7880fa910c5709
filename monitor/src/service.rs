//! The watcher's loop: when to sample, when to store a report, and when the job is over. Pure: the time, the samples
//! and all else come from a [`Source`].
//!
//! Each watched command has a *client*, which says when the command starts and how it ends. The clients of the last
//! commands wait for the report.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::NodeReport;
use crate::sample::{Reaper, Sample};
use crate::slurm::Answer;
use crate::watcher::Watcher;

/// How long the last client is kept waiting, for ranks that have not started. A script waits twice as long, for its steps.
const LINGER: Duration = Duration::from_millis(800);

/// What a client has done. Each is known by its process id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Message {
    Connected(u32),
    Said(u32, Reaper),
    /// The client has been killed.
    HungUp(u32),
}

/// Why a wait has ended.
pub struct Wakeup {
    pub messages: Vec<Message>,
    pub is_sample_due: bool,
}

/// All that the loop learns from outside, and does there. It is a node, or the recording of one.
pub trait Source {
    /// The time since the watching began.
    fn now(&self) -> Duration;
    /// Waits until a sample is due or a client does something, but for no longer than `timeout`.
    fn wait(&mut self, timeout: Duration) -> Wakeup;
    /// Hands a sample to `add`, if one can be taken now.
    fn sample(&mut self, add: impl FnOnce(Sample));
    /// Where each of these Python processes is, as far as that can be told.
    fn frames(&mut self, pids: &[u32]) -> Vec<Option<String>>;
    /// `query` has the arguments for scontrol, if that may be run.
    fn ask_slurm(&mut self, query: Option<[String; 4]>) -> Answer;
    /// Stores the report of a job that is still running.
    fn save(&mut self, report: &NodeReport);
    /// Lets a client go.
    fn disconnect(&mut self, client: u32);
    fn stop_listening(&mut self);
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ServiceConfig {
    /// How many clients are expected.
    pub clients: usize,
    /// Whether the other nodes of a step must learn at once that this one can reach the store.
    pub must_announce: bool,
}

struct Client {
    pid: u32,
    has_ended: bool,
}

#[derive(Default)]
struct Service {
    /// The first is the one that started the watcher. A script's stays the first.
    clients: Vec<Client>,
    /// How many more are expected.
    awaited: usize,
    has_command: bool,
    /// Whether the first command is a script, whose end is the end of all.
    is_script: bool,
    /// When the last command ended.
    ended: Option<Duration>,
    must_announce: bool,
}

/// Watches until the last report is due.
pub fn serve(watcher: &mut Watcher, source: &mut impl Source, config: ServiceConfig) {
    let must_announce = config.must_announce && watcher.position().nodes > 1;
    Service { awaited: config.clients, must_announce, ..Service::default() }.run(watcher, source);
    source.stop_listening();
    watcher.ask_slurm(|query| source.ask_slurm(query));
}

impl Service {
    fn run(&mut self, watcher: &mut Watcher, source: &mut impl Source) {
        loop {
            let wakeup = source.wait(if self.ended.is_some() { LINGER / 10 } else { Duration::MAX });
            let has_news = wakeup.messages.iter().any(|message| !matches!(message, Message::Connected(_)));
            for message in wakeup.messages {
                self.hear(message, watcher);
            }
            let has_begun = self.has_command || self.is_over();
            if !has_begun || !has_news && self.ended.is_none() && !wakeup.is_sample_due {
                continue;
            }
            source.sample(|sample| watcher.add(sample));
            watcher.take_frames(|pids| source.frames(pids));

            let (now, is_over) = (source.now(), self.is_over());
            self.disconnect_ended(is_over, source);
            self.ended = is_over.then(|| self.ended.unwrap_or(now));
            let at_once = std::mem::take(&mut self.must_announce);
            if !is_over && let Some(report) = watcher.interim_report(now, at_once) {
                source.save(&report);
            }
            if self.has_waited_enough(now) {
                return;
            }
        }
    }

    fn hear(&mut self, message: Message, watcher: &mut Watcher) {
        match message {
            Message::Connected(pid) => {
                self.awaited = self.awaited.saturating_sub(1);
                self.clients.push(Client { pid, has_ended: false });
            }
            Message::Said(pid, reaper) => {
                self.has_command = true;
                if reaper.is_script {
                    self.is_script = true;
                    watcher.cover_script();
                }
                if reaper.ending.is_some() {
                    self.end(pid);
                }
            }
            Message::HungUp(pid) => self.end(pid),
        }
    }

    fn end(&mut self, pid: u32) {
        for client in self.clients.iter_mut().filter(|client| client.pid == pid) {
            client.has_ended = true;
        }
    }

    fn is_over(&self) -> bool {
        let deciding = if self.is_script { &self.clients[..1] } else { &self.clients };
        deciding.iter().all(|client| client.has_ended)
    }

    /// Commands that have ended have now been sampled for the last time. The script, or else the last task, must wait.
    fn disconnect_ended(&mut self, is_over: bool, source: &mut impl Source) {
        for (place, client) in std::mem::take(&mut self.clients).into_iter().enumerate() {
            let must_wait = if self.is_script { place == 0 } else { is_over };
            if client.has_ended && !must_wait {
                source.disconnect(client.pid);
            } else {
                self.clients.push(client);
            }
        }
    }

    fn has_waited_enough(&self, now: Duration) -> bool {
        // mpirun does not wait for the step of its daemons.
        let has_steps = self.is_script && self.clients.len() > 1;
        let is_more_to_come = self.awaited > 0 || has_steps;
        let linger = if self.is_script { LINGER * 2 } else { LINGER };
        self.ended.is_some_and(|since| !is_more_to_come || now - since >= linger)
    }
}
