//! `--cpu-bind` and `--mem-bind`, read from a step's variables as task/affinity applies them.

use crate::environ::Environ;
use crate::ids::{Cpu, CpuSet, Id, LIMIT, NumaId, NumaSet, Set};
use crate::job::MemoryBinding;
use crate::node::Node;

/// The entry of each of `ranks` in a list such as `0x3*2,0xc`, which goes round if it is short.
pub(super) fn per_rank<T: Clone>(list: &str, ranks: usize, read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let mut entries = Vec::new();
    for part in list.split(',').take(ranks) {
        let (entry, times) = part.split_once('*').unwrap_or((part, "1"));
        entries.extend(std::iter::repeat_n(read(entry)?, times.parse::<usize>().ok()?.min(ranks - entries.len())));
    }
    (!entries.is_empty()).then(|| entries.iter().cycle().take(ranks).cloned().collect())
}

/// Each rank's set in a binding such as `quiet,mask_cpu:0x3,0xc` or `map_mem:1,0`.
fn mapped<T: Id>(binding: &str, what: &str, ranks: usize) -> Option<Vec<Set<T>>> {
    if let Some((_, list)) = binding.split_once(&format!("mask_{what}:")) {
        return per_rank(list, ranks, Set::from_mask);
    }
    per_rank(binding.split_once(&format!("map_{what}:"))?.1, ranks, |entry| {
        let number = entry.strip_prefix("0x").map_or_else(|| entry.parse(), |digits| u32::from_str_radix(digits, 16));
        number.ok().filter(|&number| number < LIMIT).map(|number| Set::from_iter([T::new(number)]))
    })
}

/// Each rank's own number, which Slurm takes modulo the step's CPUs times the node's threads for each core.
fn by_rank<T: Id>(cpu_count: Option<usize>, node: &Node, ranks: usize) -> Vec<Set<T>> {
    let threads = node.cores.iter().map(CpuSet::len).max().unwrap_or(1);
    let round = cpu_count.filter(|&cpus| cpus > 0).map_or(usize::MAX, |cpus| cpus * threads);
    (0..ranks).map(|rank| Set::from_iter([T::new((rank % round) as u32)])).collect()
}

/// The mask that task/affinity gave each local task.
pub(super) fn masks(environ: &Environ, node: &Node, ranks: usize) -> Option<Vec<CpuSet>> {
    let list = environ.get("SLURM_CPU_BIND_LIST").unwrap_or_default();
    let parts = || Some(environ.get("SLURM_CPU_BIND_TYPE")? + list.clone());
    let listed = || list.starts_with("0x").then(|| format!("mask_cpu:{list}").into());
    let binding = parts().or(environ.get("SLURM_CPU_BIND")).or_else(listed)?;
    let has = |word: &str| binding.split(',').any(|part| part == word);

    let domains = node.numa_nodes.last().map_or(1, |last| last.id.0 + 1);
    let cpus_of = |wanted: &NumaSet| {
        let wanted: NumaSet = wanted.iter().map(|id| NumaId(id.0 % domains)).collect();
        node.numa_nodes.iter().filter(|numa| wanted.contains(numa.id)).map(|numa| &numa.cpus).collect()
    };
    let in_turn = || (0..ranks as u32).map(|rank| NumaSet::from_iter([NumaId(rank)])).collect();
    match mapped(&binding, "ldom", ranks).or_else(|| has("rank_ldom").then(in_turn)) {
        Some(domains) => Some(domains.iter().map(cpus_of).collect()),
        None if has("rank") => {
            Some(by_rank::<Cpu>(super::variables::count(environ, "SLURM_CPUS_ON_NODE"), node, ranks))
        }
        None => mapped(&binding, "cpu", ranks),
    }
}

/// Whether `SLURM_CPU_BIND` names a way to bind, and not only `verbose` or the like.
pub(super) fn names_cpu_binding(environ: &Environ) -> bool {
    const TYPES: [&str; 9] = ["none", "rank", "map_", "mask_", "sockets", "cores", "threads", "ldoms", "boards"];
    environ.get("SLURM_CPU_BIND").is_some_and(|binding| TYPES.iter().any(|word| binding.contains(word)))
}

/// The user's `--mem-bind`. Slurm does not bind a task to a node that does not exist.
pub(super) fn mem_bind(
    environ: &Environ,
    node: &Node,
    ranks: usize,
    cpu_count: Option<usize>,
) -> Option<MemoryBinding> {
    let binding = environ.get("SLURM_MEM_BIND")?;
    let has = |word: &str| binding.split(',').any(|part| part == word);
    let prefer = has("prefer");
    let existing: NumaSet = node.numa_nodes.iter().map(|numa| numa.id).collect();
    match mapped(&binding, "mem", ranks).or_else(|| has("rank").then(|| by_rank(cpu_count, node, ranks))) {
        Some(nodes) => {
            Some(MemoryBinding::Nodes { prefer, nodes: nodes.iter().map(|own| own.intersection(&existing)).collect() })
        }
        None if has("local") => Some(MemoryBinding::Local { prefer }),
        None => has("none").then_some(MemoryBinding::None),
    }
}
