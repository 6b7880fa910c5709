//! Why a plan is as it is, in sentences.

use super::{Decision, overruled_by};
use crate::env::{self, RankView};
use crate::ids::CpuSet;
use crate::job::{Entry, GpuBinding, Task};
use crate::options::{Given, Mem, Order};
use crate::wording::{count, joined};

impl Decision {
    /// Why the shares have their size, and who set each option.
    pub fn explain(&self) -> Vec<String> {
        let Self { job, plan, .. } = self;
        let launcher = job.launcher.map(|name| format!(", according to {name}")).unwrap_or_default();
        let ranks = count(job.size, "rank");
        let mut lines = vec![format!("This node has {ranks}{launcher}, and the job may use CPUs {}.", job.cpus)];
        lines.extend(self.options.given.iter().map(|given| {
            let Given { setting, origin, .. } = given;
            let but = overruled_by(job, &self.options, given)
                .map(|by| format!(", but gives way to {by}"))
                .unwrap_or_default();
            format!("{}={} comes from {origin}{but}.", setting.info.name, setting.value)
        }));
        if plan.usable != job.cpus {
            lines.push(format!("That leaves CPUs {}.", plan.usable));
        }
        lines.extend(plan.reasons.iter().cloned());
        let idle = plan.usable.without(&plan.shares.iter().map(|share| &share.cpus).collect());
        if !idle.is_empty() {
            lines.push(format!("CPUs {idle} go to no rank."));
        }
        lines
    }

    /// Why one rank has its GPUs, cores, memory and adapters, and which of the user's variables stay.
    pub fn explain_rank(&self, rank: usize, task: &Task) -> Vec<String> {
        let Some(share) = self.share(rank) else { return Vec::new() };
        let Self { node, job, plan, .. } = self;
        let how = match self.options.order {
            _ if matches!(job.binding.gpus, Some(GpuBinding::PerTask(_))) => "the launcher chose it",
            _ if plan.gpus.assigned.is_some() => "order=, CTest or Kokkos chose it",
            _ if job.binding.cpus.is_some() || job.binding.memory_nodes().is_some() => {
                "it is the nearest one that was still free"
            }
            _ if !job.demands.is_empty() => "the roles take the visible GPUs in order",
            Order::Block => "consecutive ranks share one",
            Order::Cpu => "order=cpu chooses the cores first, and this one is nearest to them",
            Order::Random => "the ranks are shuffled",
            _ if plan.shares.len() < plan.gpus.entries.len() => "each rank takes neighbouring GPUs",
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
        let role = self.view(rank, task).and_then(RankView::role).map(|name| format!("Its role is {name}."));
        let mut lines: Vec<String> = role.into_iter().chain(plan.gpus_of(share).map(gpu)).collect();
        if self.needs_mps_daemon(rank, task) {
            lines.push("It shares that GPU, so it starts as a client of a private MPS daemon.".into());
        }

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
        if !share.helper_cpus.is_empty() {
            lines.push(format!("CPUs {} are its helper cores, which its thread count leaves out.", share.helper_cpus));
        }
        let whose = match share.policy {
            Mem::Hbm => "the fast memory next to its cores",
            _ if job.binding.memory_nodes().is_some() => "by --mem-bind",
            _ if numa == share.memory => "that of its cores",
            _ => "the nearest that has memory and is allowed",
        };
        lines.push(format!("Memory {} on NUMA node {}, {whose}.", share.policy.name(), share.memory));
        if !share.nics.is_empty() {
            let to = if share.gpus.is_empty() { "its cores" } else { "its GPU in the PCIe tree" };
            lines.push(format!(
                "Adapter {}, of the fastest fabric and nearest to {to}.",
                joined(share.nics.iter().map(|nic| &nic.name), ",")
            ));
        }

        let of_script = self.view(rank, task).into_iter().flat_map(env::script_reasons);
        lines.extend(of_script.chain(task.program.needs.reason()).map(|reason| reason + "."));
        let changed = self.variables(rank, task);
        let watched =
            ["OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND", "KMP_AFFINITY", "GOMP_CPU_AFFINITY", "XLA_FLAGS"];
        let kept = watched
            .into_iter()
            .filter(|name| task.inherited.users.has(name) && changed.iter().all(|variable| variable.name != *name));
        lines.extend(kept.map(|name| format!("{name} stays as the user set it.")));
        lines
    }
}
