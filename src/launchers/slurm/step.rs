//! A step on one node as plain data, and the job that it makes.

use itertools::Itertools;

use super::bindings;
use super::flags::Flag;
use super::gpu_bind::GpuBind;
use super::variables::{self, count};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::ids::CpuSet;
use crate::job::{Binding, CpuBinding, CpusPerTask, GpuBinding, Gpus, Job, KeptFor, Mask, MaskSource, MemoryBinding};
use crate::launchers::{Identity, allowed_cpus};
use crate::node::Node;

/// How a note names the flags with which Slurm chooses each task's GPUs.
pub(super) const PER_TASK_GPUS: &str = "Slurm's binding of GPUs to tasks";

/// What is known of a step before its tasks exist.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// The step's CPUs, under task/cgroup.
    pub(super) cpuset: Option<CpuSet>,
    /// Only the plugin is told Slurm's core numbers.
    pub(super) cores: Option<Cores>,
    /// How many CPUs Slurm says that the step has here, which shows whether Slurm counts cores or hardware threads.
    pub(super) cpu_count: Option<usize>,
    pub(super) cpus_per_task: Option<usize>,
    pub(super) most_tasks: Option<usize>,
    /// Whether the user gave `--cpu-bind`. Only the plugin can tell that from Slurm's default.
    pub(super) user_binds_cpus: bool,
    /// Only the plugin is told srun's flags.
    pub(super) flags: Vec<Flag>,
    pub(super) mem_bind: Option<MemoryBinding>,
}

/// Slurm's core numbers, which follow hwloc's logical order.
#[derive(Clone, Debug, Default)]
pub(super) struct Cores {
    pub(super) step: CpuSet,
    pub(super) job: CpuSet,
    /// Slurm numbered the cores when slurmd started, so a CPU that has gone offline since may have shifted them.
    pub(super) may_be_stale: bool,
}

/// What Slurm has done for a task by the time that it is about to start.
#[derive(Clone, Debug, Default)]
pub(super) struct TaskState {
    pub(super) rank: usize,
    pub(super) affinity: CpuSet,
    /// The mask that task/affinity gave each local task.
    pub(super) masks: Option<Vec<CpuSet>>,
    /// `None` also where Slurm has given all tasks the same GPUs.
    pub(super) gpu_bind: Option<GpuBind>,
    pub(super) gpus: Gpus,
}

/// The step's CPUs under task/cgroup, seen from slurmstepd or from a task. In v2 slurmstepd sits in `step_N/slurm`,
/// which has the whole job's CPUs; the step's are in its sibling.
pub(super) fn cpuset(host: &Host, step_id: u32) -> Option<CpuSet> {
    let cgroup = host.cgroup("cpuset")?;
    // A component of a heterogeneous step is `step_N+C`.
    let folder = cgroup.up_to(|name| name.split('+').next() == Some(&format!("step_{step_id}")))?;
    host.cpus_in(&format!("{}{}/cpuset.cpus", folder, if cgroup.is_v2 { "/user" } else { "" }))
}

impl TaskState {
    pub(super) fn read(host: &Host, node: &Node, identity: &Identity, step: &Step, gpus: Gpus) -> Self {
        // The kernel has cut Slurm's masks to these CPUs.
        let allowed = step.cpuset.as_ref().unwrap_or(&node.cpus).intersection(&node.cpus);
        let cut = |masks: Vec<CpuSet>| masks.iter().map(|mask| mask.intersection(&allowed)).collect::<Vec<_>>();
        let masks = host.affinity.as_ref().and_then(|_| bindings::masks(&host.environ, node, identity.size)).map(cut);
        let masks = masks.filter(|masks| masks.iter().all(|mask| !mask.is_empty()));
        let gpu_bind = step.gpu_bind(host, identity.size).filter(|binding| match binding {
            GpuBind::None => true,
            GpuBind::Closest => !masks.iter().flatten().all_equal(),
            _ => identity.size > 1,
        });
        Self { rank: identity.rank, affinity: allowed_cpus(host, node), masks, gpu_bind, gpus }
    }

    /// Each task's mask, where they are all as unbound as this one if Slurm lists none.
    fn all_masks(&self, tasks: usize) -> Vec<CpuSet> {
        self.masks.clone().unwrap_or_else(|| vec![self.affinity.clone(); tasks])
    }

    /// Without Slurm's list, the other tasks are as unbound as this task or else have masks of their own.
    pub(super) fn own_mask(&self, step_cpus: &CpuSet, tasks: usize) -> Mask {
        Mask { cpus: self.affinity.clone(), sharers: if step_cpus.is_subset(&self.affinity) { tasks } else { 1 } }
    }

