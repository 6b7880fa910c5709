//! A decision, as the process that asked for it sees it.

use crate::assignment::Assignment;
use crate::decide::{Decision, Rank};
use crate::env::Variable;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::ids::CpuSet;
use crate::mps;
use crate::node::Node;

/// What every rank on a node gets.
#[derive(Debug)]
pub struct Placement {
    pub(super) assignment: Assignment<'static>,
    pub(super) policy: FailurePolicy,
}

impl Placement {
    pub fn decision(&self) -> &Decision {
        &self.assignment.decision
    }

    pub fn node(&self) -> &Node {
        self.decision().node()
    }

    /// The rank of the process that asked.
    pub fn local_rank(&self) -> usize {
        self.assignment.identity.rank
    }

    /// The CPUs that were there to share out.
    pub fn usable_cpus(&self) -> &CpuSet {
        self.decision().allocation()
    }

    /// Every rank in order, or only this process's where the others are out of our hands.
    pub fn ranks(&self) -> Vec<Rank> {
        self.decision().job().ranks().filter_map(|rank| self.decision().rank(rank, &self.assignment.task)).collect()
    }

    /// The compromises, each with what to change.
    pub fn notes(&self) -> Vec<String> {
        self.decision().notes(&self.assignment.task)
    }

    /// The changes to a rank's environment.
    pub fn variables(&self, rank: usize) -> Vec<Variable> {
        self.decision().variables(rank, &self.assignment.task)
    }

    /// Why one rank has its GPUs, cores, memory and adapters, and which of the user's variables stay.
    pub fn explain_rank(&self, rank: usize) -> Vec<String> {
        self.decision().explain_rank(rank, &self.assignment.task)
    }

    /// Whether [`Self::enter`] would start or join an MPS daemon for a rank.
    pub fn needs_mps_daemon(&self, rank: usize) -> bool {
        self.decision().needs_mps_daemon(rank, &self.assignment.task)
    }

    /// For the process that has started the ranks, to call once all of them have ended.
    pub fn wait_for_mps_daemons(&self) {
        mps::wait_for_daemons(self.decision(), &self.assignment.identity, &self.assignment.task.inherited.users);
    }

    /// Binds the calling process as `rank`, and returns the variables to change before it runs the command. Rank 0 logs
    /// what concerns the whole node. If the kernel refuses, there are none, unless `strict` makes that an error.
    pub fn enter(&self, rank: usize) -> Result<Vec<Variable>> {
        Error::catch(|| self.assignment.enter(rank, |_| rank == 0))
            .or_else(|error| self.policy.run_unplaced(error, || rank == 0).map(|()| Vec::new()))
    }
}
