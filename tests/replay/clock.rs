//! The watcher's loop, driven by a recording and on its clock.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use cpu_config::discover::Topology;
use cpu_config::site::Site;
use cpu_config_monitor::recording::Event;
use cpu_config_monitor::report::NodeReport;
use cpu_config_monitor::sample::Sample;
use cpu_config_monitor::service::{Source, Wakeup, serve};
use cpu_config_monitor::slurm::Answer;
use cpu_config_monitor::watcher::Watcher;

use crate::running::{finish, shell};

/// What one watcher has done in a replay.
pub struct Replay {
    pub report: NodeReport,
    /// The reports that it stored while the job ran.
    pub interim: Vec<NodeReport>,
}

#[derive(Default)]
struct Player {
    events: VecDeque<(u64, Event)>,
    now: Duration,
    interim: Vec<NodeReport>,
}

impl Player {
    fn next(&mut self) -> Event {
        let (at_ms, event) = self.events.pop_front().expect("the watcher now goes on for longer than it did");
        self.now = Duration::from_millis(at_ms);
        event
    }
}

impl Source for Player {
    fn now(&self) -> Duration {
        self.now
    }

    fn wait(&mut self, _: Duration) -> Wakeup {
        if let Some((_, Event::Sample(_))) = self.events.front() {
            return Wakeup { messages: Vec::new(), is_sample_due: true };
        }
        let Event::Messages(messages) = self.next() else { panic!("the watcher now asks Slurm later than it did") };
        Wakeup { messages, is_sample_due: false }
    }

    fn sample(&mut self, add: impl FnOnce(Sample)) {
        let Event::Sample(sample) = self.next() else { panic!("the watcher now samples where it did not") };
        let Some(mut sample) = sample else { return };
        // A recording has an option string as text, without what its preset stands for.
        for observation in sample.processes.iter_mut().filter_map(|process| process.observation.as_mut()) {
            if let Some(options) = &mut observation.setup.options {
                *options = Site::default().option_string(&options.to_string()).unwrap();
            }
        }
        add(sample);
    }

    fn frames(&mut self, _: &[u32]) -> Vec<Option<String>> {
        let Event::Frames(frames) = self.next() else { panic!("the watcher now runs py-spy where it did not") };
        frames
    }

    fn ask_slurm(&mut self, query: Option<[String; 4]>) -> Answer {
        let Event::Answer(answer) = self.next() else { panic!("the watcher now asks Slurm earlier than it did") };
        Answer { record: query.and(answer.record), ..answer }
    }

    fn save(&mut self, report: &NodeReport) {
        self.interim.push(report.clone());
    }

    fn disconnect(&mut self, _: u32) {}

    fn stop_listening(&mut self) {}
}

/// Replays each recording in a folder, in the order in which the watchers started. Its node.tar is the node's capture.
pub fn replay_all(folder: &Path) -> Vec<Replay> {
    let replay = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(path).unwrap();
        let events = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let mut player = Player { events, ..Player::default() };
        let Event::Start(context, config) = player.next() else { panic!("this is no recording") };
        let mut watcher = Watcher::new(Topology::open(&folder.join("node.tar")).unwrap().read().unwrap(), context);
        serve(&mut watcher, &mut player, config);
        assert!(player.events.is_empty(), "the watcher now ends earlier than it did");
        Replay { report: watcher.report(), interim: player.interim }
    };
    glob::glob(&format!("{}/*.jsonl", folder.display())).unwrap().map(|path| replay(path.unwrap())).collect()
}

#[test]
fn a_replay_gives_the_very_report_of_the_live_run() {
    let folder = tempfile::tempdir().unwrap();
    let script = "launch capture node.tar; export CPU_CONFIG_RECORDINGS=$PWD
        launch -n 2 --cpu-config pool,view=node,watch=report -- sh -c 'seq 300000 | sort | sampled'; cat report";
    let live = finish(&mut shell(&crate::recording::programs(), folder.path(), script)).ok().stdout;
    let replayed = replay_all(folder.path()).into_iter().map(|replay| replay.report.to_json().unwrap() + "\n");
    assert_eq!(replayed.collect::<String>(), live);
    assert!(live.contains("\"placed\":true"), "{live}");
}

#[test]
fn a_recording_that_cannot_be_written_costs_one_note() {
    let folder = tempfile::tempdir().unwrap();
    let script = "CPU_CONFIG_RECORDINGS=missing launch watch --output /dev/stdout -- true";
    let outcome = finish(&mut shell(&crate::recording::programs(), folder.path(), script));
    assert!(outcome.stderr.starts_with("cpu-config: cannot write into CPU_CONFIG_RECORDINGS=missing"), "{outcome:?}");
    assert_eq!(outcome.json()["status"], 0);
}
