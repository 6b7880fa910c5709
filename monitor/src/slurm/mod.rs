//! Which Slurm job a watched process is part of, and what that asked for.

use cpu_config::environ::Environ;
use cpu_config::host::Host;
use cpu_config::host::cgroup::Cgroup;
use cpu_config::launchers::slurm::hosts_of;
use cpu_config::launchers::slurm::variables::{count, in_step, local_tasks, step_id};
use cpu_config::watched::BESIDE;

use crate::report::{JobName, NodeAllocation};

/// What the scheduler says of the watched command.
#[derive(Clone, Debug, Default)]
pub struct Booked {
    pub job: Option<JobName>,
    pub asked: NodeAllocation,
    /// When the watching began and when the job's time is up, in milliseconds since 1970.
    pub started_ms: u64,
    pub deadline_ms: Option<u64>,
}

fn number<T: std::str::FromStr>(environ: &Environ, name: &str) -> Option<T> {
    environ.get(name)?.parse().ok()
}

pub fn booked(environ: &Environ, started_ms: u64) -> Booked {
    let Some(id) = number(environ, "SLURM_JOB_ID") else { return Booked { started_ms, ..Booked::default() } };
    let text = |name: &str| environ.get(name).map(String::from);
    let step = step_id(environ).filter(|_| in_step(environ));
    let node = text("SLURMD_NODENAME");
    // A script's other commands stay on its node, unless they are launchers.
    let nodes =
        text(if step.is_some() { "SLURM_STEP_NODELIST" } else { "SLURM_JOB_NODELIST" }).filter(|_| node.is_some());
    let nodes = hosts_of(&nodes.unwrap_or_default());
    let job = JobName {
        id,
        step,
        name: text("SLURM_JOB_NAME"),
        array_id: number(environ, "SLURM_ARRAY_JOB_ID"),
        array_task: number(environ, "SLURM_ARRAY_TASK_ID"),
        user: text("SLURM_JOB_USER").or_else(|| text("USER")),
        unseen_nodes: nodes.into_iter().filter(|other| Some(other) != node.as_ref()).collect(),
        node,
        is_batch: false,
    };
    let mut booked = Booked { job: Some(job), asked: allocation(environ), started_ms, deadline_ms: None };
    // Slurm 23.02 and later say when the job's time is up.
    if let [Some(start), Some(end)] =
        ["SLURM_JOB_START_TIME", "SLURM_JOB_END_TIME"].map(|name| number::<u32>(environ, name))
    {
        booked.limit_time(end.saturating_sub(start).into(), u64::from(end) * 1000);
    }
    booked
}

fn allocation(environ: &Environ) -> NodeAllocation {
    let cpus = count(environ, "SLURM_CPUS_ON_NODE");
    let per_node = number::<u64>(environ, "SLURM_MEM_PER_NODE").filter(|&size| size > 0);
    let per_cpu = number::<u64>(environ, "SLURM_MEM_PER_CPU").filter(|_| per_node.is_none());
    // Where a job gave no count of tasks, this list has as many as its CPUs have room for.
    let first_nodes = environ.get("SLURM_TASKS_PER_NODE").and_then(|list| list.split([',', '(']).next()?.parse().ok());
    let has_count = environ.has("SLURM_NTASKS") || environ.has("SLURM_NTASKS_PER_NODE");
    NodeAllocation {
        cpus,
        cpus_per_task: count(environ, "SLURM_CPUS_PER_TASK"),
        tasks: if in_step(environ) { local_tasks(environ).ok().flatten() } else { first_nodes.filter(|_| has_count) },
        mem_mib: per_node.or(per_cpu.zip(cpus).map(|(size, cpus)| size.saturating_mul(cpus as u64))),
        is_mem_per_cpu: per_cpu.is_some(),
        minutes: None,
        gpus: count(environ, "SLURM_GPUS_ON_NODE"),
    }
}

/// The command that prints a job's time limit, where no variable gives it and this node is the one to ask.
pub fn time_limit_query(environ: &Environ) -> Option<Vec<String>> {
    let id = environ.get("SLURM_JOB_ID").filter(|_| !environ.has("SLURM_JOB_END_TIME") && is_first_node(environ))?;
    Some(["squeue", "--noheader", "--format=%A %l %L", &format!("--jobs={id}")].map(String::from).into())
}

impl Booked {
    /// Takes the answer to [`time_limit_query`], which was asked when the watching began.
    pub fn learn_time_limit(&mut self, answer: &str) {
        let own = self.job.as_ref().map(|job| format!("{} ", job.id)).unwrap_or_default();
        let times = answer.lines().find_map(|line| line.strip_prefix(&own)?.split_once(' '));
        if let Some((limit, left)) = times.and_then(|(limit, left)| seconds(limit).zip(seconds(left))) {
            self.limit_time(limit, self.started_ms + left * 1000);
        }
    }

