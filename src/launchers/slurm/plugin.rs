//! A step as the plugin sees it: first from slurmstepd, and then from each task.

use super::bindings::{mem_bind, names_cpu_binding};
use super::flags::{self, Flag};
use super::gpus::confined_to;
use super::step::{Cores, PER_TASK_GPUS, Step, TaskState, cpuset};
use super::variables::{FIRST_SPECIAL_STEP, SCRIPT_STEPS, count, has_cyclic_sockets, most_tasks};
use super::{SRUN, head, multi_prog, pyxis, whole_node};
use crate::environ::Environ;
use crate::error::Result;
use crate::host::Host;
use crate::ids::CpuSet;
use crate::job::{Job, Kokkos, Program, Task};
use crate::launchers::own_gpus::OwnGpus;
use crate::launchers::{self, Identity, Nesting, Process, threads};
use crate::node::{Gpu, Node};
use crate::programs::{Command, Inspection, Known};

/// What a container's image may have written over the job's variables by the time that a task's hook runs.
const IMAGE_DEFAULTS: [&str; 3] = ["OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND"];

/// What SPANK says about a step on this node.
#[derive(Clone, Debug, Default)]
pub struct Items {
    pub job_id: u32,
    pub step_id: u32,
    pub node_id: u32,
    pub tasks: usize,
    pub cpu_count: usize,
    pub cpus_per_task: usize,
    pub step_cores: CpuSet,
    pub job_cores: CpuSet,
    pub command: Command,
}

impl Items {
    /// The batch, extern and interactive steps go on to start others, which need the whole allocation.
    pub fn is_special(&self) -> bool {
        self.step_id >= FIRST_SPECIAL_STEP
    }

    /// Whether the step is the batch script, or the shell that salloc has opened in its place.
    pub fn is_script(&self) -> bool {
        SCRIPT_STEPS.contains(&self.step_id)
    }

    pub fn holds_whole(&self, node: &Node, host: &Host) -> bool {
        whole_node::is_held(&self.job_cores, host, node)
    }
}

/// What slurmstepd has read of a step. A task may be in a container by its own hook, and cannot read it again.
pub struct PluginStep {
    step: Step,
    identity: Identity,
    nesting: Nesting,
    plain: Job,
    command: Command,
    /// What slurm.conf gives the step's head.
    head_address: Option<String>,
}

/// One task of a [`PluginStep`].
pub struct PluginTask {
    pub identity: Identity,
    nesting: Nesting,
    state: TaskState,
    command: Command,
    head_address: Option<String>,
}

impl PluginStep {
    pub fn read(
        items: &Items,
        host: &Host,
        node: &Node,
        kokkos: Kokkos,
        programs: &[Known],
        asked: bool,
    ) -> Result<Self> {
        let environ = &host.environ;
        let group = format!("{}.{}.{}", items.job_id, items.step_id, items.node_id);
        let identity = Identity { launcher: Some(&SRUN), ..Identity::new(0, items.tasks, group, "")? };
        let nesting = Nesting::afresh(environ);
        let plain = Process { host, node, identity: &identity, nesting: &nesting }.plain_job(kokkos)?;
        let cards = confined_to(node, environ);
        let can_open = |gpu: &Gpu| gpu.accessible && cards.as_ref().is_none_or(|cards| cards.contains(&gpu.pci()));
        let by_flag = if asked { None } else { items.command.threads(programs) };
        let other_threads = plain.other_threads.max(by_flag);
        let plain = Job { asked, other_threads, gpus: launchers::gpus(node, &nesting, can_open), ..plain };

        let variable = count(environ, "SLURM_CPUS_PER_TASK");
        let mut flags = flags::read(environ, &items.command.0);
        if has_cyclic_sockets(environ) {
            flags.push(Flag::Cyclic);
        }
        let step = Step {
            cpuset: cpuset(host, items.step_id),
            cores: Some(Cores {
                step: items.step_cores.clone(),
                job: items.job_cores.clone(),
                may_be_stale: items.step_cores.len() < node.cores.len() && host.has_cpus_besides(&node.cpus),
            }),
            cpu_count: Some(items.cpu_count),
            // Slurm says 1 when -c was not given, and 22.05's srun does not use the variable that salloc left.
            cpus_per_task: Some(items.cpus_per_task).filter(|&cpus| cpus > 1 || variable == Some(1)),
            most_tasks: most_tasks(environ),
            user_binds_cpus: names_cpu_binding(environ) && flags.contains(&Flag::CpuBind)
                || !asked && (flags.contains(&Flag::Cyclic) || threads::are_pinned_by_number(&nesting.inherited.users)),
            flags,
            mem_bind: mem_bind(environ, node, items.tasks, Some(items.cpu_count)),
        };
        let head_address = head::of_step(environ).and_then(|host| head::address_of(&host));
        Ok(Self { step, identity, nesting, plain, command: items.command.clone(), head_address })
    }

