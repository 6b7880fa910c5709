//! Ranks whose GPUs somebody else has chosen. The node is planned for all the GPUs, and each rank then takes one share.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Nesting, Process};
use crate::decide::Decision;
use crate::job::gpus::{AMD_FILTERS, is_mig_slice, variable};
use crate::job::{Entry, GpuBinding, Gpus, Job, Mask, MaskSource, OneRank};
use crate::node::Vendor;
use crate::plan::Share;

/// A rank's GPUs, and who chose them.
pub struct OwnGpus {
    pub rank: usize,
    pub gpus: Gpus,
    pub by: &'static str,
}

/// A MIG slice, or a GPU that was not discovered, is known only by its word.
fn is_same(own: &Entry, other: &Entry) -> bool {
    if own.gpu.is_some() && !is_mig_slice(&own.word) { own.gpu == other.gpu } else { own.word == other.word }
}

impl OwnGpus {
    /// The job of this rank alone, with a share of the node's decision. It tries to `claim` those next to its GPUs
    /// first, so that ranks which share a GPU each get one.
    pub fn job(&self, for_node: &Decision, claim: impl Fn(usize) -> bool) -> Job {
        let (node, job, plan) = (for_node.node(), for_node.job(), for_node.plan());
        let Self { rank, ref gpus, by } = *self;
        let is_own = |entry: &&Entry| gpus.allocated.iter().any(|own| is_same(own, entry));
        let located = gpus.allocated.iter().filter_map(|entry| entry.gpu);
        let sockets = node.sockets_of(&located.map(|gpu| node.gpus[gpu.0].local_cpus()).collect());
        let fit = |share: &Share| (plan.gpus_of(share).filter(is_own).count(), share.cpus.intersects(&sockets));
        let mut best_first =
            (0..plan.shares.len()).sorted_by_cached_key(|&share| (Reverse(fit(&plan.shares[share])), share != rank));
        let is_by_rank = job.binding.cpus.is_some() || job.binding.memory_nodes().is_some() || !job.demands.is_empty();
        let share =
            &plan.shares[if is_by_rank { rank } else { best_first.find(|&share| claim(share)).unwrap_or(rank) }];

        let (mask, source) = match &job.binding.cpus {
            Some(binding) => (binding.masks[rank].clone(), binding.source),
            None => (Mask { cpus: share.cpus.clone(), sharers: 1 }, MaskSource::NodePlan),
        };
        let mut own = job.for_one_rank(OneRank { rank, allocation: Some(plan.usable.clone()) }, mask, source);
        own.gpus = gpus.clone();
        let counts = plan.gpus.entries.iter().zip(for_node.gpu_sharers());
        own.gpu_sharers = counts.filter(|(entry, _)| is_own(entry)).map(|(_, &count)| count.max(1)).max();
        own.binding.gpus = Some(GpuBinding::PerTask(by));
        own.binding.nics = Some(share.nics.iter().map(|nic| nic.name.clone()).collect());
        own.notes.extend(plan.notes.iter().cloned());
        if plan.notes.is_empty() && !is_by_rank && !sockets.is_empty() && !share.cpus.intersects(&sockets) {
            own.notes.push(format!(
                "rank {rank} runs far from its GPU, which comes from {by}; let cpu-config deal the GPUs"
            ));
        }
        own
    }
}

impl Process<'_> {
    /// Where this rank's visible-device list was made for it alone, puts the launcher's GPUs into `job` and returns
    /// the rank's.
    pub fn take_own_gpus(&self, job: &mut Job) -> Option<OwnGpus> {
        let Self { host, node, identity, nesting } = *self;
        if identity.launcher.is_none() || job.size == 1 || job.one_rank.is_some() || !job.gpus.is_listed {
            return None;
        }
        let names = || Vendor::ALL.map(variable).into_iter().chain(AMD_FILTERS);
        let command_line = identity.launcher_pid.and_then(|pid| host.command_line_of(pid)).unwrap_or_default();
        if names().any(|name| command_line.split('\0').any(|word| passes_on(word, name))) {
            return None;
        }
        let launchers = identity.launcher_pid.and_then(|pid| host.environ_of(pid));
        let mut outer: Nesting = nesting.clone();
        for name in names() {
            outer.inherited.users.set(name, launchers.as_ref().and_then(|environ| environ.raw(name)));
        }
        let all = super::gpus(node, &outer, |gpu| gpu.accessible);

        let own = &job.gpus.allocated;
        let is_among_all = |entry: &Entry| all.allocated.iter().any(|other| is_same(entry, other));
        // torchrun --virtual-local-rank numbers the workers' GPUs even on a node that has none.
        let is_made_up = launchers.is_some() && all.allocated.is_empty() && !all.is_listed;
        let is_a_part =
            !own.is_empty() && (is_made_up || own.len() < all.allocated.len() && own.iter().all(is_among_all));
        // Enough GPUs for every rank may be a list for all, unless we know that the launcher had another.
        let is_even_part = own.len() * job.size == all.allocated.len() && (own.len() < job.size || launchers.is_some());
        (is_a_part && (own.len() == 1 || is_even_part)).then(|| OwnGpus {
            rank: identity.rank,
            gpus: std::mem::replace(&mut job.gpus, all),
            by: "the rank's own list",
        })
    }
}

/// Whether a word of a launcher's line gives all ranks one list, as in `mpirun -x CUDA_VISIBLE_DEVICES=0,1`. A script for
/// `sh -c` can start the same way.
fn passes_on(word: &str, variable: &str) -> bool {
    word.split('=').next() == Some(variable) && !word.contains(char::is_whitespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shells_script_is_no_list_for_all_ranks() {
        let words = ["LIST", "LIST=0,1", "LIST=$OMPI_COMM_WORLD_LOCAL_RANK exec app", "LISTS=0"];
        assert_eq!(words.map(|word| passes_on(word, "LIST")), [true, true, false, false]);
    }
}