    /// Slurm gives a job without a limit a year.
    fn limit_time(&mut self, seconds: u64, deadline_ms: u64) {
        if seconds < 365 * 86_400 {
            (self.asked.minutes, self.deadline_ms) = (Some(seconds / 60), Some(deadline_ms));
        }
    }
}

/// A time as squeue prints it: `[[DAYS-]HOURS:]MINUTES:SECONDS`.
fn seconds(text: &str) -> Option<u64> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit)).sum()
}

/// Whether a process with these variables belongs to a job, and if so whether to one of its steps.
pub fn membership(environ: &Environ, job: u32) -> Option<bool> {
    (environ.get("SLURM_JOB_ID")?.parse() == Ok(job) && !environ.has(BESIDE)).then(|| in_step(environ))
}

/// Whether a program of this name has slurmd start its tasks, which are then not its children.
pub fn hands_off_tasks(program: &str) -> bool {
    program == "srun"
}

pub fn is_step_daemon(program: &str) -> bool {
    program == "slurmstepd"
}

/// Whether a task is in a step of the job that a `script` is, on the same node. A task's epilog has its variables too.
pub fn is_step_of(task: &Environ, script: &Environ) -> bool {
    let is_epilog = task.get("SLURM_SCRIPT_CONTEXT").is_some_and(|context| context == "epilog_task");
    in_step(task) && !is_epilog && !task.has(BESIDE) && job_on_node(task) == job_on_node(script)
}

/// The process id of the task that a process comes from.
pub fn task_of(environ: &Environ) -> Option<u32> {
    number(environ, "SLURM_TASK_PID")
}

pub fn has_other_nodes(environ: &Environ) -> bool {
    count(environ, "SLURM_STEP_NUM_NODES").is_some_and(|nodes| nodes > 1)
}

pub fn is_first_node(environ: &Environ) -> bool {
    !in_step(environ) || environ.get("SLURM_NODEID").is_none_or(|node| node == "0")
}

/// The same for all processes of one job on one node, and different for any other.
pub fn job_on_node(environ: &Environ) -> Option<String> {
    let names = ["SLURM_JOB_ID", "SLURMD_NODENAME", "SLURM_CLUSTER_NAME", "SLURM_CONF"];
    environ.has(names[0]).then(|| names.map(|name| environ.get(name).unwrap_or_default()).join(" "))
}

/// The memory cgroup of the whole job whose batch step `host` is in. From Slurm 26.05 on, its name need not hold the
/// job's id.
pub fn memory_cgroup(host: &Host) -> Option<Cgroup> {
    let (own, id) = (host.cgroup("memory")?, host.environ.get("SLURM_JOB_ID")?);
    let job = own.up_to(|name| name == "step_batch")?.rsplit_once('/')?.0;
    let is_anothers = job.rsplit_once("/job_").is_some_and(|(_, other)| other != id);
    (!is_anothers).then(|| Cgroup { folder: job.to_owned(), is_v2: own.is_v2 })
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
            let files = Files::in_memory(tree(&[("proc/self/cgroup", &own)]));
            let cgroup = memory_cgroup(&Host { files, ..Host::detached(environ(&[("SLURM_JOB_ID", "12")])) });
            cgroup.is_some_and(|cgroup| cgroup.folder == format!("sys/fs/cgroup/slurmstepd.scope/{job}"))
        };
        assert_eq!(["job_12", "s8G5M22WGXB100", "job_3"].map(found), [true, true, false]);
    }

    #[test]
    fn a_batch_job_is_read_from_its_variables_and_squeues_answer() {
        let variables = [
            ("SLURM_JOB_ID", "12"),
            ("SLURM_JOB_NODELIST", "n[08-10],gpu1"),
            ("SLURMD_NODENAME", "n09"),
            ("SLURM_CPUS_ON_NODE", "8"),
            ("SLURM_TASKS_PER_NODE", "8(x4)"),
            ("SLURM_MEM_PER_CPU", "500"),
        ];
        let mut booked = booked(&environ(&variables), 5000);
        booked.learn_time_limit("11 5:00 5:00\n12 1-02:00:00 1:30\n");
        assert_eq!(booked.job.unwrap().unseen_nodes, ["n08", "n10", "gpu1"]);
        let NodeAllocation { tasks, mem_mib, is_mem_per_cpu, minutes, .. } = booked.asked;
        assert_eq!((tasks, mem_mib, is_mem_per_cpu, minutes), (None, Some(4000), true, Some(1560)));
        assert_eq!(booked.deadline_ms, Some(95_000));
        assert_eq!(seconds("UNLIMITED"), None);
    }
}
