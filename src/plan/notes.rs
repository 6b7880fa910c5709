//! The compromises of a plan and the reasons for its sizes, read off the candidate that won.

use itertools::Itertools;

use super::Problem;
use super::layout::CoreId;
use super::score::Flaw;
use super::search::{Candidate, Search};
use crate::faults::spans_numa;
use crate::ids::CpuSet;
use crate::job::CpusPerTask;
use crate::options::Near;
use crate::wording::{count, ranks};

pub(super) struct Outcome<'a> {
    pub(super) problem: Problem<'a>,
    pub(super) search: &'a Search<'a>,
    pub(super) chosen: &'a Candidate,
    pub(super) usable: &'a CpuSet,
    /// The larger shares that were tried, each with why it lost.
    pub(super) rejected: &'a [(usize, Flaw)],
}

impl Outcome<'_> {
    pub(super) fn notes(&self) -> Vec<String> {
        [self.crowded(), self.cpus_per_task(), self.idle(), self.off_socket(), self.across_numa(), self.slow_cores()]
            .into_iter()
            .flatten()
            .collect()
    }

    pub(super) fn reasons(&self) -> Vec<String> {
        let Problem { job, options, .. } = self.problem;
        let search = self.search;
        let size = match (search.even_share(), options.cores, job.cpus_per_task) {
            _ if search.layout.crowded => return Vec::new(),
            (Some(even), ..) => {
                let sharers = search.demands.iter().filter(|demand| demand.cores.is_none()).count();
                let left = search.cores.len() - search.demands.iter().filter_map(|demand| demand.cores).sum::<usize>();
                format!("An equal share of {} among {} is {even}.", count(left, "core"), count(sharers, "rank"))
            }
            _ if !job.demands.is_empty() => "Each rank gets the cores that it asked for.".into(),
            (_, None, Some(CpusPerTask { cpus, .. })) => {
                format!("Each rank gets {}, by --cpus-per-task={cpus}.", count(self.smallest(), "core"))
            }
            _ => format!("Each rank gets {}, by cores=.", count(self.smallest(), "core")),
        };
        let rejected = self.rejected.iter().map(|&(cores, flaw)| {
            let what = match flaw {
                Flaw::OffSocket => "more ranks would be far from their GPU or memory",
                Flaw::MixedKinds => "a rank would mix kinds of core",
                Flaw::SlowThreads => "more threads would run on slow cores",
                Flaw::SpansNuma => "a rank would span NUMA nodes",
                Flaw::OffNuma => "a rank would leave its GPU's NUMA node",
            };
            format!("With {} each, {what}.", count(cores, "core"))
        });
        [size].into_iter().chain(rejected).collect()
    }

    fn smallest(&self) -> usize {
        self.chosen.cores.iter().map(Vec::len).min().unwrap_or(0)
    }

    /// The ranks of which something holds, given their cores and localities.
    fn ranks_where(&self, holds: impl Fn(&[CoreId], &[usize]) -> bool) -> Vec<usize> {
        let places =
            self.chosen.cores.iter().zip(&self.chosen.deal.localities).positions(|(cores, own)| holds(cores, own));
        places.map(|place| self.problem.job.ranks().start + place).collect()
    }

    fn crowded(&self) -> Option<String> {
        let (ranks, threads) = (self.chosen.cores.len(), self.usable.len());
        self.search.layout.crowded.then(|| {
            let what = if ranks <= threads {
                format!(
                    "{}, on separate hardware threads",
                    count(self.problem.node.cores_of(self.usable).count(), "core")
                )
            } else {
                count(threads, "CPU")
            };
            format!("{ranks} ranks share {what}; ask for more CPUs or start fewer ranks")
        })
    }

    fn cpus_per_task(&self) -> Option<String> {
        let Problem { job, options, .. } = self.problem;
        if options.cores.is_some() || !job.demands.is_empty() || self.search.layout.crowded {
            return None;
        }
        let CpusPerTask { cpus, per_core } = job.cpus_per_task?;
        let (cores, covered) = (self.smallest(), cpus / per_core);
        if cores < covered {
            Some(format!(
                "--cpus-per-task={cpus} is {covered} cores, but only {cores} for each rank are usable; lower it or ask for more"
            ))
        } else {
            (cores == covered && cpus % per_core != 0).then(|| {
                let whole = count(cores, "whole core");
                format!(
                    "--cpus-per-task={cpus} covers {whole} of {per_core} hardware threads; use a multiple of {per_core}"
                )
            })
        }
    }

    /// Where a third of the cores or more go unused, and not because the user gave counts or a strict locality.
    fn idle(&self) -> Option<String> {
        let Self { search, chosen, .. } = self;
        let (total, used) = (search.cores.len(), chosen.cores.iter().map(Vec::len).sum::<usize>());
        let is_for_locality = self.rejected.iter().any(|&(_, flaw)| flaw == Flaw::OffSocket);
        let has_counts = search.even_share().is_none() || search.busy_cores.is_some_and(|busy| self.smallest() >= busy);
        if (total - used) * 3 < total || has_counts || search.is_strict && is_for_locality {
            return None;
        }
        let why = self.rejected.iter().map(|(_, flaw)| match flaw {
            Flaw::OffSocket => "ranks are on their GPU's socket",
            Flaw::MixedKinds => "each rank has one kind of core",
            Flaw::SlowThreads => "the threads run on fast cores",
            Flaw::SpansNuma | Flaw::OffNuma => "each rank is inside one NUMA node",
        });
        let why =
            Some(why.dedup().join(" and ")).filter(|why| !why.is_empty()).unwrap_or("the shares are equal".into());
        let pools = chosen.deal.localities.iter().flat_map(|own| search.localities.pools_of(own)).unique();
        let in_reach: usize = pools.map(|pool| search.localities.pools[pool].len()).sum();
        let option = if is_for_locality && in_reach < total { "near=node" } else { "spare=share" };
        Some(format!("{} of {total} cores stay idle so that {why}; add {option} to use them", total - used))
    }

    fn off_socket(&self) -> Option<String> {
        let Problem { node, job, selection, options } = self.problem;
        let reach = |cpus: &CpuSet| if options.near == Near::Strict { cpus.clone() } else { node.sockets_of(cpus) };
        let near: Vec<Option<CpuSet>> =
            selection.entries.iter().map(|entry| entry.gpu.map(|gpu| reach(node.gpus[gpu.0].local_cpus()))).collect();
        let is_far = |(cores, gpus): (&Vec<CoreId>, &Vec<super::Position>)| {
            let places: Option<Vec<&CpuSet>> = gpus.iter().map(|gpu| near[gpu.0].as_ref()).collect();
            let places = places.unwrap_or_default();
            let is_in = |core: &CoreId, cpus: &CpuSet| self.search.layout.is_in(*core, cpus);
            places.iter().any(|cpus| !cores.iter().any(|core| is_in(core, cpus)))
                || !places.is_empty() && cores.iter().any(|core| !places.iter().any(|cpus| is_in(core, cpus)))
        };
        // Where the memory was bound, the GPUs were matched to it afterwards.
        if options.near == Near::Node || job.binding.memory_nodes().is_some() {
            return None;
        }
        let far = self.chosen.cores.iter().zip(&self.chosen.deal.gpus).positions(is_far);
        let far: Vec<usize> = far.map(|place| job.ranks().start + place).collect();
        let advice = if self.search.even_share().is_none() {
            "ask for fewer cores for each rank, or for more next to the GPUs"
        } else {
            "ask for a whole node, or add --gres-flags=enforce-binding"
        };
        let verb = if far.len() == 1 { "runs" } else { "run" };
        (!far.is_empty()).then(|| {
            format!("{} {verb} far from the GPU, since the job has too few cores next to it; {advice}", ranks(&far))
        })
    }

    /// The other ranks wait for those on slow cores. The tasks of a farm wait for nobody.
    fn slow_cores(&self) -> Option<String> {
        let Search { layout, demands, busy_cores, node, .. } = self.search;
        let kind = |&core: &CoreId| layout.cores[core].kind;
        let fastest = self.search.cores.iter().map(kind).min()?;
        let fast = |cores: &[CoreId]| cores.iter().filter(|core| kind(core) == fastest).count();
        let slow = self.ranks_where(|cores, _| fast(cores) < cores.len().min(busy_cores.unwrap_or(usize::MAX)));
        if slow.is_empty() || demands.len() == 1 || layout.crowded || self.problem.job.is_farm {
            return None;
        }
        let (there, needed) = (fast(&self.search.cores), demands.iter().map(|demand| demand.cores_at(1)).sum());
        let first = if there < needed { "start fewer ranks or give each fewer cores, and " } else { "" };
        Some(format!(
            "{} {} on slow cores; to keep to the {}, {first}add subset=c:eff{}",
            ranks(&slow),
            if slow.len() == 1 { "runs" } else { "run" },
            count(there, "fast core"),
            node.core_kinds.len() - 1 - fastest
        ))
    }

    /// With fewer ranks than NUMA nodes, spanning them is what the user meant.
    fn across_numa(&self) -> Option<String> {
        let layout = self.search.layout;
        let numa_nodes = |cores: &[CoreId]| cores.iter().map(|&core| layout.cores[core].numa).unique().count();
        let (spanning, nodes) = (
            self.ranks_where(|cores, _| {
                layout.numa_span(cores) > 1 && spans_numa(self.problem.node, &layout.cpus_of(cores))
            }),
            numa_nodes(&self.search.cores),
        );
        (!spanning.is_empty() && self.chosen.cores.len() >= nodes).then(|| {
            let verb = if spanning.len() == 1 { "spans" } else { "span" };
            format!(
                "{} {verb} NUMA nodes; start a count of ranks that fits the {nodes} nodes, or lower cores=",
                ranks(&spanning)
            )
        })
    }
}
