//! What is fixed for the ranks before we plan. The planner takes it as given, and fills in the rest to match.

use itertools::Itertools;

use super::Booking;
use crate::ids::{CpuSet, NumaSet};

/// Each list has an entry for each rank that is to be planned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub cpus: Option<CpuBinding>,
    pub memory: Option<MemoryBinding>,
    pub gpus: Option<GpuBinding>,
    /// The names of a lone rank's adapters.
    pub nics: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuBinding {
    pub masks: Vec<Mask>,
    pub source: MaskSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    pub cpus: CpuSet,
    /// How many ranks have this same mask.
    pub sharers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskSource {
    /// The launcher has applied the masks on account of `by`, and they are not ours to change. A user who asked for
    /// placement is told so in `note`.
    Launcher { by: &'static str, note: &'static str },
    /// An outer placement has applied the masks. New options may choose among their CPUs.
    OuterPlacement,
    /// The masks come from our own plan for the whole node, and are still to be applied.
    NodePlan,
    /// Each mask is all that the job may use, since only a count of those CPUs is its own.
    Booking(Booking),
}

/// The user's `--mem-bind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemoryBinding {
    /// No policy is to be set.
    None,
    /// The memory is to be that of the task's CPUs, wherever they end up.
    Local { prefer: bool },
    /// The launcher has bound each rank to these nodes, or left it unbound if there are none.
    Nodes { prefer: bool, nodes: Vec<NumaSet> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuBinding {
    /// Each rank has these words of the job's visible-device list.
    Listed(Vec<Vec<String>>),
    /// The launcher made the visible-device list for this rank alone, on account of what is named.
    PerTask(&'static str),
}

impl Mask {
    pub fn of_each(masks: &[CpuSet]) -> Vec<Self> {
        let sharers = masks.iter().counts();
        masks.iter().map(|cpus| Self { cpus: cpus.clone(), sharers: sharers[cpus] }).collect()
    }
}

impl Binding {
    pub fn memory_nodes(&self) -> Option<&[NumaSet]> {
        match &self.memory {
            Some(MemoryBinding::Nodes { nodes, .. }) => Some(nodes),
            _ => None,
        }
    }
}

impl MemoryBinding {
    pub(super) fn of_rank(&self, rank: usize) -> Self {
        match self {
            Self::Nodes { prefer, nodes } => Self::Nodes { prefer: *prefer, nodes: vec![nodes[rank].clone()] },
            other => other.clone(),
        }
    }
}
