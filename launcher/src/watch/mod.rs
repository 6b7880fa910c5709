//! `launch watch`: what a command, some running processes or a job really do.

pub mod check;
pub mod report;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use cpu_config::{Evidence, Node, Observation, Watched, Watcher};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, ForkResult};

use crate::Result;
use crate::run::exec;
use crate::signals::{ENDING, Signals};
use check::{observable_node, observe, observe_all};
use report::{Rank, Report};

/// The first samples come sooner, so that a short run has some.
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub enum Target {
    Command(Vec<OsString>),
    Pids(Vec<u32>),
    Job(u32),
}

#[derive(Clone)]
pub struct Settings {
    pub interval: Duration,
    pub output: Option<PathBuf>,
    pub json: bool,
}

pub fn run(target: Target, settings: Settings) -> Result<i32> {
    match target {
        Target::Command(command) => around(&command, settings),
        Target::Pids(pids) => {
            let node = observable_node()?;
            attach(&observe_all(&pids, &node)?, &node, &settings)
        }
        Target::Job(job) => {
            let node = observable_node()?;
            let roots: Vec<Watched> = Watcher::pids_of_job(job).iter().flat_map(|&pid| observe(pid, &node)).collect();
            if roots.is_empty() {
                let advice = "run this on one of the job's nodes";
                return Err(format!("no process of yours on this node is in job {job}; {advice}").into());
            }
            attach(&roots, &node, &settings)
        }
    }
}

#[allow(unsafe_code)]
fn around(command: &[OsString], settings: Settings) -> Result<i32> {
    let signals = Signals::block(&[Signal::SIGXCPU, Signal::SIGURG])?;
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
        signals.restore()?;
        return exec::execute(command);
    };
    let (stop, stopped) = mpsc::channel::<()>();
    let sampler = std::thread::Builder::new().spawn(move || {
        let watched = || {
            SigSet::from(Signal::SIGPIPE).thread_block()?;
            // Our copies would keep a pipe open that the command has closed.
            unistd::dup2_stdin(File::open("/dev/null")?).and(unistd::dup2_stdout(File::open("/dev/null")?))?;
            let node = observable_node()?;
            // The command may have ended already, but it started with our mask and variables.
            let root = Watched { pid: child.as_raw() as u32, ..observe(std::process::id(), &node)? };
            follow(&[root], &node, &settings, &stopped, false)
        };
        watched().map(drop).map_err(|error| error.to_string())
    });
    let (end, _) = signals.relay(child)?;
    drop(stop);
    let outcome = sampler
        .map_err(|error| error.to_string())
        .and_then(|sampler| sampler.join().unwrap_or(Err("internal error".into())));
    if let Err(problem) = outcome {
        SigSet::from(Signal::SIGPIPE).thread_block()?;
        log::warn!("there is no report: {problem}");
    }
    end.imitate()
}

fn attach(roots: &[Watched], node: &Node, settings: &Settings) -> Result<i32> {
    let ending: SigSet = ENDING.into_iter().collect();
    ending.thread_block()?;
    let (stop, stopped) = mpsc::channel();
    std::thread::spawn(move || ending.wait().map(|_| stop.send(())));
    follow(roots, node, settings, &stopped, io::stderr().is_terminal()).map(i32::from)
}

/// Samples until the processes end or we are `stopped`, writes the report, and says whether that has a fault.
fn follow(roots: &[Watched], node: &Node, settings: &Settings, stopped: &Receiver<()>, is_live: bool) -> Result<bool> {
    let (start, mut watcher) = (Instant::now(), Watcher::of(roots, node));
    let mut pause = FIRST_PAUSE;
    loop {
        let is_last = stopped.recv_timeout(pause.min(settings.interval)) != Err(RecvTimeoutError::Timeout);
        if !watcher.sample() || is_last {
            break;
        }
        if is_live && let Ok(report) = report(&watcher, node, start) {
            eprint!("\x1b[H\x1b[2J{}\nCtrl-C ends the watching, not the job.\n", report.write(node, false)?);
        }
        pause = pause.saturating_mul(2).min(settings.interval);
    }
    let report = report(&watcher, node, start)?;
    let text = report.write(node, settings.json)?;
    if let Err(error) = save(&text, &report, settings) {
        log::warn!("{error}; here is the report");
        io::stderr().write_all(text.as_bytes())?;
    }
    Ok(report.has_fault())
}

fn report(watcher: &Watcher, node: &Node, start: Instant) -> Result<Report> {
    let watched = watcher.ranks();
    let number = |place: usize| watched[place].observation.place.map_or(place, |(rank, _)| rank);
    let ranks = watched.iter().enumerate().map(|(place, rank)| Rank::of(number(place), rank.pid, &rank.observation));
    let observed: Vec<Observation> = watched.iter().map(|rank| rank.observation.clone()).collect();
    let report = Report::judged(ranks.collect(), &observed, node, Evidence::Happened)?;
    let seconds = (start.elapsed().as_secs_f64() * 10.0).round() / 10.0;
    Ok(Report { seconds: Some(seconds), timeline: Some(watcher.timeline().clone()), ..report })
}

/// A file is added to, since other ranks may write to it too.
fn save(text: &str, report: &Report, settings: &Settings) -> Result<()> {
    let Some(mut path) = settings.output.clone() else { return Ok(io::stderr().write_all(text.as_bytes())?) };
    let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let mut write = || {
        if is_folder {
            std::fs::create_dir_all(&path)?;
            let (host, suffix) = (report.host.replace('/', "_"), if settings.json { "json" } else { "txt" });
            path.push(format!("{host}.{}.{}.{suffix}", report.ranks[0].local_rank, std::process::id()));
        }
        File::options().create(true).append(true).open(&path)?.write_all(text.as_bytes())
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}
