//! Which Slurm job a watched process is part of, and what that asked for.

mod record;
mod script;

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::environ::Environ;
use cpu_config::host::Host;
use cpu_config::host::cgroup::Cgroup;
use cpu_config::launchers::slurm::variables::{STEP_IDS, count, in_step, job_id, local_tasks, of_components, step_id};
use cpu_config::launchers::slurm::{SlurmConf, flags, hosts_of};

use itertools::Itertools;
pub use record::{Record, query};
pub use script::{REMOTE_SHELLS, Script, step_flags};
use serde::{Deserialize, Serialize};

use crate::observation::StepMemory;
use crate::report::{JobName, NodeAllocation, Per};

/// A job inherits this list from the user who submitted it, and scontrol would then need slurmdbd.
pub const CLUSTERS: &str = "SLURM_CLUSTERS";

/// What the scheduler says of the watched command.
#[derive(Clone, Debug, Default)]
pub struct SlurmContext {
    pub job: Option<JobName>,
    pub asked: NodeAllocation,
    /// When the watching began, in milliseconds since 1970.
    pub started_ms: u64,
    pub is_heterogeneous: bool,
    pub script: Script,
    /// Set once Slurm has been asked, and has answered.
    pub record: Option<Record>,
    /// Whether Slurm itself kills a step that is over its memory, under `OverMemoryKill`.
    pub kills_over_memory: bool,
    /// Whether Slurm then adds up the processes' resident sizes, in which a shared page counts again and again.
    pub adds_sizes: bool,
}

/// What Slurm says when the watcher asks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// `JobAcctGatherParams` in slurm.conf.
    pub gather_parameters: String,
    /// What scontrol has printed for the [`query`], if it was asked and has answered.
    pub record: Option<String>,
    /// The memory that slurm.conf lets jobs have on the job's first node.
    #[serde(default)]
    pub node_mib: Option<u64>,
}

impl Answer {
    pub fn new(conf: Option<&SlurmConf>, record: Option<String>) -> Self {
        let gather_parameters = conf.and_then(|conf| conf.get("JobAcctGatherParams")).unwrap_or_default().into();
        let node_mib = conf.zip(record.as_deref().and_then(record::first_node)).map(|(conf, node)| {
            let size = |key: &str| conf.of_node(node, key)?.parse::<u64>().ok();
            size("RealMemory").unwrap_or(1).saturating_sub(size("MemSpecLimit").unwrap_or(0))
        });
        Self { gather_parameters, record, node_mib }
    }
}

#[derive(Clone, Copy)]
pub struct NodePosition {
    pub node: usize,
    pub nodes: usize,
    /// How often the job has been requeued.
    pub restarts: usize,
}

fn number<T: std::str::FromStr>(environ: &Environ, name: &str) -> Option<T> {
    environ.get(name)?.parse().ok()
}

/// A batch script may have inherited the id of the step that submitted its job.
fn own_step(environ: &Environ) -> Option<u32> {
    if in_step(environ) { step_id(environ) } else { None }
}

