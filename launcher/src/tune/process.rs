//! Running one command to its end or to a limit, and leaving none of its processes.

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::Result;
use crate::descendants::descendants;
use crate::signals::{End, Signals, reap, send};

/// The time between SIGTERM and SIGKILL. srun and mpirun need it to end their ranks on other nodes.
const GRACE: Duration = Duration::from_secs(5);
/// How often progress is shown, and how often SIGKILL is repeated for what was forked meanwhile.
const TICK: Duration = Duration::from_millis(500);

pub struct Supervisor {
    signals: Arc<Signals>,
    received: Receiver<Signal>,
    /// Children that a shell left us when it became `launch`, such as the `tee` that reads our output.
    inherited: Vec<Pid>,
    /// The first signal that asked us to stop.
    pub interruption: Option<Signal>,
}

pub struct Run<T> {
    /// `None` if we ended it, at the limit or after a signal.
    pub end: Option<End>,
    pub seconds: f64,
    /// What the reader made of its standard output and error.
    pub output: T,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        let signals = Arc::new(Signals::block(&[])?);
        // Orphans become our children, so that none is missed.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let (sender, received) = mpsc::channel();
        let awaited = Arc::clone(&signals);
        thread::Builder::new().spawn(move || {
            loop {
                match awaited.next() {
                    Ok((signal, _)) if sender.send(signal).is_ok() => {}
                    Err(Errno::EINTR) => {}
                    _ => return,
                }
            }
        })?;
        Ok(Self { signals, received, inherited: descendants(&[]).unwrap_or_default(), interruption: None })
    }

    /// Runs `command` for at most `limit` seconds. `read` gets its output, and `tick` is called while it runs.
    pub fn run<T: Default + Send + 'static>(
        &mut self,
        command: Command,
        limit: f64,
        read: impl FnOnce(PipeReader) -> T + Send + 'static,
        tick: impl Fn(),
    ) -> io::Result<Run<T>> {
        let (reader, writer) = io::pipe()?;
        let (sender, result) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(read(reader)))?;

        let start = Instant::now();
        let child = self.spawn(command, writer)?;
        let end = loop {
            let end = reap_all(child);
            let left = limit - start.elapsed().as_secs_f64();
            if end.is_some() || left <= 0.0 || self.interruption.is_some() {
                break end;
            }
            if !self.wait(Duration::from_secs_f64(left).min(TICK)) {
                tick();
            }
        };
        let seconds = start.elapsed().as_secs_f64();
        self.clear_up(child, end.is_some());
        // At a job's time limit the command gets the same signal as we do, and that is no failure of its own.
        while self.wait(Duration::ZERO) {}
        // The pipe stays open only if a process is beyond our reach.
        Ok(Run { end, seconds, output: result.recv_timeout(GRACE).unwrap_or_default() })
    }

    /// The command has a process group of its own, so that the terminal's Ctrl-C reaches only us.
    #[allow(unsafe_code)]
    fn spawn(&self, mut command: Command, output: io::PipeWriter) -> io::Result<Pid> {
        let signals = Arc::clone(&self.signals);
        let in_child = move || {
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
            signals.restore().map_err(|_| io::Error::last_os_error())
        };
        // SAFETY: it makes only system calls that are safe after a fork.
        unsafe { command.pre_exec(in_child) };
        let child = command.process_group(0).stdout(output.try_clone()?).stderr(output).spawn()?;
        Ok(Pid::from_raw(child.id() as i32))
    }

    /// Waits for a signal, and says whether one came.
    fn wait(&mut self, time: Duration) -> bool {
        let signal = self.received.recv_timeout(time).ok();
        self.interruption = self.interruption.or(signal.filter(|&signal| signal != Signal::SIGCHLD));
        signal.is_some()
    }

    /// Ends the command if it still runs, and all that it started.
    fn clear_up(&mut self, child: Pid, mut has_ended: bool) {
        let (start, group) = (Instant::now(), Pid::from_raw(-child.as_raw()));
        let mut asked = Vec::new();
        // A process that is stuck in the kernel, or is another user's, cannot be waited for.
        while start.elapsed() < 2 * GRACE {
            has_ended |= reap_all(child).is_some();
            let by_group = || if nix::sys::signal::kill(group, None).is_ok() { vec![group] } else { Vec::new() };
            let mut left = descendants(&self.inherited).unwrap_or_else(by_group);
            if left.is_empty() && has_ended {
                return;
            }
            let is_overdue = start.elapsed() >= GRACE;
            // A second SIGTERM would make mpirun leave without its ranks.
            left.retain(|pid| is_overdue || !asked.contains(pid));
            send(&left, if is_overdue { Signal::SIGKILL } else { Signal::SIGTERM });
            asked.extend(left);
            self.wait(TICK);
        }
    }
}

/// Reaps every child that has ended, and says how `child` did if it is among them.
fn reap_all(child: Pid) -> Option<End> {
    let ended: Vec<(Pid, End)> = std::iter::from_fn(|| reap().ok().flatten()).collect();
    ended.into_iter().find(|(pid, _)| *pid == child).map(|(_, end)| end)
}
