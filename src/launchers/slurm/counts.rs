//! The size of the Slurm job that a process runs in, for a command that is about to start steps there.

use super::variables::{count, submitted_options, threads_per_core};
use crate::environ::Environ;

/// Outside a job the variables say nothing.
pub struct JobCounts {
    pub nodes: Option<usize>,
    pub tasks: Option<usize>,
    /// Slurm's CPUs on the node where the job has the fewest. They may be cores or hardware threads.
    pub cpus: Option<usize>,
    pub threads_per_core: Option<usize>,
    /// The shell of salloc may be on a login node.
    pub is_on_this_node: bool,
    /// Whether sbatch or salloc was given `--cpu-config`, which they hand on to every step.
    pub has_own_options: bool,
}

impl JobCounts {
    pub fn read(environ: &Environ) -> Self {
        // The list is written like 64(x2),32.
        let list = environ.get("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default();
        let cpus = list.split(',').filter_map(|entry| entry.split('(').next()?.parse().ok());
        let by_hint = (environ.get("SLURM_HINT").as_deref() == Some("nomultithread")).then_some(1);
        Self {
            nodes: count(environ, "SLURM_JOB_NUM_NODES"),
            tasks: count(environ, "SLURM_NTASKS"),
            cpus: cpus.filter(|&cpus| cpus > 0).min(),
            threads_per_core: threads_per_core(environ).or(by_hint),
            is_on_this_node: environ.has("SLURMD_NODENAME"),
            has_own_options: submitted_options(environ).is_some(),
        }
    }
}