/// The variables from which a job is read.
pub fn describing_variables(environ: &Environ) -> BTreeMap<String, String> {
    let pairs = environ.pairs().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
    let wanted = pairs.filter(|(name, _)| name.starts_with("SLURM") || name.starts_with("SBATCH_") || name == "USER");
    wanted.map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn context(environ: &Environ, started_ms: u64) -> SlurmContext {
    let Some(id) = job_id(environ) else { return SlurmContext { started_ms, ..SlurmContext::default() } };
    let text = |name: &str| environ.get(name).map(String::from);
    let step = own_step(environ);
    let node = text("SLURMD_NODENAME");
    // A script's other commands stay on its node, unless they are launchers.
    let lists =
        if step.is_some() { Vec::from_iter(text("SLURM_STEP_NODELIST")) } else { of_components(environ, "NODELIST") };
    let lists = if node.is_some() && is_first_node(environ) { lists } else { Vec::new() };
    let nodes = lists.iter().flat_map(|list| hosts_of(list)).unique();
    let job = JobName {
        id,
        step,
        name: text("SLURM_JOB_NAME"),
        array_id: number(environ, "SLURM_ARRAY_JOB_ID"),
        array_task: number(environ, "SLURM_ARRAY_TASK_ID"),
        array_tasks: count(environ, "SLURM_ARRAY_TASK_COUNT"),
        restarts: number(environ, "SLURM_RESTART_COUNT").unwrap_or(0),
        cluster: text("SLURM_CLUSTER_NAME"),
        user: text("SLURM_JOB_USER").or_else(|| text("USER")),
        unseen_nodes: nodes.filter(|other| Some(other) != node.as_ref()).collect(),
        node,
        ..JobName::default()
    };
    let is_heterogeneous = of_components(environ, "ID").len() > 1;
    SlurmContext { job: Some(job), asked: allocation(environ), started_ms, is_heterogeneous, ..SlurmContext::default() }
}

fn allocation(environ: &Environ) -> NodeAllocation {
    let cpus = count(environ, "SLURM_CPUS_ON_NODE");
    let per_node = number::<u64>(environ, "SLURM_MEM_PER_NODE").filter(|&size| size > 0);
    let per_cpu = if per_node.is_none() { number::<u64>(environ, "SLURM_MEM_PER_CPU") } else { None };
    // Where a job gave no count of tasks, this list has as many as its CPUs have room for.
    let first_nodes = environ.get("SLURM_TASKS_PER_NODE").and_then(|list| list.split([',', '(']).next()?.parse().ok());
    let has_count = environ.has("SLURM_NTASKS") || environ.has("SLURM_NTASKS_PER_NODE");
    let script_tasks = if has_count { first_nodes } else { None };
    NodeAllocation {
        cpus,
        cpus_per_task: count(environ, "SLURM_CPUS_PER_TASK"),
        tasks: if in_step(environ) { local_tasks(environ).ok().flatten() } else { script_tasks },
        mem_mib: per_node.or(per_cpu.zip(cpus).map(|(size, cpus)| size.saturating_mul(cpus as u64))),
        is_mem_per_cpu: per_cpu.is_some(),
        minutes: None,
        gpus: count(environ, "SLURM_GPUS_ON_NODE"),
    }
}

impl SlurmContext {
    /// See [`Script::fixed_flags`]. The step that Snakemake starts follows its rule.
    pub fn fixed_flags(&self, seen: &BTreeSet<String>) -> BTreeSet<String> {
        let is_rule = self.job.as_ref().is_some_and(|job| job.rule.is_some());
        if is_rule { BTreeSet::new() } else { self.script.fixed_flags(seen) }
    }

    /// Takes Slurm's answer. The record beats variables, which may be those of the job that submitted this one.
    pub fn learn(&mut self, answer: &Answer, environ: &Environ) {
        let parameters = answer.gather_parameters.to_lowercase();
        self.kills_over_memory = parameters.contains("overmemorykill");
        self.adds_sizes = self.kills_over_memory && !parameters.contains("usepss");
        self.record = None;
        let Some(mut record) = answer.record.as_ref().and_then(|text| Record::read(text, environ)) else { return };
        let (asked, request) = (&mut self.asked, &mut record.request);
        // The record does not show these flags, or shows them as it would others.
        let words = || self.script.directives.iter().chain(&record.submit_line).map(String::as_str);
        let given =
            |variable: &str, flag: &str| environ.get(variable).or(flags::value_of(flag, words()).map(Into::into));
        let signal = environ.get(flags::SIGNAL).or(given("SBATCH_SIGNAL", "--signal"));
        request.warning_seconds = signal.as_deref().map(script::warning_seconds);
        request.tres_per_task = given("SBATCH_TRES_PER_TASK", "--tres-per-task").map(Into::into);
        request.gives_exclusive = environ.has("SBATCH_EXCLUSIVE") || words().any(|word| word == "--exclusive");
        request.node_mib = if request.memory.is_none() { answer.node_mib } else { None };
        let [cpus, gpus] = [asked.cpus, asked.gpus].map(|count| count.unwrap_or(1) as u64);
        asked.mem_mib = request.memory.map(|memory| memory.memory_on(cpus, gpus));
        asked.is_mem_per_cpu = request.memory.is_some_and(|memory| memory.per == Per::Cpu);
        asked.minutes = request.minutes;
        if let Some(job) = &mut self.job {
            job.rule = record.rule.clone();
        }
        self.record = Some(record);
    }
}

/// Takes out what a batch script has inherited from the step that submitted its job. The title of its slurmstepd tells
/// a script's process from a step's.
pub fn forget_inherited_step(host: &Host, mut environ: Environ) -> Environ {
    let title = || host.command_line_of(host.parent_of(task_of(&environ)? as i32)?);
    if in_step(&environ) && title().is_some_and(|title| title.contains(".batch]")) {
        for name in STEP_IDS {
            environ.set(name, None);
        }
    }
    environ
}

/// Whether a process with these variables belongs to a job, and if so whether to one of its steps.
pub fn membership(environ: &Environ, job: u32) -> Option<bool> {
    (environ.get("SLURM_JOB_ID")?.parse() == Ok(job)).then(|| in_step(environ))
}

/// Whether a command has slurmd start tasks, which are then not its children. Open MPI 5 first asks srun for its version.
pub fn starts_step(program: &str, arguments: &[std::ffi::OsString]) -> bool {
    let is_question =
        |first: &std::ffi::OsString| ["--version", "-V", "--help", "-h", "--usage"].iter().any(|flag| first == flag);
    program == "srun" && arguments.first().is_some_and(|first| !is_question(first))
}

/// The process id of the task that a process comes from.
pub fn task_of(environ: &Environ) -> Option<u32> {
    number(environ, "SLURM_TASK_PID")
}

/// The id of the step that a process is in, and how many tasks that has.
pub fn step_of(environ: &Environ) -> Option<(u32, usize)> {
    own_step(environ).zip(count(environ, "SLURM_STEP_NUM_TASKS"))
}

/// The CPUs that the step of a process has on this node.
pub fn step_cpus(environ: &Environ) -> Option<usize> {
    if in_step(environ) { count(environ, "SLURM_CPUS_ON_NODE") } else { None }
}

/// What an srun with these flags asks for, or else what the job gives a step. A task's variables show only the latter.
pub fn step_memory(environ: &Environ, srun_flags: Option<&[String]>) -> Option<StepMemory> {
    let size = |flag: &str, variable: &str| match srun_flags {
        Some(flags) => record::mebibytes(&flags.iter().rev().find_map(|own| own.strip_prefix(flag))?.to_uppercase()),
        None => record::mebibytes(&environ.get(variable)?),
    };
    let per_cpu = size("--mem-per-cpu=", "SLURM_MEM_PER_CPU").map(StepMemory::PerCpu);
    size("--mem=", "SLURM_MEM_PER_NODE").map(StepMemory::PerNode).or(per_cpu)
}

/// This node's place among those of its step. A script or a command outside a step is alone.
pub fn position(environ: &Environ) -> NodePosition {
    let of_step = |name: &str| if in_step(environ) { number(environ, name) } else { None };
    NodePosition {
        node: of_step("SLURM_NODEID").unwrap_or(0),
        nodes: of_step("SLURM_STEP_NUM_NODES").unwrap_or(1),
        restarts: number(environ, "SLURM_RESTART_COUNT").unwrap_or(0),
    }
}

pub fn has_other_nodes(environ: &Environ) -> bool {
    count(environ, "SLURM_STEP_NUM_NODES").is_some_and(|nodes| nodes > 1)
}

pub fn is_first_node(environ: &Environ) -> bool {
    !in_step(environ) || environ.get("SLURM_NODEID").is_none_or(|node| node == "0")
}

/// A name that is the same for all processes of one job on one node, and different for any other.
pub fn job_on_node(environ: &Environ) -> Option<String> {
    let place =
        ["SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_CONF"].map(|name| environ.get(name).unwrap_or_default());
    Some(format!("{} {}", job_id(environ)?, place.join(" ")))
}

/// Whether only one job is in the cgroup with this folder.
pub fn is_jobs_cgroup(folder: &str) -> bool {
    folder.split('/').any(|name| name.starts_with("step_") || name.starts_with("job_"))
}

/// The memory cgroup of the step that process `task` is in, or for a batch step that of the whole job. From Slurm 26.05 on, its
/// name need not hold the job's id.
pub fn memory_cgroup(host: &Host, task: u32) -> Option<Cgroup> {
    let (own, id) = (host.cgroup_of(task, "memory")?, host.environ.get("SLURM_JOB_ID")?);
    let step = own.up_to(|name| name.starts_with("step_"))?;
    let (job, name) = step.rsplit_once('/')?;
    let is_anothers = job.rsplit_once("/job_").is_some_and(|(_, other)| other != id);
    (!is_anothers)
        .then(|| Cgroup { folder: if name == "step_batch" { job } else { step }.to_owned(), is_v2: own.is_v2 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use cpu_config::host::files::Files;
    use cpu_config::testing::{environ, tree};

    #[test]
    fn the_jobs_cgroup_is_found_by_either_kind_of_name() {
        let found = |job: &str| {
            let own = format!("0::/slurmstepd.scope/{job}/step_batch/user/task_0");
            let files = Files::in_memory(tree(&[("proc/5/cgroup", &own)]));
            let cgroup = memory_cgroup(&Host { files, ..Host::detached(environ(&[("SLURM_JOB_ID", "12")])) }, 5);
            cgroup.is_some_and(|cgroup| cgroup.folder == format!("sys/fs/cgroup/slurmstepd.scope/{job}"))
        };
        assert_eq!(["job_12", "s8G5M22WGXB100", "job_3"].map(found), [true, true, false]);
    }

    #[test]
    fn a_batch_job_is_read_from_its_variables() {
        let variables = [
            ("SLURM_JOB_ID", "12"),
            ("SLURM_JOB_NODELIST", "n[08-10],gpu1"),
            ("SLURMD_NODENAME", "n09"),
            ("SLURM_CPUS_ON_NODE", "8"),
            ("SLURM_TASKS_PER_NODE", "8(x4)"),
            ("SLURM_MEM_PER_CPU", "500"),
        ];
        let slurm = context(&environ(&variables), 5000);
        assert_eq!(slurm.job.unwrap().unseen_nodes, ["n08", "n10", "gpu1"]);
        let NodeAllocation { tasks, mem_mib, is_mem_per_cpu, .. } = slurm.asked;
        assert_eq!((tasks, mem_mib, is_mem_per_cpu), (None, Some(4000), true));
    }
}
