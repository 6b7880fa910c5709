//! OpenMP's thread count and pinning, which most numerical libraries also follow.

use super::Changes;
use super::RankView;
use crate::job::{Cause, Pinnable};
use crate::options::{Count, Pin, Smt};
use crate::wording::joined;

const USERS_PINNING: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY"];
/// These variables would beat an `OMP_NUM_THREADS` that a script sets later. PyTorch follows MKL's.
const LIBRARIES_COUNTS: [&str; 4] =
    ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"];
/// Above this count numexpr falls to one thread, unless it is told a higher limit.
const NUMEXPR_LIMIT: usize = 64;

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    set_count(view, changes);
    // Ranks that share a mask would all pin to the same first cores.
    let is_ours = USERS_PINNING.iter().all(|name| changes.current(name).is_none());
    if is_ours && !view.task.program.starts_workers() && !view.shares_its_cores() {
        pin(view, changes);
    }
}

pub(super) fn set_count(view: RankView<'_>, changes: &mut Changes<'_>) {
    if !view.gets_thread_count() {
        return;
    }
    let (options, threads) = (view.options, view.threads());
    let reason = match options.origin("threads") {
        Some(origin) if options.threads != Count::Auto => format!("the thread count from {origin}"),
        _ if options.smt == Smt::On => "a thread for each hardware thread".into(),
        _ => "a thread for each core".into(),
    };
    if misled_nproc(view).is_none() {
        changes.offer("OMP_NUM_THREADS", threads.to_string(), options.has_users_threads(), &reason);
    } else if !view.task.program.sets_threads {
        for name in LIBRARIES_COUNTS {
            changes.offer(name, threads.to_string(), true, "in place of OMP_NUM_THREADS, which nproc would print");
        }
    }
    if threads > NUMEXPR_LIMIT {
        changes.offer(
            "NUMEXPR_MAX_THREADS",
            threads.to_string(),
            false,
            "numexpr runs on one thread above its limit of 64",
        );
    }
}

/// Where the script counts its CPUs with nproc, if a preset's `OMP_NUM_THREADS` would lower that count.
fn misled_nproc(view: RankView<'_>) -> Option<&Cause> {
    let is_lower = view.gets_thread_count() && view.threads() < view.share.cpus.len();
    if is_lower && view.options.is_presets("threads") { view.task.program.runs_nproc.as_ref() } else { None }
}

pub(super) fn nproc_note(view: RankView<'_>) -> Option<String> {
    Some(format!(
        "{}, so OMP_NUM_THREADS is not set, since nproc would print it; numpy, R and PyTorch need nothing more, but \
        for other OpenMP programs add threads={}",
        misled_nproc(view)?,
        view.threads()
    ))
}

fn pin(view: RankView<'_>, changes: &mut Changes<'_>) {
    let Pinnable { all_safely, workers_safely, never_workers, is_libgomp } = view.task.program.pinnable;
    match view.options.pin {
        // Too few threads would take the first cores, as would those of every other copy of the job.
        Pin::Auto if view.threads() < view.share.cores => {}
        // A GPU's runtime starts threads of its own, which would inherit the main thread's one core.
        Pin::On if view.options.is_presets("pin") && !view.share.gpus.is_empty() => {
            if is_libgomp {
                pin_workers(view, changes, "the GPU's runtime starts threads");
            } else {
                changes.set("OMP_PROC_BIND", "false", "only libgomp can leave the GPU's threads free");
            }
        }
        Pin::On => pin_all(view, changes, "pin=on"),
        Pin::Auto if all_safely => pin_all(view, changes, "the program links OpenMP and starts nothing else"),
        Pin::Workers if !never_workers => pin_workers(view, changes, "pin=workers"),
        Pin::Auto if workers_safely => pin_workers(view, changes, "the program's libraries may start threads"),
        _ => {}
    }
}

/// These places are relative to the mask. With an explicit list, libomp 14 crashes forked children.
fn pin_all(view: RankView<'_>, changes: &mut Changes<'_>, reason: &str) {
    changes.set("OMP_PLACES", if view.options.smt == Smt::On { "threads" } else { "cores" }, reason);
    // Packed from the first place, the threads leave the last cores to the helpers.
    changes.set("OMP_PROC_BIND", if view.share.helper_cpus.is_empty() { "spread" } else { "close" }, reason);
}

/// The main thread takes the first place, which is the whole mask, and hands that down to whatever it starts.
fn pin_workers(view: RankView<'_>, changes: &mut Changes<'_>, reason: &str) {
    let mask = &view.share.cpus;
    let computing = mask.without(&view.share.helper_cpus);
    let cores = view.node.cores_of(&computing).map(|core| core.intersection(mask));
    let places: Vec<String> = match view.options.smt {
        Smt::On => cores.flat_map(|core| core.iter().map(|cpu| cpu.to_string()).collect::<Vec<_>>()).collect(),
        _ => cores.map(|core| joined(core.iter(), ",")).collect(),
    };
    let places = [joined(mask.iter(), ",")].into_iter().chain(places.into_iter().skip(1));
    changes.set("OMP_PLACES", joined(places.map(|cpus| format!("{{{cpus}}}")), ","), reason);
    changes.set("OMP_PROC_BIND", "close", reason);
}

pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let note = "pin=workers pins nothing, since only libgomp can leave the main thread free; use pin=on or pin=off";
    (view.options.pin == Pin::Workers && view.task.program.pinnable.never_workers).then(|| note.into())
}