    /// Whether `gpus` are this task's alone.
    pub(super) fn has_own_gpus(&self) -> bool {
        self.gpu_bind.as_ref().is_some_and(|binding| *binding != GpuBind::None)
    }
}

impl Step {
    pub(super) fn from_variables(host: &Host, node: &Node, tasks: usize) -> Self {
        let environ = &host.environ;
        let cpu_count = count(environ, "SLURM_CPUS_ON_NODE");
        // A count that the step does not have is the job's, which srun has left in place without using it.
        let fits = |cpus: &usize| cpu_count.is_none_or(|all| cpus * tasks <= all) || environ.has("SLURM_OVERCOMMIT");
        Self {
            cpuset: variables::step_id(environ).and_then(|id| cpuset(host, id)),
            cores: None,
            cpu_count,
            cpus_per_task: count(environ, "SLURM_CPUS_PER_TASK").filter(fits),
            most_tasks: variables::most_tasks(environ),
            user_binds_cpus: false,
            flags: variables::has_cyclic_sockets(environ).then_some(Flag::Cyclic).into_iter().collect(),
            mem_bind: bindings::mem_bind(environ, node, tasks, cpu_count),
        }
    }

    /// The binding of the task that `host` is.
    pub(super) fn gpu_bind(&self, host: &Host, tasks: usize) -> Option<GpuBind> {
        if self.flags.contains(&Flag::AccelBind) { Some(GpuBind::Closest) } else { GpuBind::read(&host.environ, tasks) }
    }

    /// The job of all the step's tasks on this node. Without `task` it is what they can be expected to find.
    pub(super) fn job(&self, node: &Node, plain: Job, task: Option<&TaskState>) -> Result<Job> {
        let cpus = self.cpus(node, &plain, task)?;
        let expected_gpus = |task: &TaskState| {
            task.gpu_bind.as_ref()?.expected(node, &plain.gpus.allocated, &task.all_masks(plain.size))
        };
        let binding = Binding {
            cpus: match task {
                Some(task) if self.user_binds_cpus => Some(users_masks(task, &cpus, plain.size)),
                _ => None,
            },
            memory: self.mem_bind.clone(),
            gpus: task.and_then(expected_gpus).map(GpuBinding::Listed),
            nics: None,
        };
        // A step can inherit --threads-per-core from its job without being laid out by it.
        let asked = self.cpus_per_task.unwrap_or(0) * plain.size;
        let threads_per_core = plain.threads_per_core.filter(|threads| node.cores_of(&cpus).count() * threads >= asked);
        let per_core = self.cpus_per_core(node, &cpus, threads_per_core);
        let mut gpus = task.filter(|task| !task.has_own_gpus()).map_or(plain.gpus, |task| task.gpus.clone());
        if task.is_some_and(|task| task.gpu_bind == Some(GpuBind::None)) {
            let is_firmer = |why: &KeptFor| matches!(why, KeptFor::Unnamed | KeptFor::Mps);
            gpus.kept_for = gpus.kept_for.filter(is_firmer).or(Some(KeptFor::User));
        }
        let narrow_masks = self.narrow_masks_note(node, &cpus, plain.size);
        let cpus_per_task = if narrow_masks.is_some() { None } else { self.cpus_per_task };
        let notes = [self.small_step_note(), self.order_note(plain.size), narrow_masks].into_iter().flatten();
        Ok(Job {
            cpus_per_task: cpus_per_task.map(|cpus| CpusPerTask { cpus, per_core }),
            launchers_masks: if plain.asked { None } else { task.map(|task| task.all_masks(plain.size)) },
            // With -c, or with only a CPU for each task, the shares are equal anyway.
            most_ranks: self
                .most_tasks
                .filter(|&most| self.cpus_per_task.is_none() && node.cores_of(&cpus).count() >= most),
            threads_per_core,
            gpus,
            notes: plain.notes.into_iter().chain(notes).collect(),
            cpus,
            binding,
            ..plain
        })
    }

