//! A job's recording: an archive with its script, its output, the node's capture and what each watcher learnt.

use std::fs;
use std::path::{Path, PathBuf};

use cpu_config_monitor::report::NodeReport;
use serde_json::Value;

use crate::clock::{Replay, replay_all};
use crate::running::{LOOPBACK, finish, repository, shell, words};

/// What a job runs under to have a private Slurm.
pub const CLUSTER: &str = "cluster";

/// What the tests need on their path, and with it what a job that is being recorded needs.
pub fn programs() -> Vec<PathBuf> {
    let built = std::env::var_os("TEST_PROGRAMS").map(PathBuf::from);
    let python = std::env::var_os("TEST_PYTHON").map(|folder| Path::new(&folder).join("bin"));
    let own =
        [Path::new(env!("CARGO_BIN_EXE_launch")).parent().unwrap().to_owned(), repository().join("tests/scripts")];
    if is_recording() { [built.unwrap(), python.unwrap(), repository().join("tests")].into() } else { own.into() }
}

fn is_recording() -> bool {
    std::env::var_os("TEST_RECORD").is_some()
}

pub struct Recording {
    folder: tempfile::TempDir,
    /// What the job printed when it was recorded.
    pub output: String,
    pub replays: Vec<Replay>,
}

impl Recording {
    /// The job is `script`, run by bash under the command `around`, which may be empty.
    pub fn of(name: &str, around: &str, script: &str) -> Self {
        let archive = repository().join(format!("tests/replay/recordings/{name}.tar.gz"));
        let job = format!("# {around}\nlaunch capture node.tar; export CPU_CONFIG_RECORDINGS=$PWD\n{script}\n");
        if is_recording() {
            record(&archive, around, &job);
        }
        let folder = tempfile::tempdir().unwrap();
        finish(shell(&[], folder.path(), "tar -xzf \"$ARCHIVE\"").env("ARCHIVE", archive)).ok();
        let read = |file: &str| fs::read_to_string(folder.path().join(file)).unwrap();
        assert_eq!(read("job"), job, "{name} is the recording of another job; see tests/run --record");
        Self { output: read("output"), replays: replay_all(folder.path()), folder }
    }

    /// A batch job. `meanwhile` runs outside it, and has its id in `$job`.
    pub fn of_batch(name: &str, around: &str, flags: &str, script: &str, meanwhile: &str) -> Self {
        let submit = format!("job=$(sbatch --parsable -o out {flags} <<'END'\n#!/bin/bash\n{script}\nEND\n)");
        Self::of(name, around, &format!("set -e; {submit}; {meanwhile}; drained; cat out"))
    }

    /// Each watcher's last report, as it is stored.
    pub fn reports(&self) -> Vec<Value> {
        self.replays.iter().map(|replay| serde_json::from_str(&replay.report.to_json().unwrap()).unwrap()).collect()
    }

    /// The report of a job that had one watcher.
    #[track_caller]
    pub fn report(&self) -> Value {
        let [report] = <[Value; 1]>::try_from(self.reports()).unwrap();
        report
    }

    /// The whole job's verdict, with single spaces.
    pub fn verdict(&self) -> String {
        words(&self.summary("", self.replays.iter().map(|replay| &replay.report)))
    }

    /// What `launch summary` with these flags prints of some reports.
    pub fn summary<'a>(&self, flags: &str, reports: impl Iterator<Item = &'a NodeReport>) -> String {
        let lines: String = reports.map(|report| report.to_json().unwrap() + "\n").collect();
        fs::write(self.folder.path().join("reports"), lines).unwrap();
        finish(&mut shell(&programs(), self.folder.path(), &format!("launch summary {flags} reports"))).ok().stdout
    }
}

fn record(archive: &Path, around: &str, job: &str) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("job"), job).unwrap();
    // The names of the machine's own cgroups say nothing about the job.
    let script = format!(
        r#"set -e; {around} bash job >output 2>&1 || {{ cat output; exit 1; }}
        sed -i -E 's|"sys/fs/cgroup/[^"]*"|"sys/fs/cgroup"|g' *.jsonl
        tar --owner=0 --group=0 -czf "$ARCHIVE" job output node.tar *.jsonl"#
    );
    let mut command = shell(&programs(), folder.path(), &script);
    finish(command.envs(LOOPBACK).env("ARCHIVE", archive).env("TEST_PROGRAMS", &programs()[0])).ok();
}

/// The faults in some reports, as their kinds and fixes.
pub fn faults(reports: &[Value]) -> Vec<(&str, &str)> {
    let findings = reports.iter().flat_map(|report| report["findings"].as_array().unwrap());
    let faults = findings.filter(|finding| finding["fault"] == true);
    faults.map(|finding| (finding["kind"].as_str().unwrap(), finding["fix"].as_str().unwrap())).collect()
}

pub fn finding<'a>(reports: &'a [Value], kind: &str) -> Option<&'a Value> {
    reports.iter().flat_map(|report| report["findings"].as_array().unwrap()).find(|found| found["kind"] == kind)
}
