//! NUMA nodes: their CPUs, their distances, and what kind of memory they hold.

use itertools::Itertools;

use super::gpus::NVIDIA;
use super::{Files, field};
use crate::error::Result;
use crate::host::files::NODES;
use crate::ids::{CpuSet, NumaId, NumaSet};
use crate::node::{Gpu, Memory, NumaNode, Vendor};

pub(super) fn read(files: &Files, gpus: &[Gpu]) -> Result<Vec<NumaNode>> {
    let listed = |name: &str| files.list::<NumaId>(&format!("{NODES}/{name}"));
    let ids = listed("online")?.unwrap_or_else(|| files.numbered(NODES, "node").into_iter().map(NumaId).collect());
    let several = ids.len() > 1;
    let with_memory = if several { listed("has_memory")? } else { None };
    let mut nodes = Vec::new();
    for id in ids.iter() {
        let folder = format!("{NODES}/node{id}");
        let mut node = NumaNode::new(id, files.list_or_mask(&folder, "cpulist", "cpumap")?.unwrap_or_default());
        if several {
            node.distances = distances(files, &folder, &ids);
            if with_memory.as_ref().map_or_else(|| bytes(files, id) == Some(0), |nodes| !nodes.contains(id)) {
                node.memory = Memory::None;
            }
        }
        nodes.push(node);
    }
    let without_cpus: Vec<usize> = nodes.iter().positions(|node| node.memory == Memory::Far).collect();
    let on_gpus = if without_cpus.is_empty() { NumaSet::default() } else { gpu_memory(files, gpus)? };
    for position in without_cpus {
        let id = nodes[position].id;
        nodes[position].memory = if on_gpus.contains(id) {
            Memory::Gpu
        } else {
            faster_for(files, id, &nodes).map_or(Memory::Far, Memory::Fast)
        };
    }
    Ok(nodes)
}

fn distances(files: &Files, folder: &str, ids: &NumaSet) -> Vec<(NumaId, u32)> {
    let text = files.line(&format!("{folder}/distance")).unwrap_or_default();
    let row: Vec<u32> = text.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    if row.len() == ids.len() { ids.iter().zip(row).collect() } else { Vec::new() }
}

pub(super) fn bytes(files: &Files, id: NumaId) -> Option<u64> {
    let text = files.text(&format!("{NODES}/node{id}/meminfo"))?;
    field(&text, &format!("Node {id} MemTotal"))?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// POWER9's driver names each GPU's node; on Grace Hopper they are the firmware's generic initiators.
fn gpu_memory(files: &Files, gpus: &[Gpu]) -> Result<NumaSet> {
    let node_of = |gpu: &Gpu| {
        field(&files.text(&format!("{NVIDIA}/{}/numa_status", gpu.pci()))?, "Node")?.parse().ok().map(NumaId)
    };
    let named: NumaSet = gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia).filter_map(node_of).collect();
    let initiators = files.list(&format!("{NODES}/has_generic_initiator"))?.unwrap_or_default();
    Ok([&named, &initiators].into_iter().collect())
}

/// The CPUs for which node `id` is faster than their own memory, if there are any.
fn faster_for(files: &Files, id: NumaId, nodes: &[NumaNode]) -> Option<CpuSet> {
    let initiators = |id: NumaId| format!("{NODES}/node{id}/access0/initiators");
    let bandwidth = |id: NumaId| files.number::<u64>(&format!("{}/read_bandwidth", initiators(id)));
    let (speed, nearest) = (bandwidth(id)?, files.numbered(&initiators(id), "node"));
    let slower =
        |node: &&NumaNode| nearest.contains(&node.id.0) && bandwidth(node.id).is_some_and(|own| 0 < own && own < speed);
    Some(nodes.iter().filter(slower).map(|node| &node.cpus).collect()).filter(|cpus: &CpuSet| !cpus.is_empty())
}
