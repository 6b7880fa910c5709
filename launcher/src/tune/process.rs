//! Running one command to its end or to a limit, and leaving none of its processes.

use std::io::{self, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::Result;
use crate::process::signals::{ENDING, End, is_not_ignored};
use crate::process::supervisor::{Event, Supervisor};

/// The time between SIGTERM and SIGKILL. srun and mpirun need it to end their ranks on other nodes.
const GRACE: Duration = Duration::from_secs(5);
/// How often progress is shown.
const TICK: Duration = Duration::from_millis(500);

pub struct Timer {
    supervisor: Supervisor,
    /// The first signal that asked us to stop.
    pub interruption: Option<Signal>,
}

pub struct Run<T> {
    /// `None` if we ended it, at the limit or after a signal.
    pub end: Option<End>,
    pub seconds: f64,
    /// What the reader made of the command's standard output and error.
    pub output: T,
}

impl Timer {
    pub fn new() -> Result<Self> {
        let awaited =
            ENDING.into_iter().chain([Signal::SIGUSR1, Signal::SIGUSR2]).filter(|&signal| is_not_ignored(signal));
        let mut supervisor = Supervisor::new(awaited.collect())?;
        supervisor.spare_earlier_children();
        Ok(Self { supervisor, interruption: None })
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

        let (start, mut end) = (Instant::now(), None);
        self.spawn(command, writer)?;
        let left = || (limit - start.elapsed().as_secs_f64()).clamp(0.0, TICK.as_secs_f64());
        while end.is_none() && left() > 0.0 && self.interruption.is_none() {
            tick();
            end = self.wait(Duration::from_secs_f64(left()));
        }
        let (seconds, ended) = (start.elapsed().as_secs_f64(), Instant::now());
        self.supervisor.end_family(libc::SIGTERM.into(), GRACE);
        // A process that is stuck in the kernel, or is another user's, cannot be waited for.
        while self.supervisor.has_family() && ended.elapsed() < 2 * GRACE {
            self.wait(TICK);
        }
        // At a job's time limit the command gets the same signal as we do, and that is no failure of its own.
        self.wait(Duration::ZERO);
        self.supervisor.forget_family();
        // The pipe stays open only if a process is beyond our reach.
        Ok(Run { end, seconds, output: result.recv_timeout(GRACE).unwrap_or_default() })
    }

    /// The command has a process group of its own, so that the terminal's Ctrl-C reaches only us.
    #[allow(unsafe_code)]
    fn spawn(&mut self, mut command: Command, output: io::PipeWriter) -> io::Result<()> {
        let signals = self.supervisor.signals;
        let in_child = move || {
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
            Ok(signals.restore()?)
        };
        // SAFETY: it makes only system calls that are safe after a fork.
        unsafe { command.pre_exec(in_child) };
        let child = command.process_group(0).stdout(output.try_clone()?).stderr(output).spawn()?;
        self.supervisor.children.push(Pid::from_raw(child.id() as i32));
        Ok(())
    }

    /// Says how the command has ended, if it just has.
    fn wait(&mut self, timeout: Duration) -> Option<End> {
        match self.supervisor.next(timeout) {
            Event::Ended(end) => return Some(end),
            Event::Signal(signal) => self.interruption = self.interruption.or(signal.name()),
            Event::Nothing => {}
        }
        None
    }
}
