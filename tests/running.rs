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

/// With these Open MPI, MPICH and Gloo stay on loopback. Between two nodes MPI's ranks then poll TCP.
pub const LOOPBACK: [(&str, &str); 8] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_btl", "self,vader,tcp"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("HYDRA_IFACE", "lo"),
    ("UCX_NET_DEVICES", "lo"),
    ("GLOO_SOCKET_IFNAME", "lo"),
];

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

/// The text with single spaces, however it was wrapped.
pub fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The CPU time of a report's ranks is within 5% of what the shell's `times` has printed.
#[track_caller]
pub fn assert_cpu_time(report: &serde_json::Value, times: &str) {
    let milliseconds = |word: &str| {
        let (minutes, seconds) = word.trim_end_matches('s').split_once('m').unwrap();
        minutes.parse::<f64>().unwrap() * 60e3 + seconds.parse::<f64>().unwrap() * 1e3
    };
    let kernels_ms: f64 = times.split_whitespace().map(milliseconds).sum();
    let ranks = report["ranks"].as_array().unwrap().iter();
    let ours_ms: f64 = ranks.map(|rank| rank["usage"]["running_ms"].as_f64().unwrap()).sum();
    assert!(kernels_ms > 300.0 && (ours_ms / kernels_ms - 1.0).abs() <= 0.05, "{kernels_ms} ms against {report}");
}
