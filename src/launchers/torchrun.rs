//! torchrun, which binds nothing.

use super::Launcher;
use crate::environ::Environ;
use crate::job::Job;

const RANK: &str = "LOCAL_RANK";
const SIZE: &str = "LOCAL_WORLD_SIZE";

pub(super) const TORCHRUN: Launcher = Launcher {
    name: "torchrun",
    ranks: &[RANK],
    // Job scripts export a LOCAL_RANK of their own for PyTorch.
    is_behind: |environ| environ.has(SIZE) || environ.has("TORCHELASTIC_RUN_ID"),
    size: |environ| environ.number(SIZE),
    job: |_, job| Ok(Job { indexes_gpus_by_rank: true, ..job }),
    defaults: &[("OMP_NUM_THREADS", "1")],
    ..Launcher::PLAIN
};

/// Without a size, `LOCAL_RANK` counts only when no launcher speaks.
pub(super) fn bare_rank_variable(environ: &Environ) -> Option<&'static str> {
    environ.has(RANK).then_some(RANK)
}
