//! `launch --slots N`: a task of a farm takes a free one of N equal shares.
//!
//! The task claims each of the share's CPUs and GPUs, so farms of any sizes keep apart.

mod claims;
mod farm;
mod queue;

use std::cell::LazyCell;
use std::time::Duration;

use claims::Claims;
use cpu_config::decide::Rank;
use cpu_config::ids::{Cpu, CpuSet};
use cpu_config::node::GpuIndex;
use cpu_config::{Placement, Request};
use farm::{Claim, Farm};
use itertools::Itertools;
use nix::unistd::{Pid, getpid};
use queue::Queue;

use super::exec;
use crate::Result;
use crate::process::tree::ancestors;

/// How often the first waiting task looks for a free slot.
const PAUSE: Duration = Duration::from_millis(5);
/// GPUs are numbered after the CPUs.
const FIRST_GPU: u32 = 1 << 16;

impl Farm {
    /// Waits for a free slot, and keeps it for as long as this process lasts.
    fn take_slot(&self) -> Result<usize> {
        let mut queue = Queue::join(self);
        loop {
            queue.wait_until_first();
            let mut claims = Claims::at_depth(self.depth);
            for (number, slot) in self.slots.iter().enumerate() {
                if claims.are_free(slot)? && !queue.is_reserved(slot) && claims.take(slot)? {
                    return Ok(number);
                }
            }
            queue.reserve(true);
            std::thread::sleep(PAUSE);
        }
    }
}

/// This process and its ancestors, and the placed task that it comes from, which may no longer be among them.
fn lineage() -> Vec<Pid> {
    let placed = std::env::var("CPU_CONFIG_GROUP").ok().and_then(|group| group.strip_prefix("pid-")?.parse().ok());
    let all = ancestors().chain([getpid()]).chain(placed.map(Pid::from_raw));
    all.filter(|pid| pid.as_raw() > 0).collect()
}

/// The depth of a farm on `cpus`, and those of them that it has to divide: all, or those of the slot that it runs in.
fn depth_and_cpus(mut cpus: CpuSet) -> Result<(u32, CpuSet)> {
    let (lineage, mut depth) = (LazyCell::new(lineage), 0);
    loop {
        let (mut claims, mut inherited) = (Claims::at_depth(depth), Vec::new());
        for cpu in cpus.iter() {
            if claims.owner(Claim::of_cpu(cpu))?.is_some_and(|owner| lineage.contains(&owner)) {
                inherited.push(cpu);
            }
        }
        if inherited.is_empty() {
            return Ok((depth, cpus));
        }
        (depth, cpus) = (depth + 1, CpuSet::from_iter(inherited));
    }
}

/// Where tasks are not bound, a run of the CPUs still stands for each slot, so that the limit holds.
fn even_parts(cpus: &CpuSet, slots: usize) -> Vec<CpuSet> {
    let cpus: Vec<Cpu> = cpus.iter().collect();
    let (start, size) = (|slot: usize| slot * cpus.len() / slots, (cpus.len() / slots).max(1));
    (0..slots).map(|slot| cpus.iter().copied().skip(start(slot)).take(size).collect()).collect()
}

fn placed_slots(placement: &Placement, cpus: &CpuSet) -> Vec<Vec<Claim>> {
    let (ranks, node) = (placement.ranks(), placement.node());
    // With smt=off a slot's mask lacks the siblings that it must still keep others from.
    let has_whole_cores = ranks.len() <= node.cores_of(placement.usable_cpus()).count();
    let cpus_of = |rank: &Rank| if has_whole_cores { node.cores_of(&rank.cpus).collect() } else { rank.cpus.clone() };
    let is_unbound = ranks.len() > 1 && ranks.iter().map(|rank| &rank.cpus).all_equal();
    let parts = if is_unbound { even_parts(cpus, ranks.len()) } else { ranks.iter().map(cpus_of).collect() };
    let users = ranks.iter().flat_map(|rank| &rank.gpus).counts();
    let of_gpu = |gpu: &GpuIndex| Claim { resource: FIRST_GPU + gpu.0 as u32, is_shared: users[gpu] > 1 };
    let claims =
        |(rank, cpus): (&Rank, CpuSet)| cpus.iter().map(Claim::of_cpu).chain(rank.gpus.iter().map(of_gpu)).collect();
    ranks.iter().zip(parts).map(claims).collect()
}

pub fn run(request: &Request) -> Result<i32> {
    let (placement, count) = (exec::decide(request, || true)?, request.ranks.unwrap_or(1));
    let usable = placement.as_ref().map_or_else(Request::own_cpus, |placement| placement.usable_cpus().clone());
    let (depth, cpus) = depth_and_cpus(usable)?;
    let slots = match &placement {
        Some(_) if depth > 0 && count > cpus.len() => {
            let (has, advice) = (cpus.len(), "ask for fewer slots here or in the outer farm");
            let unit = if has == 1 { "CPU" } else { "CPUs" };
            return Err(format!(
                "--slots {count} cannot divide the slot that it runs in, which has {has} {unit}; {advice}"
            )
            .into());
        }
        Some(placement) => placed_slots(placement, &cpus),
        None => even_parts(&cpus, count).iter().map(|part| part.iter().map(Claim::of_cpu).collect()).collect(),
    };
    let slot = Farm { depth, slots }.take_slot()?;
    exec::become_command(request, placement.as_deref().map(|placement| (placement, slot)))
}
