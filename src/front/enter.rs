//! Carrying a placement out in the process that is about to become a rank.

use std::io::ErrorKind;

use super::{Placement, Rank, Task};
use crate::env::Variable;
use crate::error::{Error, Result};
use crate::job::outer;
use crate::options::Mem;
use crate::sys::{self, Policy};

/// What only one of a node's tasks should say.
#[derive(Clone, Copy)]
pub(super) enum Topic {
    Notes,
    Failure,
    Memory,
}

impl Placement {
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
            if self.options.verbose {
                let line = Rank::of(task);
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
