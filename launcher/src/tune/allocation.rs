//! What the trials may use, and how a launcher's flags count it. Pure.

use cpu_config::ids::CpuSet;
use cpu_config::launchers::slurm::JobCounts;
use cpu_config::node::Node;
use itertools::Itertools;

use super::line::{Line, RANKS};

/// The flags that count the ranks of all nodes together, and those that count one node's.
const ALL_RANKS: [&str; 5] = ["-n", "-np", "--np", "--n", "--ntasks"];
const RANKS_PER_NODE: [&str; 6] = ["--ntasks-per-node", "-ppn", "--ppn", "-npernode", "--npernode", "--ranks"];

pub struct Allocation {
    pub node: Node,
    /// The CPUs of this node that we may use.
    pub cpus: CpuSet,
    pub gpus: usize,
    pub nodes: usize,
    /// The cores of one node.
    pub cores: usize,
    /// How many CPUs the launcher's flag must ask for to get one core.
    cpus_per_core: usize,
    /// Whether `{ranks}` counts the ranks of all nodes.
    counts_all_nodes: bool,
    /// The ranks on a node, where the line has no `{ranks}`.
    fixed_ranks: usize,
}

/// How many nodes the line's ranks are spread over.
fn nodes_of(line: &Line, job: &JobCounts) -> usize {
    match line.launcher() {
        None | Some("launch") => 1,
        Some("srun") => line.number(&["-N", "--nodes"]).or(job.nodes).unwrap_or(1),
        Some(_) => job.nodes.unwrap_or(1),
    }
}

/// How many ranks the line starts on a node, unless `{ranks}` says.
fn fixed_ranks(line: &Line, job: &JobCounts, nodes: usize, cores: usize) -> usize {
    let without_flag = match line.launcher() {
        None | Some("launch") => 1,
        Some("srun") => job.tasks.unwrap_or(nodes),
        // mpirun fills every slot.
        Some(_) => job.tasks.unwrap_or(nodes * cores),
    };
    let all_ranks = line.number(&ALL_RANKS).unwrap_or(without_flag);
    line.number(&RANKS_PER_NODE).unwrap_or(all_ranks.div_ceil(nodes))
}

/// The hardware threads of a core that srun will use, if the line or the job limits them.
fn threads_per_core(line: &Line, job: &JobCounts) -> Option<usize> {
    let by_hint = (line.flag(&["--hint"]).as_deref() == Some("nomultithread")).then_some(1);
    line.number(&["--threads-per-core"]).or(by_hint).or(job.threads_per_core)
}

impl Allocation {
    /// `booking` is a scheduler's count of CPUs, where it has left the job a larger mask.
    pub fn new(node: Node, cpus: CpuSet, booking: Option<usize>, gpus: usize, job: &JobCounts, line: &Line) -> Self {
        let own_cores = node.cores_of(&cpus).count().max(1);
        let hardware_threads = (cpus.len() / own_cores).max(1);
        let slurms_per_core = match job.cpus {
            // A site may have Slurm count cores as its CPUs.
            Some(booked) if booked == own_cores => 1,
            Some(booked) => hardware_threads.min(booked),
            None => hardware_threads,
        };
        let slurms_cores = job.cpus.map_or(own_cores, |booked| booked / slurms_per_core);
        let (cores, cpus_per_core) = if line.launcher() == Some("srun") {
            (slurms_cores, slurms_per_core.min(threads_per_core(line, job).unwrap_or(usize::MAX)))
        } else {
            let counts_threads = line.flag(&["--use-hwthread-cpus"]).is_some();
            (booking.unwrap_or(slurms_cores).min(own_cores), if counts_threads { hardware_threads } else { 1 })
        };
        let nodes = nodes_of(line, job);
        let fixed_ranks = fixed_ranks(line, job, nodes, cores);
        let counts_all_nodes = line.flag(&ALL_RANKS).is_some_and(|value| value == RANKS);
        Self { node, cpus, gpus, nodes, cores, cpus_per_core, counts_all_nodes, fixed_ranks }
    }

    /// Values for `{ranks}` that give a rank to each GPU, socket, NUMA node, L3 and core.
    pub fn natural_ranks(&self) -> Vec<usize> {
        let held = |domains: Vec<&CpuSet>| domains.iter().filter(|domain| domain.intersects(&self.cpus)).count();
        let (sockets, l3) = (held(self.node.packages.iter().collect()), held(self.node.l3_groups.iter().collect()));
        let counts = [self.gpus, sockets, self.node.numa_of(&self.cpus).len(), l3, self.cores];
        let nodes = if self.counts_all_nodes { self.nodes } else { 1 };
        counts
            .into_iter()
            .filter(|count| (1..=self.cores).contains(count))
            .unique()
            .map(|count| count * nodes)
            .collect()
    }

    pub fn ranks_per_node(&self, ranks: Option<usize>) -> usize {
        ranks.map_or(self.fixed_ranks, |ranks| if self.counts_all_nodes { ranks.div_ceil(self.nodes) } else { ranks })
    }

    /// The line with `{ranks}` and `{cores}` filled in, for so many `cores` of each node. Ranks get whole cores while
    /// there is one for each.
    pub fn fill(&self, line: &Line, ranks: Option<usize>, cores: usize) -> Line {
        let local = self.ranks_per_node(ranks);
        let whole_cores = cores / local * self.cpus_per_core;
        let cpus = if whole_cores > 0 { whole_cores } else { (cores * self.cpus_per_core / local).max(1) };
        line.filled(ranks.unwrap_or(local), cpus)
    }

    /// The cores that the ranks of one node hold under a line that is filled in. srun gives a step only what `-c` asks.
    pub fn cores_under(&self, filled: &Line, ranks: Option<usize>) -> usize {
        match filled.number(&["-c", "--cpus-per-task"]) {
            Some(cpus) if filled.launcher() == Some("srun") => {
                let asked = cpus.saturating_mul(self.ranks_per_node(ranks)).div_ceil(self.cpus_per_core);
                asked.min(self.cores)
            }
            _ => self.cores,
        }
    }

    pub fn has_smt(&self) -> bool {
        self.cpus.len() > self.node.cores_of(&self.cpus).count()
    }
}
