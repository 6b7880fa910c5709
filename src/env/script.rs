//! A batch script that is its job's only task is told its counts, and nothing that would bind or choose for its steps.

use super::{Changes, RankView, Variable, container, counts, openmp, record, threads, xla};
use crate::job::record::fact_variable;

/// With these alone a launch inside the script is not nested, and plans the job afresh.
const FACTS: [&str; 2] = ["cores", "threads"];

pub fn variables(view: RankView<'_>) -> Vec<Variable> {
    let mut changes = Changes { users: &view.task.inherited.users, list: Vec::new() };
    openmp::set_count(view, &mut changes);
    counts::set(view, &mut changes);
    xla::set_devices(view, &mut changes);
    // Were the script to export the value that we gave, its steps would take it for ours and drop it.
    changes.list.retain(|(variable, _)| !view.task.program.exports.contains(&variable.name));
    container::set(view, &mut changes);
    record::set_recomputed(&mut changes);
    for (name, value) in view.facts(view.threads()).filter(|(name, _)| FACTS.contains(name)) {
        changes.narrow(&fact_variable(name), value, "the script's share");
    }
    record::take_back(view, &mut changes);
    changes.list.into_iter().map(|(variable, _)| variable).collect()
}

/// A script that has its tasks placed hears from those instead.
pub fn notes(view: RankView<'_>) -> Vec<String> {
    let notes = [threads::withheld_note(view), counts::note(view), counts::booked_view_note(view)];
    notes.into_iter().flatten().filter(|_| !view.task.program.places_tasks).collect()
}
