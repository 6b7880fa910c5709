//! Reports, gathered by node, and nodes by their layout and faults.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cpu_config::faults::Fault;
use cpu_config::wording::joined;
use cpu_config_monitor::report::{Finding, RankReport};
use itertools::Itertools;
use serde::Serialize;

use crate::output::{the_rest, wrapped};
use crate::show::table::table;
use crate::watch::text;

/// The page names this many nodes of a group, and shows this many ranks, faults of a kind, and groups. The JSON has them all.
const MOST_NAMED: usize = 8;
const MOST_OF_A_KIND: usize = 4;
const MOST_GROUPS: usize = 20;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Layout {
    local_rank: usize,
    cpus: String,
    threads: Option<usize>,
    gpus: Vec<usize>,
}

#[derive(Default)]
pub struct Node {
    ranks: BTreeSet<Layout>,
    /// Every distinct fault, by its kind and its words.
    faults: BTreeMap<(Fault, String, String), Finding>,
    /// The first of each kind.
    notes: BTreeMap<Fault, Finding>,
}

#[derive(Default)]
pub struct Nodes(pub BTreeMap<String, Node>);

/// Nodes that are alike, with the first one's findings.
#[derive(Serialize)]
pub struct Group<'a> {
    hosts: Vec<&'a str>,
    ranks: &'a BTreeSet<Layout>,
    findings: Vec<&'a Finding>,
}

impl Nodes {
    pub fn add(&mut self, host: &str, ranks: &[RankReport], findings: &[Finding]) {
        let node = self.0.entry(host.into()).or_default();
        node.ranks.extend(ranks.iter().map(|rank| Layout {
            local_rank: rank.local_rank,
            cpus: rank.cpus.clone(),
            threads: rank.threads,
            gpus: rank.gpus.clone(),
        }));
        for finding in findings.iter().cloned() {
            if finding.fault {
                node.faults.entry((finding.kind, finding.problem.clone(), finding.fix.clone())).or_insert(finding);
            } else {
                node.notes.entry(finding.kind).or_insert(finding);
            }
        }
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = BTreeMap::new();
        for (host, node) in &self.0 {
            let faults: Vec<Fault> = node.faults.values().map(|finding| finding.kind).dedup().collect();
            let notes = node.notes.values().filter(|note| !faults.contains(&note.kind));
            let new = || Group {
                hosts: Vec::new(),
                ranks: &node.ranks,
                findings: node.faults.values().chain(notes).collect(),
            };
            groups.entry((&node.ranks, faults.clone())).or_insert_with(new).hosts.push(host);
        }
        groups.into_values().sorted_by_key(|group| (Reverse(group.hosts.len()), group.hosts[0])).collect()
    }
}

/// How many nodes have a fault of each kind.
pub fn nodes_by_kind(groups: &[Group<'_>]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for group in groups {
        for kind in group.findings.iter().filter(|finding| finding.fault).map(|finding| finding.kind).dedup() {
            *counts.entry(kind.to_string()).or_default() += group.hosts.len();
        }
    }
    counts
}

impl Group<'_> {
    fn title(&self) -> String {
        match self.hosts[..] {
            [host] => format!("1 node: {host}"),
            [first, .., last] if self.hosts.len() > MOST_NAMED => {
                format!("{} nodes, from {first} to {last}", self.hosts.len())
            }
            _ => format!("{} nodes: {}", self.hosts.len(), self.hosts.join(", ")),
        }
    }

    fn text(&self) -> String {
        let row = |rank: &Layout| {
            let threads = rank.threads.map_or("unset".into(), |threads| threads.to_string());
            [rank.local_rank.to_string(), rank.cpus.clone(), threads, joined(&rank.gpus, ",")]
        };
        let rows = table(["RANK", "CPUS", "THREADS", "GPUS"], self.ranks.iter().take(MOST_NAMED).map(row));
        let more = the_rest(self.ranks.len(), MOST_NAMED, "ranks");
        let kinds = self.findings.chunk_by(|a, b| a.kind == b.kind);
        let findings = text::findings(kinds.flat_map(|alike| alike.iter().take(MOST_OF_A_KIND).copied()));
        format!("{}{rows}{more}{findings}\n", wrapped("", &self.title()))
    }
}

pub fn text(groups: &[Group<'_>]) -> String {
    let has_fault = |group: &&Group<'_>| group.findings.iter().any(|finding| finding.fault);
    // After the usual layout, those with a fault matter most.
    let odd = groups.iter().skip(1).sorted_by_key(|group| !has_fault(group));
    let shown: String = groups.first().into_iter().chain(odd).take(MOST_GROUPS).map(Group::text).collect();
    let more = the_rest(groups.len(), MOST_GROUPS, "layouts");
    shown + &more + &faults(groups)
}

pub fn faults(groups: &[Group<'_>]) -> String {
    table(["FAULT", "NODES"], nodes_by_kind(groups).into_iter().map(|(kind, nodes)| [kind, nodes.to_string()]))
}
