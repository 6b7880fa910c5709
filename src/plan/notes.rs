//! Notes on the compromises that concern a plan as a whole.

use super::{Plan, Problem};
use crate::ids::{Cpu, CpuSet};
use crate::options::Near;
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

pub(super) fn far_gpus(Problem { node, job, offer, options }: Problem<'_>, plan: &mut Plan) {
    if options.near == Near::Node || job.kept.is_some() {
        return;
    }
    let home = |local: &CpuSet| if options.near == Near::Strict { local.clone() } else { node.sockets_of(local) };
    let homes: Vec<Option<CpuSet>> =
        offer.entries.iter().map(|entry| entry.gpu.map(|gpu| home(node.gpus[gpu.0].local_cpus()))).collect();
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
