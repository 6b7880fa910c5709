//! Watching processes that are running already.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use cpu_config::deadline::Deadline;
use cpu_config_monitor::report::has_fault;

use super::destination::Destination;
use super::{Settings, attached, text};
use crate::Result;
use crate::process::signals::{ENDING, Signals};

/// The live view is redrawn at most this often.
const REDRAW: Duration = Duration::from_millis(400);

/// Nothing waits for us, so a slow file system may take long.
const TIMEOUT: Duration = Duration::from_secs(600);

/// Samples until the processes end or we are told to, and returns 1 if the report has a fault.
pub fn run(pids: &[u32], settings: &Settings) -> Result<i32> {
    let signals = Signals::block(ENDING.into_iter().collect())?;
    let (mut sampler, mut watcher) = attached(pids, settings.interval)?;
    let mut drawn = Instant::now();
    loop {
        let is_last = signals.next(sampler.pause()).is_some();
        if !sampler.sample(|sample| watcher.add(sample)) || is_last {
            break;
        }
        if drawn.elapsed() >= REDRAW && io::stderr().is_terminal() {
            let table = text::of(&watcher.report(), false)?;
            eprint!("\x1b[H\x1b[2J{table}\nCtrl-C ends the watching, not the job.\n");
            drawn = Instant::now();
        }
    }
    let report = watcher.report();
    Destination::new(settings, true).deliver(&report, watcher.position(), Deadline::after(TIMEOUT))?;
    Ok(i32::from(has_fault(&report.findings)))
}
