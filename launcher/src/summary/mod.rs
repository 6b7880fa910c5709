//! `launch summary`: the user's recent jobs, or many reports and slurmd's logs, on one page.

mod arrays;
mod idle;
mod jobs;
mod kinds;
mod nodes;
mod outliers;
mod scan;
pub mod selection;
mod sources;
mod steps;
mod svg;

use std::collections::BTreeMap;
use std::path::PathBuf;

use cpu_config::watched;
use cpu_config_monitor::report::SCHEMA;
use cpu_config_monitor::store::Store;
use idle::Idle;
use itertools::Itertools;
use jobs::{Job, Jobs};
use nodes::Nodes;
use scan::Found;
use selection::Selection;
use serde::Serialize;
use sources::Sources;
use steps::Steps;

use crate::{Result, output};

#[derive(Default)]
struct Summary {
    nodes: Nodes,
    jobs: Jobs,
    reports: usize,
    steps: Steps,
    /// Lines that start like ours, but are cut short or of a later schema.
    unreadable: usize,
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    nodes: usize,
    findings: BTreeMap<String, usize>,
    groups: Vec<nodes::Group<'a>>,
    jobs: &'a [Job],
    arrays: Vec<arrays::Array<'a>>,
    kinds: Vec<kinds::Kind<'a>>,
    idle: Idle,
    steps: Steps,
    unreadable: usize,
}

pub fn run(paths: &[PathBuf], selection: &Selection, format: &str) -> Result<i32> {
    let store = Store(watched::store(&std::env::vars_os().collect()));
    let Summary { nodes, jobs, reports, steps, unreadable } = Summary::read(paths, &store, selection, format == "svg")?;
    let (groups, (jobs, outside)) = (nodes.groups(), jobs.combined(selection));
    let left_out = format!("{unreadable} reports or log lines are cut short or from a later release, and are left out");
    if groups.is_empty() && steps.is_empty() && jobs.is_empty() {
        return Err(if unreadable > 0 { left_out } else { nothing_in(paths, &store, selection) }.into());
    }
    if unreadable > 0 {
        log::warn!("{left_out}");
    }
    let (arrays, idle) = (arrays::of(&jobs, selection), Idle::of(&jobs));
    let kinds = kinds::of(&jobs);
    let requests = || match (&jobs[..], &selection.name) {
        ([_], _) => String::new(),
        (_, Some(_)) if kinds.len() == 1 => kinds::lines(&kinds),
        _ => kinds::text(&kinds),
    };
    let parts = match format {
        "svg" => return output::print(svg::draw(&jobs, &outside, &idle)?),
        "slurm" => return output::print(kinds::flags(&kinds)?),
        "snakemake" => return output::print(kinds::snakemake(&kinds)?),
        "json" => {
            let (nodes, findings) = (nodes.0.len(), nodes::nodes_by_kind(&groups));
            let all =
                Json { schema: SCHEMA, nodes, findings, groups, jobs: &jobs, arrays, kinds, idle, steps, unreadable };
            return output::print_json(&all);
        }
        _ if paths.is_empty() && selection.job.is_none() => {
            vec![jobs::recent(&jobs), requests()]
        }
        _ if selection.job.is_some() => vec![jobs::text(&jobs, &arrays)],
        _ if !jobs.iter().map(|job| &job.name.user).all_equal() => {
            vec![idle.text(), jobs::worst(&jobs), steps.text(), nodes::faults(&groups)]
        }
        _ => {
            // The verdict of a job's only report says all that there is to say.
            let groups = if jobs.len() == 1 && reports == 1 { &[][..] } else { &groups };
            let idle = if jobs.len() > 1 { idle.text() } else { String::new() };
            // A job's verdict comes last, where its reader is.
            vec![nodes::text(groups), steps.text(), idle, jobs::text(&jobs, &arrays), requests()]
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
    fn read(paths: &[PathBuf], store: &Store, selection: &Selection, keeps_times: bool) -> Result<Self> {
        let mut summary = Self { jobs: Jobs::new(keeps_times), ..Self::default() };
        let mut take = |found: Found| summary.add(found, selection);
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
        Ok(summary)
    }

    fn add(&mut self, found: Found, selection: &Selection) {
        match found {
            Found::Report(report) => {
                if selection.admits(report.job.as_ref(), report.end_ms()) {
                    self.reports += 1;
                    self.nodes.add(&report.host, &report.ranks, &report.findings);
                }
                if selection.has_id(report.job.as_ref()) {
                    self.jobs.add(*report);
                }
            }
            Found::Check(check) if selection.is_all() => {
                self.reports += 1;
                self.nodes.add(&check.host, &check.ranks, &check.findings);
            }
            Found::Step(step) if selection.is_all() => self.steps.add(&step),
            Found::Check(_) | Found::Step(_) => {}
            Found::Unreadable => self.unreadable += 1,
        }
    }
}