    /// The job that the tasks will find, unless Slurm still has a choice to make for them.
    pub fn expected_job(&self, node: &Node) -> Option<Job> {
        let is_foreseeable = self.plain.asked && !self.step.user_binds_cpus;
        if is_foreseeable { self.step.job(node, self.plain.clone(), None).ok() } else { None }
    }

    /// Whether each task will run on the CPUs that Slurm gives it, because the user has chosen those.
    pub fn keeps_slurms_masks(&self) -> bool {
        self.step.user_binds_cpus
    }

    /// Looks at the task that `host` is.
    pub fn task(&self, host: &Host, node: &Node, rank: usize) -> PluginTask {
        let identity = self.identity.as_rank(rank);
        let mut nesting = Nesting::afresh(&host.environ);
        for name in IMAGE_DEFAULTS.into_iter().filter(|name| !self.nesting.inherited.users.has(name)) {
            nesting.inherited.withdraw(name);
        }
        let can_open = |gpu: &Gpu| host.files.can_open_gpu(gpu);
        let gpus = if self.step.gpu_bind(host, identity.size).is_some() {
            launchers::gpus(node, &nesting, can_open)
        } else if node.gpus.iter().any(can_open) {
            launchers::gpus(node, &self.nesting, can_open)
        } else {
            // A container that has no device files at all tells us nothing.
            self.plain.gpus.clone()
        };
        let global_rank = host.environ.get("SLURM_PROCID").and_then(|rank| rank.parse().ok());
        let command = match global_rank {
            Some(rank) if self.step.flags.contains(&Flag::MultiProg) => multi_prog::command_of(&self.command, rank),
            _ => None,
        };
        let command = command.unwrap_or_else(|| self.command.clone());
        let state = TaskState::read(host, node, &identity, &self.step, gpus);
        PluginTask { state, identity, nesting, command, head_address: self.head_address.clone() }
    }

    /// The job of all the node's tasks, from facts that every one of them sees alike.
    pub fn job(&self, node: &Node, task: &PluginTask) -> Result<Job> {
        self.step.job(node, self.plain.clone(), Some(&task.state))
    }
}

/// What the command of a task or a batch script is, for its own process to ask in `task_init`.
pub fn inspect(command: &Command, environ: &Environ, table: &[Known], wants_view: bool) -> Program {
    let mut program = Inspection { environ, table, wants_view, may_fork: true }.program(command);
    if wants_view && program.needs.privileges.is_none() {
        program.needs.privileges = pyxis::needs_privileges(environ, &command.0);
    }
    program
}

impl PluginTask {
    pub fn task(&self, programs: &[Known], wants_view: bool) -> Task {
        let program = inspect(&self.command, &self.nesting.inherited.users, programs, wants_view);
        let mut task = launchers::task(&self.identity, &self.nesting, program);
        task.rendezvous.resolve(|_| self.head_address.clone());
        task
    }

    /// The task's GPUs, if Slurm has chosen them.
    pub fn own_gpus(&self) -> Option<OwnGpus> {
        let TaskState { rank, ref gpus, .. } = self.state;
        self.state.has_own_gpus().then(|| OwnGpus { rank, gpus: gpus.clone(), by: PER_TASK_GPUS })
    }
}