    /// The cpuset is exact. Slurm's core numbers mean something else where slurm.conf differs from the hardware, which
    /// its own masks show. Those come last, since they can be fewer than the step's CPUs.
    fn cpus(&self, node: &Node, plain: &Job, task: Option<&TaskState>) -> Result<CpuSet> {
        let cpuset = self.cpuset.as_ref().map(|cpus| cpus.intersection(&node.cpus));
        if let Some(cpus) = cpuset.filter(|cpus| !cpus.is_empty()) {
            return Ok(cpus);
        }
        let masked: Option<CpuSet> = task.and_then(|task| task.masks.as_ref()).map(|masks| masks.iter().collect());
        let Some(cores) = &self.cores else { return Ok(masked.unwrap_or_else(|| plain.cpus.clone())) };
        let is_counted = |cpus: &CpuSet| {
            [cpus.len(), cores.step.len() * plain.threads_per_core.unwrap_or(0)].map(Some).contains(&self.cpu_count)
        };
        let listed = if cores.may_be_stale { None } else { cpus_of_cores(node, &cores.step) };
        match (listed, masked) {
            (Some(listed), Some(masked)) if !(is_counted(&listed) && masked.is_subset(&listed)) => Ok(masked),
            (Some(cpus), _) | (None, Some(cpus)) => Ok(cpus),
            (None, None) if self.user_binds_cpus => Ok(node.cpus.clone()),
            (None, None) if cores.may_be_stale => {
                Err(Error::Site("a CPU is offline, so Slurm's core numbers may be stale; use task/cgroup".into()))
            }
            (None, None) => {
                Err(Error::Site("slurm.conf gives this node cores that it does not have; run `launch doctor`".into()))
            }
        }
    }

    /// Slurm counts hardware threads, unless the site has made each core one CPU.
    fn cpus_per_core(&self, node: &Node, cpus: &CpuSet, threads_per_core: Option<usize>) -> usize {
        let held: Vec<usize> = node.cores_of(cpus).map(|core| core.intersection(cpus).len()).collect();
        let widest = held.iter().copied().max().unwrap_or(1).min(threads_per_core.unwrap_or(usize::MAX));
        if self.cpu_count == Some(held.len()) { 1 } else { widest }
    }

    fn order_note(&self, tasks: usize) -> Option<String> {
        let note = "--distribution still chooses each task's node, but on a node the tasks follow their GPUs, \
                    or else take the cores in order; \
            add --cpu-bind=cores to keep Slurm's cyclic order";
        (self.flags.contains(&Flag::Cyclic) && !self.user_binds_cpus && tasks > 1).then(|| note.into())
    }

    /// Without a cpuset or Slurm's core numbers, all that shows of a step is its tasks' masks. `TaskPluginParam=Cores`
    /// makes those a core each unless srun itself is given `-c`, which 22.05 does not take from sbatch or salloc.
    fn narrow_masks_note(&self, node: &Node, masked: &CpuSet, tasks: usize) -> Option<String> {
        if self.cpuset.is_some() || self.cores.is_some() {
            return None;
        }
        let all = self.cpu_count?;
        let whole_cores: usize = node.cores_of(masked).map(CpuSet::len).sum();
        let (wanted, advice) = match self.cpus_per_task {
            Some(cpus) => (cpus * tasks, format!("repeat --cpus-per-task={cpus} (-c{cpus}) on srun's own line")),
            None => (all, "give srun --cpus-per-task (-c) to use the rest".into()),
        };
        (whole_cores < wanted.min(all).min(node.cpus.len()))
            .then(|| format!("Slurm has bound the tasks to {} of the step's {all} CPUs; {advice}", masked.len()))
    }

    /// `srun --exclusive` outside an allocation gives the job the node and the step a core for each task.
    fn small_step_note(&self) -> Option<String> {
        let (step, whole) = self.cores.as_ref().map(|cores| (cores.step.len(), cores.job.len()))?;
        let is_meant = self.cpus_per_task.is_some() || self.flags.contains(&Flag::Exact);
        if is_meant || step == 0 || step * 2 > whole {
            return None;
        }
        Some(format!("this step has {step} of the job's {whole} cores; add --cpus-per-task, or run srun inside salloc"))
    }
}

/// The CPUs of a list of Slurm's core numbers, unless it names cores that the hardware lacks.
fn cpus_of_cores(node: &Node, numbers: &CpuSet) -> Option<CpuSet> {
    let cores = node.logical_cores();
    let cpus: Option<CpuSet> = numbers.iter().map(|number| cores.get(number.0 as usize).copied()).collect();
    cpus.filter(|cpus| !cpus.is_empty())
}

fn users_masks(task: &TaskState, step_cpus: &CpuSet, tasks: usize) -> CpuBinding {
    let unlisted = || vec![task.own_mask(step_cpus, tasks); tasks];
    let mut masks = task.masks.as_deref().map_or_else(unlisted, Mask::of_each);
    masks[task.rank].cpus = task.affinity.clone();
    let note = "--cpu-bind has chosen the CPUs, so they are kept; leave it out to have them placed";
    CpuBinding { masks, source: MaskSource::Launcher { by: "--cpu-bind", note } }
}
