//! The real `launch` binary, run in a scratch folder with nothing but a shell beside it.
#![cfg(target_os = "linux")]

mod check;
mod copies;
mod exec;
mod kernel;
mod layers;
mod manual;
mod programs;
#[path = "../running.rs"]
#[allow(dead_code)]
mod running;
mod sharing;
mod show;
mod slots;
mod summary;
mod topologies;
mod training;
mod tune;
mod verdict;
mod view;
mod watch;
mod watch_signals;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{SigHandler, Signal, signal};
use running::{Outcome, finish, repository};

/// Prints the rank's number and what the kernel and the environment say, on one line.
const REPORT: &str =
    r#"sh -c 'echo $CPU_CONFIG_LOCAL_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2) $OMP_NUM_THREADS'"#;

/// After this, a watched command can wait until it has been sampled, with tests/scripts/sampled.
const RECORDED: &str = "export CPU_CONFIG_RECORDINGS=$PWD";

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `$MACHINES` is the folder of made-up machines, and `$NODE` the one with GPUs.
    #[allow(unsafe_code)]
    fn command(&self, script: &str) -> Command {
        let programs =
            [Path::new(env!("CARGO_BIN_EXE_launch")).parent().unwrap().to_owned(), repository().join("tests/scripts")];
        let mut command = running::shell(&programs, self.0.path(), script);
        command.env("MACHINES", repository().join("tests/machines")).env("NODE", repository().join("docs/node.xml"));
        // Tests that were started in the background, or under nohup, inherit these as ignored.
        let inherited = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP];
        // SAFETY: setting a signal's default action is safe after a fork.
        unsafe {
            command.pre_exec(move || {
                Ok(inherited.iter().try_for_each(|&one| signal(one, SigHandler::SigDfl).map(drop))?)
            })
        };
        command
    }

    fn run(&self, script: &str) -> Outcome {
        finish(&mut self.command(script))
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }
}

fn run(script: &str) -> Outcome {
    Scratch::new().run(script)
}

/// What [`REPORT`] should print on each of `ranks`.
fn planned(ranks: usize) -> Vec<String> {
    let plan = run(&format!("launch plan -n {ranks} --format json")).json();
    let line = |rank: &serde_json::Value| {
        format!("{} {} {}", rank["local_rank"], rank["cpus"].as_str().unwrap(), rank["threads"])
    };
    plan["ranks"].as_array().unwrap().iter().map(line).collect()
}

fn sorted(outcome: Outcome) -> Vec<String> {
    let mut lines: Vec<String> = outcome.ok().stdout.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}
