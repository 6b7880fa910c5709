//! A picture for a ticket: what a job used over time against what it asked for, its programs and its findings.

mod canvas;
mod series;

use std::collections::BTreeMap;

use canvas::Canvas;
use cpu_config_monitor::report::{Finding, NodeReport, ProgramUsage, has_fault};
use cpu_config_monitor::verdict::JobVerdict;
use itertools::Itertools;
use series::Series;

use crate::Result;
use crate::watch::verdict::{self, duration, size};

const MOST_PANELS: usize = 6;
/// The reports that are kept for one panel, and the panels that are kept to choose from.
const MOST_REPORTS: usize = 1024;
const MOST_KEPT: usize = 256;
const MOST_PROGRAMS: usize = 6;
const MOST_FINDINGS: usize = 8;

/// A panel shows one job on one host.
#[derive(Default)]
pub struct Panels(BTreeMap<(Option<u32>, String), Vec<NodeReport>>);

impl Panels {
    pub fn add(&mut self, report: &NodeReport) {
        let key = (report.job.as_ref().map(|job| job.id), report.host.clone());
        let has_room = self.0.len() < MOST_KEPT
            || self.0.contains_key(&key)
            || has_fault(&report.findings) && self.0.len() < MOST_KEPT * 2;
        if has_room {
            let reports = self.0.entry(key).or_default();
            reports.extend((reports.len() < MOST_REPORTS).then(|| report.clone()));
        }
    }

    /// The first panel, and then those with other faults than any before them.
    pub fn draw(&self) -> Result<String> {
        let faults = |reports: &&Vec<NodeReport>| {
            let findings = reports.iter().flat_map(|report| &report.findings);
            findings.filter(|found| found.fault).map(|found| found.kind).sorted().dedup().collect_vec()
        };
        let distinct = self.0.values().unique_by(faults);
        let chosen =
            distinct.chain(self.0.values()).unique_by(|reports| reports.as_ptr()).take(MOST_PANELS).collect_vec();
        if chosen.is_empty() {
            return Err("only the reports of launch watch hold the times that a picture needs".into());
        }
        let mut canvas = Canvas::default();
        chosen.iter().for_each(|reports| panel(&mut canvas, reports));
        if self.0.len() > chosen.len() {
            canvas.paragraph("", "There are more jobs or nodes. Name one report to draw it.");
        }
        Ok(canvas.finish())
    }
}

fn panel(canvas: &mut Canvas, reports: &[NodeReport]) {
    // A script's report covers its steps.
    let script = reports.iter().rfind(|report| report.job.as_ref().is_some_and(|job| job.is_batch));
    let reports = script.map_or(reports, std::slice::from_ref);
    let whole = &JobVerdict::of(&reports[0], &reports[1..]);
    let (series, asked) = (Series::of(reports), reports[0].asked.clone().unwrap_or_default());
    canvas.heading(&verdict::title(whole));

    let had = asked.cpus.map_or(("had", series.cpu_count as f64), |cpus| ("asked for", cpus as f64));
    canvas.chart("Busy CPUs", &series.busy_cpus, Some(had), &|cpus| format!("{}", (cpus * 10.0) as u64 as f64 / 10.0));
    if series.kibibytes.iter().any(|&size| size > 0.0) {
        let limit = asked.mem_mib.map(|limit| ("asked for", limit as f64 * 1024.0));
        canvas.chart("Memory", &series.kibibytes, limit, &|kibibytes| size(kibibytes as u64));
    }
    canvas.strips("Each CPU (the darker, the busier)", &series.cpus);
    if !series.gpus.is_empty() {
        canvas.strips("Each GPU", &series.gpus);
    } else if whole.used.gpu_ms > 0 && whole.used.gpu_busy_ms.is_none() {
        canvas.paragraph("", "How busy the GPUs were is unknown.");
    }
    canvas.time_axis(series.length_ms);

    let bar = |program: &ProgramUsage| {
        let peak = program.peak_kibibytes.map(|peak| format!(", {} at its peak", size(peak))).unwrap_or_default();
        (program.name.clone(), program.running_ms as f64, format!("{}{peak}", duration(program.running_ms)))
    };
    let busy = whole.programs.iter().filter(|program| program.running_ms > 50);
    canvas.bars("CPU time of each program", &busy.take(MOST_PROGRAMS).map(bar).collect_vec());

    for Finding { fault, problem, fix, .. } in
        whole.findings.iter().sorted_by_key(|found| !found.fault).take(MOST_FINDINGS)
    {
        canvas.paragraph(if *fault { "Fault" } else { "Note" }, &format!("{problem}; {fix}"));
    }
    if !has_fault(&whole.findings) {
        canvas.paragraph("", "No faults.");
    }
    canvas.lines(&verdict::next_time(whole));
}
