//! A decision, as the process that asked for it sees it.

use crate::assignment::Assignment;
use crate::decide::{Decision, Rank};
use crate::env::Variable;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::ids::CpuSet;
use crate::node::{Nic, Node};
use crate::options::View;

/// What every rank on a node gets.
#[derive(Debug)]
pub struct Placement {
    assignment: Assignment<'static>,
    policy: FailurePolicy,
}

impl Placement {
    pub(super) fn new(assignment: Assignment<'static>, policy: FailurePolicy) -> Self {
        Self { assignment, policy }
    }

    fn decision(&self) -> &Decision {
        &self.assignment.decision
    }

    pub fn node(&self) -> &Node {
        self.decision().node()
    }

    /// The node's adapters, if the request or an option has had them read.
    pub fn nics(&self) -> &[Nic] {
        &self.decision().options().nics
    }

    /// The rank of the process that asked.
    pub fn local_rank(&self) -> usize {
        self.assignment.identity.rank
    }

    /// Whether the user wants no notes.
    pub fn is_quiet(&self) -> bool {
        self.decision().options().quiet
    }

    /// Whether the ranks are to see the CPUs outside their masks as offline.
    pub fn has_view(&self) -> bool {
        self.decision().options().view == View::Share
    }

    /// How many CPUs a scheduler has booked for the ranks, if that is fewer than their mask has cores.
    pub fn booked_cpus(&self) -> Option<usize> {
        self.decision().job().booking.as_ref().map(|booking| booking.cpus)
    }

    /// The CPUs that were there to share out.
    pub fn usable_cpus(&self) -> &CpuSet {
        self.decision().allocation()
    }

    /// Every rank in order, or only this process's where the others are out of our hands.
    pub fn ranks(&self) -> Vec<Rank> {
        self.decision().job().ranks().filter_map(|rank| self.decision().rank(rank, &self.assignment.task)).collect()
    }

    /// A rank's GPUs as the inherited visible-device list names them.
    pub fn gpu_entries(&self, rank: usize) -> Vec<&str> {
        let entries = self.decision().share(rank).into_iter().flat_map(|share| self.decision().plan().gpus_of(share));
        entries.map(|entry| entry.word.as_str()).collect()
    }

    /// The compromises, each with what to change.
    pub fn notes(&self) -> Vec<String> {
        self.decision().notes(&self.assignment.task)
    }

    /// The names of the site's rules that matched.
    pub fn rules(&self) -> &[String] {
        &self.decision().options().rules
    }

    /// The changes to a rank's environment.
    pub fn variables(&self, rank: usize) -> Vec<Variable> {
        self.decision().variables(rank, &self.assignment.task)
    }

    /// Why the shares have their size, and who set each option.
    pub fn explain(&self) -> Vec<String> {
        self.decision().explain()
    }

    /// Why one rank has its GPUs, cores, memory and adapters, and which of the user's variables stay.
    pub fn explain_rank(&self, rank: usize) -> Vec<String> {
        self.decision().explain_rank(rank, &self.assignment.task)
    }

    /// Binds the calling process as `rank`, and returns the variables to change before it runs the command. Rank 0 logs
    /// what concerns the whole node. If the kernel refuses, there are none, unless `strict` makes that an error.
    pub fn enter(&self, rank: usize) -> Result<Vec<Variable>> {
        Error::catch(|| self.assignment.enter(rank, |_| rank == 0))
            .or_else(|error| self.policy.run_unplaced(error, || rank == 0).map(|()| Vec::new()))
    }
}
