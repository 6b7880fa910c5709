//! An idle process beside the command, in its process group and its Slurm step.
//!
//! A signal's sender does not say whether it went to the watcher alone, as with `kill PID` and `scancel --batch`, or to
//! the command too, as with Ctrl-C and `scancel --signal`. One that the witness has had as well went to all.

use std::ffi::CString;
use std::io::{Read, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{self, Pid};

use crate::Result;

/// A witness that takes longer to answer has been stopped, or the node is beyond help.
const PATIENCE: Duration = Duration::from_secs(2);

/// A signal's number and the process id of its sender.
pub type Sighting = [u32; 2];

pub struct Witness {
    pub pid: Pid,
    sightings: UnixStream,
}

impl Witness {
    pub fn start(inherited: &[RawFd]) -> Result<Self> {
        let (sightings, mut report) = UnixStream::pair()?;
        sightings.set_read_timeout(Some(PATIENCE))?;
        let parent = unistd::getpid();
        let mut testify = || -> Result<()> {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // Under our name, `pkill launch` would look like a signal to all.
            prctl::set_name(&CString::new(cpu_config::watched::WITNESS_NAME)?)?;
            let signals = SignalFd::new(&SigSet::all())?;
            while unistd::getppid() == parent {
                if let Ok(Some(signal)) = signals.read_signal() {
                    report.write_all([signal.ssi_signo, signal.ssi_pid].map(u32::to_ne_bytes).as_flattened())?;
                }
            }
            Ok(())
        };
        Ok(Self { pid: super::helper(inherited, || drop(testify()))?, sightings })
    }

    /// All the signals that it has had since it was last asked. The kernel hands out the highest signal last, so that
    /// one, from us, marks their end.
    pub fn sightings(&mut self) -> Vec<Sighting> {
        let mark = [libc::SIGRTMAX() as u32, std::process::id()];
        // SAFETY: it takes two numbers.
        unsafe { libc::kill(self.pid.as_raw(), libc::SIGRTMAX()) };
        let next = || {
            let mut words = [[0; 4]; 2];
            self.sightings.read_exact(words.as_flattened_mut()).ok().map(|()| words.map(u32::from_ne_bytes))
        };
        std::iter::from_fn(next).take_while(|sighting| *sighting != mark).collect()
    }

    pub fn dismiss(self) {
        let _ = signal::kill(self.pid, Signal::SIGKILL);
        let _ = nix::sys::wait::waitpid(self.pid, None);
    }
}
