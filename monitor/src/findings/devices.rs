//! Findings about the GPUs and adapters that ranks used.

use std::ops::Range;

use cpu_config::faults::is_far;
use cpu_config::ids::CpuSet;
use cpu_config::node::{GpuIndex, Nic, rails};
use cpu_config::wording::joined;
use itertools::Itertools;

use super::advice::{self, Advice};
use super::happened::{Case, LEAST_MS, Run, program};
use crate::evidence::AuditedRank;
use crate::report::{SHORTEST_MS, Usage};

/// A GPU that is busy for less than this percentage of the time is idle.
const IDLE_PERCENT: u64 = 15;
/// A GPU that is busy for less than this, beside a busy CPU, waits for that CPU.
const FED_PERCENT: u64 = 70;

impl Run<'_> {
    /// Whether there are some `devices`, and none is on a socket of the rank.
    fn are_far<'b>(&self, devices: impl Iterator<Item = &'b CpuSet>, rank: &AuditedRank) -> bool {
        let far = devices.map(|local| is_far(self.machine.node, local, &rank.observation.cpus));
        far.reduce(|all, one| all && one).unwrap_or(false)
    }

    pub fn far_gpu(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let used = rank.evidence.gpus_in_use.iter().filter_map(|gpu| self.machine.node.gpus.get(gpu.0));
        self.are_far(used.map(|gpu| gpu.local_cpus()), rank).then(|| Case {
            size: usage.watched_ms,
            what: format!("every GPU that {} used is attached to another socket than its CPUs", program(rank)),
            advice: advice::for_placing(rank),
        })
    }

    pub fn unused_gpu(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        // A script and the ranks that it starts have the same GPUs, and so may ranks that are out of sight.
        let is_used = |gpu: &GpuIndex| self.ranks.iter().any(|(other, _)| other.evidence.gpus_in_use.contains(gpu));
        let (used, unused): (Vec<GpuIndex>, Vec<GpuIndex>) = rank.observation.gpus.iter().partition(|gpu| is_used(gpu));
        let can_tell = rank.setup().lists_gpus && rank.evidence.were_devices_seen && usage.own_ms() >= LEAST_MS;
        let seconds = usage.watched_ms.div_ceil(1000);
        let (what, advice) = match (&used[..], &unused[..]) {
            (_, []) => return None,
            ([], _) => (format!("did not use its GPU in {seconds} s"), advice::for_unused_gpu(rank)),
            _ if self.unseen_fellows(rank).is_some() => return None,
            _ => (
                format!("used {} of its {} GPUs in {seconds} s", used.len(), rank.observation.gpus.len()),
                Advice::plain(format!("start a rank for each GPU, or ask for {}", used.len())),
            ),
        };
        can_tell.then(|| Case { size: usage.watched_ms, what: format!("{} {what}", program(rank)), advice })
    }

    pub fn idle_gpu(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        self.gpu_busy_for(0..IDLE_PERCENT, rank, usage)
    }

    /// A GPU that is not idle, but would do more if the CPUs or the files kept up with it.
    pub fn waiting_gpu(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let is_host_at_work = (usage.wanted_ms() + usage.files_ms.unwrap_or(0)) * 10 >= usage.watched_ms * 8;
        if is_host_at_work { self.gpu_busy_for(IDLE_PERCENT..FED_PERCENT, rank, usage) } else { None }
    }

    fn gpu_busy_for(&self, percents: Range<u64>, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        if usage.watched_ms < SHORTEST_MS {
            return None;
        }
        // Ranks that share a GPU keep it busy together.
        let busy_percent = |gpu: &GpuIndex| {
            let sharers = self.beside(rank).filter(|(other, _)| other.evidence.gpus_in_use.contains(gpu));
            let parts = sharers.flat_map(|(_, usage)| &usage.gpus).filter(|own| own.gpu == gpu.0);
            Some((*gpu, parts.map(|own| own.busy_percent).sum::<Option<u64>>()?))
        };
        let idle =
            rank.evidence.gpus_in_use.iter().filter_map(busy_percent).filter(|(_, busy)| percents.contains(busy));
        let (gpus, percents): (Vec<GpuIndex>, Vec<u64>) = idle.unzip();
        let busy = percents.into_iter().max()?;

        let cores = self.machine.node.cores_of(&rank.observation.cpus).count() as u64;
        let tenths = usage.wanted_ms() * 10 / usage.watched_ms;
        let fix = if tenths >= cores * 8 {
            "its CPUs were full, so feed the GPU: ask for more CPUs for each GPU, and load the data with more workers"
        } else if tenths >= 8 {
            "it waited for a busy thread or a data loader, so keep the CPUs, and feed the GPU with more workers or \
            larger batches"
        } else if usage.files_ms.is_some_and(|files_ms| files_ms * 4 >= usage.watched_ms) {
            "it waited for files, so keep the CPUs, and load the data with more workers or from a faster file system"
        } else {
            "its CPUs were idle too, so it waited for something else, such as files or the network"
        };
        let what = format!("{} kept GPU {} busy for only {busy}% of the time", program(rank), joined(gpus, ","));
        Some(Case { size: 100 - busy, what, advice: Advice::plain(fix) })
    }

    pub fn far_nic(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let opened = self.machine.nics.iter().filter(|nic| usage.opened_nics.contains(&nic.name)).collect_vec();
        let has_nearer = !self.are_far(rails(self.machine.nics).into_iter().map(Nic::local_cpus), rank);
        (self.are_far(opened.iter().map(|nic| nic.local_cpus()), rank) && has_nearer).then(|| Case {
            size: opened.len() as u64,
            what: format!("{} opened only adapters on another socket, though its own socket has one", program(rank)),
            advice: advice::for_adapter(rank, opened[0]),
        })
    }
}
