//! Each launcher turns what it reads from the [`Host`] into a [`Job`]. Only here are their variables named.
#![forbid(unsafe_code)]

mod booking;
mod flux;
mod identity;
mod mpi;
mod nested;
mod own_gpus;
mod pbs;
mod rendezvous;
pub mod slurm;
#[cfg(test)]
mod tests;
mod threads;
mod torchrun;

pub use identity::Identity;
pub use mpi::has_process_manager;
pub use nested::{Nesting, leftovers, widened};
pub use own_gpus::OwnGpus;
pub use slurm::{SlurmConf, SlurmRelease};
pub use torchrun::worker;

use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::ids::CpuSet;
use crate::job::{Gpus, Job, Kokkos, Program, Rendezvous, Task, World};
use crate::node::{Gpu, Node};
use crate::wording::stable_hash;

#[derive(Debug)]
pub struct Launcher {
    pub name: &'static str,
    /// How a user has this launcher's ranks placed.
    pub advice: &'static str,
    /// Whether an option string for the launcher's whole command line places its ranks.
    pub takes_options: bool,
    /// If the launcher binds ranks of its own accord: the flag that stops it, and variables that do the same.
    pub unbinding: Option<(&'static str, &'static [(&'static str, &'static str)])>,
    /// The variables that may hold the local rank.
    ranks: &'static [&'static str],
    /// Whether a variable in `ranks` was really set by this launcher.
    is_behind: fn(&Environ) -> bool,
    /// A variable that only this launcher's ranks have, where the task around it may have been given a local rank too.
    own_variables: &'static [&'static str],
    /// The local rank, where the variable in `ranks` does not hold the true one.
    hidden_rank: fn(&Environ) -> Option<usize>,
    /// How many ranks this node has.
    size: fn(&Environ) -> Result<Option<usize>>,
    /// The variable that holds the rank among the ranks of all nodes.
    global_rank: &'static str,
    /// The variable that holds the count of those ranks.
    global_size: &'static str,
    /// Where the ranks meet, as far as the launcher says.
    rendezvous: fn(&Self, &Environ) -> Rendezvous,
    /// The launcher's own name for this launch on this node, if it has one.
    group: fn(&Environ) -> Option<String>,
    /// What the ranks hold, given the job that a process without a launcher would be.
    job: fn(&Process<'_>, Job) -> Result<Job>,
    /// The `OMP_NUM_THREADS` that the launcher sets where the user has not, which is therefore not the user's.
    default_threads: Option<&'static str>,
}

/// Innermost first: Slurm's variables pass unchanged through mpirun, and mpirun's through torchrun.
pub const LAUNCHERS: [&Launcher; 8] = [
    &torchrun::TORCHRUN,
    &mpi::OPEN_MPI,
    &mpi::MVAPICH,
    &mpi::HYDRA,
    &mpi::PALS,
    &mpi::JSRUN,
    &flux::FLUX,
    &slurm::SRUN,
];

impl Launcher {
    /// What holds of a launcher unless it says otherwise.
    const PLAIN: Self = Self {
        name: "",
        advice: "put launch -- between the launcher's flags and the program",
        takes_options: false,
        unbinding: None,
        ranks: &[],
        is_behind: |_| true,
        own_variables: &[],
        hidden_rank: |_| None,
        size: |_| Ok(None),
        global_rank: "",
        global_size: "",
        rendezvous: |_, _| Rendezvous::default(),
        group: |_| None,
        job: |_, job| Ok(job),
        default_threads: None,
    };

    /// The variable that holds the local rank, if this launcher is behind `environ`.
    pub fn rank_variable(&self, environ: &Environ) -> Option<&'static str> {
        let variable = self.ranks.iter().copied().find(|name| environ.has(name))?;
        (self.is_behind)(environ).then_some(variable)
    }

    /// The rank among all nodes and the count of all ranks, each if the launcher gives it.
    fn rank_and_size(&self, environ: &Environ) -> (Option<usize>, Option<usize>) {
        let number = |name| environ.get(name)?.parse().ok();
        (number(self.global_rank), number(self.global_size))
    }

    /// The variable that the launcher's ranks have and its own process lacks.
    fn sign(&self, environ: &Environ) -> Option<&'static str> {
        self.own_variables.iter().copied().find(|name| environ.has(name)).or(self.rank_variable(environ))
    }

    /// Changes when this launcher starts something anew.
    fn mark(&self, environ: &Environ) -> Option<String> {
        let rank = environ.get(self.rank_variable(environ)?)?;
        Some(format!("{}={rank}/{}", self.name, (self.size)(environ).ok().flatten().unwrap_or(0)))
    }
}

/// The number in the first of these variables that is set.
fn first_number(environ: &Environ, names: &[&str]) -> Result<Option<usize>> {
    names.iter().find(|name| environ.has(name)).map_or(Ok(None), |name| environ.number(name))
}

/// The CPUs that a process may use, or those that a saved topology allows.
pub fn allowed_cpus(host: &Host, node: &Node) -> CpuSet {
    host.affinity.as_ref().or(node.allowed.as_ref()).unwrap_or(&node.cpus).intersection(&node.cpus)
}

