//! One rank's part of a decision, as seen by the process that becomes it.

use itertools::Itertools;

use crate::ids::CpuSet;
use crate::job::record::FACTS;
use crate::job::{Entry, Job, Task, World};
use crate::node::Node;
use crate::options::{NicVariable, Options, Visible};
use crate::plan::{Plan, Share};

#[derive(Clone, Copy)]
pub struct RankView<'a> {
    pub rank: usize,
    pub share: &'a Share,
    pub allocation: &'a CpuSet,
    pub node: &'a Node,
    pub job: &'a Job,
    pub options: &'a Options,
    pub plan: &'a Plan,
    /// How many ranks use each of the plan's GPUs.
    pub sharers: &'a [usize],
    pub visible: Visible,
    pub task: &'a Task,
}

impl<'a> RankView<'a> {
    pub fn gpus(self) -> impl Iterator<Item = &'a Entry> {
        self.plan.gpus_of(self.share)
    }

    /// The local rank and size that the rank's program is told.
    pub(super) fn local_position(self) -> (usize, usize) {
        if self.job.is_farm { (0, 1) } else { (self.rank, self.job.size) }
    }

    /// Where the rank stands among the ranks of all nodes, as its program is told.
    pub(super) fn world(self) -> Option<World> {
        if self.job.is_farm { Some(World { first_rank: 0, size: Some(1) }) } else { self.task.world }
    }

    /// The rank's place among the ranks that were planned.
    fn index(self) -> usize {
        self.rank - self.job.ranks().start
    }

    pub fn role(self) -> Option<&'a str> {
        self.job.roles.get(self.index()).map_or(self.task.outer_role.as_deref(), Option::as_deref)
    }

    /// Whether the rank was asked to see no GPU.
    pub fn hides_gpus(self) -> bool {
        self.job.demands.get(self.index()).is_some_and(|demand| demand.gpus == Some(0))
    }

    /// False where programs are to be left to their own choice of GPU.
    pub(super) fn steers_gpus(self) -> bool {
        self.job.asked || self.visible != Visible::Keep
    }

    /// Whether a mask that we did not choose is also another rank's, or another job's.
    pub(super) fn shares_its_cores(self) -> bool {
        self.job.booking.is_some()
            || self.job.binding.cpus.as_ref().is_some_and(|binding| binding.masks[self.index()].sharers > 1)
    }

    /// Each of the [`FACTS`] with its value, in a rank that runs so many threads.
    pub(super) fn facts(self, threads: usize) -> impl Iterator<Item = (&'static str, String)> {
        // Adapters are read only on request, and a plan must show what a run would set.
        let nics = if self.options.nic == NicVariable::None { &[] } else { &self.share.nics[..] };
        let (rank, size) = self.local_position();
        let values: [String; FACTS.len()] = [
            rank.to_string(),
            size.to_string(),
            self.share.cpus.to_string(),
            self.share.cores.to_string(),
            threads.to_string(),
            self.share.memory.to_string(),
            self.gpus().filter_map(|entry| entry.gpu).join(","),
            nics.iter().map(|nic| &nic.name).join(","),
            self.role().unwrap_or_default().to_owned(),
            self.share.helper_cpus.to_string(),
        ];
        FACTS.into_iter().zip(values)
    }
}
