//! What a job holds on a node and what is already fixed for it, as plain data that names no launcher.
#![forbid(unsafe_code)]

mod binding;
pub mod gpus;
mod kokkos;
pub mod record;
mod rendezvous;
mod task;

use std::ops::Range;

pub use binding::{Binding, CpuBinding, GpuBinding, Mask, MaskSource, MemoryBinding};
pub use gpus::{Entry, Gpus, KeptFor};
pub use kokkos::{Kokkos, pick};
pub use rendezvous::{Endpoint, LaunchId, NodePosition, Rendezvous};
pub use task::{
    Cause, CleanContainer, CountsNode, Inherited, Needs, OwnRendezvous, OwnThreads, Pinnable, Program, Task, Torchrun,
    World,
};

use crate::ids::{CpuSet, NumaSet};

/// A job is the same for all of a node's ranks, so that they arrive at the same decision.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    /// The launcher's name, for explanations only.
    pub launcher: Option<&'static str>,
    /// Whether the user asked for placement, rather than the site switching it on.
    pub asked: bool,
    /// How many ranks the node has.
    pub size: usize,
    /// Whether the ranks are the slots of a task farm, each of which is a job of its own to the program in it.
    pub is_farm: bool,
    /// Set where only one rank is to be planned.
    pub one_rank: Option<OneRank>,
    /// What each of [`Self::ranks`] asks for. Empty where they are all alike, and the options say the rest.
    pub demands: Vec<Demand>,
    /// The name of each demand's role.
    pub roles: Vec<Option<String>>,
    /// The CPUs to share out.
    pub cpus: CpuSet,
    /// The NUMA nodes that the cpuset allows, where that is known.
    pub memory: Option<NumaSet>,
    /// The time that a cgroup lets all of this node's ranks have, in thousandths of a CPU.
    pub cpu_quota: Option<usize>,
    pub booking: Option<Booking>,
    /// The most ranks that a node of this launch has, where the nodes differ and so may their shares.
    pub most_ranks: Option<usize>,
    pub gpus: Gpus,
    /// Set where ranks outside this job's plan have its GPUs too: how many have each, with this job counting as one.
    pub gpu_sharers: Option<usize>,
    pub cpus_per_task: Option<CpusPerTask>,
    pub threads_per_core: Option<usize>,
    /// How many threads the user has told OpenMP to run in each rank.
    pub openmp_threads: Option<usize>,
    /// The most threads that the user has told another library, or the program itself.
    pub other_threads: Option<usize>,
    pub binding: Binding,
    /// What the launcher gave each rank of its own accord. Only a job that did not ask has them.
    pub launchers_masks: Option<Vec<CpuSet>>,
    pub kokkos: Kokkos,
    /// Whether this launcher's programs use the GPU whose number is their local rank.
    pub indexes_gpus_by_rank: bool,
    /// A number that is the same for all ranks of this launch, and different for the next.
    pub seed: u64,
    /// What the launcher could not give us, each with what to change.
    pub notes: Vec<String>,
}

/// What one rank asks for. Where it gives no count, it shares equally in what the others leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    pub cores: Option<usize>,
    pub gpus: Option<usize>,
    /// How many of the rank's cores are kept free of compute threads.
    pub helpers: usize,
}

impl Demand {
    /// The rank's cores if ranks without a count get `share`. Beside its helpers it needs one to compute on.
    pub fn cores_at(&self, share: usize) -> usize {
        self.cores.unwrap_or(share.max(self.helpers + 1))
    }

    /// For a rank whose GPUs are already settled, and can only be hidden.
    pub fn with_settled_gpus(&self) -> Self {
        Self { gpus: self.gpus.filter(|&gpus| gpus == 0), ..*self }
    }
}

/// One rank of several, where the others are already placed or out of our hands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OneRank {
    pub rank: usize,
    /// What all the ranks hold between them, where that is known.
    pub allocation: Option<CpuSet>,
}

/// The count of CPUs that a scheduler has booked for a node's ranks, where their mask has more. Other jobs have that
/// mask too, so no CPU of it is known to be this job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Booking {
    pub cpus: usize,
    /// The scheduler's variable that says so.
    pub variable: &'static str,
}

/// `--cpus-per-task`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpusPerTask {
    pub cpus: usize,
    /// How many of those CPUs make a core.
    pub per_core: usize,
}

impl Job {
    /// The local ranks to plan for.
    pub fn ranks(&self) -> Range<usize> {
        self.one_rank.as_ref().map_or(0..self.size, |one_rank| one_rank.rank..one_rank.rank + 1)
    }

    /// This job for just one of its ranks, which is to have `mask`.
    pub fn for_one_rank(&self, one_rank: OneRank, mask: Mask, source: MaskSource) -> Self {
        let cpus = mask.cpus.clone();
        let binding = Binding {
            cpus: Some(CpuBinding { masks: vec![mask], source }),
            memory: self.binding.memory.as_ref().map(|memory| memory.of_rank(one_rank.rank)),
            ..Binding::default()
        };
        let demands = self.demands.get(one_rank.rank).map(Demand::with_settled_gpus).into_iter().collect();
        let roles = self.roles.get(one_rank.rank).cloned().into_iter().collect();
        Self { one_rank: Some(one_rank), demands, roles, cpus, binding, launchers_masks: None, ..self.clone() }
    }
}