/// The GPUs that a process with these variables is meant to use.
pub fn gpus(node: &Node, nesting: &Nesting, can_open: impl Fn(&Gpu) -> bool) -> Gpus {
    let environ = &nesting.inherited.users;
    nesting.own_gpus(slurm::own_gpus(node, environ, Gpus::new(node, environ, slurm::has_given_gpus(environ), can_open)))
}

/// A process that is one of a node's ranks, or that plans for them.
pub struct Process<'a> {
    pub host: &'a Host,
    pub node: &'a Node,
    pub identity: &'a Identity,
    pub nesting: &'a Nesting,
}

impl Process<'_> {
    pub fn job(&self, kokkos: Kokkos) -> Result<Job> {
        let job = self.plain_job(kokkos)?;
        let job = match (&self.nesting.parent, self.identity.launcher) {
            (Some(parent), _) if self.identity.placed => parent.job(self, &job),
            (_, Some(launcher)) => (launcher.job)(self, job)?,
            _ => job,
        };
        Ok(Job { booking: self.booking(&job), ..job })
    }

    /// The job as far as it does not depend on the launcher: the ranks share what this process has.
    fn plain_job(&self, kokkos: Kokkos) -> Result<Job> {
        let Self { host, node, identity, nesting } = *self;
        let cpus = allowed_cpus(host, node);
        if cpus.is_empty() {
            return Err(Error::file("the topology", "holds none of the CPUs that this process may use"));
        }
        let outer_ranks = match &nesting.parent {
            Some(parent) if !identity.placed => parent.identity.as_ref(),
            _ => None,
        };
        let guess = "no launcher says which rank this is, so it is treated as rank 0; pass --local-rank R";
        Ok(Job {
            launcher: identity.launcher.map(|launcher| launcher.name),
            asked: true,
            size: identity.size,
            cpus,
            memory: if node.numa_nodes.len() > 1 { host.allowed_memory() } else { None },
            cpu_quota: host.cpu_quota().map(|quota| quota / outer_ranks.map_or(1, |outer| outer.size)),
            gpus: gpus(node, nesting, |gpu| gpu.accessible),
            gpu_sharers: nesting.parent.as_ref().and_then(|parent| parent.gpu_sharers),
            threads_per_core: slurm::threads_per_core(&host.environ),
            openmp_threads: threads::for_openmp(identity, &nesting.inherited.users),
            other_threads: threads::for_libraries(&nesting.inherited.users),
            kokkos,
            indexes_gpus_by_rank: identity.launcher.is_some() && torchrun::tells_rank(&nesting.inherited.users),
            seed: stable_hash(&identity.group),
            notes: identity.guessed.then(|| guess.to_owned()).into_iter().collect(),
            ..Job::default()
        })
    }
}

/// What shapes the variables of a process, apart from the plan.
pub fn task(identity: &Identity, nesting: &Nesting, program: Program) -> Task {
    let mut inherited = nesting.inherited.clone();
    if threads::is_default(identity, &inherited.users) {
        inherited.withdraw(threads::OPENMP);
    }
    let environ = &inherited.users;
    let launchers = LAUNCHERS.iter().filter_map(|launcher| launcher.mark(environ));
    let marks = [nested::step_mark(environ)].into_iter().chain(launchers).collect();
    let outer_role = nesting.parent.as_ref().and(environ.get("CPU_CONFIG_ROLE")).map(Into::into);
    Task {
        world: world(identity, environ),
        rendezvous: rendezvous::of(identity, environ),
        launch: None,
        mps_pipes: None,
        outer_role,
        affinity_switches: mpi::affinity_switches(identity, environ),
        has_mpi_neighbours: mpi::has_neighbours(environ),
        marks,
        inherited,
        program,
    }
}

/// The launcher that has started a process or the task around it, and whether the process is one of its own ranks.
fn outer_launcher(identity: &Identity, environ: &Environ) -> Option<(&'static Launcher, bool)> {
    let present = || LAUNCHERS.into_iter().find(|launcher| launcher.rank_variable(environ).is_some());
    let launcher = identity.launcher.or_else(present)?;
    let has_its_size = (launcher.size)(environ).is_ok_and(|size| size == Some(identity.size));
    Some((launcher, identity.launcher.is_some() || identity.placed && has_its_size))
}

/// Where a node's ranks stand among those of all nodes.
pub fn world(identity: &Identity, environ: &Environ) -> Option<World> {
    let Some((launcher, is_its_rank)) = outer_launcher(identity, environ) else {
        return Some(World { first_rank: 0, size: Some(identity.size) });
    };
    let (rank, size) = launcher.rank_and_size(environ);
    Some(if is_its_rank {
        World { first_rank: rank?.checked_sub(identity.rank)?, size }
    } else {
        // Each of the launcher's ranks starts as many copies.
        World {
            first_rank: rank?.checked_mul(identity.size)?,
            size: size.and_then(|size| size.checked_mul(identity.size)),
        }
    })
}
