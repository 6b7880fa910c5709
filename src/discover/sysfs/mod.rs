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

pub(super) use gpus::probe;

use super::Detail;
use super::files::{Files, field};
use crate::error::Result;
use crate::node::{Node, Processor, Vendor};

const CPUS: &str = "sys/devices/system/cpu";

/// The node as far as the files describe it: without cores if they hold no topology.
pub(super) fn read(files: &Files, detail: Detail) -> Result<Node> {
    let mut node = Node::default();
    cpus::read(files, detail, &mut node)?;
    node.caches = if detail.structure { caches::all(files, &node.cores)? } else { caches::l3(files, &node.cores)? };
    node.core_kinds = kinds::read(files, &node)?;
    gpus::read(files, &mut node);
    node.numa_nodes = numa::read(files, detail, &node.gpus)?;
    if node.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd) {
        node.board = files.line("sys/devices/virtual/dmi/id/board_name").unwrap_or_default();
    }
    if detail.nics {
        node.nics = nics::read(files);
    }
    if detail.processor {
        let cpuinfo = files.first_paragraph("proc/cpuinfo").unwrap_or_default();
        node.processor = Processor::from_fields(|name| field(&cpuinfo, name));
    }
    Ok(node)
}
