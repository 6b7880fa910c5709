//! Where the kernel will not run a busy thread on each of a rank's CPUs: under a quota, and on isolated CPUs.

use super::{Plan, Problem};
use crate::ids::CpuSet;
use crate::options::{Count, Pin};

pub(super) fn limit(Problem { node, job, options, .. }: Problem<'_>, plan: &mut Plan) {
    // A lone rank stands for all of the node's.
    let threads = plan.shares.iter().map(|share| share.threads).sum::<usize>() * job.size / plan.shares.len();
    if let Some(quota) = job.cpu_quota.filter(|&quota| quota < threads * 1000) {
        for share in &mut plan.shares {
            share.threads = (share.threads * quota / (threads * 1000)).max(1);
        }
        let cpus = quota as f64 / 1000.0;
        plan.notes.extend((options.threads == Count::Auto).then(|| {
            format!(
                "the cgroup's quota is the time of {cpus} CPUs, so fewer threads are run; raise it, or give threads=N"
            )
        }));
    }

    let several = plan.shares.iter().map(|share| &share.cpus).filter(|cpus| cpus.len() > 1);
    let isolated = several.collect::<CpuSet>().intersection(&node.isolated);
    if !isolated.is_empty() && !matches!(options.pin, Pin::On | Pin::Workers) {
        plan.notes.push(format!(
            "CPUs {isolated} are isolated, so the kernel spreads no threads over them; add pin=on, or leave them out with reserve="
        ));
    }
}
