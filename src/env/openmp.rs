//! OpenMP's thread count and pinning, which most numerical libraries also follow.

use super::Changes;
use super::RankView;
use crate::options::{Count, Pin, Smt};

const USERS_PINNING: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY"];
/// Above this numexpr falls to one thread, unless it is told a higher limit.
const NUMEXPR_LIMIT: usize = 64;

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    if view.gets_thread_count() {
        set_count(view, changes);
    }
    if !view.task.program.starts_workers {
        pin(view, changes);
    }
}

fn set_count(view: RankView<'_>, changes: &mut Changes<'_>) {
    let (options, threads) = (view.options, view.threads());
    let reason = match (options.origin("threads").filter(|_| options.threads != Count::Auto), options.smt) {
        (Some(origin), _) => format!("the thread count from {origin}"),
        (None, Smt::On) => "a thread for each hardware thread".into(),
        (None, _) => "a thread for each core".into(),
    };
    changes.offer("OMP_NUM_THREADS", threads.to_string(), options.has_users_threads(), &reason);
    if threads > NUMEXPR_LIMIT {
        changes.offer(
            "NUMEXPR_MAX_THREADS",
            threads.to_string(),
            false,
            "numexpr runs on one thread above its limit of 64",
        );
    }
}

fn pin(view: RankView<'_>, changes: &mut Changes<'_>) {
    let options = view.options;
    let reason = match options.pin {
        Pin::On => "pin=on",
        Pin::Auto if view.task.program.is_plain_openmp => "the program links OpenMP and no other thread pool",
        _ => return,
    };
    // Ranks that share a mask would all pin to the same first cores.
    if USERS_PINNING.iter().all(|name| changes.current(name).is_none()) && !view.shares_its_cores() {
        // These places are relative to the mask. With an explicit list, libomp 14 crashes forked children.
        changes.set("OMP_PLACES", if options.smt == Smt::On { "threads" } else { "cores" }, reason);
        changes.set("OMP_PROC_BIND", "spread", reason);
    }
}
