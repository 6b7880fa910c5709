//! Core kinds, from the types that Intel's processors name or else from each core's speed.

use super::{CPUS, Files};
use crate::error::Result;
use crate::ids::CpuSet;
use crate::node::{CoreKind, Node, group_by_speed, name_kinds};

/// On a node with more cores than this, a sample decides whether every core needs reading.
const FEW_CORES: usize = 32;

pub(super) fn read(files: &Files, node: &Node) -> Result<Vec<CoreKind>> {
    let typed = |name: &str| files.list(&format!("sys/devices/cpu_{name}/cpus"));
    if let Some(performance) = typed("core")? {
        return Ok(name_kinds([Some(performance), typed("atom")?, typed("lowpower")?].into_iter().flatten()));
    }
    // The first and last core of each package, with some between them.
    let sample: Vec<&CpuSet> = (node.packages.iter())
        .flat_map(|package| {
            let cores: Vec<&CpuSet> = node.cores_of(package).collect();
            let step = cores.len().div_ceil(3).max(1);
            cores.iter().step_by(step).chain(cores.last()).copied().collect::<Vec<_>>()
        })
        .collect();
    for measure in ["cpu_capacity", "cpufreq/cpuinfo_max_freq"] {
        let kinds = |cores: &[&CpuSet]| {
            let speed = |&core: &&CpuSet| {
                Some((files.number(&format!("{CPUS}/cpu{}/{measure}", core.first()?))?, core.clone()))
            };
            cores.iter().map(speed).collect::<Option<_>>().map(group_by_speed).filter(|kinds| kinds.len() > 1)
        };
        if (node.cores.len() <= FEW_CORES || kinds(&sample).is_some())
            && let Some(found) = kinds(&node.cores.iter().collect::<Vec<_>>())
        {
            return Ok(name_kinds(found));
        }
    }
    Ok(Vec::new())
}
