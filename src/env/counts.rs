//! Programs that count the node's CPUs rather than their mask: the variables that correct some, and a note for the rest.

use super::{Changes, RankView};
use crate::job::CountsNode;
use crate::options::View;
use crate::wording::count;

const TABLE: &str = include_str!("../../etc/counts.tsv");

impl RankView<'_> {
    /// The cores that the rank can keep busy, which a CPU quota may make fewer than it has.
    fn busy_cores(self) -> usize {
        self.share.cores.min(self.share.threads)
    }

    /// Whether the job asked, and a program that counts the node's CPUs would start too many threads or workers.
    fn needs_counts(self) -> bool {
        self.job.asked && (self.share.cpus != self.node.cpus || self.busy_cores() < self.node.cores.len())
    }
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    if !view.needs_counts() {
        return;
    }
    let counts = [
        ("{cpus}", view.gets_cpu_count().then(|| view.busy_cores())),
        ("{threads}", view.gets_thread_count().then(|| view.threads())),
    ];
    for row in TABLE.lines().filter(|line| !line.starts_with('#')) {
        let [name, value, program] = row.split('\t').collect::<Vec<_>>()[..] else { continue };
        if let Some((placeholder, Some(count))) = counts.iter().find(|(placeholder, _)| value.contains(placeholder)) {
            let reason = format!("for {program}");
            changes.offer(name, value.replace(placeholder, &count.to_string()), false, &reason);
        }
    }
}

/// A view shows the mask, which under a booking has more than the job may use.
pub(super) fn booked_view_note(view: RankView<'_>) -> Option<String> {
    if view.options.view != View::Share || view.options.origin("view").is_none() {
        return None;
    }
    let booking = view.job.booking?;
    Some(format!(
        "view=share cannot narrow this job to the {} of {}, since the job is not bound to them; \
        if a program counts the node's CPUs, pass it that number yourself",
        count(booking.cpus, "CPU"),
        booking.variable
    ))
}

/// Names the preset for a script that will count the node, unless the user has chosen a preset or a view already.
pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let RankView { options, task, .. } = view;
    let has_chosen = options.preset.is_some() || options.view == View::Share || options.origin("view").is_some();
    // A view shows the mask, so it cannot correct a count where the mask is the whole node.
    if has_chosen || !view.job.asked || view.share.cpus == view.node.cpus || view.may_start_workers() {
        return None;
    }
    let (own, all) = (count(view.share.cpus.len(), "CPU"), view.node.cpus.len());
    Some(match task.program.counts_node.as_ref()? {
        CountsNode::Workers(cause) => format!(
            "{cause}, which may start a worker for each of the node's {all} CPUs, though this task has {own}; \
            use --cpu-config=pool"
        ),
        CountsNode::Only(cause) => format!(
            "{cause}, which may count all {all} of the node's CPUs, though this task has {own}; use --cpu-config=fit"
        ),
    })
}
