//! Flux, whose shell keeps the allocation and may bind each task to a part.

use super::{Launcher, mpi};

pub(super) const FLUX: Launcher = Launcher { name: "flux", ranks: &["FLUX_TASK_LOCAL_ID"], ..mpi::BINDING };
