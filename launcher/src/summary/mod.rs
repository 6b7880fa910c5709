//! `launch summary`: many reports and slurmd's logs, folded into one page.

mod idle;
mod jobs;
mod nodes;
mod scan;
mod steps;
mod svg;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cpu_config_monitor::report::SCHEMA;
use idle::Idle;
use itertools::Itertools;
use jobs::Jobs;
use nodes::Nodes;
use scan::Found;
use serde::Serialize;
use steps::Steps;
use svg::Panels;

use crate::{Result, output};

const DEEPEST_FOLDER: usize = 8;

#[derive(Default)]
struct Summary {
    nodes: Nodes,
    jobs: Jobs,
    reports: usize,
    /// Set if a picture is wanted.
    panels: Option<Panels>,
    steps: Steps,
    /// Lines that start like ours, but are cut short or of a later schema.
    unreadable: usize,
    /// Why files that were found in a folder could not be read.
    skipped: Vec<String>,
    /// By device and inode.
    visited: HashSet<(u64, u64)>,
}

pub fn run(paths: &[PathBuf], format: &str) -> Result<i32> {
    let mut summary = Summary { panels: (format == "svg").then(Panels::default), ..Summary::default() };
    for path in paths {
        summary.add_path(path, 0)?;
    }
    let Summary { nodes, jobs, reports, panels, steps, unreadable, skipped, .. } = summary;
    match &skipped[..] {
        [] => {}
        [only] => log::warn!("{only}; it is left out"),
        [first, others @ ..] => log::warn!("{first}; it is left out, and so are {} more", others.len()),
    }
    let groups = nodes.groups();
    let left_out = format!("{unreadable} reports or log lines are cut short or from a later release, and are left out");
    if groups.is_empty() && steps.is_empty() {
        let nothing =
            "no report or log line was found; name the JSON of launch watch or launch check, or a plain slurmd log";
        return Err(if unreadable > 0 { &left_out } else { nothing }.into());
    }
    if unreadable > 0 {
        log::warn!("{left_out}");
    }
    if let Some(panels) = panels {
        return output::print(panels.draw()?);
    }
    let jobs = jobs.combined();
    if format == "slurm" {
        return output::print(jobs::flags(&jobs)?);
    }
    let (arrays, idle) = (jobs::arrays(&jobs), Idle::of(&jobs));
    if format == "json" {
        let (nodes, findings) = (nodes.0.len(), nodes::nodes_by_kind(&groups));
        return output::print_json(&Json {
            schema: SCHEMA,
            nodes,
            findings,
            groups,
            jobs: &jobs,
            arrays,
            idle,
            steps,
            unreadable,
        });
    }
    let idle = if jobs.len() > 1 { idle.text() } else { String::new() };
    // The verdict of a job's only report says all that there is to say.
    let groups = if jobs.len() == 1 && reports == 1 { &[][..] } else { &groups };
    // A job's verdict comes last, where its reader is.
    let parts = [nodes::text(groups), steps.text(), idle, jobs::text(&jobs, &arrays)];
    output::print(parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).join("\n\n") + "\n")
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    nodes: usize,
    findings: BTreeMap<String, usize>,
    groups: Vec<nodes::Group<'a>>,
    jobs: &'a [jobs::Job],
    arrays: Vec<jobs::Array<'a>>,
    idle: Idle,
    steps: Steps,
    unreadable: usize,
}

impl Summary {
    /// A file or a folder counts once, however many links lead to it.
    fn add_path(&mut self, path: &Path, depth: usize) -> Result<()> {
        let failed = |error: io::Error| format!("cannot read {}: {error}", path.display());
        let found = fs::metadata(path).map_err(failed)?;
        if !self.visited.insert((found.dev(), found.ino())) {
            return Ok(());
        }
        if !found.is_dir() {
            return Ok(File::open(path).and_then(|file| scan::scan(file, |found| self.add(found))).map_err(failed)?);
        }
        let mut paths: Vec<PathBuf> = fs::read_dir(path).map_err(failed)?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths.retain(|path| path.is_file() || path.is_dir() && depth < DEEPEST_FOLDER);
        // In a folder that many users write to, one's private file must not cost the others' reports.
        for path in paths {
            let added = self.add_path(&path, depth + 1);
            self.skipped.extend(added.err().map(|error| error.to_string()));
        }
        Ok(())
    }

    fn add(&mut self, found: Found) {
        match found {
            Found::Report(mut report) => {
                self.reports += 1;
                if let Some(panels) = &mut self.panels {
                    panels.add(&report);
                }
                self.nodes.add(&report.host, std::mem::take(&mut report.ranks), report.findings.clone());
                self.jobs.add(*report);
            }
            Found::Check(check) => {
                self.reports += 1;
                self.nodes.add(&check.host, check.ranks, check.findings);
            }
            Found::Step(step) => self.steps.add(&step),
            Found::Unreadable => self.unreadable += 1,
        }
    }
}
