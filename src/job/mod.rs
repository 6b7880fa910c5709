//! What this job holds and who this process is.
#![forbid(unsafe_code)]

pub(crate) mod allocation;
mod command;
mod ctest;
mod environ;
mod gpus;
mod kokkos;
pub(crate) mod launcher;
pub(crate) mod outer;
pub(crate) mod slurm;
mod slurm_conf;
pub(crate) mod visible;

pub(crate) use command::Command;
pub use environ::Environ;
pub(crate) use gpus::{Offer, Position};
pub(crate) use kokkos::Kokkos;
pub use launcher::Identity;
pub use slurm_conf::SlurmConf;

use itertools::Itertools;

use crate::ids::{CpuSet, NumaSet};

/// What the planner must know about the job on this node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    /// How many ranks to plan for.
    pub(crate) ranks: usize,
    pub(crate) cpus: CpuSet,
    /// The NUMA nodes that the cpuset allows, where that is known.
    pub(crate) memory: Option<NumaSet>,
    /// Each rank's CPUs, where somebody else has chosen them.
    pub(crate) kept: Option<Vec<Kept>>,
    /// Each rank's NUMA nodes, where the user has chosen them with `--mem-bind`.
    pub(crate) homes: Option<Vec<NumaSet>>,
    pub(crate) cpus_per_task: Option<usize>,
    pub(crate) threads_per_core: Option<usize>,
    /// How many CPUs Slurm says that the step has here, which shows whether it counts cores or hardware threads.
    pub(crate) slurm_cpus: Option<usize>,
    /// The same for all ranks of this launch, and different for the next.
    pub(crate) seed: u64,
}

/// A mask that is not ours to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Kept {
    pub(crate) cpus: CpuSet,
    /// How many ranks have this same mask.
    pub(crate) sharers: usize,
}

impl Kept {
    pub(crate) fn all(masks: &[CpuSet]) -> Vec<Self> {
        let mut kept: Vec<Self> = masks.iter().map(|mask| Self { cpus: mask.clone(), sharers: 1 }).collect();
        for ranks in (0..masks.len()).into_group_map_by(|&rank| &masks[rank]).into_values() {
            ranks.iter().for_each(|&rank| kept[rank].sharers = ranks.len());
        }
        kept
    }
}
