//! NVIDIA's control program. With `-f` it is the daemon, and without arguments it hands its input to one.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::wait_until;
use crate::environ::Environ;
use crate::job::gpus::MPS_PIPES;
use crate::programs::on_path;

pub(super) const PROGRAM: &str = "nvidia-cuda-mps-control";
pub(super) const PID_FILE: &str = "nvidia-cuda-mps-control.pid";
pub(super) const ADVICE: &str = "to see its log, name a folder of yours in CUDA_MPS_LOG_DIRECTORY";
/// The driver installs the program here, which serves a job that has no `PATH`.
const USUAL_PATH: &str = "/usr/bin/nvidia-cuda-mps-control";
/// Some releases print this and still exit with 0.
const NO_DAEMON: &[u8] = b"Cannot find MPS control daemon";

pub struct Control<'a> {
    path: PathBuf,
    environ: &'a Environ,
}

impl<'a> Control<'a> {
    pub fn find(environ: &'a Environ) -> Option<Self> {
        let mut found = on_path(PROGRAM.as_ref(), environ).chain(on_path(USUAL_PATH.as_ref(), environ));
        Some(Self { path: std::path::absolute(found.next()?).ok()?, environ })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The program, with the task's variables.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env_clear().envs(self.environ.pairs());
        command
    }

    pub(super) fn answers(&self, pipes: &Path, timeout: Duration) -> bool {
        self.send("get_server_list", pipes, timeout).unwrap_or(false)
    }

    /// The daemon ends once its server has.
    pub(super) fn quit(&self, pipes: &Path, timeout: Duration) {
        let _ = self.send("quit", pipes, timeout);
    }

    /// Returns whether a daemon has taken the request.
    fn send(&self, request: &str, pipes: &Path, timeout: Duration) -> io::Result<bool> {
        let (input, mut writer) = io::pipe()?;
        writeln!(writer, "{request}")?;
        drop(writer);
        let (mut output, theirs) = UnixStream::pair()?;
        let mut command = self.command();
        command.env(MPS_PIPES, pipes).stdin(input).stdout(OwnedFd::from(theirs.try_clone()?));
        let mut child = command.stderr(OwnedFd::from(theirs)).spawn()?;

        if !wait_until(timeout, || !matches!(child.try_wait(), Ok(None))) {
            child.kill()?;
            wait_until(timeout, || !matches!(child.try_wait(), Ok(None)));
            return Ok(false);
        }
        // A task that ignores SIGCHLD gets no status.
        let has_failed = child.wait().is_ok_and(|status| !status.success());
        let mut text = Vec::new();
        output.set_nonblocking(true)?;
        let _ = output.read_to_end(&mut text);
        Ok(!has_failed && !text.windows(NO_DAEMON.len()).any(|part| part == NO_DAEMON))
    }
}
