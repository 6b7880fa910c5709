//! Which launcher started a process, and as which of how many ranks on its node.

use super::{LAUNCHERS, Launcher, Nesting, slurm, torchrun};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::ids::LIMIT;

/// A process's place among the ranks on its node.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its local rank.
    pub rank: usize,
    /// How many ranks there are here.
    pub size: usize,
    /// The same for these ranks, and different for any others that run on this node meanwhile.
    pub group: String,
    pub launcher: Option<&'static Launcher>,
    /// The process that started the ranks, where that matters and can be found.
    pub(super) launcher_pid: Option<i32>,
    /// Whether cpu-config has already placed this very rank.
    pub placed: bool,
    /// Whether it is rank 0 of several only because nothing says otherwise.
    pub(super) guessed: bool,
}

impl Identity {
    /// `source` is what gave the rank.
    pub fn new(rank: usize, size: usize, group: String, source: &str) -> Result<Self> {
        if !(1..=LIMIT as usize).contains(&size) {
            Err(Error::usage(format!("a node has from 1 to {LIMIT} ranks, not {size}")))
        } else if rank >= size {
            Err(Error::variable(source, format!("is {rank}, but the ranks on this node go from 0 to {}", size - 1)))
        } else {
            Ok(Self { rank, size, group, launcher: None, launcher_pid: None, placed: false, guessed: false })
        }
    }

    /// `rank` and `size` are the flags, which beat the launcher's variables.
    pub fn find(host: &Host, nesting: &Nesting, rank: Option<usize>, size: Option<usize>) -> Result<Self> {
        let environ = &nesting.inherited.users;
        let is_new = |launcher: &&Launcher| launcher.mark(environ).is_some_and(|mark| !nesting.has_seen(&mark));
        // Whatever its variables look like, srun has started a process whose launcher is slurmstepd.
        let is_real = |launcher: &&Launcher| {
            launcher.name == slurm::SRUN.name
                || !launcher.rank_variable(environ).is_some_and(|name| slurm::has_set(host, name))
        };
        let launcher = LAUNCHERS.into_iter().filter(is_new).find(is_real);
        let agrees = |own: &Self| rank.is_none_or(|rank| rank == own.rank) && size.is_none_or(|size| size == own.size);
        let placed_as = nesting.parent.as_ref().and_then(|parent| parent.identity.clone());
        if let Some(own) = placed_as.filter(|own| launcher.is_none() && agrees(own)) {
            return Ok(Self { placed: true, ..own });
        }

        let variable = match launcher {
            Some(launcher) => launcher.rank_variable(environ),
            None => torchrun::bare_rank_variable(environ),
        };
        let hidden_rank = launcher.and_then(|launcher| (launcher.hidden_rank)(environ));
        let (source, rank) = match (rank, variable) {
            (None, Some(variable)) => (variable, hidden_rank.or(environ.number(variable)?)),
            _ => ("--local-rank", rank),
        };
        let size = match (size, launcher) {
            (None, Some(launcher)) => (launcher.size)(environ)?,
            (None, None) if rank.is_none_or(|rank| rank == 0) && variable.is_none() => Some(1),
            _ => size,
        };
        let advice = "gives the local rank, but nothing says how many ranks this node has; pass --local-size N";
        let size = size.ok_or_else(|| Error::variable(source, advice))?;

        let named = launcher.and_then(|launcher| (launcher.group)(environ));
        let launcher_pid = variable.filter(|_| named.is_none()).and_then(|variable| host.ancestor_without(variable));
        let group = named.unwrap_or_else(|| format!("pid-{}", launcher_pid.unwrap_or(host.parent)));
        let guessed = rank.is_none() && size > 1;
        Ok(Self { launcher, launcher_pid, guessed, ..Self::new(rank.unwrap_or(0), size, group, source)? })
    }

    /// Another of the same ranks.
    pub fn as_rank(&self, rank: usize) -> Self {
        Self { rank, ..self.clone() }
    }

    pub(super) fn is_under(&self, launcher: &Launcher) -> bool {
        self.launcher.is_some_and(|own| own.name == launcher.name)
    }
}
