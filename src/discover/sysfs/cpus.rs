//! Online CPUs, cores, modules, dies and packages.

use std::collections::HashSet;

use super::{CPUS, Files};
use crate::error::Result;
use crate::ids::{Cpu, CpuSet};
use crate::node::Node;

/// Linux 5.3 added the second names, and some trees have only those.
const CORE: &[&str] = &["thread_siblings", "core_cpus"];
const PACKAGE: &[&str] = &["core_siblings", "package_cpus"];

/// A node with only its CPUs, cores and packages.
pub(super) fn read(files: &Files) -> Result<Node> {
    let online = files.list(&format!("{CPUS}/online"))?;
    let mut cpus = online.clone().unwrap_or_else(|| {
        let is_online = |cpu: &u32| files.line(&format!("{CPUS}/cpu{cpu}/online")).as_deref() != Some("0");
        files.numbered(CPUS, "cpu").into_iter().filter(is_online).map(Cpu).collect()
    });
    let packages = domains(files, &cpus, PACKAGE)?;
    let mut cores = domains(files, &cpus, CORE)?;
    // The oldest kernels show that a CPU is offline only by taking its topology away.
    if online.is_none() && !cores.is_empty() {
        cpus = cores.iter().collect();
    }
    if is_compute_unit(files, &cores) {
        cores = cpus.iter().map(|cpu| CpuSet::from_iter([cpu])).collect();
    }
    // Some kernels write "(null)" for none.
    let isolated = files.list(&format!("{CPUS}/isolated")).ok().flatten().unwrap_or_default();
    Ok(Node { isolated, packages, cpus, cores, ..Node::default() })
}

pub(in crate::discover) fn has_topology(files: &Files, node: &Node) -> Result<bool> {
    Ok(!domains(files, &node.cpus, PACKAGE)?.is_empty())
}

pub(super) fn dies(files: &Files, node: &Node) -> Result<Vec<CpuSet>> {
    domains(files, &node.cpus, &["die_cpus"])
}

pub(super) fn modules(files: &Files, node: &Node) -> Result<Vec<CpuSet>> {
    let siblings = domains(files, &node.cpus, CORE)?;
    if is_compute_unit(files, &siblings) { Ok(siblings) } else { domains(files, &node.cpus, &["cluster_cpus"]) }
}

/// By the first of `names` that the tree has.
fn domains(files: &Files, online: &CpuSet, names: &[&str]) -> Result<Vec<CpuSet>> {
    let mut found = names.iter().map(|name| domains_named(files, online, name));
    found.find(|domains| !matches!(domains, Ok(list) if list.is_empty())).unwrap_or(Ok(Vec::new()))
}

/// Reads `topology/NAME` for the first CPU of each domain.
fn domains_named(files: &Files, online: &CpuSet, name: &str) -> Result<Vec<CpuSet>> {
    let (mut found, mut seen, list) = (Vec::new(), HashSet::new(), format!("{name}_list"));
    for cpu in online.iter() {
        if !seen.contains(&cpu)
            && let Some(domain) = files.list_or_mask::<Cpu>(&format!("{CPUS}/cpu{cpu}/topology"), &list, name)?
        {
            let domain = domain.intersection(online);
            seen.extend(domain.iter());
            found.push(domain);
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
