//! The watcher's loop on a clock that the test drives.

use std::collections::VecDeque;
use std::time::Duration;

use cpu_config::node::Inventory;
use cpu_config::testing::Machine;
use cpu_config::watched::Ending;

use crate::report::NodeReport;
use crate::sample::{ProcessSample, Reaper, Sample};
use crate::service::{Message, ServiceConfig, Source, Wakeup, serve};
use crate::slurm::Answer;
use crate::watcher::{Context, Watcher};

const INTERVAL: Duration = Duration::from_millis(100);
const SCRIPT: Reaper = Reaper { command: 2, earlier_ms: 0, is_script: true, is_terminated: false, ending: None };
const ENDED: Option<Ending> = Some(Ending { status: 0, reaped_ms: 0, largest_kib: 0, own_kib: 0 });

/// Clients that say what they are told to, each at its second.
struct Scripted {
    now: Duration,
    messages: VecDeque<(u64, Message)>,
    /// What the loop has done, each with its tenth of a second.
    log: Vec<(u128, &'static str)>,
}

impl Scripted {
    fn note(&mut self, action: &'static str) {
        self.log.push((self.now.as_millis() / 100, action));
    }
}

impl Source for Scripted {
    fn now(&self) -> Duration {
        self.now
    }

    fn wait(&mut self, _: Duration) -> Wakeup {
        self.now += INTERVAL;
        assert!(self.now.as_secs() < 100, "the loop does not end");
        let due = self.messages.iter().filter(|(second, _)| *second <= self.now.as_secs()).count();
        Wakeup { messages: self.messages.drain(..due).map(|(_, message)| message).collect(), is_sample_due: true }
    }

    fn sample(&mut self, add: impl FnOnce(Sample)) {
        let processes =
            vec![ProcessSample { pid: 1, observation: Some(super::given("0")), ..ProcessSample::default() }];
        add(Sample { at_ms: self.now.as_millis() as u64, processes, ..Sample::default() });
    }

    fn frames(&mut self, _: &[u32]) -> Vec<Option<String>> {
        Vec::new()
    }

    fn ask_slurm(&mut self, _: Option<[String; 4]>) -> Answer {
        self.note("ask");
        Answer::default()
    }

    fn save(&mut self, _: &NodeReport) {
        self.note("save");
    }

    fn disconnect(&mut self, _: u32) {
        self.note("disconnect");
    }

    fn stop_listening(&mut self) {
        self.note("end");
    }
}

fn log_of(clients: usize, messages: &[(u64, Message)]) -> Vec<(u128, &'static str)> {
    let context = Context {
        host: "n1".into(),
        variables: [("SLURM_JOB_ID".into(), "7".into())].into(),
        started_ms: 0,
        interval: INTERVAL,
        script: None,
    };
    let mut watcher =
        Watcher::new(Inventory { node: Machine::new(1, 1, 1, 2).node(), ..Inventory::default() }, context);
    let mut source = Scripted { now: Duration::ZERO, messages: messages.to_vec().into(), log: Vec::new() };
    serve(&mut watcher, &mut source, ServiceConfig { clients, must_announce: false });
    source.log
}

#[test]
fn a_script_waits_a_moment_for_its_steps_and_asks_slurm_once() {
    let messages = [
        (0, Message::Connected(1)),
        (0, Message::Said(1, SCRIPT)),
        (1, Message::Connected(3)),
        (12, Message::Said(1, Reaper { ending: ENDED, ..SCRIPT })),
    ];
    assert_eq!(log_of(1, &messages), [(50, "save"), (100, "save"), (136, "end"), (136, "ask")]);
}

#[test]
fn the_last_task_waits_a_moment_for_ranks_that_have_not_started() {
    let task = Reaper { is_script: false, ..SCRIPT };
    let messages = [
        (0, Message::Connected(1)),
        (0, Message::Said(1, task)),
        (0, Message::Connected(3)),
        (1, Message::HungUp(3)),
        (2, Message::Said(1, Reaper { ending: ENDED, ..task })),
    ];
    assert_eq!(log_of(2, &messages)[..2], [(10, "disconnect"), (20, "end")]);
    assert_eq!(log_of(3, &messages)[..2], [(10, "disconnect"), (28, "end")]);
}
