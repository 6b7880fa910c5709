//! What Slurm's variables and core lists say about a step, and about what the user asked of Slurm.

use super::{Environ, Job};
use crate::error::{Error, Result};
use crate::ids::{Cpu, CpuSet, Id, LIMIT, Labels, NumaId, NumaSet, Set};
use crate::node::Node;
use crate::wording::quoted;

/// The batch, extern and interactive steps have ids from here up.
pub(crate) const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// A batch script has `SLURM_LOCALID` too, but is one process however many tasks the job has.
pub(crate) fn in_step(environ: &Environ) -> bool {
    let id = environ.get("SLURM_STEP_ID").or(environ.get("SLURM_STEPID"));
    id.and_then(|id| id.parse::<u32>().ok()).is_some_and(|id| id < FIRST_SPECIAL_STEP)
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

/// Fills in `-c` and `--threads-per-core`.
pub(crate) fn read_counts(environ: &Environ, job: &mut Job) {
    let count = |name: &str| environ.number(name).ok().flatten().filter(|&count| count > 0);
    job.cpus_per_task = count("SLURM_CPUS_PER_TASK");
    job.threads_per_core = count("SLURM_THREADS_PER_CORE");
    job.slurm_cpus = count("SLURM_CPUS_ON_NODE");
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
fn mapped<T: Id>(binding: &str, what: &str, ranks: usize) -> Option<Vec<Set<T>>> {
    if let Some((_, list)) = binding.split_once(&format!("mask_{what}:")) {
        return per_rank(list, ranks, Set::from_mask);
    }
    per_rank(binding.split_once(&format!("map_{what}:"))?.1, ranks, |entry| {
        let number = entry.strip_prefix("0x").map_or_else(|| entry.parse(), |digits| u32::from_str_radix(digits, 16));
        number.ok().filter(|&number| number < LIMIT).map(|number| Set::from_iter([T::new(number)]))
    })
}

/// The mask that task/affinity gave each local task.
pub(crate) fn masks(environ: &Environ, ranks: usize) -> Option<Vec<CpuSet>> {
    let parts = || Some(environ.get("SLURM_CPU_BIND_TYPE")? + environ.get("SLURM_CPU_BIND_LIST")?);
    let listed = || {
        Some(format!("mask_cpu:{}", environ.get("SLURM_CPU_BIND_LIST").filter(|list| list.starts_with("0x"))?).into())
    };
    mapped(&parts().or(environ.get("SLURM_CPU_BIND")).or_else(listed)?, "cpu", ranks)
}

/// Whether `SLURM_CPU_BIND` names a way to bind, and not only `verbose` or the like.
pub(crate) fn names_cpu_binding(environ: &Environ) -> bool {
    const TYPES: [&str; 9] = ["none", "rank", "map_", "mask_", "sockets", "cores", "threads", "ldoms", "boards"];
    environ.get("SLURM_CPU_BIND").is_some_and(|binding| TYPES.iter().any(|word| binding.contains(word)))
}

/// The user's `--mem-bind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemBind {
    pub(crate) prefer: bool,
    /// Whether the memory is to be that of the task's CPUs, wherever they end up.
    pub(crate) local: bool,
    pub(crate) nodes: Option<Vec<NumaSet>>,
}

pub(crate) fn mem_bind(environ: &Environ, node: &Node, ranks: usize) -> Option<MemBind> {
    let binding = environ.get("SLURM_MEM_BIND")?;
    let has = |word: &str| binding.split(',').any(|part| part == word);
    let by_rank =
        || (0..ranks).map(|rank| NumaSet::from_iter([NumaId((rank % node.numa_nodes.len()) as u32)])).collect();
    let nodes = mapped(&binding, "mem", ranks).or_else(|| has("rank").then(by_rank));
    (nodes.is_some() || has("local") || has("none")).then(|| MemBind {
        prefer: has("prefer"),
        local: has("local"),
        nodes,
    })
}

/// Slurm's binding of GPUs to single tasks, from `--gpu-bind`, `--gpus-per-task` or `--ntasks-per-gpu`.
pub(crate) fn gpu_binding(environ: &Environ) -> Option<String> {
    let bindings = environ.get("SLURMD_TRES_BIND")?;
    let own =
        bindings.split([';', '+']).find_map(|binding| binding.trim_start_matches("gres/").strip_prefix("gpu:"))?;
    Some(own.trim_start_matches("verbose").trim_start_matches(',').to_owned())
        .filter(|own| !matches!(own.as_str(), "" | "none"))
}

/// The entries of the step's visible list that `--gpu-bind=map_gpu:` or `mask_gpu:` gives each task.
pub(crate) fn mapped_gpus(binding: &str, ranks: usize) -> Option<Vec<Vec<String>>> {
    Some(
        mapped::<Cpu>(binding, "gpu", ranks)?
            .iter()
            .map(|entries| entries.iter().map(|entry| entry.to_string()).collect())
            .collect(),
    )
}

/// The node's cores as hwloc, and so Slurm, numbers them: depth first, and at each level by lowest CPU.
pub(crate) fn logical_cores(node: &Node) -> Vec<&CpuSet> {
    let mut levels: [Vec<&CpuSet>; 3] =
        [node.packages.iter().collect(), node.numa_cpus().collect(), node.l3_groups.iter().collect()];
    levels.sort_by_key(|domains| domains.iter().filter(|cpus| !cpus.is_empty()).count());
    let levels: Vec<(Labels, Vec<&CpuSet>)> =
        levels.into_iter().map(|domains| (Labels::new(domains.iter().copied()), domains)).collect();
    let mut cores: Vec<&CpuSet> = node.cores.iter().collect();
    cores.sort_by_key(|&core| {
        let first = |(labels, domains): &(Labels, Vec<&CpuSet>)| domains[labels.of_first(core)?].first();
        levels.iter().map(|level| first(level).unwrap_or(Cpu(LIMIT))).collect::<Vec<_>>()
    });
    cores
}

/// The CPUs of a list of Slurm's core numbers, unless it names cores that the hardware lacks.
pub(crate) fn cpus_of_cores(node: &Node, list: &CpuSet) -> Option<CpuSet> {
    let cores = logical_cores(node);
    list.iter()
        .map(|number| cores.get(number.0 as usize).copied())
        .collect::<Option<CpuSet>>()
        .filter(|cpus| !cpus.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Machine, cpus, environ, lists};

    #[test]
    fn masks_and_maps_repeat_and_go_round() {
        let of = |binding| masks(&environ(&[("SLURM_CPU_BIND", binding)]), 4).map(|masks| lists(&masks));
        assert_eq!(of("quiet,mask_cpu:0x03,0x0C").unwrap(), ["0-1", "2-3", "0-1", "2-3"]);
        assert_eq!(of("quiet,map_cpu:5*3,0x10*99999999").unwrap(), ["5", "5", "5", "16"]);
        assert_eq!(of("quiet,none"), None);
    }

    #[test]
    fn gpu_bindings_of_old_and_new_releases() {
        let of = |binding| gpu_binding(&environ(&[("SLURMD_TRES_BIND", binding)]));
        assert_eq!(of("gpu:per_task:1").as_deref(), Some("per_task:1"));
        assert_eq!(of("gres/nic:closest+gres/gpu:verbose,map_gpu:1,0").as_deref(), Some("map_gpu:1,0"));
        assert_eq!(of("gres/gpu:none"), None);
    }

    #[test]
    fn slurm_counts_cores_socket_by_socket() {
        let mut node = Machine::new(2, 1, 1, 2).smt(2).node().inventory().node;
        node.packages = vec![cpus("0,2,4,6"), cpus("1,3,5,7")];
        node.numa_nodes.clear();
        node.l3_groups.clear();
        assert_eq!(cpus_of_cores(&node, &cpus("0-1")), Some(cpus("0,2,4,6")));
        assert_eq!(cpus_of_cores(&node, &cpus("4")), None);
    }
}
