//! Notes on the compromises that concern a plan as a whole.

use super::{Plan, Problem};
use crate::ids::{Cpu, CpuSet};
use crate::options::{Near, Options, Spare};
use crate::wording::count;

pub(super) fn crowded(ranks: usize, cores: usize, threads: usize) -> String {
    if ranks <= threads {
        format!(
            "{ranks} ranks share {}, on separate hardware threads; ask for more CPUs or start fewer ranks",
            count(cores, "core")
        )
    } else {
        format!("{ranks} ranks share {}; ask for more CPUs or start fewer ranks", count(threads, "CPU"))
    }
}

/// Where a third of the cores or more would go unused. `even` is the equal share, and `share` what the GPUs leave of
/// it.
pub(super) fn idle(options: &Options, cores: usize, ranks: usize, [even, share]: [usize; 2]) -> Option<String> {
    let idle = cores - share * ranks;
    let why = match options.near {
        _ if idle * 3 < cores || options.spare == Spare::Share => return None,
        Near::Socket if share < even => "ranks are on their GPU's socket; add near=node",
        Near::Strict if share < even => return None,
        _ => "the shares are equal; add spare=share",
    };
    Some(format!("{idle} of {cores} cores stay idle so that {why} to use them"))
}

pub(super) fn far_gpus(Problem { node, job, selection, options }: Problem<'_>, plan: &mut Plan) {
    if options.near == Near::Node || job.binding.cpus.is_some() {
        return;
    }
    let home = |local: &CpuSet| if options.near == Near::Strict { local.clone() } else { node.sockets_of(local) };
    let homes: Vec<Option<CpuSet>> =
        selection.entries.iter().map(|entry| entry.gpu.map(|gpu| home(node.gpus[gpu.0].local_cpus()))).collect();
    let far = (0..).zip(&plan.shares).filter(|(_, share)| {
        share.gpus.iter().any(|gpu| homes[gpu.0].as_ref().is_some_and(|home| !share.cpus.intersects(home)))
    });
    let ranks: CpuSet = far.map(|(rank, _)| Cpu(rank)).collect();
    if !ranks.is_empty() {
        let who = if ranks.len() == 1 { format!("rank {ranks} runs") } else { format!("ranks {ranks} run") };
        let advice = "ask for a whole node, or add --gres-flags=enforce-binding";
        plan.notes.push(format!("{who} far from the GPU, since the job has too few cores next to it; {advice}"));
    }
}
