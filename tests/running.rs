//! Running programs from the tests, and reading what they print.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

/// A shell with none of the caller's launcher, OpenMP or GPU variables, and `programs` first on its path.
pub fn shell(programs: &[PathBuf], folder: &Path, script: &str) -> Command {
    let path =
        programs.iter().cloned().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>());
    let mut command = Command::new("bash");
    command.args(["-c", script]).current_dir(folder).stdin(Stdio::null()).env_clear();
    command.env("PATH", std::env::join_paths(path).unwrap()).env("HOME", folder).env("CPU_CONFIG_FILE", "/dev/null");
    command
}

/// Longer than any test's command takes on a small and busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(1300);

pub fn finish(command: &mut Command) -> Outcome {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (pid, (done, outcome)) = (Pid::from_raw(child.id() as i32), mpsc::channel());
    std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    let output = outcome.recv_timeout(TIME_LIMIT).unwrap_or_else(|_| {
        let _ = kill(pid, Signal::SIGKILL);
        panic!("this did not end in time: {command:?}")
    });
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { status: output.status.code().unwrap_or(-1), stdout, stderr }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it did not happen");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The blocks of one language in a page of the manual.
pub fn examples(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}
