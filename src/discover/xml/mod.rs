//! Reading a node from hwloc's XML, formats 1 to 3.

mod devices;
mod memory;
mod schema;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::path::Path;

use itertools::Itertools;
use quick_xml::de::Deserializer;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::host::files::as_text;
use crate::ids::CpuSet;
use crate::node::{Cache, CoreKind, Inventory, Processor, group_by_speed, name_kinds};
use crate::wording::line_at;
use schema::{CpuKind, Object, Problem, Topology, enclosing_cpus, info, mask};

/// How deep elements may be nested.
const DEEPEST: usize = 128;
const INSTRUCTION_CACHE: u8 = 2;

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

pub(super) fn read(bytes: &[u8], name: &Path) -> Result<Inventory> {
    let advice = "name a file from `lstopo node.xml` or `launch capture`, unpacked if it is compressed";
    let text = as_text(bytes, name).map_err(|error| Error::usage(format!("{error}, or {advice}")))?;
    parse(text).map_err(|problem| Error::file(name, format!("{problem}; {advice}")))
}

fn parse(text: &str) -> Result<Inventory, String> {
    let mut deserializer = Deserializer::from_str(text);
    deserializer.recursion_limit(DEEPEST);
    let topology = Topology::deserialize(&mut deserializer).map_err(|error| {
        let offset = deserializer.get_ref().get_ref().buffer_position();
        format!("is not hwloc's XML up to line {}: {error}", line_at(text, offset as usize))
    })?;
    let machine = topology.object.as_ref().ok_or("is not hwloc's XML")?;
    let inventory = inventory_of(&topology, machine).map_err(|Problem { at, what }| {
        format!("line {}: {what}", line_at(text, at.as_ptr().addr().saturating_sub(text.as_ptr().addr())))
    })?;
    if inventory.node.cpus.is_empty() { Err("describes no CPUs".into()) } else { Ok(inventory) }
}

/// What a walk through the objects finds.
#[derive(Default)]
struct Found<'t, 'a> {
    inventory: Inventory,
    threads: Vec<CpuSet>,
    /// Each with the CPUs of the objects around it.
    numa_nodes: Vec<(&'t Object<'a>, CpuSet)>,
    /// The objects that have `info` children, where any may name the processor or the board.
    described: Vec<&'t Object<'a>>,
}

impl<'t, 'a> Found<'t, 'a> {
    fn walk(&mut self, object: &'t Object<'a>, ancestors: &mut Vec<&'t Object<'a>>) -> Result<(), Problem<'a>> {
        let Inventory { node, structure, .. } = &mut self.inventory;
        match (object.kind, object.subtype.as_deref()) {
            ("PU", _) => self.threads.push(object.cpus()?),
            ("Core", _) => node.cores.push(object.cpus()?),
            ("Die", _) => structure.dies.push(object.cpus()?),
            ("Package" | "Socket", _) => node.packages.push(object.cpus()?),
            ("Group", Some("Module" | "ComputeUnit" | "Compute Unit")) => structure.modules.push(object.cpus()?),
            ("Group", Some("Tile")) => structure.tiles.push(object.cpus()?),
            ("Cache" | "L1Cache" | "L2Cache" | "L3Cache", _) if object.cache_type != INSTRUCTION_CACHE => {
                let level = object.depth.ok_or_else(|| object.problem("has no depth"))?;
                structure.caches.push(Cache { level, bytes: object.cache_size, cpus: object.cpus()? });
            }
            ("NUMANode", _) => self.numa_nodes.push((object, enclosing_cpus(ancestors)?)),
            ("PCIDev", _) => devices::read(object, ancestors, &mut self.inventory)?,
            _ => {}
        }
        if !object.info.is_empty() {
            self.described.push(object);
        }
        ancestors.push(object);
        for child in &object.children {
            self.walk(child, ancestors)?;
        }
        ancestors.pop();
        Ok(())
    }
}

fn inventory_of<'a>(topology: &Topology<'a>, machine: &Object<'a>) -> Result<Inventory, Problem<'a>> {
    let mut found = Found::default();
    found.walk(machine, &mut Vec::new())?;
    let Found { mut inventory, threads, numa_nodes, described } = found;
    let Inventory { node, structure, processor, .. } = &mut inventory;
    node.cpus = threads.iter().collect();
    node.allowed = mask(machine.allowed_cpuset)?;
    node.numa_nodes = memory::read(topology, machine, &numa_nodes)?;
    let size = |(object, _): &(&Object<'_>, CpuSet)| Some((memory::id(object).ok()?, object.local_memory));
    structure.memory_bytes = numa_nodes.iter().filter_map(size).collect();
    node.core_kinds = core_kinds(&topology.cpukind)?;

    let anywhere =
        |name: &str| described.iter().find_map(|object| info(&object.info, name)).or(info(&topology.info, name));
    node.board = anywhere("DMIBoardName").unwrap_or_default().trim().to_owned();
    *processor = Processor::from_fields(|name| anywhere(PROCESSOR_FIELDS.iter().find(|row| row.0 == name)?.1));
    Ok(inventory)
}

/// hwloc makes a kind of every distinct frequency, so kinds are merged unless the processor named their types.
fn core_kinds<'a>(elements: &[CpuKind<'a>]) -> Result<Vec<CoreKind>, Problem<'a>> {
    let mut kinds: Vec<(&CpuKind<'_>, CpuSet)> = Vec::new();
    for kind in elements {
        kinds.push((kind, mask(Some(kind.cpuset))?.unwrap_or_default()));
    }
    if elements.iter().all(|kind| info(&kind.info, "CoreType").is_some()) {
        let order = ["IntelCore", "IntelAtom", "IntelLowPower"];
        let place = |name: Option<&str>| order.iter().position(|known| name == Some(known)).unwrap_or(order.len());
        let typed = kinds.iter().map(|(kind, cpus)| (info(&kind.info, "CoreType"), cpus)).into_group_map();
        let fastest_first = typed.into_iter().sorted_by_key(|&(name, _)| (place(name), name));
        return Ok(name_kinds(fastest_first.map(|(_, cpus)| cpus.into_iter().collect())));
    }
    let by = |measure: &str| {
        let speed =
            |(kind, cpus): &(&CpuKind<'_>, CpuSet)| Some((info(&kind.info, measure)?.parse().ok()?, cpus.clone()));
        kinds.iter().map(speed).collect::<Option<_>>().map(group_by_speed)
    };
    if let Some(measured) = [by("FrequencyMaxMHz"), by("LinuxCapacity")].into_iter().flatten().max_by_key(Vec::len) {
        return Ok(name_kinds(measured));
    }
    kinds.retain(|(kind, _)| kind.forced_efficiency.is_some());
    kinds.sort_by_key(|(kind, _)| Reverse(kind.forced_efficiency));
    Ok(name_kinds(kinds.into_iter().map(|(_, cpus)| cpus)))
}
