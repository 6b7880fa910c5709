//! Writing down all that a watcher learns, so that a test can replay it. A recording is a line of JSON for each
//! [`Event`], with its time. Only the release that wrote it needs to be able to read it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::NodeReport;
use crate::sample::Sample;
use crate::service::{Message, ServiceConfig, Source, Wakeup};
use crate::slurm::Answer;
use crate::store::file;
use crate::watcher::Context;

/// Names the folder in which each watcher leaves its recording.
pub const RECORDINGS: &str = "CPU_CONFIG_RECORDINGS";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Start(Context, ServiceConfig),
    Messages(Vec<Message>),
    /// `None` if no sample could be taken.
    Sample(Option<Sample>),
    Frames(Vec<Option<String>>),
    Answer(Answer),
}

/// A source that records another. Its clock stands still between events, as that of a replay does.
pub struct Recorder<'a, S> {
    source: &'a mut S,
    /// After a failure, nothing more is written.
    file: io::Result<File>,
    now_ms: u64,
}

impl<'a, S: Source> Recorder<'a, S> {
    pub fn new(source: &'a mut S, folder: &Path, context: &Context, config: ServiceConfig) -> Self {
        let file = file::create(&folder.join(format!("{}.{}.jsonl", context.started_ms, file::random_word())));
        let mut recorder = Self { source, file, now_ms: 0 };
        recorder.write(&Event::Start(context.clone(), config));
        recorder
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.map(drop)
    }

    fn write(&mut self, event: &Event) {
        self.now_ms = self.source.now().as_millis() as u64;
        let Ok(file) = &mut self.file else { return };
        let line = serde_json::to_string(&(self.now_ms, event)).map_err(io::Error::from);
        if let Err(error) = line.and_then(|line| file.write_all((line + "\n").as_bytes())) {
            self.file = Err(error);
        }
    }
}

impl<S: Source> Source for Recorder<'_, S> {
    fn now(&self) -> Duration {
        Duration::from_millis(self.now_ms)
    }

    fn wait(&mut self, timeout: Duration) -> Wakeup {
        let wakeup = self.source.wait(timeout);
        if !wakeup.messages.is_empty() {
            self.write(&Event::Messages(wakeup.messages.clone()));
        }
        wakeup
    }

    fn sample(&mut self, add: impl FnOnce(Sample)) {
        let mut copy = None;
        self.source.sample(|sample| {
            copy = Some(sample.clone());
            add(sample);
        });
        self.write(&Event::Sample(copy));
    }

    fn frames(&mut self, pids: &[u32]) -> Vec<Option<String>> {
        let frames = self.source.frames(pids);
        self.write(&Event::Frames(frames.clone()));
        frames
    }

    fn ask_slurm(&mut self, query: Option<[String; 4]>) -> Answer {
        let answer = self.source.ask_slurm(query);
        self.write(&Event::Answer(answer.clone()));
        answer
    }

    fn save(&mut self, report: &NodeReport) {
        self.source.save(report);
    }

    fn disconnect(&mut self, client: u32) {
        self.source.disconnect(client);
    }

    fn stop_listening(&mut self) {
        self.source.stop_listening();
    }
}
