//! Flux, whose shell keeps the allocation and may bind each task to a part.

use super::{Launcher, mpi};

pub(super) const FLUX: Launcher = Launcher {
    name: "flux",
    global_rank: "FLUX_TASK_RANK",
    global_size: "FLUX_JOB_SIZE",
    ranks: &["FLUX_TASK_LOCAL_ID"],
    // On several nodes no variable has the count.
    size: |environ| {
        if environ.number("FLUX_JOB_NNODES")? == Some(1) { environ.number("FLUX_JOB_SIZE") } else { Ok(None) }
    },
    ..mpi::BINDING
};
