//! What only the process that becomes a rank can know. It shapes that rank's variables, and never the plan.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Rendezvous;
use crate::environ::Environ;

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub inherited: Inherited,
    pub program: Program,
    /// The role of the placed task that this process runs in.
    pub outer_role: Option<String>,
    /// Where local rank 0 stands among the ranks of all nodes, if the launcher says.
    pub world: Option<World>,
    pub rendezvous: Rendezvous,
    /// The wrapper's program. It is looked for only where it is to start torchrun's workers.
    pub launch: Option<PathBuf>,
    /// The folder of the MPS daemon that was started for the rank, once that answers.
    pub mps_pipes: Option<PathBuf>,
    /// Words that tell a nested launch which step and launchers this placement has accounted for.
    pub marks: Vec<String>,
    /// The variables that must be 0, or the MPI library would bind the rank again.
    pub affinity_switches: Vec<&'static str>,
    /// Whether the task was started as an MPI rank, beside others on this node.
    pub has_mpi_neighbours: bool,
}

/// `first_rank` is exact for the process's own rank, and for the others if they are consecutive.
#[derive(Clone, Copy, Debug)]
pub struct World {
    pub first_rank: usize,
    /// The count of all ranks, which PALS does not give.
    pub size: Option<usize>,
}

/// The variables that a task starts with, without those that only look like the user's.
#[derive(Clone, Debug, Default)]
pub struct Inherited {
    /// The environment as it would be had no outer placement, launcher or image set a thread count or the like.
    /// Visible-device lists stay narrowed, as the mask does.
    pub users: Environ,
    /// The variables that were withdrawn to get there.
    pub withdrawn: Vec<String>,
}

impl Inherited {
    /// Treats a variable as one that the user did not set.
    pub fn withdraw(&mut self, name: &str) {
        if self.users.raw(name).is_some() {
            self.users.set(name, None);
            self.withdrawn.push(name.to_owned());
        }
    }
}

/// Where a script does something that changes its task, as a clause for a note: "job.sh:7 runs mpirun".
pub type Cause = String;

/// What the command is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    pub own_threads: Option<OwnThreads>,
    pub runs_python: Option<Cause>,
    pub pinnable: Pinnable,
    /// Whether the program links the library with which Cray MPICH reaches a GPU's memory.
    pub links_gpu_transport: bool,
    pub torchrun: Option<Torchrun>,
    /// Whether the script reads `LOCAL_RANK`, and imports no library that this variable would stop.
    pub needs_local_rank: bool,
    /// Looked for only where a view is wanted.
    pub needs: Needs,
    /// Set if the script may count its CPUs with a program that prints `OMP_NUM_THREADS`.
    pub runs_nproc: Option<Cause>,
    /// Whether the script may give `OMP_NUM_THREADS`, or `XLA_FLAGS`, a value of its own.
    pub sets_threads: bool,
    pub sets_xla_flags: Option<Cause>,
    pub clean_container: Option<CleanContainer>,
    pub counts_node: Option<CountsNode>,
    /// Whether the script runs `srun` or `launch`.
    pub places_tasks: bool,
    /// The variables that the script exports, whatever they held.
    pub exports: Vec<String>,
}

/// How a task starts torchrun's workers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Torchrun {
    /// Whether torchrun is on the task's command line, and not in a file.
    pub is_command: bool,
    /// Whether torchrun gives each worker a GPU in `CUDA_VISIBLE_DEVICES`, whatever the vendor.
    pub deals_gpus: bool,
    /// Whether the script changes the visible GPUs.
    pub picks_gpus: bool,
    pub own_rendezvous: Option<OwnRendezvous>,
}

impl Torchrun {
    /// With one of these variables, the user has chosen another shape or way of meeting than ours.
    pub const OVERRULING_VARIABLES: [&str; 4] =
        ["PET_NNODES", "PET_STANDALONE", "PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT"];
}

/// Where a script itself tells torchrun how its nodes meet, or may do so.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OwnRendezvous {
    Given(Cause),
    Hidden(Cause),
}

/// A container that is told to drop the task's variables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CleanContainer {
    /// `apptainer` or `singularity`.
    pub runtime: String,
    pub cause: Cause,
}

/// What a command would lose in a view.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    /// The rights of a setuid program, or a file's capabilities.
    pub privileges: Option<Cause>,
    /// The owners of files, the user's further groups and the user's keyring, which only a user namespace hides.
    pub owners: Option<Cause>,
    /// Set if the command's scripts could not be read.
    pub unknown: Option<Cause>,
}

/// The call with which a script takes the node's CPUs for its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CountsNode {
    /// The call starts a worker for each CPU.
    Workers(Cause),
    /// The call only counts the CPUs, as far as the script shows.
    Only(Cause),
}

/// Why a program is better off without a thread count of ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OwnThreads {
    /// The program starts workers, each of which would inherit a count meant for all of them.
    Workers(Cause),
    /// A workflow manager or its like divides the cores, and tells each worker its own count.
    Managed(Cause),
    /// A flag gives a count, and the program stops if the variable disagrees.
    Flag(Cause),
    /// The scripts could not be read, so the program may choose its threads in any way.
    Unknown(Cause),
}

/// Which OpenMP threads of a program can be pinned. Of a script nothing is known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pinnable {
    /// No other thread or process would inherit the main thread's one core.
    pub all_safely: bool,
    pub workers_safely: bool,
    /// The program's runtime is not libgomp, the only one that is safe with a list of places.
    pub never_workers: bool,
    pub is_libgomp: bool,
}

impl Needs {
    /// Why a view that the task makes for itself is withheld, and what to do instead.
    pub fn reason(&self) -> Option<String> {
        let instead = "put launch --cpu-config=fit -- before only the program that counts the CPUs";
        match (&self.privileges, &self.owners) {
            (Some(cause), _) => Some(format!(
                "{cause}, which needs a setuid program or file capabilities, so view=share is withheld; {instead}, or \
                ask the site for mounts = true"
            )),
            (None, Some(cause)) => Some(format!(
                "{cause}, which would go wrong in a user namespace, so view=share is withheld; give the option to \
                sbatch or srun, whose plugin may need none, or {instead}"
            )),
            (None, None) => self.unknown.as_ref().map(|cause| format!("{cause}, so view=share is withheld; {instead}")),
        }
    }
}

impl Program {
    pub fn starts_workers(&self) -> bool {
        matches!(self.own_threads, Some(OwnThreads::Workers(_) | OwnThreads::Managed(_)))
    }
}
