//! A node's plan together with what it was made from.

use std::cell::OnceCell;

use super::wishes::Resolved;
use super::{Rank, Stakes, Task};
use crate::env::{self, Variable};
use crate::error::Result;
use crate::ids::CpuSet;
use crate::job::outer::Outer;
use crate::job::slurm::{self, MemBind};
use crate::job::{Command, Identity, Job, Kokkos, Offer};
use crate::node::Node;
use crate::options::{Mem, Options, Pin, Visible};
use crate::plan::{self, Plan};
use crate::wording::count;

/// What every rank on a node gets.
#[derive(Debug)]
pub struct Placement {
    pub(super) node: Node,
    pub(super) job: Job,
    pub(super) offer: Offer,
    pub(super) options: Options,
    pub(super) outer: Outer,
    pub(super) identity: Identity,
    pub(super) command: Command,
    pub(super) kokkos: Kokkos,
    pub(super) stakes: Stakes,
    /// Whether the plan holds only this process's rank, because the others' are out of our hands.
    pub(super) alone: bool,
    /// Whether the GPUs on show are somebody else's choice.
    pub(super) keeps_gpus: bool,
    /// Notes on the job, as opposed to those on the node or the plan.
    pub(super) job_notes: Vec<String>,
    pub(super) plan: Plan,
    pub(super) visible: Visible,
    preset: Option<String>,
    rules: Vec<String>,
    pub(super) mem_bind: Option<MemBind>,
    is_plain_openmp: OnceCell<bool>,
    pub(super) public_node: OnceCell<crate::Node>,
}

/// What a front end gathers before anything is planned.
pub(super) struct Inputs {
    pub(super) node: Node,
    pub(super) job: Job,
    pub(super) resolved: Resolved,
    pub(super) outer: Outer,
    pub(super) identity: Identity,
    pub(super) command: Command,
    pub(super) kokkos: Kokkos,
    pub(super) stakes: Stakes,
}

impl Placement {
    /// It has no shares until [`Self::offer_gpus`] and [`Self::make_plan`] have run.
    pub(super) fn new(Inputs { node, mut job, resolved, outer, identity, command, kokkos, stakes }: Inputs) -> Self {
        let Resolved { mut options, preset, rules, .. } = resolved;
        // Slurm has bound the memory to the CPUs that it chose, so --mem-bind=local must follow the task to ours.
        let mem_bind = slurm::mem_bind(&outer.users, &node, identity.size).filter(|_| identity.is_under("slurm"));
        if let Some(bind) = &mem_bind {
            let policy = if bind.prefer { Mem::Preferred } else { Mem::Bind };
            options.mem = if bind.local || bind.nodes.is_some() { policy } else { Mem::Local };
            job.homes = bind
                .nodes
                .clone()
                .map(|homes| if job.ranks == identity.size { homes } else { vec![homes[identity.rank].clone()] });
        }
        Self {
            alone: job.ranks != identity.size || identity.placed,
            keeps_gpus: false,
            offer: Offer::default(),
            job_notes: Vec::new(),
            plan: Plan::default(),
            visible: Visible::Keep,
            is_plain_openmp: OnceCell::new(),
            public_node: OnceCell::new(),
            node,
            job,
            options,
            outer,
            identity,
            command,
            kokkos,
            stakes,
            preset,
            rules,
            mem_bind,
        }
    }

    /// Works out which GPUs there are to deal, and says whether that has changed.
    pub(super) fn offer_gpus(&mut self) -> Result<bool> {
        let offer = if self.keeps_gpus {
            Offer::visible(&self.node, &self.outer)
        } else {
            let kokkos = Some(&self.kokkos).filter(|_| !self.alone);
            Offer::new(&self.node, &self.job, &self.outer, &self.options, kokkos)
                .map_err(|error| self.options.blame(error))?
        };
        let before = std::mem::replace(&mut self.offer, offer);
        Ok(before.entries != self.offer.entries || before.dealt != self.offer.dealt)
    }

