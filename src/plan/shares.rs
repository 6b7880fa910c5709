//! Step 3: how many cores each rank gets, and from which pools.

use super::anchors::{AnchorId, Anchors, PoolId};
use super::layout::{Layout, UnitId};
use super::{Plan, Problem, notes};
use crate::error::{Error, Result};
use crate::job::CpusPerTask;
use crate::wording::count;

pub(super) struct Allotment {
    pub(super) size: usize,
    /// Whether the user gave the size.
    pub(super) asked: bool,
    /// What each rank takes from each pool. Whatever it then lacks comes from the cores that are left anywhere.
    pub(super) quotas: Vec<Vec<(PoolId, usize)>>,
}

/// The cores for each rank that `cores=` or `srun -c` asks for.
pub(super) fn asked(
    Problem { job, options, .. }: Problem<'_>,
    layout: &Layout,
    plan: &mut Plan,
) -> Result<Option<usize>> {
    let available = layout.units.len();
    if let Some(cores) = options.cores {
        if cores * job.ranks().len() > available {
            let (ranks, needed) = (count(job.ranks().len(), "rank"), cores * job.ranks().len());
            let problem = format!(
                "cores={cores} for {ranks} needs {needed} cores, but only {available} are available; lower it or ask for more"
            );
            return Err(Error::option("cores", problem));
        }
        plan.reasons.push(format!("Each rank gets {}, by cores=.", count(cores, "core")));
        return Ok(Some(cores));
    }
    let Some(CpusPerTask { cpus, per_core: threads }) = job.cpus_per_task.filter(|_| job.ranks().len() <= available)
    else {
        return Ok(None);
    };
    let covered = (cpus / threads).max(1);
    let cores = covered.min(available / job.ranks().len());
    if cores < covered {
        plan.notes.push(format!("--cpus-per-task={cpus} is {covered} cores, but only {cores} for each rank are usable; lower it or ask for more"));
    } else if cpus > threads && cpus % threads != 0 {
        let whole = count(cores, "whole core");
        plan.notes.push(format!(
            "--cpus-per-task={cpus} covers {whole} of {threads} hardware threads; use a multiple of {threads}"
        ));
    }
    plan.reasons.push(format!("Each rank gets {}, by --cpus-per-task={cpus}.", count(cores, "core")));
    Ok(Some(cores))
}

/// Without a size from the user: the largest that keeps as many ranks by their GPUs as one core each would.
pub(super) fn allot(
    problem: Problem<'_>,
    layout: &Layout,
    anchors: &Anchors,
    tied: &[Vec<AnchorId>],
    asked: Option<usize>,
    plan: &mut Plan,
) -> Allotment {
    let wants: Vec<Vec<PoolId>> = tied.iter().map(|own| anchors.pools_of(own)).collect();
    let at = |size: usize| {
        let filled = |fill: Fill| Allotment {
            size,
            asked: asked.is_some(),
            quotas: quotas(anchors, &wants, size, asked.is_none(), fill),
        };
        Some(filled(Fill::Evenly)).filter(Allotment::is_whole).unwrap_or_else(|| filled(Fill::InOrder))
    };
    if let Some(size) = asked {
        return at(size);
    }
    let (available, ranks) = (layout.units.len(), tied.len());
    let even = available / ranks;
    let most_footholds = at(1).footholds();
    let sizes: Vec<usize> = (2..=even).collect();
    let largest = 1 + sizes.partition_point(|&size| {
        let tried = at(size);
        tried.footholds() >= most_footholds && tried.is_whole()
    });
    if !layout.crowded {
        plan.reasons.push(format!(
            "An equal share of {} among {} is {even}.",
            count(available, "core"),
            count(ranks, "rank")
        ));
    }
    if largest < even {
        plan.reasons.push(format!("Keeping each rank's cores next to its GPU or memory leaves {largest}."));
    }
    let is_hybrid = layout.units.iter().any(|unit| unit.kind != layout.units[0].kind);
    if problem.job.binding.memory_nodes().is_none() && !is_hybrid {
        plan.notes.extend(notes::idle(problem.options, available, ranks, [even, largest]));
    }

    // A rank that is tied to several places spans them anyway, and kinds of core are sized apart.
    let allotment = at(largest);
    if tied.iter().any(|own| own.len() > 1) || is_hybrid {
        return allotment;
    }
    let all = layout.all();
    let mut groups: Vec<(&[UnitId], usize)> = anchors.pools.iter().map(|units| (&units[..], 0)).collect();
    for &(pool, _) in allotment.quotas.iter().flatten() {
        groups[pool].1 += 1;
    }
    groups.push((&all, ranks));
    // The NUMA node to be inside is the GPU's own, if that is within the fifth too.
    let next_to_gpus = tied.iter().flatten().map(|&anchor| anchors.list[anchor].numa_units);
    let most = next_to_gpus.filter(|&cores| cores * 5 >= largest * 4).fold(largest, usize::min);
    let size = inside_numa(layout, &groups, largest, most);
    if size < largest {
        plan.reasons
            .push(format!("Keeping each rank inside one NUMA node leaves {size}, which costs at most a fifth."));
    }
    at(size)
}

