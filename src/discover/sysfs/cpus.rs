//! Online CPUs, cores, modules, dies and packages.

use super::{CPUS, Detail, Files};
use crate::error::Result;
use crate::ids::{Cpu, CpuSet};
use crate::node::Node;

pub(super) fn read(files: &Files, detail: Detail, node: &mut Node) -> Result<()> {
    let online = files.list(&format!("{CPUS}/online"))?;
    node.cpus = online.clone().unwrap_or_else(|| {
        let is_online = |cpu: &u32| files.line(&format!("{CPUS}/cpu{cpu}/online")).as_deref() != Some("0");
        files.numbered(CPUS, "cpu").into_iter().filter(is_online).map(Cpu).collect()
    });
    node.cores = domains(files, &node.cpus, "thread_siblings")?;
    // The oldest kernels show that a CPU is offline only by taking its topology away.
    if online.is_none() && !node.cores.is_empty() {
        node.cpus = node.cores.iter().collect();
    }
    if is_compute_unit(files, &node.cores) {
        node.modules = node.cores.clone();
        node.cores = node.cpus.iter().map(|cpu| CpuSet::from_iter([cpu])).collect();
    }
    node.packages = domains(files, &node.cpus, "core_siblings")?;
    if detail.structure {
        node.dies = domains(files, &node.cpus, "die_cpus")?;
        if node.modules.is_empty() {
            node.modules = domains(files, &node.cpus, "cluster_cpus")?;
        }
    }
    Ok(())
}

/// Reads `topology/NAME` for the first CPU of each domain. A kernel that lacks a level lacks it for all of them.
fn domains(files: &Files, online: &CpuSet, name: &str) -> Result<Vec<CpuSet>> {
    let (mut found, mut seen, list) = (Vec::new(), CpuSet::default(), format!("{name}_list"));
    for (position, cpu) in online.iter().enumerate() {
        if seen.contains(cpu) {
            continue;
        }
        match files.list_or_mask::<Cpu>(&format!("{CPUS}/cpu{cpu}/topology"), &list, name)? {
            Some(domain) => {
                let domain = domain.intersection(online);
                seen.add(&domain);
                found.push(domain);
            }
            None if found.is_empty() && position > 0 && name != "thread_siblings" => break,
            None => {}
        }
    }
    Ok(found)
}

/// Linux shows the two cores of a Bulldozer compute unit as siblings, but gives them different core ids.
fn is_compute_unit(files: &Files, cores: &[CpuSet]) -> bool {
    let id = |cpu: Cpu| files.line(&format!("{CPUS}/cpu{cpu}/topology/core_id"));
    let pair = cores.iter().find(|core| core.len() == 2);
    pair.is_some_and(|pair| matches!(&pair.iter().filter_map(id).collect::<Vec<_>>()[..], [a, b] if a != b))
}
