//! Rule 9: each rank's adapter is the one nearest its GPU in the PCIe tree, or else nearest its cores.

use std::cmp::Reverse;

use super::{Plan, Problem};
use crate::ids::CpuSet;
use crate::node::{Gpu, Nic};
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
                let in_memory =
                    from.zip(numa_of(nic.local_cpus())).filter(|_| !local).map(|(from, to)| from.distance(to.id));
                (Reverse(in_tree), !local, !nic.local_cpus().intersects(&socket), in_memory)
            };
            // Equally near ones are dealt in order.
            if let Some(&(place, nic)) = rails.iter().min_by_key(|(place, nic)| (distance(nic), uses[*place])) {
                uses[place] += 1;
                if !share.nics.contains(nic) {
                    share.nics.push(nic.clone());
                }
            }
        }
    }
}