/// The largest size from `most` down to four fifths of `size` at which each group's ranks fit inside its NUMA nodes, or
/// else `size`.
pub(super) fn inside_numa(layout: &Layout, groups: &[(&[UnitId], usize)], size: usize, most: usize) -> usize {
    let fits =
        |&size: &usize| groups.iter().all(|&(units, ranks)| layout.seats(units, layout.numa_level, size) >= ranks);
    ((size * 4).div_ceil(5)..=most).rev().find(fits).unwrap_or(size)
}

impl Allotment {
    /// In how many pools, over all ranks, a rank has a core.
    fn footholds(&self) -> usize {
        self.quotas.iter().map(Vec::len).sum()
    }

    /// Whether every rank with a foothold finds its whole share in its pools.
    fn is_whole(&self) -> bool {
        self.quotas.iter().all(|own| own.is_empty() || own.iter().map(|quota| quota.1).sum::<usize>() >= self.size)
    }
}

/// How a rank with several pools fills its share.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fill {
    Evenly,
    /// Neighbouring ranks overlap in one pool, so this wastes nothing.
    InOrder,
}

/// Ranks with one pool take their whole share from it while it lasts. Those with GPUs on several sockets then get a
/// core on each, beyond `size` if `may_exceed` and there are cores to spare, and fill up.
fn quotas(
    anchors: &Anchors,
    wants: &[Vec<PoolId>],
    size: usize,
    may_exceed: bool,
    fill: Fill,
) -> Vec<Vec<(PoolId, usize)>> {
    let mut free: Vec<usize> = anchors.pools.iter().map(Vec::len).collect();
    let mut quotas: Vec<Vec<(PoolId, usize)>> = vec![Vec::new(); wants.len()];
    for (own, wanted) in quotas.iter_mut().zip(wants) {
        if let [pool] = wanted[..]
            && free[pool] >= size
        {
            free[pool] -= size;
            own.push((pool, size));
        }
    }
    let straddlers: Vec<usize> = (0..wants.len()).filter(|&rank| wants[rank].len() > 1).collect();
    let mut spare = if may_exceed { anchors.units - size * wants.len() } else { 0 };
    for &rank in &straddlers {
        for &pool in &wants[rank] {
            let exceeds = usize::from(quotas[rank].len() >= size);
            if free[pool] > 0 && spare >= exceeds {
                (free[pool], spare) = (free[pool] - 1, spare - exceeds);
                quotas[rank].push((pool, 1));
            }
        }
    }
    for &rank in &straddlers {
        let own = &mut quotas[rank];
        for _ in own.len()..size {
            let open = own.iter_mut().filter(|(pool, _)| free[*pool] > 0);
            let Some((pool, quota)) = open.min_by_key(|(_, quota)| if fill == Fill::Evenly { *quota } else { 0 })
            else {
                break;
            };
            free[*pool] -= 1;
            *quota += 1;
        }
    }
    quotas
}
