//! Reading a node from hwloc's XML, formats 1 to 3.

mod devices;
mod element;
mod memory;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::path::Path;

use itertools::Itertools;
use roxmltree::{Document, ParsingOptions};

use crate::error::{Error, Result};
use crate::host::files::as_text;
use crate::ids::CpuSet;
use crate::node::{Cache, CoreKind, Inventory, Processor, group_by_speed, name_kinds};
use crate::wording::line_at;
use element::{Element, Problem};

/// How deep elements may be nested.
const DEEPEST: usize = 128;
/// The parser sets memory aside for every `<` and `=` before it reads any. A node of 4,096 CPUs has under 50,000 tags.
const MOST_TAGS: usize = 1_000_000;
const MOST_ATTRIBUTES: usize = 2_000_000;
/// A word of alternating bits takes 128 bytes as a set.
const MOST_WORDS: usize = 1_000_000;
const INSTRUCTION_CACHE: Option<&str> = Some("2");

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
    let advice = "name a file from `lstopo node.xml` or `launch capture`";
    let text = as_text(bytes, name).map_err(|error| Error::usage(format!("{error}, or {advice}")))?;
    parse(text).map_err(|problem| Error::file(name, format!("{problem}; {advice}")))
}

fn parse(text: &str) -> Result<Inventory, String> {
    // hwloc names a DTD but declares nothing, and entities could blow a small file up.
    if text.contains("<!ENTITY") {
        return Err("declares entities, which hwloc's XML never does".into());
    }
    let count = |sign: char| text.matches(sign).count();
    // hwloc leaves a mask's words of zero empty.
    let words = text.split(',').filter(|word| !word.is_empty()).count();
    let sizes = [
        (count('<'), MOST_TAGS, "tags"),
        (count('='), MOST_ATTRIBUTES, "attributes"),
        (words, MOST_WORDS, "words in masks"),
    ];
    if let Some((_, most, what)) = sizes.into_iter().find(|(size, most, _)| size > most) {
        return Err(format!("has more than the limit of {most} {what}"));
    }
    let document = Document::parse_with_options(text, ParsingOptions { allow_dtd: true, ..ParsingOptions::default() })
        .map_err(|error| format!("is not hwloc's XML: {error}"))?;
    let topology = Element(document.root_element());
    let machine = topology.children("object").next().ok_or("is not hwloc's XML")?;
    let inventory = inventory_of(topology, machine)
        .map_err(|Problem { offset, what }| format!("line {}: {what}", line_at(text, offset)))?;
    if inventory.node.cpus.is_empty() { Err("describes no CPUs".into()) } else { Ok(inventory) }
}

/// What a walk through the objects finds.
#[derive(Default)]
struct Found<'a> {
    inventory: Inventory,
    threads: Vec<CpuSet>,
    numa_nodes: Vec<Element<'a>>,
    /// The objects that have `info` children, where any may name the processor or the board.
    described: Vec<Element<'a>>,
}

impl<'a> Found<'a> {
    fn walk(&mut self, object: Element<'a>, depth: usize) -> Result<(), Problem> {
        if depth > DEEPEST {
            return Err(object.problem(&format!("is nested deeper than the limit of {DEEPEST}")));
        }
        let Inventory { node, structure, .. } = &mut self.inventory;
        match (object.get("type").unwrap_or_default(), object.get("subtype")) {
            ("PU", _) => self.threads.push(object.cpus()?),
            ("Core", _) => node.cores.push(object.cpus()?),
            ("Die", _) => structure.dies.push(object.cpus()?),
            ("Package" | "Socket", _) => node.packages.push(object.cpus()?),
            ("Group", Some("Module" | "ComputeUnit" | "Compute Unit")) => structure.modules.push(object.cpus()?),
            ("Group", Some("Tile")) => structure.tiles.push(object.cpus()?),
            ("Cache" | "L1Cache" | "L2Cache" | "L3Cache", _) if object.get("cache_type") != INSTRUCTION_CACHE => {
                let level = object.number("depth").ok_or_else(|| object.problem("has no depth"))?;
                let bytes = object.number("cache_size").unwrap_or(0);
                structure.caches.push(Cache { level, bytes, cpus: object.cpus()? });
            }
            ("NUMANode", _) => self.numa_nodes.push(object),
            ("PCIDev", _) => devices::read(object, &mut self.inventory)?,
            _ => {}
        }
        if object.children("info").next().is_some() {
            self.described.push(object);
        }
        object.children("object").try_for_each(|child| self.walk(child, depth + 1))
    }
}

fn inventory_of<'a>(topology: Element<'a>, machine: Element<'a>) -> Result<Inventory, Problem> {
    let mut found = Found::default();
    found.walk(machine, 1)?;
    let Found { mut inventory, threads, numa_nodes, described } = found;
    let Inventory { node, structure, processor, .. } = &mut inventory;
    let anywhere = |name: &str| described.iter().chain([&topology]).find_map(|element| element.info(name));
    *processor = Processor::from_fields(|name| anywhere(PROCESSOR_FIELDS.iter().find(|row| row.0 == name)?.1));
    node.board = anywhere("DMIBoardName").unwrap_or_default().trim().to_owned();
    node.cpus = threads.iter().collect();
    node.allowed = machine.mask("allowed_cpuset")?;
    node.numa_nodes = memory::read(topology, machine, &numa_nodes, &processor.model_name)?;
    let size = |&object: &Element<'_>| Some((memory::id(object).ok()?, memory::bytes(object)));
    structure.memory_bytes = numa_nodes.iter().filter_map(size).collect();
    node.core_kinds = core_kinds(topology)?;
    Ok(inventory)
}

/// hwloc makes a kind of every distinct frequency, so kinds are merged unless the processor named their types.
fn core_kinds(topology: Element<'_>) -> Result<Vec<CoreKind>, Problem> {
    let mut kinds: Vec<(Element<'_>, CpuSet)> = Vec::new();
    for kind in topology.children("cpukind") {
        kinds.push((kind, kind.mask("cpuset")?.unwrap_or_default()));
    }
    if kinds.iter().all(|(kind, _)| kind.info("CoreType").is_some()) {
        let order = ["IntelCore", "IntelAtom", "IntelLowPower"];
        let place = |name: Option<&str>| order.iter().position(|known| name == Some(known)).unwrap_or(order.len());
        let typed = kinds.iter().map(|(kind, cpus)| (kind.info("CoreType"), cpus)).into_group_map();
        let fastest_first = typed.into_iter().sorted_by_key(|&(name, _)| (place(name), name));
        return Ok(name_kinds(fastest_first.map(|(_, cpus)| cpus.into_iter().collect())));
    }
    let by = |measure: &str| {
        let speed = |(kind, cpus): &(Element<'_>, CpuSet)| Some((kind.info(measure)?.parse().ok()?, cpus.clone()));
        kinds.iter().map(speed).collect::<Option<_>>().map(group_by_speed)
    };
    if let Some(measured) = [by("FrequencyMaxMHz"), by("LinuxCapacity")].into_iter().flatten().max_by_key(Vec::len) {
        return Ok(name_kinds(measured));
    }
    let efficiency = |kind: &Element<'_>| kind.number::<i64>("forced_efficiency");
    kinds.retain(|(kind, _)| efficiency(kind).is_some());
    kinds.sort_by_key(|(kind, _)| Reverse(efficiency(kind)));
    Ok(name_kinds(kinds.into_iter().map(|(_, cpus)| cpus)))
}
