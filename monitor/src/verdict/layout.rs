//! The nodes and tasks of the next job. It runs the same ranks, and Slurm is left as little choice as it had.

use crate::report::{JobRequest, Needs};

pub struct Layout {
    pub nodes: u64,
    pub tasks: u64,
    /// The tasks of the fullest node, in this job and in the next.
    pub node_tasks: [u64; 2],
    /// Whether every node is known to get the same count of tasks.
    pub is_even: bool,
    /// Whether a launcher chose the count of ranks itself, as torchrun does, and mpirun in a job without a task count.
    pub has_own_count: bool,
    /// Whether the script has no ranks, and keeps its tasks only because it counts its CPUs by them.
    pub counts_tasks: bool,
}

impl Layout {
    pub fn new(needs: &Needs, had: &JobRequest, is_script: bool) -> Self {
        let [had_nodes, had_tasks] = [had.nodes, had.tasks].map(|count| count.max(1) as u64);
        let (ranks, node_ranks) = (needs.job_ranks as u64, needs.node_ranks as u64);
        let picks_nodes = had.names_nodes || needs.step_flags.iter().any(|flag| flag.starts_with("--relative="));
        // `--ntasks-per-gpu` ties the tasks to the GPUs.
        let is_tied = had.tasks_per_gpu.is_some();
        let nodes =
            if is_tied || picks_nodes && is_script { had_nodes } else { (needs.nodes as u64).clamp(1, had_nodes) };
        let has_own_count = ranks > had_tasks;
        let counts_tasks = ranks == 0 && needs.counts_tasks && needs.node_cpus > 1 && had_tasks > nodes;
        let tasks = match ranks {
            _ if is_tied => had_tasks,
            0 if !needs.names_launcher && !counts_tasks => nodes,
            1.. if !is_script && !has_own_count => ranks.max(nodes),
            _ => had_tasks.saturating_mul(nodes).div_ceil(had_nodes).max(if has_own_count { 0 } else { ranks }),
        };
        let fullest = |tasks: u64, nodes: u64| tasks.div_ceil(nodes).max(if has_own_count { 0 } else { node_ranks });
        let node_tasks = [fullest(had_tasks, had_nodes), fullest(tasks, nodes)];
        let is_even = nodes == 1 || !is_tied && node_tasks[1].saturating_mul(nodes) == tasks;
        Self { nodes, tasks, node_tasks, is_even, has_own_count, counts_tasks }
    }

    /// Where the job gave no count of tasks, a count would change mpirun's ranks. So a job of whole nodes gets none
    /// that it can do without.
    pub fn flags(&self, needs: &Needs, had: &JobRequest) -> Vec<String> {
        let has_launcher = needs.job_ranks > 0 || needs.names_launcher;
        let is_as_before = had.is_exclusive && has_launcher && self.tasks == had.tasks as u64;
        let mut flags = vec![format!("--nodes={}", self.nodes)];
        if !self.has_own_count && !is_as_before && had.tasks_per_gpu.is_none() {
            flags.push(format!("--ntasks={}", self.tasks));
            if self.is_even && (self.nodes > 1 || had.tasks_per_node.is_some()) {
                flags.push(format!("--ntasks-per-node={}", self.node_tasks[1]));
            }
        }
        flags
    }
}
