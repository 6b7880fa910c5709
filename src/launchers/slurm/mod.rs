//! Slurm. The wrapper knows a step by its variables and the plugin by SPANK's items, and both describe it as a
//! [`Step`].

pub mod batch;
mod bindings;
mod conf;
mod counts;
pub mod flags;
pub mod for_steps;
mod gpu_bind;
mod gpus;
pub mod head;
mod hostlist;
mod multi_prog;
mod plugin;
pub mod pyxis;
mod release;
mod srun_line;
mod step;
#[cfg(test)]
mod tests;
pub mod variables;
mod whole_node;

pub use conf::SlurmConf;
pub use counts::JobCounts;
pub use gpus::surely_held;
pub(super) use gpus::{has_given_gpus, own_gpus};
pub use hostlist::{hosts_of, lists_host};
pub use plugin::{Items, PluginStep, PluginTask, inspect};
pub use release::SlurmRelease;
pub use srun_line::SrunLine;
pub use variables::{account_and_qos, partitions, step_name, submitted_options, unique_step_name};
pub(super) use variables::{in_step, threads_per_core};

use super::{Launcher, Process};
use crate::environ::Environ;
use crate::error::Result;
use crate::host::Host;
use crate::job::{GpuBinding, Job, Mask, MaskSource, OneRank};
use step::{PER_TASK_GPUS, Step, TaskState};

pub(super) const SRUN: Launcher = Launcher {
    name: "slurm",
    advice: "add --cpu-config=auto to srun, or put launch -- before the program",
    takes_options: true,
    global_rank: "SLURM_PROCID",
    global_size: "SLURM_NTASKS",
    ranks: &["SLURM_LOCALID"],
    is_behind: in_step,
    size: variables::local_tasks,
    rendezvous: |_, environ| head::rendezvous(environ).unwrap_or_default(),
    group: |environ| Some(step_name(environ)),
    job: wrappers_job,
    ..Launcher::PLAIN
};

/// This node's name in slurm.conf. In slurmstepd the variable is slurmd's, never a job's.
pub fn node_name() -> Option<String> {
    std::env::var("SLURMD_NODENAME").ok().or_else(host_name)
}

/// The node's name in slurm.conf, for a task with these variables.
pub(super) fn own_node(environ: &Environ) -> Option<String> {
    environ.get("SLURMD_NODENAME").map(Into::into).or_else(host_name)
}

fn host_name() -> Option<String> {
    Some(nix::unistd::gethostname().ok()?.to_str()?.split('.').next()?.to_owned())
}

/// Whether `SLURM_CPUS_ON_NODE` was set for this node, and is not a copy from the job's first.
pub(super) fn counts_this_node(environ: &Environ) -> bool {
    let has_one_node = variables::count(environ, "SLURM_JOB_NUM_NODES").is_none_or(|nodes| nodes == 1);
    has_one_node || in_step(environ) || environ.get("SLURMD_NODENAME").as_deref() == host_name().as_deref()
}

/// Whether a rank's variable was already there when slurmstepd started the task.
pub(super) fn has_set(host: &Host, variable: &str) -> bool {
    // `hidepid` hides other users' processes, and the only one that starts a step's tasks is slurmstepd.
    let is_slurmstepd = |pid: i32| match host.name_of(pid) {
        Some(name) => name == "slurmstepd",
        None => host.files.exists("proc/self/status"),
    };
    in_step(&host.environ) && host.ancestor_without(variable).is_some_and(is_slurmstepd)
}

fn wrappers_job(process: &Process<'_>, plain: Job) -> Result<Job> {
    let Process { host, node, identity, .. } = *process;
    let step = Step::from_variables(host, node, identity.size);
    let task = TaskState::read(host, node, identity, &step, plain.gpus.clone());
    let job = step.job(node, plain, Some(&task))?;
    // No variable shows --accel-bind.
    let is_confined = job.size > 1 && gpus::are_confined(node, &host.environ);
    if !task.has_own_gpus() && !is_confined {
        return Ok(job);
    }
    let note = "Slurm has bound a GPU to each task and no task can see the others', so Slurm's CPUs are kept; \
        use srun --cpu-config=auto, or --gpus-per-node without --gpu-bind";
    let listed = task.masks.as_ref().map(|masks| Mask::of_each(masks).swap_remove(task.rank));
    let mask = listed.filter(|mask| mask.cpus.is_subset(&task.affinity));
    let mask = mask.unwrap_or_else(|| task.own_mask(&job.cpus, job.size));
    let one_rank = OneRank { rank: task.rank, allocation: Some(job.cpus.clone()) };
    let mut job = job.for_one_rank(one_rank, mask, MaskSource::Launcher { by: PER_TASK_GPUS, note });
    job.binding.gpus = Some(GpuBinding::PerTask(PER_TASK_GPUS));
    job.gpu_sharers = gpus::tasks_per_gpu(&host.environ, job.size, job.gpus.allocated.len());
    Ok(job)
}
