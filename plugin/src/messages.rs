//! Where the plugin's messages go: to standard error, which is the user's in srun and in a task, or to slurmd's log.

use std::io::{self, Write};

use cpu_config::step::LogLine;
use log::{LevelFilter, Log, Metadata, Record};

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    /// One write, so that the lines of different tasks do not mix.
    fn log(&self, record: &Record<'_>) {
        if record.target() == LogLine::TARGET {
            return crate::spank::log_for_slurmd(&record.args().to_string());
        }
        let _ = io::stderr().write_all(format!("cpu-config: {}\n", record.args()).as_bytes());
    }

    fn flush(&self) {}
}

pub fn install() {
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(LevelFilter::Debug);
        // A panic is reported once, as an error like any other.
        std::panic::set_hook(Box::new(|_| {}));
    }
}
