//! NUMA nodes in hwloc's XML.

use super::document::{Document, Element};
use crate::ids::{CpuSet, LIMIT, NumaId};
use crate::node::{Memory, NumaNode};

pub(super) fn read(document: &Document<'_>, elements: &[Element<'_>]) -> Result<Vec<NumaNode>, String> {
    let mut found: Vec<(Element<'_>, NumaNode)> = Vec::new();
    for &element in elements {
        let id = element
            .number("os_index")
            .filter(|&id| id < LIMIT)
            .ok_or_else(|| element.problem("has no usable os_index"))?;
        let mut node = NumaNode::new(NumaId(id), element.cpus()?);
        node.bytes = element.number("local_memory").unwrap_or(0);
        found.push((element, node));
    }
    read_distances(document, &mut found);

    // From format 2 on, memory without CPUs shows the CPUs that it is near. Those belong to the ordinary node with the
    // fewest CPUs and the lowest number.
    let label = |element: Element<'_>| element.get("subtype").or(element.info("Type")).unwrap_or("DRAM").to_owned();
    found.sort_by_key(|(element, node)| (label(*element) != "DRAM", node.cpus.len(), node.id));
    let sized = found.iter().any(|(_, node)| node.bytes > 0);
    let mut nodes: Vec<(Option<u64>, NumaNode)> = Vec::new();
    for (element, mut node) in found {
        let speed = bandwidth(document, element);
        let near = if node.cpus.is_empty() { enclosing_cpus(element)? } else { node.cpus.clone() };
        let owner = nodes.iter().find(|(_, earlier)| earlier.cpus.intersects(&near));
        let faster = owner.is_some_and(|(own, _)| own.is_some() && speed > *own);
        let is_extra = owner.is_some() || node.cpus.is_empty();
        node.memory = match label(element).as_str() {
            _ if sized && node.bytes == 0 => Memory::None,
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

pub(super) fn enclosing_cpus(element: Element<'_>) -> Result<CpuSet, String> {
    let masks = element.ancestors().map(|ancestor| ancestor.mask("cpuset"));
    let nearest = masks.filter_map(Result::transpose).find(|mask| !mask.as_ref().is_ok_and(CpuSet::is_empty));
    Ok(nearest.transpose()?.unwrap_or_default())
}

fn bandwidth(document: &Document<'_>, node: Element<'_>) -> Option<u64> {
    let id = node.get("gp_index")?;
    let table = document.named("memattr").find(|table| table.get("name") == Some("Bandwidth"))?;
    let own = table.children("memattr_value").filter(|value| value.get("target_obj_gp_index") == Some(id));
    own.filter_map(|value| value.number("value")).max()
}

/// `nodes` are in the order of the file, which format 1's matrix follows.
fn read_distances(document: &Document<'_>, nodes: &mut [(Element<'_>, NumaNode)]) {
    let numbers = |table: Element<'_>, name: &'static str| -> Vec<u32> {
        table
            .children(name)
            .flat_map(|part| part.text().split_whitespace())
            .filter_map(|word| word.parse().ok())
            .collect()
    };
    let is_latency = |table: &Element<'_>| table.get("type") == Some("NUMANode") && table.get("indexing") == Some("os");
    let (ids, values): (Vec<u32>, Vec<u32>) = if let Some(table) = document.named("distances2").find(is_latency) {
        (numbers(table, "indexes"), numbers(table, "u64values"))
    } else if let Some(table) = document.named("distances").next() {
        let base: f64 = table.number("latency_base").unwrap_or(1.0);
        let values = table.children("latency").filter_map(|entry| entry.number::<f64>("value"));
        (nodes.iter().map(|(_, node)| node.id.0).collect(), values.map(|value| (value * base).round() as u32).collect())
    } else {
        return;
    };
    if ids.is_empty() || values.len() != ids.len() * ids.len() {
        return;
    }
    for (id, row) in ids.iter().zip(values.chunks(ids.len())) {
        if let Some((_, node)) = nodes.iter_mut().find(|(_, node)| node.id.0 == *id) {
            node.distances = ids.iter().copied().map(NumaId).zip(row.iter().copied()).collect();
        }
    }
}
