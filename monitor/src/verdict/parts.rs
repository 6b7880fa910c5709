//! Which of a job's reports count, and the fewest that can stand for them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::totals;
use crate::report::NodeReport;

fn latest_script<'a>(all: &[&'a NodeReport]) -> Option<&'a NodeReport> {
    all.iter().copied().filter(|part| part.is_script()).max_by_key(|part| (part.used.started_ms, part.end_ms()))
}

/// The reports of the job's latest run, with the script's first. A report that covers others stands for them.
pub fn current<'a>(all: impl IntoIterator<Item = &'a NodeReport>) -> Vec<&'a NodeReport> {
    let mut parts = all.into_iter().collect_vec();
    let script = latest_script(&parts);
    if let Some(script) = script {
        parts.retain(|part| part.node() != script.node() && part.end_ms() >= script.used.started_ms);
    }
    script.into_iter().chain(distinct(parts)).collect()
}

/// The reports of the runs before the job was last requeued.
pub fn before_requeue<'a>(all: &[&'a NodeReport]) -> Vec<&'a NodeReport> {
    // Slurm uses ids again, so an earlier report alone does not show a requeue.
    let was_requeued = |script: &&NodeReport| script.job.as_ref().is_some_and(|job| job.restarts > 0);
    let Some(script) = latest_script(all).filter(was_requeued) else { return Vec::new() };
    distinct(all.iter().copied().filter(|part| part.end_ms() < script.used.started_ms).collect())
}

/// Leaves out each report that a folded one, or a later one of the same watcher, stands for.
fn distinct(mut parts: Vec<&NodeReport>) -> Vec<&NodeReport> {
    let is_folded = |part: &NodeReport| part.job.as_ref().is_some_and(|job| job.is_folded);
    let folds: HashMap<&str, &NodeReport> =
        parts.iter().filter(|part| is_folded(part)).map(|part| (part.node(), *part)).collect();
    let mut watchers = HashSet::new();
    parts.sort_by_key(|part| Reverse(part.end_ms()));
    parts.retain(|part| {
        let covers =
            |fold: &&NodeReport| fold.used.started_ms <= part.used.started_ms && part.end_ms() <= fold.end_ms();
        let is_covered = !is_folded(part) && !part.is_script() && folds.get(part.node()).is_some_and(covers);
        // A watcher that was taken for lost may have gone on.
        let is_latest = watchers.insert((part.node(), part.step(), part.used.started_ms)) || part.due_ms.is_none();
        !is_covered && is_latest
    });
    parts.sort_by_key(|part| (part.requested.is_none(), part.used.started_ms));
    parts
}

/// Reports that give the same verdict as `all`, in which the ended steps of a node are one. The latest run comes first.
pub fn condensed(all: &[NodeReport]) -> Vec<NodeReport> {
    let mut kept = Vec::new();
    for run in [current(all), before_requeue(&all.iter().collect_vec())] {
        let (whole, steps): (Vec<_>, Vec<_>) =
            run.into_iter().partition(|part| part.is_script() || part.due_ms.is_some());
        let nodes = steps.into_iter().into_group_map_by(|part| part.node());
        let nodes = nodes.into_iter().sorted_by_key(|(node, _)| *node);
        kept.extend(whole.into_iter().cloned().chain(nodes.filter_map(|(_, parts)| totals::folded(&parts))));
    }
    kept
}
