//! Where the kernel will not run a busy thread on each of a rank's CPUs, or the rank has no right to one: under a
//! booking, under a quota, and on isolated CPUs.

use super::{Plan, Problem};
use crate::ids::CpuSet;
use crate::options::{Count, Pin};

pub(super) fn limit(Problem { node, job, options, .. }: Problem<'_>, plan: &mut Plan) {
    if let Some(booking) = job.booking {
        for share in &mut plan.shares {
            // Helpers cost cores of the booking, but no CPU of the mask is theirs.
            let helpers = node.cores_of(&std::mem::take(&mut share.helper_cpus)).count();
            share.cores = (booking.cpus / job.size).saturating_sub(helpers).max(1);
            share.threads = share.cores;
        }
    }

    // A lone rank stands for all of the node's.
    let threads = plan.shares.iter().map(|share| share.threads).sum::<usize>() * job.size / plan.shares.len();
    if let Some(quota) = job.cpu_quota.filter(|&quota| quota < threads * 1000) {
        for share in &mut plan.shares {
            share.threads = (share.threads * quota / (threads * 1000)).max(1);
        }
        let cpus = quota as f64 / 1000.0;
        if options.threads == Count::Auto {
            plan.notes.push(format!(
                "the cgroup's CPU quota equals {cpus} CPUs, so fewer threads are run; raise it, or give threads=N"
            ));
        }
    }

    let several = plan.shares.iter().map(|share| &share.cpus).filter(|cpus| cpus.len() > 1);
    let isolated = several.collect::<CpuSet>().intersection(&node.isolated);
    if !isolated.is_empty() && !matches!(options.pin, Pin::On | Pin::Workers) {
        plan.notes.push(format!(
            "CPUs {isolated} are isolated, so the kernel spreads no threads over them; add pin=on, or leave them out with reserve="
        ));
    }
}
