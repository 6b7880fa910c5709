//! A node's plan together with what it was made from: showing it, and carrying it out.

use std::cell::OnceCell;
use std::fmt;
use std::io::ErrorKind;

use super::wishes::Resolved;
use super::{Stakes, Task};
use crate::env::{self, Variable};
use crate::error::{Error, Result};
use crate::ids::{CpuSet, NumaSet};
use crate::job::outer::{self, Outer};
use crate::job::slurm::{self, MemBind};
use crate::job::{Command, Identity, Job, Kokkos, Offer};
use crate::node::{GpuIndex, Node};
use crate::options::{Mem, Options, Pin, Visible};
use crate::plan::{self, Plan};
use crate::sys::{self, Policy};
use crate::wording::{count, joined};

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
    mem_bind: Option<MemBind>,
    is_plain_openmp: OnceCell<bool>,
}

/// What one rank gets. It prints as the line that `verbose` shows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rank {
    /// Its number on this node.
    pub local_rank: usize,
    /// Its affinity mask.
    pub cpus: CpuSet,
    /// How many threads it is told to run.
    pub threads: usize,
    /// A value of the option `mem`.
    pub memory_policy: &'static str,
    /// The nodes that the policy is over.
    pub memory_nodes: NumaSet,
    /// Its GPUs.
    pub gpus: Vec<GpuIndex>,
    /// Its entries of the visible-device list that match no discovered GPU.
    pub unmatched_gpus: Vec<String>,
    /// The names of its network adapters.
    pub nics: Vec<String>,
}

impl Rank {
    /// Its GPUs, matched or not, with commas between them.
    pub fn gpu_list(&self) -> String {
        joined(self.gpus.iter().map(GpuIndex::to_string).chain(self.unmatched_gpus.iter().cloned()), ",")
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "rank {}: cpus {}, threads {}, memory {} {}",
            self.local_rank, self.cpus, self.threads, self.memory_policy, self.memory_nodes
        )?;
        for (label, list) in [("gpus", self.gpu_list()), ("nics", self.nics.join(","))] {
            if !list.is_empty() {
                write!(f, ", {label} {list}")?;
            }
        }
        Ok(())
    }
}

/// What only one of a node's tasks should say.
#[derive(Clone, Copy)]
pub(super) enum Topic {
    Notes,
    Failure,
    Memory,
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
    pub fn node(&self) -> &Node {
        &self.node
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
        (0..self.identity.size).filter_map(|rank| self.rank(rank)).collect()
    }

    fn rank(&self, rank: usize) -> Option<Rank> {
        let task = self.task(rank)?;
        Some(Rank {
            local_rank: rank,
            cpus: task.share.cpus.clone(),
            threads: task.share.threads,
            memory_policy: task.policy(),
            memory_nodes: task.share.memory.clone(),
            gpus: task.gpus().filter_map(|entry| entry.gpu).collect(),
            unmatched_gpus: task.gpus().filter(|entry| entry.gpu.is_none()).map(|entry| entry.word.clone()).collect(),
            nics: task.nics().map(|nic| nic.name.clone()).collect(),
        })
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

    /// Binds the calling process as `rank`, and returns the variables to change before it runs the command. Rank 0 logs
    /// what concerns the whole node. If the kernel refuses, there are none, unless `strict` makes that an error.
    pub fn enter(&self, rank: usize) -> Result<Vec<Variable>> {
        self.carry_out(rank, |_| rank == 0)
    }

    /// `speaks` says whether this task is the one to mention a topic.
    pub(super) fn carry_out(&self, rank: usize, speaks: impl Fn(Topic) -> bool) -> Result<Vec<Variable>> {
        let note = |topic: Topic, notes: &[&str]| {
            if !notes.is_empty() && !self.options.quiet && speaks(topic) {
                notes.iter().for_each(|note| log::warn!("{note}"));
            }
        };
        let attempt = || {
            let (task, mut variables) =
                (self.task(rank).ok_or_else(|| Error::Panic(format!("no rank {rank}")))?, self.variables(rank));
            // A task that was placed before has heard all this.
            if !self.identity.placed {
                note(Topic::Notes, &self.notes());
            }
            match if self.job.kept.is_some() { Ok(()) } else { sys::set_affinity(&task.share.cpus) } {
                Err(error)
                    if error.kind() == ErrorKind::Unsupported && !cfg!(target_os = "linux") && !self.stakes.strict =>
                {
                    note(Topic::Failure, &["this system cannot bind a process to CPUs, so only the variables are set"]);
                }
                result => result
                    .map_err(|source| Error::Refused { action: format!("bind to CPUs {}", task.share.cpus), source })?,
            }
            match self.set_memory_policy(task) {
                Err(error) if !self.stakes.strict => {
                    note(Topic::Memory, &[&format!("{error}; memory goes where it is first touched")])
                }
                result => result?,
            }
            if let Some(line) = self.rank(rank).filter(|_| self.options.verbose) {
                log::info!("{} {line}", nix::unistd::gethostname().unwrap_or_default().to_string_lossy());
            }
            // This differs from run to run, so it is no part of the plan.
            variables.push(Variable::new(outer::GROUP, Some(self.identity.group.as_ref()), "for `launch check`"));
            Ok(variables)
        };
        Error::catch(attempt).or_else(|error| {
            let error = self.stakes.weigh(error)?;
            if speaks(Topic::Failure) {
                error.log_unplaced();
            }
            Ok(Vec::new())
        })
    }

    fn set_memory_policy(&self, task: Task<'_>) -> Result<()> {
        let policy = match task.share.policy {
            _ if self.mem_bind.as_ref().is_some_and(|bind| !bind.local) => return Ok(()),
            Mem::Local => return Ok(()),
            Mem::Preferred | Mem::Hbm => Policy::Preferred,
            Mem::Bind => Policy::Bind,
            Mem::Interleave => Policy::Interleave,
        };
        let action = || format!("apply mem={} to NUMA nodes {}", task.policy(), task.share.memory);
        sys::set_memory_policy(policy, &task.share.memory).map_err(|source| Error::Refused { action: action(), source })
    }
}
