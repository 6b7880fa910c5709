//! NUMA nodes in hwloc's XML.

use super::schema::{Object, Problem, Topology, info};
use crate::ids::{CpuSet, LIMIT, NumaId};
use crate::node::{Memory, NumaNode};

/// `objects` are in the order of the file, each with the CPUs of the objects around it.
pub(super) fn read<'a>(
    topology: &Topology<'a>,
    machine: &Object<'a>,
    objects: &[(&Object<'a>, CpuSet)],
) -> Result<Vec<NumaNode>, Problem<'a>> {
    let mut nodes = Vec::new();
    for (object, _) in objects {
        nodes.push(NumaNode::new(id(object)?, object.cpus()?));
    }
    read_distances(topology, machine, &mut nodes);

    // From format 2 on, memory without CPUs shows the CPUs that it is near. Those belong to the ordinary node with the
    // fewest CPUs and the lowest number.
    let mut found: Vec<_> = objects.iter().zip(nodes).collect();
    found.sort_by_key(|((object, _), node)| (label(object) != "DRAM", node.cpus.len(), node.id));
    let sized = objects.iter().any(|(object, _)| object.local_memory > 0);
    let mut nodes: Vec<(Option<u64>, NumaNode)> = Vec::new();
    for ((object, around), mut node) in found {
        let speed = bandwidth(topology, object);
        let near = if node.cpus.is_empty() { around.clone() } else { node.cpus.clone() };
        let owner = nodes.iter().find(|(_, earlier)| earlier.cpus.intersects(&near));
        let faster = owner.is_some_and(|(own, _)| own.is_some() && speed > *own);
        let is_extra = owner.is_some() || node.cpus.is_empty();
        node.memory = match label(object) {
            _ if sized && object.local_memory == 0 => Memory::None,
            "GPUMemory" => Memory::Gpu,
            _ if !is_extra => Memory::Host,
            "HBM" | "MCDRAM" => Memory::Fast(near),
            _ if faster => Memory::Fast(near),
            _ => Memory::Far,
        };
        if is_extra {
            node.cpus = CpuSet::default();
        }
        nodes.push((speed, node));
    }
    Ok(nodes.into_iter().map(|(_, node)| node).collect())
}

pub(super) fn id<'a>(object: &Object<'a>) -> Result<NumaId, Problem<'a>> {
    let id = object.os_index.and_then(|id| id.parse().ok()).filter(|&id| id < LIMIT);
    id.map(NumaId).ok_or_else(|| object.problem("has no usable os_index"))
}

fn label<'a>(object: &'a Object<'_>) -> &'a str {
    object.subtype.as_deref().or(info(&object.info, "Type")).unwrap_or("DRAM")
}

fn bandwidth(topology: &Topology<'_>, object: &Object<'_>) -> Option<u64> {
    let table = topology.memattr.iter().find(|table| table.name == "Bandwidth")?;
    table.memattr_value.iter().filter(|entry| Some(entry.target) == object.gp_index).map(|entry| entry.value).max()
}

/// `nodes` are in the order of the file, which format 1's matrix follows.
fn read_distances(topology: &Topology<'_>, machine: &Object<'_>, nodes: &mut [NumaNode]) {
    let numbers = |parts: &[String]| -> Vec<u32> {
        parts.iter().flat_map(|part| part.split_whitespace()).filter_map(|word| word.parse().ok()).collect()
    };
    let latencies = topology.distances2.iter().find(|table| (table.kind, table.indexing) == ("NUMANode", "os"));
    let (ids, values): (Vec<u32>, Vec<u32>) = if let Some(table) = latencies {
        (numbers(&table.indexes), numbers(&table.u64values))
    } else if let Some(table) = machine.distances.first() {
        let values = table.latency.iter().map(|entry| (entry.value * table.latency_base.unwrap_or(1.0)).round() as u32);
        (nodes.iter().map(|node| node.id.0).collect(), values.collect())
    } else {
        return;
    };
    if ids.is_empty() || values.len() != ids.len() * ids.len() {
        return;
    }
    for (id, row) in ids.iter().zip(values.chunks(ids.len())) {
        if let Some(node) = nodes.iter_mut().find(|node| node.id.0 == *id) {
            node.distances = ids.iter().copied().map(NumaId).zip(row.iter().copied()).collect();
        }
    }
}
