//! Data and unified caches.

use super::{CPUS, Files};
use crate::error::Result;
use crate::ids::{Cpu, CpuSet};
use crate::node::Cache;

/// A CPU has a folder for each of its caches, and none has this many.
const MOST_INDEXES: usize = 16;

fn indexes(files: &Files, cpu: Cpu) -> Vec<u32> {
    files.numbered(&format!("{CPUS}/cpu{cpu}/cache"), "index")
}

fn folder(cpu: Cpu, index: u32) -> String {
    format!("{CPUS}/cpu{cpu}/cache/index{index}")
}

fn level(files: &Files, folder: &str) -> Option<u8> {
    files.number(&format!("{folder}/level"))
}

/// Old POWER kernels leave the mask empty for a cache that belongs to one core.
fn sharers(files: &Files, folder: &str, core: &CpuSet) -> Result<CpuSet> {
    let cpus = files.list_or_mask(folder, "shared_cpu_list", "shared_cpu_map")?;
    Ok(cpus.filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| core.clone()))
}

fn bytes(files: &Files, folder: &str) -> Option<u64> {
    files.line(&format!("{folder}/size"))?.strip_suffix('K')?.parse::<u64>().ok()?.checked_mul(1024)
}

/// Every cache, with its size.
pub(super) fn all(files: &Files, cores: &[CpuSet]) -> Result<Vec<Cache>> {
    let (mut caches, mut seen) = (Vec::new(), <[CpuSet; MOST_INDEXES]>::default());
    for (core, first) in cores.iter().filter_map(|core| Some((core, core.first()?))) {
        // In a virtual machine even the threads of a core may have caches of their own.
        for (index, cpu) in indexes(files, first).into_iter().flat_map(|index| core.iter().map(move |cpu| (index, cpu)))
        {
            let Some(seen) = seen.get_mut(index as usize).filter(|seen| !seen.contains(cpu)) else { continue };
            let folder = folder(cpu, index);
            let Some(level) = level(files, &folder) else { continue };
            if files.line(&format!("{folder}/type")).as_deref() == Some("Instruction") {
                seen.add(core);
                continue;
            }
            let (cpus, bytes) = (sharers(files, &folder, core)?, bytes(files, &folder));
            seen.add(&cpus);
            // Knights Landing reports an L3 of size zero.
            if (level, bytes) != (3, Some(0)) {
                caches.push(Cache { level, bytes: bytes.unwrap_or(0), cpus });
            }
        }
    }
    Ok(caches)
}

/// Only which CPUs share an L3, which is all that the planner asks.
pub(super) fn l3(files: &Files, cores: &[CpuSet]) -> Result<Vec<CpuSet>> {
    let find = |core: &CpuSet| {
        let cpu = core.first()?;
        let is_l3 = |folder: &String| level(files, folder) == Some(3);
        let usual = Some(folder(cpu, 3)).filter(is_l3);
        usual.or_else(|| indexes(files, cpu).into_iter().rev().map(|index| folder(cpu, index)).find(is_l3))
    };
    // Where one core's L3 is the usual index3, no other core has something else there.
    let is_usual = cores.first().and_then(CpuSet::first).is_some_and(|cpu| level(files, &folder(cpu, 3)) == Some(3));
    let usual = |core: &CpuSet| {
        if !is_usual {
            return None;
        }
        let path = format!("{}/shared_cpu_list", folder(core.first()?, 3));
        files.list::<Cpu>(&path).transpose().filter(|found| !found.as_ref().is_ok_and(CpuSet::is_empty))
    };
    let (mut caches, mut seen) = (Vec::new(), CpuSet::default());
    for (position, core) in cores.iter().enumerate() {
        if core.intersects(&seen) {
            continue;
        }
        if let Some(cpus) = usual(core).or_else(|| Some(sharers(files, &find(core)?, core))) {
            let cpus = cpus?;
            seen.add(&cpus);
            caches.push(cpus);
        } else if position == 0 && cores.last().and_then(find).is_none() {
            // Cores without an L3 come first or last, so this processor has none.
            break;
        }
    }
    Ok(caches)
}
