//! XLA's host devices, and the GPUs that `jax.distributed` takes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::Changes;
use super::RankView;
use crate::job::OneRank;
use crate::job::record::without_words;
use crate::options::Count;
use crate::wording::joined;

pub(super) const FLAG: &str = "--xla_force_host_platform_device_count";

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    // jax.distributed would take the local rank for a device number.
    if !view.task.program.starts_workers()
        && let Some(ordinals) = super::gpus::ordinals(view)
    {
        changes.offer("JAX_LOCAL_DEVICE_IDS", joined(ordinals, ","), false, "the rank's GPUs among the visible ones");
    }
    set_devices(view, changes);
}

/// Whether the rank gets a device for each core unless its script stands in the way.
fn has_default_devices(view: RankView<'_>) -> bool {
    view.options.xla == Count::Auto && view.share.gpus.is_empty()
}

/// With `setdefault` or the like, a script would silently lose its own flags to ours.
pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let cause = view.task.program.sets_xla_flags.as_ref()?;
    let is_withheld = has_default_devices(view) && !view.may_start_workers();
    is_withheld.then(|| {
        format!("{cause}, so XLA's devices are left to it; you need do nothing, but xla=N sets their count anyway")
    })
}

pub(super) fn set_devices(view: RankView<'_>, changes: &mut Changes<'_>) {
    let insists = view.options.xla != Count::Auto && view.options.is_users("xla");
    let (devices, reason) = match view.options.xla {
        _ if view.may_start_workers() && !insists => return,
        Count::Exactly(count) => (count, "xla="),
        _ if has_default_devices(view) && view.task.program.sets_xla_flags.is_none() => {
            (host_devices(view), "a host device for each core of the smallest rank without GPUs")
        }
        _ => return,
    };
    let inherited = changes.current("XLA_FLAGS").unwrap_or_default();
    let is_count = |flag: &[u8]| flag.starts_with(FLAG.as_bytes());
    let has_count = inherited.as_bytes().split(u8::is_ascii_whitespace).any(is_count);
    // A value that does not start with a dash is the name of a file.
    let rest = without_words(inherited, is_count);
    if inherited.as_bytes().trim_ascii().first().is_some_and(|&first| first != b'-') || has_count && !insists {
        return;
    }
    // XLA stops reading at the first word without a dash, so ours goes first.
    let mut flags = OsString::from(format!("{FLAG}={devices}"));
    if !rest.is_empty() {
        flags.extend([" ".into(), rest]);
    }
    changes.set("XLA_FLAGS", flags, reason);
}

/// The processes of one JAX job must have equal counts, so a rank that cannot see the others' shares assumes even ones.
fn host_devices(view: RankView<'_>) -> usize {
    let even = |ranks: usize| (view.node.cores_of(view.allocation).count() / ranks).max(1);
    let without_gpus = view.plan.shares.iter().filter(|share| share.gpus.is_empty());
    let smallest = without_gpus.map(|share| share.cores.min(share.threads)).min().unwrap_or(1);
    match (view.job.most_ranks, &view.job.one_rank) {
        (Some(ranks), _) if view.options.cores.is_none() => even(ranks),
        (_, Some(OneRank { allocation: Some(_), .. })) => smallest.min(even(view.job.size)),
        _ => smallest,
    }
}
