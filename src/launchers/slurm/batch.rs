//! A batch script as a task of its own.

use super::variables::count;
use crate::environ::Environ;
use crate::error::Result;
use crate::host::Host;
use crate::job::{Job, Kokkos, Program, Task};
use crate::launchers::{self, Identity, Nesting, Process};
use crate::node::Node;

/// A batch script that could not be watched sets this, so that its steps do not say so again. Under `--export=NONE`
/// they get only names that begin like this one.
pub const UNWATCHED: &str = "SLURM_CPU_CONFIG_UNWATCHED";

/// One that is watched sets this, to tell its steps where its reports go.
pub const WATCHED: &str = "SLURM_CPU_CONFIG_WATCHED";

/// Whether the job has one task on one node. A job that gave no count of tasks has one, however many CPUs it holds.
pub fn is_only_task(environ: &Environ) -> bool {
    let is_several = |name: &str| count(environ, name).is_some_and(|count| count > 1);
    // A job that was submitted from inside another may inherit that one's counts, but never this list.
    let has_room_for_one = environ.get("SLURM_TASKS_PER_NODE").as_deref() == Some("1");
    let asked_for_more = is_several("SLURM_NTASKS") || is_several("SLURM_NTASKS_PER_NODE");
    !is_several("SLURM_JOB_NUM_NODES") && !is_several("SLURM_HET_SIZE") && (has_room_for_one || !asked_for_more)
}

/// The script that `host` is about to run, as a lone rank that holds all of its mask.
pub fn script(host: &Host, node: &Node, program: Program) -> Result<(Job, Task)> {
    let (identity, nesting) = (&Identity::new(0, 1, String::new(), "")?, &Nesting::afresh(&host.environ));
    let job = Process { host, node, identity, nesting }.job(Kokkos::default())?;
    Ok((job, launchers::task(identity, nesting, program)))
}
