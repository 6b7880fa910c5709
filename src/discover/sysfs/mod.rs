//! Reading a node from Linux's /sys, /proc and /dev. Each reader opens one file for a domain, not one for a CPU.

mod caches;
mod cpus;
mod gpus;
mod kinds;
mod nics;
mod numa;
mod pci;
#[cfg(test)]
mod tests;

pub(super) use cpus::has_topology;
pub(super) use nics::read as nics;

use crate::error::Result;
use crate::host::files::{CPUS, Files, field};
use crate::node::{Node, Processor, Structure, Vendor};

/// The node as far as the files describe it: without cores if they hold no topology.
pub(super) fn node(files: &Files) -> Result<Node> {
    let mut node = cpus::read(files)?;
    node.l3_groups = caches::l3(files, &node.cores)?;
    node.core_kinds = kinds::read(files, &node)?;
    gpus::read(files, &mut node);
    node.numa_nodes = numa::read(files, &node.gpus)?;
    if node.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd) {
        node.board = files.line("sys/devices/virtual/dmi/id/board_name").unwrap_or_default();
    }
    Ok(node)
}

pub(super) fn structure(files: &Files, node: &Node) -> Result<Structure> {
    let size = |id| Some((id, numa::bytes(files, id)?));
    Ok(Structure {
        modules: cpus::modules(files, node)?,
        tiles: Vec::new(),
        dies: cpus::dies(files, node)?,
        caches: caches::all(files, &node.cores)?,
        memory_bytes: node.numa_nodes.iter().filter_map(|numa| size(numa.id)).collect(),
    })
}

pub(super) fn processor(files: &Files) -> Processor {
    let cpuinfo = files.first_paragraph("proc/cpuinfo").unwrap_or_default();
    Processor::from_fields(|name| field(&cpuinfo, name))
}
