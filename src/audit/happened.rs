//! Findings about what ranks did, as opposed to what they were allowed. Each gives its size.

use itertools::Itertools;

use super::{Audit, Finding, Observation, Usage, about};
use crate::ids::{CpuSet, NumaId};
use crate::node::{Memory, Nic, rails};

/// Below this percentage of lost time, a job is healthy.
const TOLERATED: u64 = 10;
const TOLERATED_FAR_PAGES: u64 = 25;
/// Less than this is the interpreter and the libraries, not the job's data.
const LEAST_KIBIBYTES: u64 = 16 << 10;
/// With less work than this, a program may just not have got to its GPU, and a rounding error is a large share.
const LEAST_MS: u64 = 200;

impl Audit<'_> {
    /// The ranks whose `size` is at least `least`, and the greatest.
    fn worst(&self, least: u64, size: impl Fn(&Observation, &Usage) -> Option<u64>) -> (Vec<usize>, u64) {
        let sizes = self.observed.iter().map(|rank| size(rank, rank.usage.as_ref()?).filter(|&size| size >= least));
        let sizes: Vec<Option<u64>> = sizes.collect();
        (
            sizes.iter().positions(Option::is_some).map(|place| self.number(place)).collect(),
            sizes.iter().flatten().copied().max().unwrap_or(0),
        )
    }

    /// The ranks that lost a share of their time in some way, and the greatest share.
    fn losing(&self, lost: impl Fn(&Observation, &Usage) -> u64) -> (Vec<usize>, u64) {
        self.worst(TOLERATED, |rank, usage| {
            (usage.running_ms + usage.waiting_ms >= LEAST_MS).then(|| usage.percent(lost(rank, usage)))
        })
    }

    /// Those of `ranks` that waited for a CPU without their own threads or a quota being the cause.
    pub(super) fn waiting_for_others(&self, holds: impl Fn(&Observation) -> bool) -> (Vec<usize>, u64) {
        self.losing(|rank, usage| {
            let unexplained = usage.waiting_ms.saturating_sub(usage.piled_ms + usage.oversubscribed_ms);
            if holds(rank) && usage.throttled_percent < TOLERATED { unexplained } else { 0 }
        })
    }

    pub(super) fn piled_threads(&self) -> Option<Finding> {
        let (ranks, lost) = self.losing(|_, usage| usage.piled_ms);
        let what =
            format!("busy threads are piled on a few of the rank's CPUs, and lost {lost}% of their time waiting");
        let fix =
            "unset OMP_PLACES and OMP_PROC_BIND, switch off the program's own binding, and use pin=workers or pin=off";
        about(
            &ranks,
            "piled_threads",
            true,
            &what,
            if self.node.isolated.is_empty() {
                fix
            } else {
                "keep off the isolated CPUs, or pin each thread with pin=on"
            },
        )
    }

    pub(super) fn oversubscribed(&self, shares_cores: impl Fn(&Observation) -> bool) -> Option<Finding> {
        let (ranks, lost) = self.losing(|_, usage| usage.oversubscribed_ms);
        let threads = self.worst(0, |_, usage| Some(usage.busy_threads as u64)).1;
        let what =
            format!("up to {threads} busy threads outnumber the rank's CPUs, and lost {lost}% of their time waiting");
        let fix = "unset OMP_NUM_THREADS, leave out threads=, and lower the program's own count of threads or workers";
        about(&ranks, "oversubscribed", true, &what, fix).or_else(|| {
            let (ranks, lost) = self.waiting_for_others(|rank| !shares_cores(rank));
            let what = format!("threads lost {lost}% of their time waiting for CPUs that other processes held");
            about(&ranks, "oversubscribed", false, &what, "look for those with top, or ask for an exclusive node")
        })
    }

    pub(super) fn throttled(&self) -> Option<Finding> {
        let (ranks, share) =
            self.worst(TOLERATED, |_, usage| (usage.running_ms > 0).then_some(usage.throttled_percent));
        let what = format!("the cgroup's CPU quota stopped the threads in {share}% of its periods");
        about(
            &ranks,
            "throttled",
            true,
            &what,
            &format!("raise the quota, or to run only the threads that it allows, {}", self.advice),
        )
    }

    pub(super) fn remote_memory(&self) -> Option<Finding> {
        let (ranks, share) = self.worst(TOLERATED_FAR_PAGES, |rank, usage| {
            let nodes = || self.node.numa_nodes.iter();
            // Where the rank's own nodes have no memory, another's is the best that there is.
            nodes().find(|numa| numa.memory == Memory::Host && numa.cpus.intersects(&rank.cpus))?;
            let is_far = |id: u32| {
                nodes().any(|numa| {
                    numa.id == NumaId(id) && numa.memory == Memory::Host && !numa.cpus.intersects(&rank.cpus)
                })
            };
            let far: u64 = usage.kibibytes.iter().filter(|(id, _)| is_far(**id)).map(|(_, size)| size).sum();
            let total: u64 = usage.kibibytes.values().sum();
            (total >= LEAST_KIBIBYTES).then(|| far * 100 / total)
        });
        let what = format!("{share}% of the memory is on another NUMA node than the CPUs");
        about(
            &ranks,
            "remote_memory",
            true,
            &what,
            "leave out numactl and --mem-bind, and add mem=bind; if the node is full, use less memory",
        )
    }

    /// Whether there are some `devices`, and none is on a socket of `cpus`.
    fn are_far<'a>(&self, mut devices: impl Iterator<Item = &'a CpuSet> + Clone, cpus: &CpuSet) -> bool {
        devices.clone().next().is_some() && !devices.any(|local| self.node.sockets_of(local).intersects(cpus))
    }

    pub(super) fn opened_far_gpu(&self) -> Option<Finding> {
        let (ranks, seconds) = self.worst(0, |rank, usage| {
            let opened = usage.opened_gpus.as_ref()?.iter().filter_map(|&gpu| self.node.gpus.get(gpu));
            self.are_far(opened.map(|gpu| gpu.local_cpus()), &rank.cpus).then_some(usage.watched_ms.div_ceil(1000))
        });
        about(
            &ranks,
            "far_gpu",
            true,
            &format!("the GPU that was open in these {seconds} s is on another socket than the CPUs"),
            &self.mend(),
        )
    }

    pub(super) fn unused_gpu(&self) -> Option<Finding> {
        let (ranks, seconds) = self.worst(0, |rank, usage| {
            let can_tell =
                rank.gpus.iter().any(|gpu| self.node.gpus.get(gpu.0).is_some_and(|gpu| gpu.device_file.is_some()));
            let is_unused =
                rank.lists_gpus && can_tell && usage.opened_gpus.as_ref()?.is_empty() && usage.running_ms >= LEAST_MS;
            is_unused.then_some(usage.watched_ms.div_ceil(1000))
        });
        let fix = "check that the program is built for it, or else add gpus=none and ask for no GPU";
        about(&ranks, "unused_gpu", true, &format!("the GPU was not opened in {seconds} s"), fix)
    }

    pub(super) fn far_nic(&self, nics: &[Nic]) -> Option<Finding> {
        let (ranks, far) = self.worst(0, |rank, usage| {
            let opened = nics.iter().filter(|nic| usage.opened_nics.contains(&nic.name)).map(Nic::local_cpus);
            let has_nearer = !self.are_far(rails(nics).into_iter().map(Nic::local_cpus), &rank.cpus);
            (self.are_far(opened.clone(), &rank.cpus) && has_nearer).then(|| opened.count() as u64)
        });
        let what = format!("{far} of {far} opened adapters are on another socket, though this one has its own");
        about(&ranks, "far_nic", true, &what, "add nic=ucx, nic=libfabric or nic=cray, whichever the MPI library reads")
    }

    /// Never a fault: a program may be serial, or wait for its GPU.
    pub(super) fn unused_cores(&self) -> Option<Finding> {
        let held = self.node.cores_of(&self.observed.iter().map(|rank| &rank.cpus).collect()).count() as u64;
        let busy = self
            .observed
            .iter()
            .map(|rank| rank.usage.as_ref().and_then(|usage| (usage.running_ms * 10).checked_div(usage.watched_ms)));
        let tenths: u64 = busy.sum::<Option<u64>>()?;
        (tenths / 10 + 1 < held && tenths * 2 < held * 10).then(|| Finding {
            kind: "idle_cores",
            fault: false,
            problem: format!("on average {}.{} of the ranks' {held} cores were busy", tenths / 10, tenths % 10),
            fix: "run more threads or ranks, or ask for fewer cores".into(),
        })
    }
}
