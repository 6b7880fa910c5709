//! `launch summary`: the user's recent jobs, or many reports and slurmd's logs, on one page.

mod arrays;
mod idle;
mod jobs;
mod json;
mod kinds;
mod nodes;
mod scan;
pub mod selection;
mod snakemake;
mod sources;
mod spool;
mod steps;
mod svg;

use std::io;
use std::path::PathBuf;

use cpu_config::watched;
use cpu_config_monitor::live::now_ms;
use cpu_config_monitor::report::{NodeReport, SCHEMA, Timeline};
use cpu_config_monitor::store::Store;
use cpu_config_monitor::summary::nodes::{Nodes, nodes_by_kind};
use cpu_config_monitor::summary::steps::Steps;
use cpu_config_monitor::summary::{self, Jobs};
use itertools::Itertools;
use json::Json;
use scan::Found;
use selection::Selection;
use sources::Sources;
use spool::Spool;

use crate::{Result, output};

/// For a picture, this many reports keep the times of each CPU.
const MOST_DETAILED: usize = 1024;

/// All that was found in the files.
struct Summary {
    nodes: Nodes,
    spool: Spool,
    /// The reports of commands that ran in no job. Only a picture needs them.
    outside: Vec<NodeReport>,
    reports: usize,
    steps: Steps,
    /// Lines that start like ours, but are cut short or of a later schema.
    unreadable: usize,
}

pub fn run(paths: &[PathBuf], selection: &Selection, format: &str) -> Result<i32> {
    let store = Store(watched::store(&std::env::vars_os().collect()));
    let Summary { nodes, mut spool, outside, reports, steps, unreadable } =
        Summary::read(paths, &store, selection, format == "svg")?;
    let (groups, Jobs { all: jobs, idle, .. }) = (nodes.groups(), spool.jobs(selection, now_ms())?);
    let left_out = format!("{unreadable} reports or log lines are cut short or from a later release, and are left out");
    if groups.is_empty() && steps.is_empty() && jobs.is_empty() {
        return Err(if unreadable > 0 { left_out } else { nothing_in(paths, &store, selection) }.into());
    }
    if unreadable > 0 {
        log::warn!("{left_out}");
    }
    let arrays = summary::arrays::of(&jobs, |id| selection.is_all() || selection.job == Some(id.to_string()));
    let kinds = summary::kinds::of(&jobs);
    let requests = || match &kinds[..] {
        _ if jobs.len() == 1 => String::new(),
        [kind] if selection.name.is_some() => kinds::lines(kind),
        _ => kinds::text(&kinds),
    };
    let parts = match format {
        "svg" => return output::print(svg::draw(&jobs, &spool, &outside, &idle)?),
        "slurm" => return output::print(kinds::flags(&kinds)?),
        "snakemake" => return output::print(snakemake::profile(&kinds)?),
        "json" => {
            return output::print_json(&Json {
                schema: SCHEMA,
                nodes: nodes.0.len(),
                findings: nodes_by_kind(&groups),
                groups: &groups,
                jobs: (&jobs, &spool),
                arrays: &arrays,
                kinds: &kinds,
                idle: &idle,
                steps: &steps,
                unreadable,
            });
        }
        _ if paths.is_empty() && selection.job.is_none() => vec![jobs::recent(&jobs), requests()],
        _ if selection.job.is_some() => vec![jobs::text(&jobs, &arrays, &spool)?],
        _ if !jobs.iter().map(|job| &job.name.user).all_equal() => {
            vec![idle::text(&idle), idle::worst_jobs(&jobs), steps::text(&steps), nodes::faults(&groups)]
        }
        _ => {
            // The verdict of a job's only report says all that there is to say.
            let groups = if jobs.len() == 1 && reports == 1 { &[][..] } else { &groups };
            let idle = if jobs.len() > 1 { idle::text(&idle) } else { String::new() };
            // A job's verdict comes last, where its reader is.
            vec![nodes::text(groups), steps::text(&steps), idle, jobs::text(&jobs, &arrays, &spool)?, requests()]
        }
    };
    output::print(parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).join("\n\n") + "\n")
}

fn nothing_in(paths: &[PathBuf], store: &Store, selection: &Selection) -> String {
    let how = "a job is kept there if it says --cpu-config=watch, from five seconds after its start for 90 days";
    match (paths.is_empty(), selection.is_all()) {
        (true, true) => format!("there is no job in {}; {how}", store.0.display()),
        (true, false) => format!("there is no such job in {}; {how}", store.0.display()),
        (false, false) => {
            "there is no such job among these reports; leave out --job, --name and --since to see them all".into()
        }
        _ => "no report or log line was found; name the JSON of launch watch or launch check, or a plain slurmd log"
            .into(),
    }
}

impl Summary {
    fn read(paths: &[PathBuf], store: &Store, selection: &Selection, is_picture: bool) -> Result<Self> {
        let (nodes, spool, steps) = (Nodes::default(), Spool::new(), Steps::default());
        let mut summary = Self { nodes, spool, outside: Vec::new(), reports: 0, steps, unreadable: 0 };
        let mut spooled = Ok(());
        let mut take = |found: Found| {
            if spooled.is_ok() {
                spooled = summary.add(found, selection, is_picture);
            }
        };
        let mut sources = Sources::new(selection, &mut take);
        paths.iter().try_for_each(|path| sources.read(path))?;
        if paths.is_empty() {
            let stored = store.paths(selection.job.as_deref());
            sources.read_listed(stored.map_err(|error| format!("cannot read {}: {error}", store.0.display()))?, 0, 0);
        }
        match &sources.skipped[..] {
            [] => {}
            [only] => log::warn!("{only}; it is left out"),
            [first, others @ ..] => log::warn!("{first}; it is left out, and so are {} more", others.len()),
        }
        spooled.map_err(|error| format!("cannot write a temporary file: {error}; set TMPDIR to a folder with room"))?;
        Ok(summary)
    }

    fn add(&mut self, found: Found, selection: &Selection, is_picture: bool) -> io::Result<()> {
        match found {
            Found::Report(report) => self.add_report(*report, selection, is_picture)?,
            Found::Check(check) if selection.is_all() => {
                self.reports += 1;
                self.nodes.add(&check.host, &check.ranks, &check.findings);
            }
            Found::Step(step) if selection.is_all() => self.steps.add(&step),
            Found::Check(_) | Found::Step(_) => {}
            Found::Unreadable => self.unreadable += 1,
        }
        Ok(())
    }

    fn add_report(&mut self, mut report: NodeReport, selection: &Selection, is_picture: bool) -> io::Result<()> {
        if selection.admits(report.job.as_ref(), report.end_ms()) {
            self.reports += 1;
            self.nodes.add(&report.host, &report.ranks, &report.findings);
        }
        let is_detailed = is_picture && self.reports <= MOST_DETAILED;
        if !is_detailed {
            report = report.without_details();
        }
        if !is_picture {
            report.timeline = Timeline::default();
        }
        match &report.job {
            job if !selection.has_id(job.as_ref()) => {}
            Some(job) => self.spool.add(job, &report)?,
            None if is_detailed && self.outside.len() < MOST_DETAILED => self.outside.push(report),
            None => {}
        }
        Ok(())
    }
}
