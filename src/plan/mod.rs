//! The planner: a pure, deterministic function from a node, a job and options to each rank's share.
//! docs/placement.md has its rules.
#![forbid(unsafe_code)]

mod adapters;
mod cpu_time;
mod ctest;
mod deal;
mod demands;
mod fill;
mod kinds;
mod layout;
mod locality;
mod memory;
mod notes;
mod order;
#[cfg(test)]
mod properties;
mod quotas;
mod score;
mod search;
mod selection;
mod sizes;
mod spare;
mod subset;
#[cfg(test)]
mod tests;
mod usable;

use itertools::Itertools;
pub use kinds::given_threads;
pub use memory::policy as memory_policy;
pub use selection::Position;
pub use usable::reserved_cpus;

use crate::error::Result;
use crate::ids::{CpuSet, NumaSet};
use crate::job::{Demand, Entry, Job, Mask};
use crate::node::{Nic, Node};
use crate::options::{Mem, Near, Options, Smt, Spare};
use deal::Dealer;
use layout::Layout;
use locality::Localities;
use search::{Deal, Search};
use selection::Selection;

/// What one rank gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub cpus: CpuSet,
    /// The CPUs of `cpus` that are kept free of compute threads.
    pub helper_cpus: CpuSet,
    /// How many physical cores the rank can count on to compute.
    pub cores: usize,
    /// How many threads those cores make, by `smt=`.
    pub threads: usize,
    pub policy: Mem,
    pub memory: NumaSet,
    pub gpus: Vec<Position>,
    pub nics: Vec<Nic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub shares: Vec<Share>,
    pub gpus: Selection,
    /// The CPUs that were there to share out.
    pub usable: CpuSet,
    /// The compromises, each with what to change.
    pub notes: Vec<String>,
    /// Why the shares have the size that they have.
    pub reasons: Vec<String>,
}

/// What every step works from.
#[derive(Clone, Copy)]
struct Problem<'a> {
    node: &'a Node,
    job: &'a Job,
    selection: &'a Selection,
    options: &'a Options,
}

impl Plan {
    pub fn gpus_of<'a>(&'a self, share: &'a Share) -> impl Iterator<Item = &'a Entry> {
        share.gpus.iter().map(|gpu| &self.gpus.entries[gpu.0])
    }
}

pub fn plan(node: &Node, job: &Job, options: &Options) -> Result<Plan> {
    let selection = Selection::new(node, job, options)?;
    let problem = Problem { node, job, selection: &selection, options };
    let mut plan = match &job.binding.cpus {
        Some(binding) => around_masks(problem, &binding.masks)?,
        None => choose_cpus(problem)?,
    };
    cpu_time::limit(problem, &mut plan);
    memory::assign(problem, &mut plan);
    adapters::assign(problem, &mut plan);
    let notes = [selection.notes(job, options), plan.notes].concat();
    Ok(Plan { gpus: selection, notes, ..plan })
}

