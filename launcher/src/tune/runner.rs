//! Real trials: the warm-up, `--prepare`, the command itself, and what its end and its output mean.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::signal::Signal;

use super::arguments::Settings;
use super::candidates::Entry;
use super::history::History;
use super::line::Line;
use super::printed::Printed;
use super::process::{Run, Timer};
use super::progress::Progress;
use super::report::Report;
use super::search::Runner;
use super::store::Store;
use super::trial::{Candidate, Failure, Outcome, Stage, Trial};
use crate::process::signals::End;

/// Why a search did not come to its end.
pub enum Stop {
    /// The budget ran out in the middle of a trial.
    Budget,
    Signal(Signal),
    Error(String),
}

pub struct RealRunner<'a> {
    settings: &'a Settings,
    entries: &'a [Entry],
    store: Option<&'a Store>,
    progress: &'a Progress,
    timer: Timer,
    /// Our standard input if it is a file, and where in it each trial starts to read.
    input: Option<(File, u64)>,
    is_warm: bool,
}

fn rewindable_input() -> Option<(File, u64)> {
    let mut file = File::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    let kind = file.metadata().ok()?.file_type();
    if kind.is_fifo() {
        log::warn!("the trials get no input, since a pipe can be read only once; if they need some, write < FILE");
    }
    let start = file.stream_position().ok()?;
    kind.is_file().then_some((file, start))
}

fn failure(reason: String, run: &Run<Printed>) -> Failure {
    Failure { reason, output: run.output.last_lines.iter().cloned().collect() }
}

fn bad_end(run: &Run<Printed>) -> Option<Failure> {
    let reason = match run.end? {
        End::Exit(0) => return None,
        End::Exit(status) => format!("exited with status {status}"),
        End::Signal(number) => {
            format!(
                "was ended by {}",
                Signal::try_from(number).map_or(format!("signal {number}"), |name| name.to_string())
            )
        }
    };
    Some(failure(reason, run))
}

impl<'a> RealRunner<'a> {
    pub fn new(
        settings: &'a Settings,
        entries: &'a [Entry],
        store: Option<&'a Store>,
        progress: &'a Progress,
    ) -> crate::Result<Self> {
        let (timer, input) = (Timer::new()?, rewindable_input());
        Ok(Self { settings, entries, store, progress, timer, input, is_warm: false })
    }

    /// The first run fills the caches and is not counted. It also shows whether the trials can mean anything.
    fn warm_up(&mut self, history: &History) -> Result<(), Stop> {
        let (start, baseline) = (Instant::now(), &self.entries[0]);
        self.progress.begin_warm_up();
        if let Some(launcher) = baseline.line.launcher() {
            // Only the ranks can tell whether CPU_CONFIG reaches them, and whether anything there obeys it.
            let run = self.run_line(&baseline.line, "auto,verbose", f64::INFINITY)?;
            if bad_end(&run).is_some() {
                // The fault may be the command's, or only the placement's.
                let run = self.run_line(&baseline.line, Candidate::OFF, f64::INFINITY)?;
                self.check_baseline(&self.outcome(&run))?;
            } else if !run.output.shows_placement {
                return Err(Stop::Error(unplaced(launcher)));
            } else if let Outcome::Failed(failure) = self.outcome(&run) {
                return Err(Stop::Error(format!("the command {failure}")));
            }
        } else {
            let run = self.run_line(&baseline.line, Candidate::OFF, f64::INFINITY)?;
            self.check_baseline(&self.outcome(&run))?;
        }
        let unfinished = self.entries.iter().filter(|entry| !history.is_out(&entry.candidate)).count();
        self.progress.estimate(start.elapsed().as_secs_f64(), unfinished, history.trials.len());
        Ok(())
    }

    fn check_baseline(&self, outcome: &Outcome) -> Result<(), Stop> {
        let Outcome::Failed(failure) = outcome else { return Ok(()) };
        let line = &self.entries[0].line;
        Err(Stop::Error(format!(
            "the baseline, CPU_CONFIG=off {line}, must work before it can be tuned, but it {failure}"
        )))
    }

