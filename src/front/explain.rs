//! Why a plan is as it is, in sentences.

use super::Placement;
use crate::ids::CpuSet;
use crate::job::visible::Entry;
use crate::options::Order;
use crate::wording::{count, joined};

impl Placement {
    /// Why the shares have their size, and who set each option.
    pub fn explain(&self) -> Vec<String> {
        let launcher =
            self.identity.launcher.map(|launcher| format!(", according to {}", launcher.name)).unwrap_or_default();
        let mut lines = vec![format!(
            "This node has {}{launcher}, and the job may use CPUs {}.",
            count(self.identity.size, "rank"),
            self.job.cpus
        )];
        lines.extend(
            self.options
                .given
                .iter()
                .map(|(setting, origin)| format!("{}={} comes from {origin}.", setting.info.name, setting.value)),
        );
        if self.plan.usable != self.job.cpus {
            lines.push(format!("That leaves CPUs {}.", self.plan.usable));
        }
        lines.extend(self.plan.reasons.iter().cloned());
        let idle = self.plan.usable.without(&self.plan.shares.iter().map(|share| &share.cpus).collect());
        if !idle.is_empty() {
            lines.push(format!("CPUs {idle} go to no rank."));
        }
        lines
    }

    /// Why one rank has its GPUs, cores, memory and adapters, and which of the user's variables stay.
    pub fn explain_rank(&self, rank: usize) -> Vec<String> {
        let Some(task) = self.task(rank) else { return Vec::new() };
        let (node, share) = (&self.node, task.share);
        let how = match self.options.order {
            _ if self.keeps_gpus => "Slurm chose it",
            _ if self.offer.dealt.is_some() => "order=, CTest or Kokkos chose it",
            _ if self.job.kept.is_some() || self.job.homes.is_some() => "it is the nearest that was left",
            Order::Cpu => "it is next to the cores, which ascend",
            Order::Random => "the ranks are shuffled",
            _ if self.job.ranks < self.offer.entries.len() => "each rank takes neighbouring GPUs",
            _ => "ranks go round the visible GPUs",
        };
        let cores_in = |cpus: &CpuSet| node.cores_of(&share.cpus.intersection(cpus)).count();
        let cores = cores_in(&share.cpus);
        let gpu = |entry: &Entry| match entry.gpu.map(|gpu| &node.gpus[gpu.0]) {
            Some(gpu) => format!(
                "GPU {} ({}), since {how}. Of the rank's {}, {} are next to it and {} on its socket.",
                gpu.index,
                gpu.pci(),
                count(cores, "core"),
                cores_in(gpu.local_cpus()),
                cores_in(&node.sockets_of(gpu.local_cpus())),
            ),
            None => format!("GPU {}, since {how}. Where it is, is unknown.", entry.word),
        };
        let mut lines: Vec<String> = task.gpus().map(gpu).collect();

        let numa = node.numa_of(&share.cpus);
        let l3s = node.l3_groups.iter().filter(|l3| l3.intersects(&share.cpus)).count();
        let kinds =
            node.core_kinds.iter().filter(|kind| node.core_kinds.len() > 1 && kind.cpus.intersects(&share.cpus));
        let kinds: String = kinds.map(|kind| format!(", {} cores", kind.name)).collect();
        lines.push(format!(
            "CPUs {}: {} in {} and {}{kinds}.",
            share.cpus,
            count(cores, "core"),
            count(numa.len(), "NUMA node"),
            count(l3s, "L3 group")
        ));
        let whose = match task.policy() {
            "hbm" => "the fast memory next to its cores",
            _ if self.job.homes.is_some() => "by --mem-bind",
            _ if numa == share.memory => "that of its cores",
            _ => "the nearest that has memory and is allowed",
        };
        lines.push(format!("Memory {} on NUMA node {}, {whose}.", task.policy(), share.memory));
        if !share.nics.is_empty() {
            let to = if share.gpus.is_empty() { "its cores" } else { "its GPU in the PCIe tree" };
            lines.push(format!(
                "Adapter {}, of the fastest fabric and nearest to {to}.",
                joined(task.nics().map(|nic| &nic.name), ",")
            ));
        }

        let changed = self.variables(rank);
        let watched =
            ["OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND", "KMP_AFFINITY", "GOMP_CPU_AFFINITY", "XLA_FLAGS"];
        let kept = watched
            .into_iter()
            .filter(|name| self.outer.users.has(name) && changed.iter().all(|variable| variable.name != *name));
        lines.extend(kept.map(|name| format!("{name} stays as the user set it.")));
        lines
    }
}
