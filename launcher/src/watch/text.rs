//! A report as it is written: one line of JSON, or a page for people.

use cpu_config::{Finding, Node, RankReport, Report, Usage};

use crate::Result;
use crate::output::{joined, wrapped};
use crate::show::table::{heading, table};

/// The JSON is one line, so that the output of several nodes stays readable.
pub fn of(report: &Report, node: &Node, json: bool) -> Result<String> {
    if json {
        return Ok(serde_json::to_string(report)? + "\n");
    }
    let names = ["RANK", "PID", "PROGRAM", "CPUS", "THREADS", "NUMA", "MEMORY", "GPUS", "BUSY", "WAITING"];
    let rows = table(heading(names).chain(report.ranks.iter().map(|rank| row(rank, node))));
    let time = report.seconds.map(|seconds| format!(", over {seconds:.1} s")).unwrap_or_default();
    Ok(format!("{}{rows}{}", wrapped("On ", &format!("{}{time}:", report.host)), findings(&report.findings)))
}

fn row(rank: &RankReport, node: &Node) -> [String; 10] {
    let busy = |usage: &Usage| format!("{:.1}", usage.own_ms() as f64 / usage.watched_ms.max(1) as f64);
    [
        rank.local_rank.to_string(),
        rank.pid.to_string(),
        rank.program.clone().unwrap_or_default(),
        rank.cpus.clone(),
        rank.threads.map_or("unset".into(), |threads| threads.to_string()),
        node.numa_of(&rank.cpus.parse().unwrap_or_default()).to_string(),
        rank.memory.clone(),
        joined(&rank.gpus, ","),
        rank.usage.as_ref().map(busy).unwrap_or_default(),
        rank.usage.as_ref().map(|usage| format!("{}%", usage.percent(usage.waiting_ms))).unwrap_or_default(),
    ]
}

/// A paragraph for each, and a last line if none is a fault.
pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let (mut text, mut has_fault) = (String::new(), false);
    for Finding { fault, problem, fix, .. } in findings {
        text += &wrapped(if *fault { "fault: " } else { "note:  " }, &format!("{problem}; {fix}"));
        has_fault |= fault;
    }
    text + if has_fault { "" } else { "No faults.\n" }
}
