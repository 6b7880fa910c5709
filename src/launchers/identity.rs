//! Which launcher started a process, and as which of how many ranks on its node.

use super::{LAUNCHERS, Launcher, Nesting, slurm, torchrun};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::ids::LIMIT;

/// A process's place among the ranks on its node.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The local rank.
    pub rank: usize,
    /// How many ranks there are here.
    pub size: usize,
    /// A name that is the same for these ranks, and different for any others that run on this node meanwhile.
    pub group: String,
    pub launcher: Option<&'static Launcher>,
    /// The process that started the ranks, where that matters and can be found.
    pub(super) launcher_pid: Option<i32>,
    /// A process that all these ranks know, and that has started no other ranks which run meanwhile.
    pub common_pid: Option<u32>,
    /// Whether cpu-config has already placed this very rank.
    pub placed: bool,
    /// Whether the process is rank 0 of several only because nothing says otherwise.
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
            Ok(Self {
                rank,
                size,
                group,
                launcher: None,
                launcher_pid: None,
                common_pid: None,
                placed: false,
                guessed: false,
            })
        }
    }

    /// `rank` and `size` are the flags, which beat the launcher's variables.
    pub fn find(host: &Host, nesting: &Nesting, rank: Option<usize>, size: Option<usize>) -> Result<Self> {
        let environ = &nesting.inherited.users;
        let is_new = |launcher: &&Launcher| launcher.mark(environ).is_some_and(|mark| !nesting.has_seen(&mark));
        // If slurmstepd has set a launcher's variable, srun has started the process, and that launcher has not.
        let is_real = |launcher: &&Launcher| {
            launcher.name == slurm::SRUN.name || !launcher.sign(environ).is_some_and(|name| slurm::has_set(host, name))
        };
        let launcher = LAUNCHERS.into_iter().filter(is_new).find(is_real);
        let agrees = |own: &Self| rank.is_none_or(|rank| rank == own.rank) && size.is_none_or(|size| size == own.size);
        let placed_as = nesting.parent.as_ref().and_then(|parent| parent.identity.clone());
        if let Some(own) = placed_as.filter(|own| launcher.is_none() && agrees(own)) {
            let common_pid = own.group.strip_prefix("pid-").and_then(|pid| pid.parse().ok());
            return Ok(Self {
                placed: true,
                common_pid: if own.size == 1 { Some(host.pid) } else { common_pid },
                ..own
            });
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
        let sign = launcher.map_or(variable, |launcher| launcher.sign(environ));
        let launcher_pid = if named.is_none() { sign.and_then(|sign| host.ancestor_without(sign)) } else { None };
        // Ranks that a script starts by hand may or may not have one parent.
        let by_launcher = launcher.and(launcher_pid).map(|pid| pid as u32);
        let common_pid = if size == 1 { Some(host.pid) } else { by_launcher };
        let group = named.unwrap_or_else(|| format!("pid-{}", launcher_pid.unwrap_or(host.parent)));
        let guessed = rank.is_none() && size > 1;
        Ok(Self { launcher, launcher_pid, common_pid, guessed, ..Self::new(rank.unwrap_or(0), size, group, source)? })
    }

    /// Another of the same ranks.
    pub fn as_rank(&self, rank: usize) -> Self {
        Self { rank, ..self.clone() }
    }

    pub(super) fn is_under(&self, launcher: &Launcher) -> bool {
        self.launcher.is_some_and(|own| own.name == launcher.name)
    }
}
