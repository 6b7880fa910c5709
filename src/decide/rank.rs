//! One rank's placement, for those who show it.

use std::fmt;

use itertools::Itertools;

use crate::env::RankView;
use crate::ids::{CpuSet, NumaSet};
use crate::node::GpuIndex;
use crate::wording::{self, count, joined};

/// What one rank gets. It prints as the line that `verbose` shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rank {
    /// The rank's number on this node.
    pub local_rank: usize,
    /// The affinity mask.
    pub cpus: CpuSet,
    /// The CPUs of the mask that are kept free of compute threads.
    pub helper_cpus: CpuSet,
    /// The name of the rank's role, if that has one.
    pub role: Option<String>,
    /// How many threads the rank is told to run.
    pub threads: usize,
    /// A value of the option `mem`.
    pub memory_policy: &'static str,
    /// The nodes that the policy is over.
    pub memory_nodes: NumaSet,
    /// The rank's GPUs, as far as they were discovered.
    pub gpus: Vec<GpuIndex>,
    /// The rank's entries of the visible-device list that match no discovered GPU.
    pub unmatched_gpus: Vec<String>,
    /// The names of the rank's network adapters.
    pub nics: Vec<String>,
}

impl Rank {
    pub(super) fn of(view: RankView<'_>) -> Self {
        Self {
            local_rank: view.rank,
            cpus: view.share.cpus.clone(),
            helper_cpus: view.share.helper_cpus.clone(),
            role: view.role().map(str::to_owned),
            threads: view.threads(),
            memory_policy: view.share.policy.name(),
            memory_nodes: view.share.memory.clone(),
            gpus: view.gpus().filter_map(|entry| entry.gpu).collect(),
            unmatched_gpus: view.gpus().filter(|entry| entry.gpu.is_none()).map(|entry| entry.word.clone()).collect(),
            nics: view.share.nics.iter().map(|nic| nic.name.clone()).collect(),
        }
    }

    fn holdings(&self) -> String {
        let Self { cpus, threads, memory_policy, memory_nodes, .. } = self;
        let (helpers, role) = (self.helper_cpus.to_string(), self.role.clone().unwrap_or_default());
        let lists = [("gpus", self.gpu_list()), ("nics", self.nics.join(",")), ("helpers", helpers), ("role", role)];
        let lists = lists.iter().filter(|(_, list)| !list.is_empty()).map(|(label, list)| format!(", {label} {list}"));
        format!("cpus {cpus}, threads {threads}, memory {memory_policy} {memory_nodes}{}", lists.collect::<String>())
    }

    /// The rank's GPUs, matched or not, with commas between them.
    pub fn gpu_list(&self) -> String {
        joined(self.gpus.iter().map(GpuIndex::to_string).chain(self.unmatched_gpus.iter().cloned()), ",")
    }
}

/// A line for each distinct layout among a node's ranks, with what those ranks have between them.
pub fn folded(ranks: &[Rank]) -> Vec<String> {
    let layout = |rank: &Rank| (rank.role.clone(), rank.cpus.len(), rank.threads, rank.memory_policy, rank.gpus.len());
    let line = |(_, alike): (_, Vec<&Rank>)| {
        let numbers: Vec<usize> = alike.iter().map(|rank| rank.local_rank).collect();
        let together = Rank {
            cpus: alike.iter().map(|rank| &rank.cpus).collect(),
            helper_cpus: alike.iter().map(|rank| &rank.helper_cpus).collect(),
            memory_nodes: alike.iter().map(|rank| &rank.memory_nodes).collect(),
            gpus: alike.iter().flat_map(|rank| rank.gpus.clone()).unique().collect(),
            nics: alike.iter().flat_map(|rank| rank.nics.clone()).unique().collect(),
            ..alike[0].clone()
        };
        (
            numbers[0],
            format!(
                "{}: {} each of {}",
                wording::ranks(&numbers),
                count(alike[0].cpus.len(), "CPU"),
                together.holdings()
            ),
        )
    };
    ranks.iter().into_group_map_by(|rank| layout(rank)).into_iter().map(line).sorted().map(|(_, line)| line).collect()
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}: {}", self.local_rank, self.holdings())
    }
}
