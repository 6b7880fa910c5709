//! Rule 9: each rank's adapters are those nearest its GPU in the PCIe tree, or else the one nearest its cores.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Plan, Problem};
use crate::ids::CpuSet;
use crate::node::{Gpu, Nic, Node};
use crate::options::NicVariable;

pub(super) fn assign(Problem { node, job, selection, options }: Problem<'_>, plan: &mut Plan) {
    if let Some(names) = &job.binding.nics {
        plan.shares[0].nics = options.nics.iter().filter(|nic| names.contains(&nic.name)).cloned().collect();
        return;
    }
    let fastest = crate::node::rails(&options.nics);
    let rails: Vec<(usize, &Nic)> =
        options.nics.iter().enumerate().filter(|(_, nic)| fastest.iter().any(|rail| rail.name == nic.name)).collect();
    if rails.is_empty() {
        if options.nic != NicVariable::None && options.is_users("nic") {
            plan.notes.push("nic= sets nothing, since no network adapter is active here; see `launch info`".into());
        }
        return;
    }
    let numa_of = |cpus: &CpuSet| node.numa_nodes.iter().find(|numa| numa.cpus.intersects(cpus));
    let mut uses = vec![0; options.nics.len()];
    for share in &mut plan.shares {
        let gpus: Vec<Option<&Gpu>> = share
            .gpus
            .iter()
            .filter_map(|gpu| selection.entries[gpu.0].gpu)
            .map(|gpu| Some(&node.gpus[gpu.0]))
            .collect();
        for gpu in if gpus.is_empty() { vec![None] } else { gpus } {
            let cpus = gpu.map(|gpu| &gpu.device.local).filter(|&cpus| *cpus != node.cpus).unwrap_or(&share.cpus);
            let (from, socket) = (numa_of(cpus), node.sockets_of(cpus));
            let distance = |nic: &Nic| {
                let in_tree = gpu.map_or(0, |gpu| gpu.device.shared_levels(&nic.device));
                let local = nic.local_cpus().intersects(cpus);
                let in_memory = match (from, numa_of(nic.local_cpus())) {
                    (Some(from), Some(to)) if !local => Some(from.distance(to.id)),
                    _ => None,
                };
                (Reverse(in_tree), !local, !nic.local_cpus().intersects(&socket), in_memory)
            };
            // Equally near adapters are dealt in order.
            let nearest = rails.iter().sorted_by_cached_key(|(place, nic)| (distance(nic), uses[*place]));
            for &(place, nic) in nearest.take(gpu.map_or(1, |gpu| own_count(node, gpu, &fastest))) {
                uses[place] += 1;
                if !share.nics.contains(nic) {
                    share.nics.push(nic.clone());
                }
            }
        }
    }
}

/// A GPU's part of the adapters under the nearest PCIe switch that has some, and at least one.
fn own_count(node: &Node, gpu: &Gpu, rails: &[&Nic]) -> usize {
    let nearest = rails.iter().map(|nic| gpu.device.shared_levels(&nic.device)).max_set();
    let Some(&depth @ 2..) = nearest.first() else { return 1 };
    let cards =
        node.gpus.iter().filter(|other| other.partition == 0 && gpu.device.shared_levels(&other.device) >= depth);
    (nearest.len() / cards.count().max(1)).max(1)
}
