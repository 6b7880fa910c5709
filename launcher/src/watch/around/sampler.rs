//! The process that takes the samples and writes the report, and the parent's line to it.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use cpu_config::{Reaper, Standard};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use super::relay::Ending;
use crate::Result;
use crate::watch::destination::Destination;
use crate::watch::sampling::{Sampling, cpu_time};
use crate::watch::{Settings, observable_node, text};

/// How long the parent waits for the report once the command has ended.
const PATIENCE: Duration = Duration::from_secs(5);

/// The parent's side. It sends a [`Reaper`] as a line of JSON when the command starts, and again when that has ended.
/// The sampler closes the line once the report is written.
pub struct Sampler {
    pid: Pid,
    line: UnixStream,
    reaper: Reaper,
}

impl Sampler {
    pub fn start(
        command: Pid,
        start: Instant,
        settings: &Settings,
        mut destination: Destination,
        inherited: &[RawFd],
    ) -> Option<Self> {
        let earlier = getrusage(UsageWho::RUSAGE_CHILDREN).map_or(Duration::ZERO, |usage| cpu_time(&usage));
        let reaper =
            Reaper { command: command.as_raw() as u32, earlier_ms: earlier.as_millis() as u64, ..Reaper::default() };
        let parent = std::process::id();
        let mut started = || -> Result<Self> {
            let (line, far_end) = UnixStream::pair()?;
            let pid = super::helper(&[inherited, &[line.as_raw_fd()]].concat(), || {
                let served = cpu_config::Error::catch(|| {
                    Ok(serve([parent, reaper.command], far_end, start, settings, &mut destination))
                });
                if let Err(error) = served.unwrap_or_else(|panic| Err(panic.into())) {
                    destination.warn(&format!("there is no report: {error}"), "");
                }
            })?;
            let mut sampler = Self { pid, line, reaper: reaper.clone() };
            sampler.tell()?;
            Ok(sampler)
        };
        started().inspect_err(|error| destination.warn(&format!("running unwatched: {error}"), "")).ok()
    }

    fn tell(&mut self) -> Result<()> {
        Ok(self.line.write_all((serde_json::to_string(&self.reaper)? + "\n").as_bytes())?)
    }

    pub fn finish(mut self, ending: &Ending) {
        self.reaper.reaped_ms = Some(ending.reaped.as_millis() as u64);
        let mut wait = || -> Result<usize> {
            self.line.set_read_timeout(Some(PATIENCE))?;
            self.tell()?;
            Ok(self.line.read(&mut [0])?)
        };
        if wait().is_ok() {
            let _ = nix::sys::wait::waitpid(self.pid, None);
        } else if nix::sys::wait::waitpid(self.pid, Some(nix::sys::wait::WaitPidFlag::WNOHANG)).is_ok() {
            let _ = signal::kill(self.pid, Signal::SIGKILL);
        }
    }
}

/// Samples until the parent has said its last word, or has been killed.
fn serve(
    [parent, command]: [u32; 2],
    line: UnixStream,
    start: Instant,
    settings: &Settings,
    destination: &mut Destination,
) -> Result<()> {
    let node = observable_node()?;
    let mut sampling = Sampling::new(&node, settings.interval, start);
    let (mut line, mut said) = (BufReader::new(line), String::new());
    loop {
        match line.read_line(&mut said) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) => break,
            Ok(_) => {
                let reaper: Reaper = serde_json::from_str(&std::mem::take(&mut said))?;
                let has_ended = reaper.reaped_ms.is_some();
                sampling.watcher.follow(parent, reaper);
                if has_ended {
                    break;
                }
            }
        }
        sampling.sample();
        destination.follow_standard_error(command);
        line.get_ref().set_read_timeout(Some(sampling.pause().max(Duration::from_millis(1))))?;
    }
    sampling.sample();
    let report = sampling.watcher.report(Standard::Happened);
    destination.deliver(&report, &text::of(&report, &node, settings.json)?);
    Ok(())
}
