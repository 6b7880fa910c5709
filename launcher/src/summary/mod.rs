//! `launch summary`: many reports and slurmd's logs, folded into one page.

mod nodes;
mod steps;
mod svg;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use cpu_config::{LogLine, Report};
use serde_json::json;

use crate::{Result, output};
use nodes::Nodes;
use steps::Steps;

/// A longer line is read in pieces, none of which is a report.
const LONGEST_LINE: u64 = 16 << 20;
const DEEPEST_FOLDER: usize = 8;

#[derive(Default)]
struct Summary {
    nodes: Nodes,
    steps: Steps,
    /// Lines that start like ours, but are cut short or of a later schema.
    unreadable: usize,
}

pub fn run(paths: &[PathBuf], format: &str) -> Result<i32> {
    let mut summary = Summary::default();
    for path in paths {
        summary.add_path(path, 0)?;
    }
    let Summary { nodes, steps, unreadable } = summary;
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
    match format {
        "json" => output::print_json(&json!({
            "schema": Report::SCHEMA,
            "nodes": nodes.count(),
            "findings": nodes::nodes_by_kind(&groups),
            "groups": groups,
            "steps": steps,
            "unreadable": unreadable,
        })),
        "svg" => output::print(svg::draw(&groups)?),
        _ => output::print([nodes::text(&groups), steps.text()].concat().trim_end().to_owned() + "\n"),
    }
}

impl Summary {
    fn add_path(&mut self, path: &Path, depth: usize) -> Result<()> {
        let failed = |error: io::Error| format!("cannot read {}: {error}", path.display());
        if !path.is_dir() {
            return Ok(File::open(path).and_then(|file| self.add_file(BufReader::new(file))).map_err(failed)?);
        }
        let mut paths: Vec<PathBuf> = fs::read_dir(path).map_err(failed)?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths.retain(|path| path.is_file() || path.is_dir() && depth < DEEPEST_FOLDER);
        paths.iter().try_for_each(|path| self.add_path(path, depth + 1))
    }

    fn add_file(&mut self, mut file: impl BufRead) -> io::Result<()> {
        let mut line = Vec::new();
        while (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            // A tool such as jq has spread the report over many lines.
            if line.trim_ascii().strip_prefix("\u{feff}".as_bytes()).unwrap_or(line.trim_ascii()) == b"{" {
                let end = |line: &[u8]| line.trim_ascii_end().ends_with(b"\n}");
                while !end(&line)
                    && (line.len() as u64) < LONGEST_LINE
                    && (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0
                {}
            }
            self.add_line(&String::from_utf8_lossy(&line));
            line.clear();
        }
        Ok(())
    }

    /// Ours may follow a time stamp or srun's label, among any other lines.
    fn add_line(&mut self, line: &str) {
        let Some((before, _)) = line.split_once('{') else { return };
        let object = &line[before.len()..];
        let is_read = if before.ends_with(LogLine::MARKER) {
            serde_json::from_str(object)
                .ok()
                .filter(|step: &LogLine| step.schema == Report::SCHEMA)
                .map(|step| self.steps.add(&step))
        } else if object.contains("\"schema\"") || object.contains("\"findings\"") {
            serde_json::from_str(object)
                .ok()
                .filter(|report: &Report| report.schema == Report::SCHEMA)
                .map(|report| self.nodes.add(report))
        } else {
            return;
        };
        self.unreadable += usize::from(is_read.is_none());
    }
}