    pub(super) fn make_plan(&mut self) -> Result<()> {
        let (options, environ) = (&self.options, &self.outer.users);
        self.plan = plan::plan(&self.node, &self.job, &self.offer, options).map_err(|error| options.blame(error))?;
        if let Some(threads) = env::users_threads(environ, options) {
            self.plan.shares.iter_mut().for_each(|share| share.threads = threads);
        }
        if let Some(share) = self.plan.shares.iter().find(|share| share.threads > share.cpus.len()) {
            let source = if options.is_users("threads") || !environ.has("OMP_NUM_THREADS") {
                "threads="
            } else {
                "OMP_NUM_THREADS"
            };
            let (threads, cpus) = (share.threads, count(share.cpus.len(), "CPU"));
            self.plan
                .notes
                .push(format!("{source} asks for {threads} threads, but a rank has {cpus}; lower it or leave it out"));
        }

        let is_mps_client =
            ["CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"].iter().any(|name| environ.has(name));
        let usual = if self.identity.is_under("torchrun") { Visible::ByRank } else { Visible::Own };
        let wanted = match options.visible.unwrap_or(if is_mps_client { Visible::Keep } else { usual }) {
            _ if self.keeps_gpus || self.kokkos.has_device_argument() => Visible::Keep,
            Visible::ByRank if self.alone => Visible::Keep,
            wanted => wanted,
        };
        let (visible, note) = env::visibility(wanted, &self.offer, &self.plan.shares);
        self.visible = visible;
        self.plan.notes.extend(note);
        Ok(())
    }

    pub(super) fn task(&self, rank: usize) -> Option<Task<'_>> {
        let place = if self.alone { (rank == self.identity.rank).then_some(0)? } else { rank };
        let share = self.plan.shares.get(place)?;
        let kept = self.job.kept.as_ref().and_then(|masks| masks.get(place));
        Some(Task {
            rank,
            share,
            shares: &self.plan.shares,
            allocation: &self.plan.usable,
            node: &self.node,
            offer: &self.offer,
            options: &self.options,
            preset: self.preset.as_deref(),
            visible: self.visible,
            outer: &self.outer,
            identity: &self.identity,
            command: &self.command,
            kokkos: &self.kokkos,
            was_asked: self.stakes.asked,
            is_plain_openmp: false,
            shares_its_cores: kept.is_some_and(|mask| mask.sharers > 1),
        })
    }

    /// The node, as far as it was read.
    pub fn node(&self) -> &crate::Node {
        self.public_node.get_or_init(|| crate::Node::as_placed(&self.node, &self.options.nics))
    }

    /// The rank of the process that asked.
    pub fn local_rank(&self) -> usize {
        self.identity.rank
    }

    /// Whether the user wants no notes.
    pub fn is_quiet(&self) -> bool {
        self.options.quiet
    }

    /// The CPUs that were there to share out.
    pub fn usable_cpus(&self) -> &CpuSet {
        &self.plan.usable
    }

    /// Every rank in order, or only this process's where the others are out of our hands.
    pub fn ranks(&self) -> Vec<Rank> {
        (0..self.identity.size).filter_map(|rank| self.task(rank)).map(Rank::of).collect()
    }

    /// A rank's GPUs as the inherited visible-device list names them.
    pub fn gpu_entries(&self, rank: usize) -> Vec<&str> {
        self.task(rank).into_iter().flat_map(Task::gpus).map(|entry| entry.word.as_str()).collect()
    }

    /// The compromises, each with what to change.
    pub fn notes(&self) -> Vec<&str> {
        [&self.node.notes, &self.job_notes, &self.offer.notes, &self.plan.notes]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect()
    }

    /// The names of the site's rules that matched.
    pub fn rules(&self) -> &[String] {
        &self.rules
    }

    /// The changes to a rank's environment.
    pub fn variables(&self, rank: usize) -> Vec<Variable> {
        let environ = &self.outer.users;
        let look = || self.options.pin == Pin::Auto && env::may_pin(environ) && self.command.is_plain_openmp(environ);
        let is_plain_openmp = *self.is_plain_openmp.get_or_init(look);
        self.task(rank).map(|task| env::variables(Task { is_plain_openmp, ..task })).unwrap_or_default()
    }
}
