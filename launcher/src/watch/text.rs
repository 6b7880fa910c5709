//! A report as it is written: one line of JSON, or a page for people.

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use cpu_config::wording::{joined, size};
use cpu_config_monitor::report::{Check, Finding, GpuUsage, NodeReport, RankReport, Usage};
use cpu_config_monitor::verdict::JobVerdict;
use itertools::Itertools;

use super::verdict;
use crate::Result;
use crate::output::{the_rest, wrapped};
use crate::show::table::table;

/// With more ranks than this, those of one role or program share a row, and there are still no more rows.
const MOST_ROWS: usize = 8;

/// The JSON is one line, so that the output of several nodes stays readable.
pub fn of(report: &NodeReport, json: bool) -> Result<String> {
    Ok(if json { report.to_json()? + "\n" } else { page(&JobVerdict::of(report, &[]), &report.ranks) })
}

pub fn of_check(check: &Check, node: &Node, json: bool) -> Result<String> {
    if json {
        return Ok(serde_json::to_string(check)? + "\n");
    }
    let names = ["RANK", "PID", "CPUS", "THREADS", "NUMA", "MEMORY", "GPUS", "RUNTIME SEES", "MPS", "BUSY", "WAITING"];
    let has_clients = check.ranks.iter().any(|rank| rank.mps == Some(true));
    let rows = table(names, check.ranks.iter().map(|rank| checked_row(rank, node, has_clients)));
    Ok(format!("{}{rows}{}", wrapped("", &format!("On {}:", check.host)), findings(&check.findings)))
}

pub fn page(whole: &JobVerdict, ranks: &[RankReport]) -> String {
    // The one rank of a batch script would only say the same again.
    let is_plain = ranks.len() == 1 && whole.job.as_ref().is_some_and(|job| job.is_batch);
    let parts = [
        wrapped("", &verdict::title(whole)),
        verdict::usage(whole),
        if is_plain { String::new() } else { watched_ranks(ranks) },
        if whole.has_failed() { paragraphs(&whole.findings) } else { findings(&whole.findings) },
        verdict::next_time(whole),
    ];
    parts.iter().filter(|part| !part.is_empty()).join("\n")
}

fn busy(usage: &Usage) -> f64 {
    usage.own_ms() as f64 / usage.watched_ms.max(1) as f64
}

fn threads(rank: &RankReport) -> String {
    rank.threads.map_or("unset".into(), |threads| threads.to_string())
}

fn checked_row(rank: &RankReport, node: &Node, shows_mps: bool) -> [String; 11] {
    [
        rank.number().to_string(),
        rank.pid.to_string(),
        rank.cpus.clone(),
        threads(rank),
        node.numa_of(&rank.cpus.parse().unwrap_or_default()).to_string(),
        rank.memory.clone(),
        joined(&rank.gpus, ","),
        joined(rank.runtime_gpus.iter().flatten(), " "),
        if shows_mps { rank.mps.map_or("", |is_client| if is_client { "yes" } else { "no" }) } else { "" }.into(),
        rank.usage.as_ref().map(|usage| format!("{:.1}", busy(usage))).unwrap_or_default(),
        rank.usage.as_ref().map(|usage| format!("{}%", usage.percent(usage.waiting_ms))).unwrap_or_default(),
    ]
}

/// Ranks with a role appear by their role.
fn watched_ranks(ranks: &[RankReport]) -> String {
    let key = |(index, rank): &(usize, &RankReport)| match &rank.role {
        Some(role) => (Some(role.clone()), None, 0),
        None => (None, rank.program.clone(), if ranks.len() > MOST_ROWS { 0 } else { *index }),
    };
    let groups = ranks.iter().enumerate().into_group_map_by(key).into_values().sorted_by_key(|alike| alike[0].0);
    let rows: Vec<[String; 9]> =
        groups.map(|alike| watched_row(&alike.into_iter().map(|(_, rank)| rank).collect_vec())).collect();
    let more = the_rest(rows.len(), MOST_ROWS, "rows");
    let names = ["RANK", "ROLE", "PROGRAM", "CPUS", "THREADS", "BUSY", "WAITING", "PEAK", "GPUS"];
    table(names, rows.into_iter().take(MOST_ROWS)) + &more
}

/// Where the ranks differ, the row has their range, or the worst of them.
fn watched_row(ranks: &[&RankReport]) -> [String; 9] {
    let usages = || ranks.iter().filter_map(|rank| rank.usage.as_ref());
    let numbers: CpuSet = ranks.iter().map(|rank| cpu_config::ids::Cpu(rank.number() as u32)).collect();
    let cpus: Vec<CpuSet> = ranks.iter().filter_map(|rank| rank.cpus.parse().ok()).collect();
    let busy = usages().map(busy).minmax().into_option().map(|(least, most)| [least, most]);
    let gpu =
        |(gpu, all): (usize, Vec<&GpuUsage>)| match all.iter().map(|usage| usage.busy_percent).sum::<Option<u64>>() {
            Some(percent) => format!("{gpu}: {}%", percent.min(100)),
            None => format!("{gpu}: unknown"),
        };
    let gpus = usages()
        .flat_map(|usage| &usage.gpus)
        .into_group_map_by(|usage| usage.gpu)
        .into_iter()
        .sorted_by_key(|(gpu, _)| *gpu);
    [
        numbers.to_string(),
        ranks[0].role.clone().unwrap_or_default(),
        ranks[0].program.clone().unwrap_or_default(),
        cpus.iter().collect::<CpuSet>().to_string(),
        ranks.iter().map(|rank| threads(rank)).unique().join(","),
        busy.into_iter().flatten().map(|busy| format!("{busy:.1}")).dedup().join("-"),
        usages().map(|usage| usage.percent(usage.waiting_ms)).max().map(|most| format!("{most}%")).unwrap_or_default(),
        usages().filter_map(|usage| usage.peak_kibibytes).max().map(size).unwrap_or_default(),
        gpus.map(gpu).join(", "),
    ]
}

pub fn paragraphs<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let paragraph = |found: &Finding| {
        wrapped(if found.fault { "fault: " } else { "note:  " }, &format!("{}; {}", found.problem(), found.fix))
    };
    findings.into_iter().map(paragraph).collect()
}

/// A paragraph for each finding, and a last line if none is a fault.
fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let findings = Vec::from_iter(findings);
    paragraphs(findings.iter().copied()) + if findings.iter().any(|found| found.fault) { "" } else { "No faults.\n" }
}
