//! What Slurm's variables say about a step, and about what the user asked of Slurm.

use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::ids::{CpuSet, Id, LIMIT, NumaId, NumaSet, Set};
use crate::job::MemoryBinding;
use crate::node::Node;
use crate::wording::quoted;

/// The batch, extern and interactive steps have ids from here up.
pub(super) const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

pub(super) fn step_id(environ: &Environ) -> Option<u32> {
    environ.get("SLURM_STEP_ID").or(environ.get("SLURM_STEPID"))?.parse().ok()
}

/// A batch script has `SLURM_LOCALID` too, but is one process however many tasks the job has.
pub(crate) fn in_step(environ: &Environ) -> bool {
    step_id(environ).is_some_and(|id| id < FIRST_SPECIAL_STEP)
}

/// `JOB.STEP.NODE`, with the parts that do not apply left empty.
pub(crate) fn step_name(environ: &Environ) -> String {
    ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NODEID"].map(|name| environ.get(name).unwrap_or_default()).join(".")
}

/// This node's entry in a list such as `2(x3),1`.
pub(super) fn local_tasks(environ: &Environ) -> Result<Option<usize>> {
    const NAME: &str = "SLURM_STEP_TASKS_PER_NODE";
    let Some(list) = environ.get(NAME) else { return Ok(None) };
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

/// A count, unless it is missing or makes no sense.
pub(super) fn count(environ: &Environ, name: &str) -> Option<usize> {
    environ.number(name).ok().flatten().filter(|&count| count > 0)
}

pub(crate) fn threads_per_core(environ: &Environ) -> Option<usize> {
    count(environ, "SLURM_THREADS_PER_CORE")
}

pub(crate) fn partition(environ: &Environ) -> String {
    environ.get("SLURM_JOB_PARTITION").unwrap_or_default().into_owned()
}

/// The entry of each of `ranks` in a list such as `0x3*2,0xc`, which goes round if it is short.
fn per_rank<T: Clone>(list: &str, ranks: usize, read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let mut entries = Vec::new();
    for part in list.split(',').take(ranks) {
        let (entry, times) = part.split_once('*').unwrap_or((part, "1"));
        entries.extend(std::iter::repeat_n(read(entry)?, times.parse::<usize>().ok()?.min(ranks - entries.len())));
    }
    Some(entries.iter().cycle().take(ranks).cloned().collect()).filter(|_| !entries.is_empty())
}

/// Each rank's set in a binding such as `quiet,mask_cpu:0x3,0xc` or `map_gpu:1,0`.
pub(super) fn mapped<T: Id>(binding: &str, what: &str, ranks: usize) -> Option<Vec<Set<T>>> {
    if let Some((_, list)) = binding.split_once(&format!("mask_{what}:")) {
        return per_rank(list, ranks, Set::from_mask);
    }
    per_rank(binding.split_once(&format!("map_{what}:"))?.1, ranks, |entry| {
        let number = entry.strip_prefix("0x").map_or_else(|| entry.parse(), |digits| u32::from_str_radix(digits, 16));
        number.ok().filter(|&number| number < LIMIT).map(|number| Set::from_iter([T::new(number)]))
    })
}

/// The mask that task/affinity gave each local task.
pub(super) fn masks(environ: &Environ, ranks: usize) -> Option<Vec<CpuSet>> {
    let parts = || Some(environ.get("SLURM_CPU_BIND_TYPE")? + environ.get("SLURM_CPU_BIND_LIST")?);
    let listed = || {
        Some(format!("mask_cpu:{}", environ.get("SLURM_CPU_BIND_LIST").filter(|list| list.starts_with("0x"))?).into())
    };
    mapped(&parts().or(environ.get("SLURM_CPU_BIND")).or_else(listed)?, "cpu", ranks)
}

/// Whether `SLURM_CPU_BIND` names a way to bind, and not only `verbose` or the like.
pub(super) fn names_cpu_binding(environ: &Environ) -> bool {
    const TYPES: [&str; 9] = ["none", "rank", "map_", "mask_", "sockets", "cores", "threads", "ldoms", "boards"];
    environ.get("SLURM_CPU_BIND").is_some_and(|binding| TYPES.iter().any(|word| binding.contains(word)))
}

/// Whether `--distribution` deals tasks round the sockets. Slurm itself fills in only the part for nodes.
pub(super) fn has_cyclic_sockets(environ: &Environ) -> bool {
    environ
        .get("SLURM_DISTRIBUTION")
        .is_some_and(|levels| levels.split(':').nth(1).is_some_and(|sockets| sockets.contains("cyclic")))
}

/// The user's `--mem-bind`.
pub(super) fn mem_bind(environ: &Environ, node: &Node, ranks: usize) -> Option<MemoryBinding> {
    let binding = environ.get("SLURM_MEM_BIND")?;
    let has = |word: &str| binding.split(',').any(|part| part == word);
    let prefer = has("prefer");
    let by_rank =
        || (0..ranks).map(|rank| NumaSet::from_iter([NumaId((rank % node.numa_nodes.len()) as u32)])).collect();
    match mapped(&binding, "mem", ranks).or_else(|| has("rank").then(by_rank)) {
        Some(nodes) => Some(MemoryBinding::Nodes { prefer, nodes }),
        None if has("local") => Some(MemoryBinding::Local { prefer }),
        None => has("none").then_some(MemoryBinding::None),
    }
}
