//! PBS, which starts no ranks itself but sets a thread count for every job.

use crate::environ::Environ;

pub(super) fn has_set_thread_count(environ: &Environ) -> bool {
    environ.has("PBS_JOBID") && environ.has("NCPUS") && environ.get("NCPUS") == environ.get("OMP_NUM_THREADS")
}