fn choose_cpus(problem: Problem<'_>) -> Result<Plan> {
    let Problem { node, job, options, .. } = problem;
    let usable = usable::cpus(problem)?;
    let layout = Layout::new(node, &usable);
    let demands = &demands::of_ranks(problem, Some(layout.cores.len()))?;
    let layout = &if demands.len() > layout.cores.len() { layout.divided_among(demands.len()) } else { layout };

    // Cores follow the GPUs, unless the user has tied each rank to its memory; then the GPUs follow the cores.
    let of_gpus = &Localities::of_gpus(problem, layout);
    let of_memory = job.binding.memory_nodes().map(|nodes| Localities::of_memory(node, nodes, layout));
    let deal_for = &|size: Option<usize>| {
        let gpus = Dealer { problem, layout, localities: of_gpus, demands }.deal(size);
        let localities = match &of_memory {
            Some((_, of_rank)) => of_rank.clone(),
            None => gpus.iter().map(|own| of_gpus.of_all(own)).collect(),
        };
        Deal { gpus, localities }
    };
    let search = Search {
        node,
        layout,
        cores: layout.all(),
        localities: of_memory.as_ref().map_or(of_gpus, |(localities, _)| localities).clone(),
        demands: demands.clone(),
        deal: deal_for,
        is_strict: options.near == Near::Strict || of_memory.is_some(),
        busy_cores: kinds::busy_cores(problem, layout, demands),
    };
    let winner = search.best();
    let mut chosen = order::ascending(&search, winner.candidate);
    if options.spare == Spare::Share {
        chosen = spare::hand_out(&search, chosen);
    }
    let chosen = order::as_asked(problem, &search, chosen);

    let share = |(cores, demand): (&Vec<usize>, &Demand)| {
        let cpus = |&core: &usize| {
            layout.cores[core].cpus.iter().take(if options.smt == Smt::Off { 1 } else { usize::MAX }).collect()
        };
        Share::of_cores(&cores.iter().map(cpus).collect::<Vec<_>>(), 1, demand, options)
    };
    let shares = chosen.cores.iter().zip(demands).map(share).collect();
    let shares = with_gpus(problem, shares, chosen.deal.gpus.clone(), of_memory.as_ref().map(|_| of_gpus));
    let outcome =
        notes::Outcome { problem, search: &search, chosen: &chosen, usable: &usable, rejected: &winner.rejected };
    Ok(Plan { shares, notes: outcome.notes(), reasons: outcome.reasons(), usable, ..Plan::default() })
}

/// The CPUs are somebody else's choice, so only the rest is filled in to match them.
fn around_masks(problem: Problem<'_>, masks: &[Mask]) -> Result<Plan> {
    let Problem { node, options, .. } = problem;
    let usable = masks.iter().map(|mask| &mask.cpus).collect();
    let (layout, demands) = (&Layout::new(node, &usable), &demands::of_ranks(problem, None)?);
    let localities = &Localities::of_gpus(problem, layout);
    let share = |(mask, demand): (&Mask, &Demand)| {
        let cores: Vec<CpuSet> = node.cores_of(&mask.cpus).map(|core| core.intersection(&mask.cpus)).collect();
        Share::of_cores(&cores, mask.sharers, demand, options)
    };
    let gpus = Dealer { problem, layout, localities, demands }.deal(None);
    let shares = with_gpus(problem, masks.iter().zip(demands).map(share).collect(), gpus, Some(localities));
    Ok(Plan { shares, usable, reasons: vec!["The CPUs were already chosen, and are kept.".into()], ..Plan::default() })
}

/// Gives the shares their GPUs. With `follow`, the cores came first, and like ranks swap GPUs to be near them.
fn with_gpus(
    problem: Problem<'_>,
    shares: Vec<Share>,
    gpus: Vec<Vec<Position>>,
    follow: Option<&Localities>,
) -> Vec<Share> {
    let may_swap =
        problem.selection.assigned.is_none() && problem.job.demands.iter().all(|demand| demand.gpus.is_none());
    let gpus = match follow {
        Some(localities) if may_swap => {
            deal::match_to_cpus(localities, &gpus, &shares.iter().map(|share| &share.cpus).collect::<Vec<_>>())
        }
        _ => gpus,
    };
    shares.into_iter().zip(gpus).map(|(share, gpus)| Share { gpus, ..share }).collect()
}

impl Share {
    /// A share of these cores, which `sharers` ranks have between them. At least one is left to compute on.
    fn of_cores(cores: &[CpuSet], sharers: usize, demand: &Demand, options: &Options) -> Self {
        let cores: Vec<&CpuSet> = cores.iter().sorted().collect();
        let (computing, helpers) = cores.split_at(cores.len().saturating_sub(demand.helpers).max(1));
        let own = |count: usize| (count / sharers).max(1);
        let threads =
            if options.smt == Smt::On { computing.iter().map(|core| core.len()).sum() } else { computing.len() };
        Self {
            cpus: cores.iter().copied().collect(),
            helper_cpus: helpers.iter().copied().collect(),
            cores: own(computing.len()),
            threads: own(threads),
            ..Self::default()
        }
    }
}
