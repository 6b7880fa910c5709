//! Carrying a step's plan out in each task, where Slurm's last word on masks and GPUs is finally known.

use std::cmp::Reverse;

use super::enter::Topic;
use super::step::UNBOUND;
use super::{Decision, Placement};
use crate::discover;
use crate::env::Variable;
use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::job::outer::Outer;
use crate::job::visible::Entry;
use crate::job::{Environ, Kept, Position, slurm};
use crate::options::Visible;
use crate::sys::{self, Claims};

/// The flags for topics come before those for seats.
const TOPICS: usize = 3;
/// What a container's image may have written over the job's variables by the time that we run.
const IMAGE_DEFAULTS: [&str; 3] = ["OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND"];

/// What could not be settled before the tasks existed.
#[derive(Debug, Default)]
pub(super) struct Doubts {
    /// The user gave `--cpu-bind`.
    pub(super) users_binding: bool,
    /// Set where the CPUs come from Slurm's core numbers rather than from a cpuset: whether their count agrees with
    /// Slurm's, or `None` if the hardware has no such cores.
    pub(super) cores: Option<Option<bool>>,
}

/// A step's decision, ready to be inherited by its tasks.
pub struct PreparedStep {
    decision: Result<Decision>,
    doubts: Doubts,
    claims: Option<Claims>,
}

impl PreparedStep {
    pub(super) fn new(decision: Result<Decision>, doubts: Doubts, tasks: usize) -> Self {
        let claims = if matches!(decision, Ok(Decision::Off)) { None } else { Claims::new(TOPICS + tasks).ok() };
        Self { decision, doubts, claims }
    }

    /// Binds the calling process as local task `rank`, and returns the variables to change; `None` if the task must
    /// fail. What concerns the whole node is logged by one task only.
    pub fn enter(self, rank: usize, environ: &Environ) -> Option<Vec<Variable>> {
        let Self { decision, doubts, claims } = self;
        let claim = |flag: usize, otherwise: bool| claims.as_ref().map_or(otherwise, |claims| claims.claim(flag));
        let speaks = |topic: Topic| claim(topic as usize, rank == 0);
        let unplaced = |error: Error| {
            if speaks(Topic::Failure) {
                error.log_unplaced();
            }
            Vec::new()
        };
        let variables = decision.and_then(|decision| match decision {
            Decision::Off => Ok(Vec::new()),
            Decision::Unplaced(error) => Ok(unplaced(error)),
            Decision::Place(placement) => {
                // The exec that follows frees it, without first copying every page that it is on.
                let placement = Box::leak(placement);
                match Error::catch(|| {
                    settle(placement, &doubts, rank, environ, |seat| claim(TOPICS + seat, seat == rank))
                }) {
                    Ok(()) => placement.carry_out(rank, speaks),
                    Err(error) => placement.stakes.weigh(error).map(unplaced),
                }
            }
        });
        let mut variables = variables
            .inspect_err(|error| {
                if speaks(Topic::Failure) {
                    log::error!("{error}")
                }
            })
            .ok()?;
        variables.extend(environ.raw(UNBOUND).map(|_| Variable::new(UNBOUND, None, "")));
        Some(variables)
    }
}

/// Brings the placement up to date. It is planned again only where Slurm turns out to have done otherwise than assumed,
/// and then from facts that every task sees alike.
fn settle(
    placement: &mut Placement,
    doubts: &Doubts,
    rank: usize,
    environ: &Environ,
    take_seat: impl Fn(usize) -> bool,
) -> Result<()> {
    #[cfg(feature = "test-panics")]
    environ.panic_on_request("task_init");
    placement.identity.rank = rank;
    let binding = slurm::gpu_binding(environ);
    let mut stale = settle_cpus(placement, doubts, rank, environ)?;
    if let Some(dealt) = binding.as_ref().and_then(|binding| slurm::mapped_gpus(binding, placement.job.ranks)) {
        let position =
            |word: &String| placement.offer.entries.iter().position(|entry| entry.word == *word).map(Position);
        placement.offer.dealt = dealt.iter().map(|words| words.iter().map(position).collect()).collect();
        stale = true;
    }
    let access_changed = discover::probe_gpus(&mut placement.node);
    // A container that has no device files at all tells us nothing.
    if binding.is_none() && access_changed && placement.node.gpus.iter().any(|gpu| gpu.accessible) {
        stale |= placement.offer_gpus()?;
    }

    let mut outer = Outer::read(environ).afresh();
    for name in IMAGE_DEFAULTS.into_iter().filter(|name| !placement.outer.users.has(name)) {
        outer.take_back(name);
    }
    placement.outer = outer;
    if stale {
        placement.make_plan()?;
    }
    if binding.is_some() {
        follow_gpu(placement, rank, take_seat)?;
    }
    Ok(())
}

