//! Reading a node from hwloc's XML, formats 1 to 3.

mod devices;
mod document;
mod memory;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use super::files::as_text;
use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::node::{Cache, CoreKind, Node, Processor, group_by_speed, name_kinds};
use document::{Document, Element};

const INSTRUCTION_CACHE: &str = "2";

/// hwloc's names for the fields of /proc/cpuinfo.
const PROCESSOR_FIELDS: &[(&str, &str)] = &[
    ("vendor_id", "CPUVendor"),
    ("cpu family", "CPUFamilyNumber"),
    ("model", "CPUModelNumber"),
    ("stepping", "CPUStepping"),
    ("model name", "CPUModel"),
    ("CPU implementer", "CPUImplementer"),
    ("CPU part", "CPUPart"),
];

pub(super) fn read(bytes: &[u8], name: &Path) -> Result<Node> {
    let advice = "name a file from `lstopo node.xml` or `launch capture`, unpacked if it is compressed";
    let text = as_text(bytes, name).map_err(|error| Error::usage(format!("{error}, or {advice}")))?;
    Document::parse(text)
        .and_then(|document| node_of(&document))
        .map_err(|problem| Error::file(name, format!("{problem}; {advice}")))
}

fn node_of(document: &Document<'_>) -> Result<Node, String> {
    let mut node = Node::default();
    let (mut threads, mut numa_nodes, mut pci_devices) = (Vec::new(), Vec::new(), Vec::new());
    for (kind, object) in document.objects() {
        let domains = match kind {
            "NUMANode" | "PCIDev" => {
                if kind == "PCIDev" { &mut pci_devices } else { &mut numa_nodes }.push(object);
                continue;
            }
            "PU" => &mut threads,
            "Core" => &mut node.cores,
            "Die" => &mut node.dies,
            "Package" | "Socket" => &mut node.packages,
            "Group" => match object.get("subtype") {
                Some("Module" | "ComputeUnit" | "Compute Unit") => &mut node.modules,
                Some("Tile") => &mut node.tiles,
                _ => continue,
            },
            "Cache" | "L1Cache" | "L2Cache" | "L3Cache" => {
                let [level, bytes, kind] = object.get_all(["depth", "cache_size", "cache_type"]);
                let level = level.and_then(|level| level.parse().ok()).ok_or_else(|| object.problem("has no depth"))?;
                if kind != Some(INSTRUCTION_CACHE) {
                    let bytes = bytes.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
                    node.caches.push(Cache { level, bytes, cpus: object.cpus()? });
                }
                continue;
            }
            _ => continue,
        };
        domains.push(object.cpus()?);
    }
    node.cpus = threads.iter().collect();
    let (_, machine) = document.objects().next().filter(|_| !node.cpus.is_empty()).ok_or("describes no CPUs")?;
    node.allowed = machine.mask("allowed_cpuset")?;
    node.numa_nodes = memory::read(document, &numa_nodes)?;
    node.core_kinds = core_kinds(document)?;
    devices::read(&pci_devices, &mut node)?;

    let info = |name: &str| document.named("info").find(|info| info.get("name") == Some(name))?.get("value");
    node.board = info("DMIBoardName").unwrap_or_default().trim().to_owned();
    node.processor = Processor::from_fields(|name| info(PROCESSOR_FIELDS.iter().find(|row| row.0 == name)?.1));
    Ok(node)
}

/// hwloc makes a kind of every distinct frequency, so kinds are merged unless the processor named their types.
fn core_kinds(document: &Document<'_>) -> Result<Vec<CoreKind>, String> {
    let kinds: Vec<(Element<'_>, CpuSet)> =
        document.named("cpukind").map(|kind| Ok((kind, kind.cpus()?))).collect::<Result<_, String>>()?;
    let order = ["IntelCore", "IntelAtom", "IntelLowPower"];
    if kinds.iter().all(|(kind, _)| kind.info("CoreType").is_some()) {
        let mut typed: BTreeMap<_, Vec<&CpuSet>> = BTreeMap::new();
        for (kind, cpus) in &kinds {
            let name = kind.info("CoreType");
            typed
                .entry((order.iter().position(|known| name == Some(known)).unwrap_or(order.len()), name))
                .or_default()
                .push(cpus);
        }
        return Ok(name_kinds(typed.into_values().map(CpuSet::from_iter)));
    }
    let by = |measure: &str| {
        let speed = |(kind, cpus): &(Element<'_>, CpuSet)| Some((kind.info(measure)?.parse().ok()?, cpus.clone()));
        kinds.iter().map(speed).collect::<Option<_>>().map(group_by_speed)
    };
    let measured = [by("FrequencyMaxMHz"), by("LinuxCapacity")].into_iter().flatten().max_by_key(Vec::len);
    Ok(name_kinds(measured.unwrap_or_else(|| {
        let mut ranked = kinds.clone();
        ranked.retain(|(kind, _)| kind.get("forced_efficiency").is_some());
        ranked.sort_by_key(|(kind, _)| Reverse(kind.number::<i64>("forced_efficiency")));
        ranked.into_iter().map(|(_, cpus)| cpus).collect()
    })))
}
