//! What the user's variables say about each rank's threads.

use super::{Identity, pbs};
use crate::environ::Environ;

pub(super) const OPENMP: &str = "OMP_NUM_THREADS";

/// Whether `OMP_NUM_THREADS` is what a launcher or a scheduler sets where the user has not.
pub(super) fn is_default(identity: &Identity, environ: &Environ) -> bool {
    let default = identity.launcher.and_then(|launcher| launcher.default_threads);
    default.is_some() && environ.get(OPENMP).as_deref() == default || pbs::has_set_thread_count(environ)
}

/// A list such as `2,3` gives each level of nested teams, which all run at once.
fn count(list: &str) -> Option<usize> {
    let levels = list.split(',').map_while(|level| level.trim().parse::<usize>().ok().filter(|&threads| threads > 0));
    levels.reduce(usize::saturating_mul)
}

/// The count that the user has given OpenMP, which most libraries follow.
pub(super) fn for_openmp(identity: &Identity, environ: &Environ) -> Option<usize> {
    if is_default(identity, environ) { None } else { count(&environ.get(OPENMP)?) }
}

/// The largest count that the user has given one library, as in `MKL_NUM_THREADS` or `JULIA_NUM_THREADS`.
pub(super) fn for_libraries(environ: &Environ) -> Option<usize> {
    let is_a_count = |name: &str| name.ends_with("_NUM_THREADS") && name != OPENMP;
    let counts = environ.pairs().filter(|(name, _)| name.to_str().is_some_and(is_a_count));
    counts.filter_map(|(_, value)| count(value.to_str()?)).max()
}

/// Whether the user pins threads to CPUs by their numbers, which another mask might not hold.
pub(super) fn are_pinned_by_number(environ: &Environ) -> bool {
    let holds = |name: &str, part: &str| environ.get(name).is_some_and(|value| value.contains(part));
    environ.has("GOMP_CPU_AFFINITY") || holds("OMP_PLACES", "{") || holds("KMP_AFFINITY", "proclist")
}
