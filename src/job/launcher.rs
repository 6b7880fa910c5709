//! Which launcher started this process, and as which of how many ranks on this node.

use super::outer::Outer;
use super::{Environ, allocation, slurm};
use crate::error::{Error, Result};
use crate::ids::LIMIT;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Launcher {
    pub(crate) name: &'static str,
    /// The variables that may hold the local rank and the local size.
    ranks: &'static [&'static str],
    sizes: &'static [&'static str],
    /// Whether it may have bound each rank to a part of the allocation, keeping the whole for its own process.
    pub(crate) binds: bool,
}

const fn launcher(
    name: &'static str,
    ranks: &'static [&'static str],
    sizes: &'static [&'static str],
    binds: bool,
) -> Launcher {
    Launcher { name, ranks, sizes, binds }
}

const TORCH_RANK: &str = "LOCAL_RANK";

/// Innermost first: `SLURM_LOCALID=0` passes unchanged through mpirun, and mpirun's variables through torchrun.
const LAUNCHERS: &[Launcher] = &[
    launcher("torchrun", &[TORCH_RANK], &["LOCAL_WORLD_SIZE"], false),
    launcher("openmpi", &["OMPI_COMM_WORLD_LOCAL_RANK"], &["OMPI_COMM_WORLD_LOCAL_SIZE"], true),
    launcher(
        "mvapich",
        &["MV2_COMM_WORLD_LOCAL_RANK", "MVP_COMM_WORLD_LOCAL_RANK"],
        &["MV2_COMM_WORLD_LOCAL_SIZE", "MVP_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"],
        true,
    ),
    launcher("hydra", &["MPI_LOCALRANKID"], &["MPI_LOCALNRANKS"], true),
    launcher("pals", &["PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"], &["PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"], true),
    launcher("jsrun", &["JSM_NAMESPACE_LOCAL_RANK"], &["JSM_NAMESPACE_LOCAL_SIZE"], true),
    launcher("flux", &["FLUX_TASK_LOCAL_ID"], &[], true),
    launcher("slurm", &["SLURM_LOCALID"], &[], false),
];

impl Launcher {
    /// The variable that holds the local rank, if this launcher is behind `environ`.
    pub(crate) fn rank_variable(&self, environ: &Environ) -> Option<&'static str> {
        let started = match self.name {
            "slurm" => slurm::in_step(environ),
            // Job scripts export a LOCAL_RANK of their own for PyTorch.
            "torchrun" => environ.has("LOCAL_WORLD_SIZE") || environ.has("TORCHELASTIC_RUN_ID"),
            _ => true,
        };
        self.ranks.iter().copied().find(|name| started && environ.has(name))
    }

    fn size(&self, environ: &Environ) -> Result<Option<usize>> {
        if self.name == "slurm" {
            return slurm::local_tasks(environ);
        }
        self.sizes.iter().find(|name| environ.has(name)).map_or(Ok(None), |name| environ.number(name))
    }

    /// Changes when this launcher starts something anew.
    fn mark(&self, environ: &Environ) -> Option<String> {
        let rank = environ.get(self.rank_variable(environ)?)?;
        Some(format!("{}={rank}/{}", self.name, self.size(environ).ok().flatten().unwrap_or(0)))
    }
}

/// A word for each launcher that is behind `environ`.
pub(crate) fn marks(environ: &Environ) -> impl Iterator<Item = String> {
    LAUNCHERS.iter().filter_map(|launcher| launcher.mark(environ))
}

/// A process's place among the ranks on its node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identity {
    /// Its local rank.
    pub rank: usize,
    /// How many ranks there are here.
    pub size: usize,
    /// The same for these ranks, and different for any others that run on this node meanwhile.
    pub group: String,
    pub(crate) launcher: Option<&'static Launcher>,
    /// The process that started the ranks, where that matters and can be found.
    pub(crate) launcher_pid: Option<i32>,
    /// Whether cpu-config has already placed this very rank.
    pub(crate) placed: bool,
    /// Whether it is rank 0 of several only because nothing says otherwise.
    pub(crate) guessed: bool,
}

impl Identity {
    pub(crate) fn new(rank: usize, size: usize, group: String) -> Self {
        Self { rank, size, group, launcher: None, launcher_pid: None, placed: false, guessed: false }
    }

    /// Rank 0 of a step, for the plugin, which hears from Slurm itself.
    pub(crate) fn in_slurm(size: usize, group: String) -> Result<Self> {
        Self { launcher: LAUNCHERS.last(), ..Self::new(0, size, group) }.checked("SLURM_LOCALID")
    }

    /// `rank` and `size` are the flags, which beat the launcher's variables.
    pub(crate) fn find(environ: &Environ, outer: &Outer, rank: Option<usize>, size: Option<usize>) -> Result<Self> {
        let is_new = |launcher: &&Launcher| launcher.mark(environ).is_some_and(|mark| !outer.has_seen(&mark));
        let launcher = LAUNCHERS.iter().find(is_new);
        let agrees = |own: &Self| rank.is_none_or(|rank| rank == own.rank) && size.is_none_or(|size| size == own.size);
        if let Some(own) = outer.identity().filter(|own| launcher.is_none() && agrees(own)) {
            return Ok(Self { placed: true, ..own });
        }
        // A bare LOCAL_RANK counts only when nothing else speaks.
        let variable =
            launcher.map_or(environ.has(TORCH_RANK).then_some(TORCH_RANK), |known| known.rank_variable(environ));
        let (source, rank) = match (rank, variable) {
            (None, Some(variable)) => (variable, environ.number(variable)?),
            _ => ("--local-rank", rank),
        };
        let size = match (size, launcher) {
            (None, Some(launcher)) => launcher.size(environ)?,
            (None, None) if rank.is_none_or(|rank| rank == 0) && variable.is_none() => Some(1),
            _ => size,
        };
        let size = size.ok_or_else(|| {
            Error::variable(
                source,
                "gives the local rank, but nothing says how many ranks this node has; pass --local-size N",
            )
        })?;
        let is_slurm = launcher.is_some_and(|launcher| launcher.name == "slurm");
        let launcher_pid = variable.filter(|_| !is_slurm).and_then(allocation::ancestor_without);
        let group = match launcher_pid {
            _ if is_slurm => slurm::step_name(environ),
            pid => format!("pid-{}", pid.unwrap_or(nix::unistd::getppid().as_raw())),
        };
        Self {
            launcher,
            launcher_pid,
            guessed: rank.is_none() && size > 1,
            ..Self::new(rank.unwrap_or(0), size, group)
        }
        .checked(source)
    }

    pub(crate) fn checked(self, source: &str) -> Result<Self> {
        if !(1..=LIMIT as usize).contains(&self.size) {
            Err(Error::usage(format!("a node has from 1 to {LIMIT} ranks, not {}", self.size)))
        } else if self.rank >= self.size {
            Err(Error::variable(
                source,
                format!("is {}, but the ranks on this node go from 0 to {}", self.rank, self.size - 1),
            ))
        } else {
            Ok(self)
        }
    }

    pub(crate) fn is_under(&self, name: &str) -> bool {
        self.launcher.is_some_and(|launcher| launcher.name == name)
    }

    /// FNV-1a, since the ranks must agree on it whatever built them.
    pub(crate) fn seed(&self) -> u64 {
        self.group
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }
}
