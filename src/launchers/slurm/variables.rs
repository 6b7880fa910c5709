//! What Slurm's variables say about a step, and about what the user asked of Slurm.

use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::wording::quoted;

/// The batch, extern and interactive steps have ids from here up.
pub(super) const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The batch step and the interactive step.
pub(super) const SCRIPT_STEPS: [u32; 2] = [0xffff_fffb, 0xffff_fffa];

/// Slurm's limit for a heterogeneous job.
const MOST_COMPONENTS: usize = 128;

pub const STEP_IDS: [&str; 2] = ["SLURM_STEP_ID", "SLURM_STEPID"];

pub fn step_id(environ: &Environ) -> Option<u32> {
    STEP_IDS.iter().find_map(|name| environ.get(name))?.parse().ok()
}

/// A batch script has `SLURM_LOCALID` too, but is one process however many tasks the job has.
pub fn in_step(environ: &Environ) -> bool {
    step_id(environ).is_some_and(|id| id < FIRST_SPECIAL_STEP)
}

/// `JOB.STEP.NODE`, with the parts that do not apply left empty.
pub fn step_name(environ: &Environ) -> String {
    ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NODEID"].map(|name| environ.get(name).unwrap_or_default()).join(".")
}

/// Unlike [`step_name`], this differs between two clusters that have a node in common.
pub fn unique_step_name(environ: &Environ) -> String {
    format!("{} {}", step_name(environ), environ.get("SLURM_CONF").unwrap_or_default())
}

/// This node's entry in a list such as `2(x3),1`.
pub fn local_tasks(environ: &Environ) -> Result<Option<usize>> {
    const NAME: &str = "SLURM_STEP_TASKS_PER_NODE";
    let Some(list) = environ.get(NAME) else { return Ok(None) };
    // Of a heterogeneous step, that list is sorted by the nodes' names and their ids are not.
    if list.contains(',')
        && let Some(own) = environ.get("SLURM_GTIDS")
    {
        return Ok(Some(own.split(',').count()));
    }
    let mut node: usize = environ.get("SLURM_NODEID").and_then(|id| id.parse().ok()).unwrap_or(0);
    let found = list.split(',').map_while(|entry| {
        let (tasks, nodes) = entry.strip_suffix(')').and_then(|entry| entry.split_once("(x")).unwrap_or((entry, "1"));
        Some((tasks.parse::<usize>().ok()?, nodes.parse::<usize>().ok()?))
    });
    for (tasks, nodes) in found {
        if node < nodes {
            return Ok(Some(tasks));
        }
        node -= nodes;
    }
    Err(Error::variable(
        NAME,
        format!("is {}, which has no count for node SLURM_NODEID; pass --local-size N", quoted(&list)),
    ))
}

/// The most tasks that a node of the step has, if the nodes differ.
pub fn most_tasks(environ: &Environ) -> Option<usize> {
    let list = environ.get("SLURM_STEP_TASKS_PER_NODE").filter(|list| list.contains(','))?;
    list.split(',').filter_map(|entry| entry.split('(').next()?.parse().ok()).max().filter(|&tasks| tasks > 0)
}

/// A count, unless it is missing or makes no sense.
pub fn count(environ: &Environ, name: &str) -> Option<usize> {
    environ.number(name).ok().flatten().filter(|&count| count > 0)
}

pub fn threads_per_core(environ: &Environ) -> Option<usize> {
    count(environ, "SLURM_THREADS_PER_CORE")
}

/// The partitions that a job may be running in. After `-p a,b` Slurm lists them all, and in a heterogeneous job the
/// plain variable is the last component's. Only the plugin knows `job_id`, that of its own component.
pub fn partitions(environ: &Environ, job_id: Option<u32>) -> Vec<String> {
    let (ids, mut lists) = (of_components(environ, "ID"), of_components(environ, "PARTITION"));
    if let Some(own) = job_id.and_then(|id| ids.iter().position(|own| *own == id.to_string())) {
        lists = Vec::from_iter(lists.get(own).cloned());
    }
    lists.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

/// A variable such as `SLURM_JOB_PARTITION`, by its last word, of each component of a heterogeneous job, or else of the one job.
pub fn of_components(environ: &Environ, name: &str) -> Vec<String> {
    let all = |name: &str| -> Vec<String> {
        let of = |part: usize| {
            ["HET", "PACK"].iter().find_map(|word| environ.get(&format!("SLURM_JOB_{name}_{word}_GROUP_{part}")))
        };
        (0..MOST_COMPONENTS).map_while(of).map(String::from).collect()
    };
    // A job inherits the variables of a heterogeneous job that submits it.
    let is_heterogeneous = environ.get("SLURM_JOB_ID").is_some_and(|id| all("ID").contains(&id.into()));
    if is_heterogeneous {
        all(name)
    } else {
        Vec::from_iter(environ.get(&format!("SLURM_JOB_{name}")).map(String::from))
    }
}

/// The job's id. For a heterogeneous job, it is that of its first component.
pub fn job_id(environ: &Environ) -> Option<u32> {
    of_components(environ, "ID").first()?.parse().ok()
}

/// Whether `--distribution` deals tasks round the sockets. Slurm itself fills in only the part for nodes.
pub fn has_cyclic_sockets(environ: &Environ) -> bool {
    environ
        .get("SLURM_DISTRIBUTION")
        .is_some_and(|levels| levels.split(':').nth(1).is_some_and(|sockets| sockets.contains("cyclic")))
}

pub fn account_and_qos(environ: &Environ) -> (Option<String>, Option<String>) {
    (environ.get("SLURM_JOB_ACCOUNT").map(Into::into), environ.get("SLURM_JOB_QOS").map(Into::into))
}

/// Where srun looks for the option, unless its command line has it.
pub(super) const SUBMITTED_OPTIONS: &str = "SLURM_SPANK__SLURM_SPANK_OPTION_cpu_config_cpu_config";

/// The option string that the job was submitted with.
pub fn submitted_options(environ: &Environ) -> Option<String> {
    let names = ["_SLURM_SPANK_OPTION_cpu_config_cpu_config", SUBMITTED_OPTIONS];
    names.iter().find_map(|name| environ.get(name)).map(String::from)
}
