//! The MPI launchers. They may bind each rank to a part of the allocation, and keep the whole for their own process.

use super::rendezvous::in_jobs_order;
use super::{Identity, LAUNCHERS, Launcher, Process, first_number, slurm};
use crate::environ::Environ;
use crate::ids::CpuSet;
use crate::job::{Job, Mask, MaskSource, OneRank};
use crate::wording::stable_hash;

pub(super) const BINDING: Launcher =
    Launcher { job: |process, job| Ok(Job { cpus: allocation(process, &job.cpus), ..job }), ..Launcher::PLAIN };

pub(super) const OPEN_MPI: Launcher = Launcher {
    name: "openmpi",
    unbinding: Some((
        "--bind-to none",
        &[("OMPI_MCA_hwloc_base_binding_policy", "none"), ("PRTE_MCA_hwloc_default_binding_policy", "none")],
    )),
    global_rank: "OMPI_COMM_WORLD_RANK",
    global_size: "OMPI_COMM_WORLD_SIZE",
    ranks: &["OMPI_COMM_WORLD_LOCAL_RANK"],
    size: |environ| environ.number("OMPI_COMM_WORLD_LOCAL_SIZE"),
    // The ranks on mpirun's own node are in no step.
    rendezvous: |launcher, environ| {
        in_jobs_order(launcher, environ, environ.get("PMIX_NAMESPACE").map(|name| stable_hash(&name) as u32))
    },
    job: |process, job| Ok(Job { cpus: within_cpu_set(process, allocation(process, &job.cpus), &job.cpus), ..job }),
    ..BINDING
};

const MVAPICH_3_RANK: &str = "MVP_COMM_WORLD_LOCAL_RANK";

pub(super) const MVAPICH: Launcher = Launcher {
    name: "mvapich",
    global_rank: "PMI_RANK",
    global_size: "PMI_SIZE",
    ranks: &["MV2_COMM_WORLD_LOCAL_RANK", MVAPICH_3_RANK],
    rendezvous: HYDRA.rendezvous,
    size: |environ| {
        first_number(environ, &["MV2_COMM_WORLD_LOCAL_SIZE", "MVP_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"])
    },
    ..BINDING
};

pub(super) const HYDRA: Launcher = Launcher {
    name: "hydra",
    unbinding: Some(("-bind-to none", &[("HYDRA_BINDING", "none"), ("I_MPI_PIN", "off")])),
    global_rank: "PMI_RANK",
    global_size: "PMI_SIZE",
    ranks: &["MPI_LOCALRANKID"],
    rendezvous: |launcher, environ| in_jobs_order(launcher, environ, slurm::head::launch_number(environ)),
    size: |environ| environ.number("MPI_LOCALNRANKS"),
    ..BINDING
};

pub(super) const PALS: Launcher = Launcher {
    name: "pals",
    global_rank: "PALS_RANKID",
    global_size: "PMI_SIZE",
    ranks: &["PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"],
    // srun's plugin for Cray's MPI sets these too.
    is_behind: |environ| !slurm::in_step(environ),
    size: |environ| first_number(environ, &["PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"]),
    ..BINDING
};

pub(super) const JSRUN: Launcher = Launcher {
    name: "jsrun",
    global_rank: "JSM_NAMESPACE_RANK",
    global_size: "JSM_NAMESPACE_SIZE",
    ranks: &["JSM_NAMESPACE_LOCAL_RANK"],
    size: |environ| environ.number("JSM_NAMESPACE_LOCAL_SIZE"),
    job: |process, job| Ok(in_resource_sets(process, job)),
    ..Launcher::PLAIN
};

/// The mask of the launcher's own process, if that is more than this rank's.
fn launchers_cpus(process: &Process<'_>, own: &CpuSet) -> Option<CpuSet> {
    let wide = process.host.affinity_of(process.identity.launcher_pid?)?.intersection(&process.node.cpus);
    Some(wide).filter(|wide| wide != own && own.is_subset(wide))
}

