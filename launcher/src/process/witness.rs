//! An idle process beside a supervisor's children, in their process group and their Slurm step.
//!
//! A signal's sender does not say whether it went to the supervisor alone, as with `kill PID` and `scancel --batch`, or to
//! the children too, as with Ctrl-C and `scancel --signal`. One that the witness has had as well went to all.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{self, Signal};
use nix::unistd::{self, Pid};

use super::helper;
use super::signals::{Received, Signals};

/// A witness that takes longer to answer has been stopped, or the node is beyond help.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The kernel hands out the highest signal last, so this one, from the supervisor, marks the end of those so far.
const MARK: i32 = 64;

/// A signal that the witness has had.
#[derive(PartialEq)]
pub struct Sighting {
    pub number: i32,
    pub sender: i32,
}

pub struct Witness {
    pub pid: Pid,
    sightings: UnixStream,
}

impl Witness {
    /// Only Linux says who has sent a signal.
    pub fn start(signals: &Signals) -> Option<Self> {
        if !cfg!(target_os = "linux") {
            return None;
        }
        let (inherited, parent) = (helper::descriptors(), unistd::getpid());
        let (sightings, mut report) = UnixStream::pair().ok()?;
        sightings.set_read_timeout(Some(TIMEOUT)).ok()?;
        let report_signals = || {
            // Under our name, `pkill launch` would look like a signal to all.
            #[cfg(target_os = "linux")]
            let _ = nix::sys::prctl::set_name(cpu_config::watched::WITNESS_NAME)
                .and(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL));
            while unistd::getppid() == parent {
                if let Some(Received { number, sender, .. }) = signals.next(Duration::from_secs(3600)) {
                    let _ = report.write_all([number, sender].map(i32::to_ne_bytes).as_flattened());
                }
            }
        };
        Some(Self { pid: helper::start(&inherited, report_signals).ok()?, sightings })
    }

    /// All the signals that the witness has had since it was last asked.
    pub fn sightings(&mut self) -> Vec<Sighting> {
        Received::from(MARK).send_to(self.pid);
        let next = || {
            let mut words = [[0; 4]; 2];
            self.sightings.read_exact(words.as_flattened_mut()).ok()?;
            let [number, sender] = words.map(i32::from_ne_bytes);
            Some(Sighting { number, sender })
        };
        let mark = Sighting { number: MARK, sender: unistd::getpid().as_raw() };
        std::iter::from_fn(next).take_while(|sighting| *sighting != mark).collect()
    }

    pub fn dismiss(self) {
        let _ = signal::kill(self.pid, Signal::SIGKILL);
        let _ = nix::sys::wait::waitpid(self.pid, None);
    }
}
