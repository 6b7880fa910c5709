//! Reports, gathered by node, and nodes by their layout and faults.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cpu_config::faults::Fault;
use itertools::Itertools;
use serde::Serialize;

use crate::report::{Finding, RankReport};

/// A node keeps so many distinct faults of a kind. Nearly every job words its own with other figures.
const MOST_OF_A_KIND: usize = 16;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Layout {
    pub local_rank: usize,
    pub cpus: String,
    pub threads: Option<usize>,
    pub gpus: Vec<usize>,
}

#[derive(Default)]
pub struct Node {
    ranks: BTreeSet<Layout>,
    faults: BTreeMap<Fault, Vec<Finding>>,
    /// The first of each kind.
    notes: BTreeMap<Fault, Finding>,
}

#[derive(Default)]
pub struct Nodes(pub BTreeMap<String, Node>);

/// Nodes that are alike, with the first one's findings.
#[derive(Serialize)]
pub struct Group<'a> {
    pub hosts: Vec<&'a str>,
    pub ranks: &'a BTreeSet<Layout>,
    pub findings: Vec<&'a Finding>,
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
        for finding in findings {
            if !finding.fault {
                node.notes.entry(finding.kind).or_insert_with(|| finding.clone());
                continue;
            }
            let alike = node.faults.entry(finding.kind).or_default();
            let is_known = alike.iter().any(|known| known.problem() == finding.problem() && known.fix == finding.fix);
            if !is_known && alike.len() < MOST_OF_A_KIND {
                alike.push(finding.clone());
            }
        }
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = BTreeMap::new();
        for (host, node) in &self.0 {
            let faults: Vec<Fault> = node.faults.keys().copied().collect();
            let notes = node.notes.values().filter(|note| !faults.contains(&note.kind));
            let new = || Group {
                hosts: Vec::new(),
                ranks: &node.ranks,
                findings: node.faults.values().flatten().chain(notes).collect(),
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
