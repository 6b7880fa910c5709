//! NUMA nodes in hwloc's XML.

use super::element::{Element, Problem};
use crate::ids::{CpuSet, LIMIT, NumaId};
use crate::node::{Memory, NumaNode};

/// What one socket has. The firmware need not label it, and hwloc then takes it for any other memory.
const XEON_MAX_HBM: u64 = 64 << 30;

/// `objects` are in the order of the file.
pub(super) fn read(
    topology: Element<'_>,
    machine: Element<'_>,
    objects: &[Element<'_>],
    model: &str,
) -> Result<Vec<NumaNode>, Problem> {
    let mut nodes = Vec::new();
    for &object in objects {
        nodes.push(NumaNode::new(id(object)?, object.cpus()?));
    }
    read_distances(topology, machine, &mut nodes);

    // From format 2 on, memory without CPUs shows the CPUs that it is near. Those belong to the ordinary node with the
    // fewest CPUs and the lowest number.
    let mut found: Vec<_> = objects.iter().copied().zip(nodes).collect();
    found.sort_by_key(|(object, node)| (label(*object) != "DRAM", node.cpus.len(), node.id));
    let sized = objects.iter().any(|&object| bytes(object) > 0);
    let mut nodes: Vec<(Option<u64>, NumaNode)> = Vec::new();
    for (object, mut node) in found {
        let speed = bandwidth(topology, object);
        let near = if node.cpus.is_empty() { object.enclosing_cpus()? } else { node.cpus.clone() };
        let owner = nodes.iter().find(|(_, earlier)| earlier.cpus.intersects(&near));
        let faster = owner.is_some_and(|(own, _)| own.is_some() && speed > *own);
        let is_extra = owner.is_some() || node.cpus.is_empty();
        node.memory = match label(object) {
            _ if sized && bytes(object) == 0 => Memory::None,
            "GPUMemory" => Memory::Gpu,
            _ if !is_extra => Memory::Host,
            "HBM" | "MCDRAM" => Memory::Fast(near),
            _ if faster || model.contains("Xeon") && model.contains(" Max") && bytes(object) <= XEON_MAX_HBM => {
                Memory::Fast(near)
            }
            _ => Memory::Far,
        };
        if is_extra {
            node.cpus = CpuSet::default();
        }
        nodes.push((speed, node));
    }
    Ok(nodes.into_iter().map(|(_, node)| node).collect())
}

pub(super) fn id(object: Element<'_>) -> Result<NumaId, Problem> {
    let id = object.number("os_index").filter(|&id| id < LIMIT);
    id.map(NumaId).ok_or_else(|| object.problem("has no usable os_index"))
}

pub(super) fn bytes(object: Element<'_>) -> u64 {
    object.number("local_memory").unwrap_or(0)
}

fn label(object: Element<'_>) -> &str {
    object.get("subtype").or(object.info("Type")).unwrap_or("DRAM")
}

fn bandwidth(topology: Element<'_>, object: Element<'_>) -> Option<u64> {
    let table = topology.children("memattr").find(|table| table.get("name") == Some("Bandwidth"))?;
    let own =
        table.children("memattr_value").filter(|entry| entry.get("target_obj_gp_index") == object.get("gp_index"));
    own.filter_map(|entry| entry.number("value")).max()
}

/// `nodes` are in the order of the file, which format 1's matrix follows.
fn read_distances(topology: Element<'_>, machine: Element<'_>, nodes: &mut [NumaNode]) {
    let numbers = |table: Element<'_>, tag: &'static str| -> Vec<u32> {
        let words = table.children(tag).filter_map(|part| part.0.text()).flat_map(str::split_whitespace);
        words.filter_map(|word| word.parse().ok()).collect()
    };
    let is_by_id = |table: &Element<'_>| (table.get("type"), table.get("indexing")) == (Some("NUMANode"), Some("os"));
    let (ids, values): (Vec<u32>, Vec<u32>) = if let Some(table) = topology.children("distances2").find(is_by_id) {
        (numbers(table, "indexes"), numbers(table, "u64values"))
    } else if let Some(table) = machine.children("distances").next() {
        let base: f64 = table.number("latency_base").unwrap_or(1.0);
        let values = table.children("latency").filter_map(|entry| entry.number::<f64>("value"));
        let values = values.map(|value| (value * base).round() as u32);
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
