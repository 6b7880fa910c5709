//! A node for people: a summary, its memory and devices, and the map.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::ids::CpuSet;
use cpu_config::node::{Gpu, Inventory, Memory, Nic, NumaNode, rails};
use cpu_config::wording::joined;

use super::map::Map;
use super::table::table;
use crate::output::wrapped;

fn size(bytes: u64) -> String {
    let (unit, name) =
        [(1 << 30, "GiB"), (1 << 20, "MiB")].into_iter().find(|&(unit, _)| bytes >= unit).unwrap_or((1 << 10, "KiB"));
    if bytes == 0 { "?".into() } else { format!("{} {name}", (bytes as f64 / unit as f64 * 100.0).round() / 100.0) }
}

fn summary(Inventory { node, structure, processor, nics }: &Inventory, allowed: &CpuSet) -> String {
    let names = [&processor.model_name, &processor.vendor, &processor.architecture, &processor.microarchitecture];
    let counts =
        [("socket", &node.packages), ("die", &structure.dies), ("module", &structure.modules), ("core", &node.cores)];
    let counts =
        counts.map(|(name, domains)| (name, domains.len())).into_iter().chain([("hardware thread", node.cpus.len())]);
    let counts = counts
        .filter(|&(_, count)| count > 0)
        .map(|(name, count)| format!("{count} {name}{}", if count == 1 { "" } else { "s" }));
    let mut caches: BTreeMap<(u8, u64), usize> = BTreeMap::new();
    for cache in &structure.caches {
        *caches.entry((cache.level, cache.bytes)).or_default() += 1;
    }
    let kinds = if node.core_kinds.len() > 1 { &node.core_kinds[..] } else { &[] };
    let kinds = kinds.iter().map(|kind| format!("{} {}", kind.name, kind.cpus));
    let gpu_archs: BTreeSet<String> = node.gpus.iter().filter_map(Gpu::kokkos_arch).collect();
    let lines = [
        ("Processor", joined(names.into_iter().filter(|name| !name.is_empty()), ", ")),
        ("Layout", joined(counts, ", ")),
        ("Online", node.cpus.to_string()),
        ("Allowed", allowed.to_string()),
        ("Kinds", joined(kinds, "; ")),
        (
            "Caches",
            joined(caches.iter().map(|(&(level, bytes), count)| format!("L{level} {count} x {}", size(bytes))), ", "),
        ),
        ("Features", processor.features.join(" ")),
        ("Kokkos", joined(processor.kokkos_arch().into_iter().chain(gpu_archs), " ")),
        ("Rails", if nics.is_empty() { String::new() } else { rails(nics).len().to_string() }),
    ];
    lines.iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| wrapped(&format!("{name:11}"), text)).collect()
}

pub fn write(inventory: &Inventory, allowed: &CpuSet) -> String {
    let Inventory { node, structure, nics, .. } = inventory;
    // Grace Hopper has dozens of nodes with neither CPUs nor memory.
    let memory = node.numa_nodes.iter().filter(|numa| !numa.cpus.is_empty() || numa.memory != Memory::None);
    let numa = |numa: &NumaNode| {
        let memory = if numa.memory == Memory::None {
            "none".into()
        } else {
            format!("{} {}", size(structure.bytes_of(numa.id)), numa.memory.name())
        };
        [numa.id.to_string(), memory, numa.cpus.to_string()]
    };
    let gpu = |gpu: &Gpu| {
        let partition = node.gpus.iter().any(|gpu| gpu.partition > 0).then(|| gpu.partition.to_string());
        let state = if gpu.accessible { "" } else { "cannot be opened" };
        [
            gpu.index.to_string(),
            gpu.vendor.name().into(),
            gpu.pci().to_string(),
            partition.unwrap_or_default(),
            gpu.local_cpus().to_string(),
            state.into(),
        ]
    };
    let nic = |nic: &Nic| {
        let link = nic.megabits.map_or("up".into(), |rate| format!("{} Gb/s", f64::from(rate) / 1000.0));
        [
            nic.name.clone(),
            nic.model.into(),
            nic.class.into(),
            if nic.active { link } else { "down".into() },
            nic.pci().to_string(),
            nic.local_cpus().to_string(),
        ]
    };
    let parts = [
        summary(inventory, allowed),
        table(["NUMA", "MEMORY", "CPUS"], memory.map(numa)),
        table(["GPU", "VENDOR", "PCI", "PART", "NEAR CPUS", "STATE"], node.gpus.iter().map(gpu)),
        table(["NIC", "TYPE", "CLASS", "LINK", "PCI", "NEAR CPUS"], nics.iter().map(nic)),
        Map::new(node, nics, allowed, None).text(false),
        node.notes.iter().map(|note| wrapped("note: ", note)).collect(),
    ];
    joined(parts.iter().filter(|part| !part.is_empty()), "\n")
}