/// What the ranks have between them.
fn allocation(process: &Process<'_>, own: &CpuSet) -> CpuSet {
    let Some(wide) = launchers_cpus(process, own) else { return own.clone() };
    process.host.cpuset().map_or(wide.clone(), |cpuset| wide.intersection(&cpuset))
}

/// `mpirun --cpu-set`, as Open MPI 4 and 5 pass it on.
const CPU_SETS: [&str; 4] = [
    "OMPI_MCA_hwloc_base_cpu_set",
    "OMPI_MCA_hwloc_base_cpu_list",
    "PRTE_MCA_hwloc_default_cpu_list",
    "PRTE_MCA_hwloc_base_cpu_list",
];

/// The list counts the cpuset's cores, or else its hardware threads, in hwloc's order.
fn within_cpu_set(process: &Process<'_>, allocation: CpuSet, own: &CpuSet) -> CpuSet {
    let Process { host, node, .. } = process;
    let Some(numbers) = CPU_SETS.iter().find_map(|name| host.environ.get(name)?.parse::<CpuSet>().ok()) else {
        return allocation;
    };
    let cpuset = host.cpuset().unwrap_or_else(|| node.cpus.clone());
    let cores = node.logical_cores().into_iter().map(|core| core.intersection(&cpuset)).filter(|core| !core.is_empty());
    let units: Vec<CpuSet> = match host.environ.get("OMPI_MCA_hwloc_base_use_hwthreads_as_cpus").as_deref() {
        Some("1" | "true") => {
            cores.flat_map(|core| core.iter().map(|cpu| CpuSet::from_iter([cpu])).collect::<Vec<_>>()).collect()
        }
        _ => cores.collect(),
    };
    let listed =
        numbers.iter().filter_map(|number| units.get(number.0 as usize)).collect::<CpuSet>().intersection(&allocation);
    // Where mpirun has counted otherwise, the mask that it made is the safer guess.
    if listed.intersects(own) { listed } else { own.clone() }
}

/// jsrun may shut each rank into a cpuset of its own.
fn in_resource_sets(process: &Process<'_>, job: Job) -> Job {
    if launchers_cpus(process, &job.cpus).is_none() || process.host.cpuset().as_ref() != Some(&job.cpus) {
        return Job { cpus: allocation(process, &job.cpus), ..job };
    }
    let note = "the launcher has shut each rank into a cpuset, so its CPUs are kept; \
        give the node's ranks one resource set";
    let one_rank = OneRank { rank: process.identity.rank, allocation: None };
    job.for_one_rank(
        one_rank,
        Mask { cpus: job.cpus.clone(), sharers: 1 },
        MaskSource::Launcher { by: "the rank's cpuset", note },
    )
}

/// By one of these variables an MPI library finds the other ranks. srun sets them only with `--mpi` or the site's
/// `MpiDefault`.
const MPI_SIGNS: [&str; 9] = [
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_FD",
    "I_MPI_PMI_LIBRARY",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "JSM_NAMESPACE_LOCAL_RANK",
];

/// Whether an MPI library in a process with these variables can ask anybody for the other ranks.
pub fn has_process_manager(environ: &Environ) -> bool {
    MPI_SIGNS.iter().any(|name| environ.has(name))
}

/// Whether a process was started as an MPI rank, beside others on its node.
pub(super) fn has_neighbours(environ: &Environ) -> bool {
    let has_several = |launcher: &&Launcher| {
        launcher.rank_variable(environ).is_some() && !matches!((launcher.size)(environ), Ok(Some(1)))
    };
    has_process_manager(environ) && LAUNCHERS.iter().any(has_several)
}

/// MVAPICH binds its ranks unless it is told not to. Under srun it cannot be told from any other MPI.
pub(super) fn affinity_switches(identity: &Identity, environ: &Environ) -> Vec<&'static str> {
    let switches = [
        ("MV2_ENABLE_AFFINITY", identity.is_under(&MVAPICH) || slurm::in_step(environ)),
        ("MVP_ENABLE_AFFINITY", environ.has(MVAPICH_3_RANK) || slurm::in_step(environ)),
    ];
    switches.into_iter().filter_map(|(name, applies)| applies.then_some(name)).collect()
}
