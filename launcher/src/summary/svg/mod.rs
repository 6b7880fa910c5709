//! A picture for a ticket: what a job used over time against what it asked for, its programs and its findings.
//! Several jobs get an overview of what they left idle.

mod canvas;
mod series;
mod time;

use std::collections::BTreeMap;

use canvas::Canvas;
use cpu_config::wording::{duration, size};
use cpu_config_monitor::report::{NodeReport, ProgramUsage, has_fault};
use cpu_config_monitor::summary::Job;
use cpu_config_monitor::summary::idle::{Hours, Idle, UNITS, Waste};
use cpu_config_monitor::verdict::{JobVerdict, current};
use itertools::Itertools;
use series::Series;

use super::spool::Spool;
use crate::Result;
use crate::watch::verdict;

const MOST_PANELS: usize = 6;
const MOST_BARS: usize = 10;
const MOST_PROGRAMS: usize = 6;
const MOST_FINDINGS: usize = 8;

/// `outside` are the reports of commands that ran in no job. Each host of those gets a panel.
pub fn draw(jobs: &[Job], spool: &Spool, outside: &[NodeReport], idle: &Idle) -> Result<String> {
    let mut canvas = Canvas::default();
    match jobs {
        [] if outside.is_empty() => {
            return Err("a picture needs samples over time, and only the reports of launch watch have those".into());
        }
        [] => {}
        [job] => panel(&mut canvas, &spool.verdict(job)?, &current(&spool.reports(job)?)),
        _ => overview(&mut canvas, jobs, idle),
    }
    let hosts = outside.iter().cloned().into_group_map_by(|report| report.host.clone());
    let faults = |(_, reports): &(&String, &Vec<NodeReport>)| {
        let findings = reports.iter().flat_map(|report| &report.findings);
        findings.filter(|found| found.fault).map(|found| found.kind).sorted().dedup().collect_vec()
    };
    // The first host, and then those with other faults than any before them.
    let all = hosts.iter().sorted_by_key(|(host, _)| *host);
    for (_, reports) in all.clone().unique_by(faults).chain(all).unique_by(|(host, _)| *host).take(MOST_PANELS) {
        panel(&mut canvas, &JobVerdict::of(&reports[0], &reports[1..]), &reports.iter().collect_vec());
    }
    if hosts.len() > MOST_PANELS {
        canvas.paragraph("", "There are more nodes. Name one report to draw it.");
    }
    Ok(canvas.finish())
}

fn overview(canvas: &mut Canvas, jobs: &[Job], idle: &Idle) {
    canvas.heading(&format!("What {} jobs held and left idle", jobs.len()));
    let wastes =
        |all: &BTreeMap<String, Hours>| all.iter().map(|(name, hours)| (name.clone(), hours.waste())).collect();
    let of_jobs = jobs.iter().map(|job| (job.name.slurm_id(), job.waste)).collect_vec();
    for (what, all) in [("user", wastes(&idle.by_user)), ("finding", wastes(&idle.by_finding)), ("job", of_jobs)] {
        for (unit, units_name) in UNITS.into_iter().zip(["core-hours", "GiB-hours", "GPU-hours"]) {
            let bar = |(name, waste): &(String, Waste)| {
                let finding = match waste.finding {
                    Some(kind) if what != "finding" => format!(", {kind}"),
                    _ => String::new(),
                };
                (name.clone(), waste.hours(unit), format!("{:.2}{finding}", waste.hours(unit)))
            };
            let bars =
                all.iter().map(bar).filter(|bar| bar.1 > 0.0).k_largest_by(MOST_BARS, |a, b| a.1.total_cmp(&b.1));
            canvas.bars(&format!("Idle {units_name} of each {what}"), &bars.collect_vec());
        }
    }
    canvas.paragraph("", "With --job, the picture shows one job over time.");
}

fn panel(canvas: &mut Canvas, whole: &JobVerdict, reports: &[&NodeReport]) {
    let nodes = whole.nodes.iter().chain(&whole.idle_nodes).unique().collect_vec();
    let (series, asked) = (Series::of(reports, &nodes), &whole.asked);
    canvas.heading(&verdict::title(whole));

    let had = asked.all_cpus.map_or(("had", series.cpu_count as f64), |cpus| ("asked for", cpus as f64));
    canvas.chart("Busy CPUs", &series.busy_cpus, Some(had), &|cpus| format!("{}", (cpus * 10.0) as u64 as f64 / 10.0));
    if series.kibibytes.iter().any(|&size| size > 0.0) {
        let limit = asked.first_node.mem_mib.map(|limit| ("asked for", limit as f64 * 1024.0 * nodes.len() as f64));
        canvas.chart("Memory", &series.kibibytes, limit, &|kibibytes| size(kibibytes as u64));
    }
    let (cpus_title, gpus_title) =
        if nodes.len() > 1 { ("The CPUs of each node", "The GPUs of each node") } else { ("Each CPU", "Each GPU") };
    canvas.strips(&format!("{cpus_title} (the darker, the busier)"), &series.cpus);
    if !series.gpus.is_empty() {
        canvas.strips(gpus_title, &series.gpus);
    } else if whole.used.gpu_ms > 0 && whole.used.gpu_busy_ms.is_none() {
        canvas.paragraph("", "How busy the GPUs were is unknown.");
    }
    let is_divided = whole.used.spent.files_ms.is_some();
    if is_divided {
        canvas.divided_columns("The cores' time", &whole.used.division(), &time::at_each_moment(&series, &whole.used));
    }
    canvas.time_axis(series.length_ms);
    let ranks = time::in_each_rank(reports);
    if is_divided && ranks.len() > 1 {
        canvas.divided_bars("Each rank's time", &ranks);
    }

    let bar = |program: &ProgramUsage| {
        let peak = program.peak_kibibytes.map(|peak| format!(", {} at its peak", size(peak))).unwrap_or_default();
        (program.name.clone(), program.running_ms as f64, format!("{}{peak}", duration(program.running_ms)))
    };
    let busy = whole.programs.iter().filter(|program| program.running_ms > 50);
    canvas.bars("CPU time of each program", &busy.take(MOST_PROGRAMS).map(bar).collect_vec());

    for found in whole.findings.iter().sorted_by_key(|found| !found.fault).take(MOST_FINDINGS) {
        canvas.paragraph(if found.fault { "Fault" } else { "Note" }, &format!("{}; {}", found.problem(), found.fix));
    }
    if !has_fault(&whole.findings) && !whole.has_failed() {
        canvas.paragraph("", "No faults.");
    }
    canvas.lines(&verdict::next_time(whole));
}
