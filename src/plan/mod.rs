//! The planner: a pure, deterministic function from a node, a job and options to each rank's share.
//! docs/placement.md follows its steps.
#![forbid(unsafe_code)]

mod adapters;
mod anchors;
mod cores;
mod ctest;
mod deal;
mod kinds;
mod layout;
mod memory;
mod notes;
#[cfg(test)]
mod properties;
mod selection;
mod shares;
mod spare;
mod subset;
#[cfg(test)]
mod tests;
mod usable;

use itertools::Itertools;

use crate::error::Result;
use crate::ids::{CpuSet, Labels, NumaSet};
use crate::job::{Entry, Job, Mask};
use crate::node::{Nic, Node};
use crate::options::{Mem, Options, Order, Smt, Spare};
use anchors::{AnchorId, Anchors};
use layout::{Layout, UnitId};
pub(crate) use memory::policy as memory_policy;
pub(crate) use selection::Position;
use selection::Selection;

/// What one rank gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) cpus: CpuSet,
    /// How many physical cores it can count on.
    pub(crate) cores: usize,
    pub(crate) threads: usize,
    pub(crate) policy: Mem,
    pub(crate) memory: NumaSet,
    pub(crate) gpus: Vec<Position>,
    pub(crate) nics: Vec<Nic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) shares: Vec<Share>,
    pub(crate) gpus: Selection,
    /// The CPUs that were there to share out.
    pub(crate) usable: CpuSet,
    /// The compromises, each with what to change.
    pub(crate) notes: Vec<String>,
    /// Why the shares have the size that they have.
    pub(crate) reasons: Vec<String>,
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
    pub(crate) fn gpus_of<'a>(&'a self, share: &'a Share) -> impl Iterator<Item = &'a Entry> {
        share.gpus.iter().map(|gpu| &self.gpus.entries[gpu.0])
    }
}

pub(crate) fn plan(node: &Node, job: &Job, options: &Options) -> Result<Plan> {
    let selection = &Selection::new(node, job, options)?;
    let problem = Problem { node, job, selection, options };
    let mut plan = Plan { gpus: selection.clone(), notes: selection.notes(job, options), ..Plan::default() };
    match &job.binding.cpus {
        Some(binding) => keep_cpus(problem, &binding.masks, &mut plan),
        None => choose_cpus(problem, &mut plan)?,
    }
    memory::assign(problem, &mut plan);
    adapters::assign(problem, &mut plan);
    notes::far_gpus(problem, &mut plan);
    Ok(plan)
}

fn choose_cpus(problem: Problem<'_>, plan: &mut Plan) -> Result<()> {
    let Problem { node, job, options, .. } = problem;
    plan.usable = usable::cpus(problem)?;
    let mut layout = Layout::new(node, &plan.usable);
    let asked = shares::asked(problem, &layout, plan)?;
    if job.ranks().len() > layout.units.len() {
        plan.notes.push(notes::crowded(job.ranks().len(), layout.units.len(), plan.usable.len()));
        layout = layout.divided_among(job.ranks().len());
    }

    // Cores follow the GPUs, unless the user has tied each rank to its memory; then the GPUs follow the cores.
    let gpu_anchors = Anchors::of_gpus(problem, &layout);
    let gpus = deal::deal(problem, &layout, &gpu_anchors);
    let (anchors, tied) = match job.binding.memory_nodes() {
        Some(homes) => Anchors::of_memory(node, homes, &layout),
        None => (gpu_anchors.clone(), gpus.iter().map(|own| gpu_anchors.behind(own)).collect()),
    };
    let allotment = shares::allot(problem, &layout, &anchors, &tied, asked, plan);
    let mut held = cores::pick(node, &layout, &anchors, &tied, &allotment);
    ascend(&layout, &tied, &mut held);
    if options.spare == Spare::Share {
        spare::hand_out(&layout, &anchors, &tied, &mut held);
    }

    let mut seats: Vec<(Vec<UnitId>, Vec<Position>)> = held.into_iter().zip(gpus).collect();
    match options.order {
        _ if job.binding.memory_nodes().is_some() || problem.selection.assigned.is_some() => {}
        Order::Cpu => seats.sort_by_key(|(units, _)| units.iter().min().copied()),
        Order::Random => shuffle(&mut seats, job.seed),
        _ => {}
    }
    let share = |(units, gpus): (Vec<UnitId>, Vec<Position>)| {
        let cores = units.iter().map(|&unit| &layout.units[unit].cpus);
        let cpus: CpuSet =
            if options.smt == Smt::Off { cores.filter_map(CpuSet::first).collect() } else { cores.collect() };
        let threads = if options.smt == Smt::On { cpus.len() } else { units.len() };
        Share { cpus, cores: units.len(), threads, gpus, ..Share::default() }
    };
    plan.shares = seats.into_iter().map(share).collect();
    if job.binding.memory_nodes().is_some() && problem.selection.assigned.is_none() {
        deal::match_to_cpus(&gpu_anchors, &mut plan.shares);
    }
    Ok(())
}

/// The CPUs are somebody else's choice, so only the rest is filled in to match them.
fn keep_cpus(problem: Problem<'_>, masks: &[Mask], plan: &mut Plan) {
    let Problem { node, selection, options, .. } = problem;
    plan.usable = masks.iter().map(|mask| &mask.cpus).collect();
    plan.reasons.push("The CPUs were already chosen, and are kept.".into());
    let layout = Layout::new(node, &plan.usable);
    let anchors = Anchors::of_gpus(problem, &layout);
    let core_of = Labels::new(&node.cores);
    let share = |(mask, gpus): (&Mask, Vec<Position>)| {
        let touched = core_of.of_all(&mask.cpus);
        let cores = (touched.len() / mask.sharers).max(1);
        let threads = if options.smt == Smt::On { (mask.cpus.len() / mask.sharers).max(1) } else { cores };
        Share { cpus: mask.cpus.clone(), cores, threads, gpus, ..Share::default() }
    };
    plan.shares = masks.iter().zip(deal::deal(problem, &layout, &anchors)).map(share).collect();
    if selection.assigned.is_none() {
        deal::match_to_cpus(&anchors, &mut plan.shares);
    }
}

/// Ranks that are tied to the same places can swap cores, so they ascend in rank order, faster kinds first.
fn ascend(layout: &Layout, tied: &[Vec<AnchorId>], held: &mut [Vec<UnitId>]) {
    for ranks in (0..tied.len()).into_group_map_by(|&rank| &tied[rank]).into_values() {
        let mut shares: Vec<Vec<UnitId>> = ranks.iter().map(|&rank| std::mem::take(&mut held[rank])).collect();
        shares.sort_by_key(|units| units.iter().map(|&unit| (layout.units[unit].kind, unit)).min());
        for (&rank, units) in ranks.iter().zip(shares) {
            held[rank] = units;
        }
    }
}

/// Fisher-Yates over SplitMix64. Ranks plan apart and must agree, which no library's generator promises across
/// versions.
pub(crate) fn shuffle<T>(items: &mut [T], mut seed: u64) {
    for last in (1..items.len()).rev() {
        seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (seed ^ seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        items.swap(last, ((mixed ^ mixed >> 31) % (last as u64 + 1)) as usize);
    }
}
