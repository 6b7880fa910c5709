//! The text on groups of like nodes.

use cpu_config::wording::joined;
use cpu_config_monitor::summary::nodes::{Group, Layout, nodes_by_kind};
use itertools::Itertools;

use crate::output::{the_rest, wrapped};
use crate::show::table::table;
use crate::watch::text;

/// The page names this many nodes of a group, and shows this many ranks, faults of a kind, and groups.
const MOST_NAMED: usize = 8;
const MOST_OF_A_KIND: usize = 4;
const MOST_GROUPS: usize = 20;

fn title(group: &Group<'_>) -> String {
    match group.hosts[..] {
        [host] => format!("1 node: {host}"),
        [first, .., last] if group.hosts.len() > MOST_NAMED => {
            format!("{} nodes, from {first} to {last}", group.hosts.len())
        }
        _ => format!("{} nodes: {}", group.hosts.len(), group.hosts.join(", ")),
    }
}

fn of_group(group: &Group<'_>) -> String {
    let row = |rank: &Layout| {
        let threads = rank.threads.map_or("unset".into(), |threads| threads.to_string());
        [rank.local_rank.to_string(), rank.cpus.clone(), threads, joined(&rank.gpus, ",")]
    };
    let rows = table(["RANK", "CPUS", "THREADS", "GPUS"], group.ranks.iter().take(MOST_NAMED).map(row));
    let more = the_rest(group.ranks.len(), MOST_NAMED, "ranks");
    let kinds = group.findings.chunk_by(|a, b| a.kind == b.kind);
    let findings = text::paragraphs(kinds.flat_map(|alike| alike.iter().take(MOST_OF_A_KIND).copied()));
    format!("{}{rows}{more}{findings}\n", wrapped("", &title(group)))
}

pub fn text(groups: &[Group<'_>]) -> String {
    let has_fault = |group: &&Group<'_>| group.findings.iter().any(|finding| finding.fault);
    // After the usual layout, those with a fault matter most.
    let odd = groups.iter().skip(1).sorted_by_key(|group| !has_fault(group));
    let shown: String = groups.first().into_iter().chain(odd).take(MOST_GROUPS).map(of_group).collect();
    let more = the_rest(groups.len(), MOST_GROUPS, "layouts");
    shown + &more + &faults(groups)
}

pub fn faults(groups: &[Group<'_>]) -> String {
    table(["FAULT", "NODES"], nodes_by_kind(groups).into_iter().map(|(kind, nodes)| [kind, nodes.to_string()]))
}