    fn run_line(&mut self, line: &Line, options: &str, limit: f64) -> Result<Run<Printed>, Stop> {
        if let Some(prepare) = &self.settings.prepare {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(prepare).stdin(Stdio::null());
            if let Some(failure) = bad_end(&self.supervise(shell, f64::INFINITY)?) {
                return Err(Stop::Error(format!("the command of --prepare {failure}")));
            }
        }
        let command =
            self.command(line, options).map_err(|error| Stop::Error(format!("cannot start a trial: {error}")))?;
        self.supervise(command, limit)
    }

    fn command(&self, line: &Line, options: &str) -> std::io::Result<Command> {
        let mut words = line.words.to_vec();
        if line.needs_wrapper(options) {
            words.splice(0..0, [std::env::current_exe()?.into(), "--".into()]);
        }
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("CPU_CONFIG", options).stdin(Stdio::null());
        if let Some((file, start)) = &self.input {
            let mut file = file.try_clone()?;
            file.seek(SeekFrom::Start(*start))?;
            command.stdin(file);
        }
        Ok(command)
    }

    fn supervise(&mut self, command: Command, limit: f64) -> Result<Run<Printed>, Stop> {
        let (left, metric, program) =
            (self.seconds_left(), self.settings.metric.clone(), command.get_program().to_owned());
        if left <= 0.0 {
            return Err(Stop::Budget);
        }
        let read = move |output| Printed::read(output, metric.as_ref());
        let run = self.timer.run(command, limit.min(left), read, || self.progress.redraw());
        let run = run.map_err(|error| Stop::Error(format!("cannot run {program:?}: {error}")))?;
        match self.timer.interruption {
            Some(signal) => Err(Stop::Signal(signal)),
            None if run.end.is_none() && left < limit => Err(Stop::Budget),
            None => Ok(run),
        }
    }

    fn outcome(&self, run: &Run<Printed>) -> Outcome {
        if run.end.is_none() {
            return Outcome::TooSlow;
        }
        if let Some(failure) = bad_end(run) {
            return Outcome::Failed(failure);
        }
        let Some(metric) = &self.settings.metric else { return Outcome::Value(run.seconds) };
        let reason = match run.output.figure.as_ref().map(|text| (text, text.parse::<f64>())) {
            Some((_, Ok(value))) if value.is_finite() && value > 0.0 => return Outcome::Value(value),
            Some((text, Ok(_))) => format!("printed {text} for --metric, and only figures above zero can be compared"),
            Some((text, Err(_))) => {
                format!("printed {text:?} for --metric, which is no number; put parentheses around the number alone")
            }
            None => format!("printed no line that matches --metric '{metric}'"),
        };
        Outcome::Failed(failure(reason, run))
    }
}

fn unplaced(launcher: &str) -> String {
    let fix = match launcher {
        "srun" => {
            "Put launch -- before the program, since this Slurm may lack the plugin, and leave out --cpu-config=off and --export=NONE"
        }
        _ => "Put launch -- between the launcher's flags and the program",
    };
    format!(
        "no rank reported a placement, so this line would run every candidate alike. {fix}. \
        The ranks report on standard error, which must not go to a file."
    )
}

impl Runner for RealRunner<'_> {
    type Stop = Stop;

    fn seconds_left(&self) -> f64 {
        self.progress.seconds_left()
    }

    fn run(&mut self, candidate: &Candidate, stage: Stage, limit: f64, history: &History) -> Result<Trial, Stop> {
        if let Some(store) = self.store {
            store.save(&Report::new(self.entries, history, None)).map_err(Stop::Error)?;
        }
        if !std::mem::replace(&mut self.is_warm, true) {
            self.warm_up(history)?;
        }
        let (start, entries) = (Instant::now(), self.entries);
        let entry = entries.iter().find(|entry| entry.candidate == *candidate).unwrap_or(&entries[0]);
        self.progress.begin(candidate, stage);
        let run = self.run_line(&entry.line, &candidate.options, limit)?;
        let outcome = self.outcome(&run);
        if candidate.is_baseline() {
            self.check_baseline(&outcome)?;
        }
        let overhead_seconds = start.elapsed().as_secs_f64() - run.seconds;
        Ok(Trial { candidate: candidate.clone(), stage, seconds: run.seconds, overhead_seconds, outcome })
    }
}
