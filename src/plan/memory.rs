//! Rule 8: each rank's memory is that of its NUMA nodes, or of the nearest allowed node that has some.

use super::{Plan, Problem};
use crate::ids::{Labels, NumaSet};
use crate::job::MemoryBinding;
use crate::node::{Memory, NumaNode};
use crate::options::{Mem, Options};

/// The user's `--mem-bind` beats `mem=`.
pub fn policy(binding: Option<&MemoryBinding>, options: &Options) -> Mem {
    match binding {
        None => options.mem,
        Some(MemoryBinding::None) => Mem::Local,
        Some(MemoryBinding::Local { prefer: true } | MemoryBinding::Nodes { prefer: true, .. }) => Mem::Preferred,
        Some(_) => Mem::Bind,
    }
}

pub(super) fn assign(Problem { node, job, options, .. }: Problem<'_>, plan: &mut Plan) {
    let allowed =
        || node.numa_nodes.iter().filter(|numa| job.memory.as_ref().is_none_or(|allowed| allowed.contains(numa.id)));
    let nearest = |from: &NumaNode| {
        let usable = allowed().filter(|numa| !matches!(numa.memory, Memory::None | Memory::Gpu));
        usable
            .min_by_key(|numa| (numa.memory != Memory::Host, numa.id != from.id, from.distance(numa.id)))
            .map_or(from.id, |numa| numa.id)
    };
    let policy = policy(job.binding.memory.as_ref(), options);
    let mut nearest_to = vec![None; node.numa_nodes.len()];
    let host: NumaSet = allowed().filter(|numa| numa.memory == Memory::Host).map(|numa| numa.id).collect();
    let numa_of = Labels::new(node.numa_cpus());

    for (rank, share) in plan.shares.iter_mut().enumerate() {
        share.policy = policy;
        share.memory = numa_of
            .of_all(&share.cpus)
            .into_iter()
            .map(|numa| *nearest_to[numa].get_or_insert_with(|| nearest(&node.numa_nodes[numa])))
            .collect();
        match job.binding.memory_nodes().map(|bound| &bound[rank]) {
            Some(bound) if bound.is_empty() => share.policy = Mem::Local,
            Some(bound) => share.memory = bound.clone(),
            None => {}
        }
        if share.memory.is_empty() {
            share.memory = host.clone();
        }
        if policy == Mem::Hbm {
            let is_near = |numa: &&NumaNode| matches!(&numa.memory, Memory::Fast(cpus) if cpus.intersects(&share.cpus));
            match allowed().filter(is_near).map(|numa| numa.id).collect::<NumaSet>() {
                fast if fast.is_empty() => share.policy = Mem::Local,
                fast => share.memory = fast,
            }
        }
    }
    if policy == Mem::Hbm && plan.shares.iter().any(|share| share.policy != policy) {
        plan.notes.push(
            "mem=hbm found no fast memory next to some ranks, which use ordinary memory; see `launch info`".into(),
        );
    }
}
