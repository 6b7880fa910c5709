//! `launch tune`: runs a command under several placements, and names the best if it is really better.
//!
//! `candidates` chooses what to try, `search` decides which trial comes next, `runner` runs it, and `report` says what
//! came of it all.

mod allocation;
pub mod arguments;
mod candidates;
mod history;
mod line;
mod printed;
mod process;
mod progress;
mod report;
mod runner;
mod search;
mod statistics;
mod store;
mod svg;
mod text;
mod trial;
mod words;

use std::ffi::OsString;

use cpu_config::Request;
use cpu_config::discover::Topology;
use cpu_config::environ::Environ;
use cpu_config::launchers::slurm::JobCounts;
use itertools::Itertools;

use crate::process::signals::End;
use crate::{Result, output, show};
use allocation::Allocation;
use arguments::Settings;
use candidates::{Chooser, Entry};
use history::History;
use line::Line;
use progress::Progress;
use report::Report;
use runner::{RealRunner, Stop};
use search::Search;
use store::Store;

pub fn run(settings: &Settings) -> Result<i32> {
    let (progress, environ) = (Progress::start(settings.budget), std::env::vars_os().collect());
    let (line, allocation) = line_and_allocation(&settings.command, &environ)?;
    let entries = Chooser::new(&line, &allocation, &environ)?.choose(&settings.vary, &settings.ranks)?;
    let store = settings.output.as_ref().map(|path| Store::new(path, settings, &line, &allocation)).transpose()?;
    let trials = store.as_ref().map(Store::load).transpose()?.unwrap_or_default();
    announce(&entries, settings.budget);

    let candidates = entries.iter().map(|entry| entry.candidate.clone()).collect_vec();
    let earlier_trials = trials.len();
    let mut history = History { goal: settings.goal, trials };
    let runner = &mut RealRunner::new(settings, &entries, store.as_ref(), &progress)?;
    let random = fastrand::Rng::new();
    let result =
        Search { candidates: &candidates, history: &mut history, runner, budget: settings.budget, random }.run();
    progress.clear();

    let report = Report::new(&entries, &history, result.as_ref().ok());
    let saved = store.as_ref().map_or(Ok(()), |store| store.save(&report));
    if !history.trials.is_empty() || !matches!(result, Err(Stop::Error(_))) {
        match settings.format.as_str() {
            "json" => output::print_json(&report),
            "svg" => output::print(svg::draw(&report)),
            _ => output::print(text::write(&report)),
        }?;
    }
    match &result {
        Err(Stop::Error(error)) => return Err(error.as_str().into()),
        Ok(answer) if !answer.lacked_time => {}
        Ok(_) | Err(Stop::Budget) => {
            log::warn!("{}", too_little(settings, &report, history.trials.len() > earlier_trials))
        }
        Err(Stop::Signal(_)) => {}
    }
    saved?;
    // A shell goes on with its loop unless its child dies of the signal.
    if let Err(Stop::Signal(signal)) = result { End::Signal(signal as i32).end_likewise() } else { Ok(0) }
}

fn line_and_allocation(command: &[OsString], environ: &Environ) -> Result<(Line, Allocation)> {
    let mut request = Request { environ: environ.clone(), command: command.to_vec(), ..Request::default() };
    request.environ.set("CPU_CONFIG", None);
    let line = Line::new(command.to_vec(), request.launcher_in_command(), environ);
    let job = JobCounts::read(environ);
    check_line(&line, &job)?;

    let node = Topology::live().read()?.node;
    // The plan for one rank knows what the scheduler has booked, and which CPUs the site keeps for itself.
    request.ranks = Some(1);
    let whole = show::placement(&request)?;
    // srun's flags count those CPUs too.
    let cpus = if line.launcher() == Some("srun") { request.allowed_cpus(&node) } else { whole.usable_cpus().clone() };
    let gpus = request.visible_gpus(&node);
    let allocation = Allocation::new(
        node,
        cpus,
        whole.decision().job().booking.as_ref().map(|booking| booking.cpus),
        gpus,
        &job,
        &line,
    );
    Ok((line, allocation))
}

/// Refuses a line whose trials would leave the job, and warns of one whose results could mislead.
fn check_line(line: &Line, job: &JobCounts) -> Result<()> {
    let (is_in_job, advice) = (job.nodes.is_some(), "run launch tune in a batch script");
    match line.launcher() {
        Some(name @ ("sbatch" | "salloc")) => {
            return Err(format!("{name} would ask for a new job in every trial; {advice}, inside one job").into());
        }
        Some("srun") if !is_in_job => {
            log::warn!("every trial will be a job of its own, and its wait counts as time; {advice}")
        }
        Some(name) if name != "launch" && is_in_job && !job.is_on_this_node => {
            log::warn!("the candidates suit this machine, which may not be like the job's nodes; {advice}");
        }
        _ => {}
    }
    if job.has_own_options {
        log::warn!(
            "the job's own --cpu-config holds in the baseline too, and can beat a candidate's options; leave it out while you tune"
        );
    }
    if line.launcher().is_some() && line.flag(&["--cpu-config"]).is_some() {
        log::warn!("the line's own --cpu-config holds in the baseline too, and its options beat those of a candidate");
    }
    Ok(())
}

fn announce(entries: &[Entry], budget: f64) {
    let candidates = cpu_config::wording::count(entries.len() - 1, "candidate");
    log::info!("tuning compares the baseline, off, with {candidates}:\n{}", text::list(entries));
    log::warn!("the command will run many times, for up to {budget} s in all, so it must be safe to repeat");
}

fn too_little(settings: &Settings, report: &Report<'_>, has_advanced: bool) -> String {
    let lack = if report.best.is_some() {
        "to finish the race, so another candidate may be better still"
    } else {
        "to decide"
    };
    let fix = match settings.output {
        Some(_) if has_advanced => "run the same line again to go on",
        _ => "raise --budget, shorten the command, or try fewer candidates with --vary",
    };
    format!("the budget of {} s was too little {lack}; {fix}", settings.budget)
}