/// Says whether the job's CPUs changed.
fn settle_cpus(placement: &mut Placement, doubts: &Doubts, rank: usize, environ: &Environ) -> Result<bool> {
    let (job, online) = (&mut placement.job, &placement.node.cpus);
    if !doubts.users_binding && doubts.cores.is_none() {
        return Ok(false);
    }
    let masks = slurm::masks(environ, job.ranks)
        .map(|masks| masks.iter().map(|mask| mask.intersection(online)).collect::<Vec<_>>());
    let masks = masks.filter(|masks| masks.iter().all(|mask| !mask.is_empty()));
    if doubts.users_binding {
        let own = sys::own_affinity()?;
        let (own, everyones) = (own.intersection(online), job.cpus.is_subset(&own));
        // Without Slurm's list, the others are as unbound as this task or else have masks of their own.
        let unlisted = || vec![Kept { cpus: own.clone(), sharers: if everyones { job.ranks } else { 1 } }; job.ranks];
        let mut kept = masks.map_or_else(unlisted, |masks| Kept::all(&masks));
        kept[rank].cpus = own;
        job.kept = Some(kept);
        return Ok(true);
    }
    // Slurm's core numbers mean something else where slurm.conf differs from the hardware. Its own masks show that.
    match (masks.map(|masks| masks.iter().collect::<CpuSet>()), doubts.cores.flatten()) {
        (Some(union), Some(true)) if union.is_subset(&job.cpus) => Ok(false),
        (Some(union), _) => Ok(std::mem::replace(&mut job.cpus, union) != job.cpus),
        (None, Some(_)) => Ok(false),
        (None, None) => {
            Err(Error::Site("slurm.conf gives this node cores that it does not have; run `launch doctor`".into()))
        }
    }
}

/// Slurm has chosen this task's GPUs, so it takes the cores that were planned for them. Tasks that share a GPU race for
/// its seats, and each gets one.
fn follow_gpu(placement: &mut Placement, rank: usize, take_seat: impl Fn(usize) -> bool) -> Result<()> {
    let planned = placement.offer.clone();
    placement.keeps_gpus = true;
    placement.offer_gpus()?;
    let own = &placement.offer.entries;
    let is_own = |entry: &Entry| {
        own.iter().any(|other| if other.gpu.is_some() { other.gpu == entry.gpu } else { other.word == entry.word })
    };
    let shares = &placement.plan.shares;
    let mut seats: Vec<usize> = (0..shares.len()).collect();
    seats.sort_by_key(|&seat| {
        (Reverse(shares[seat].gpus.iter().filter(|gpu| is_own(&planned.entries[gpu.0])).count()), seat != rank)
    });
    let is_settled = placement.job.kept.is_some() || placement.job.homes.is_some() || planned.dealt.is_some();
    let seat = if is_settled { rank } else { seats.into_iter().find(|&seat| take_seat(seat)).unwrap_or(rank) };

    let mut share = shares[seat].clone();
    share.gpus = (0..own.len()).map(Position).collect();
    placement.plan.shares = vec![share];
    placement.job.kept = placement.job.kept.take().map(|mut masks| vec![masks.swap_remove(rank)]);
    (placement.alone, placement.visible) = (true, Visible::Keep);
    Ok(())
}
