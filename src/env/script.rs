//! A batch script is told its counts and where the job's ranks meet, and nothing that would bind or choose for its steps.

use super::{Changes, RankView, Variable, container, counts, gpus, openmp, record, rendezvous, threads, torchrun, xla};
use crate::job::record::fact_variable;

/// With only these facts set, a launch inside the script is not nested, and plans the job afresh.
const FACTS: [&str; 2] = ["cores", "threads"];

/// Which counts a batch script is told.
#[derive(Clone, Copy, PartialEq)]
pub enum Counts {
    /// The script is its job's only task.
    All,
    /// Only a count of threads that the user gave, as with `pool`, holds however many tasks the job has.
    Threads,
    /// The script learns only where the job's ranks meet.
    OnlyRendezvous,
}

pub fn variables(view: RankView<'_>, counts: Counts) -> Vec<Variable> {
    let mut changes = Changes { users: &view.task.inherited.users, list: Vec::new() };
    rendezvous::set(view, &mut changes);
    torchrun::set(view, &mut changes);
    if counts != Counts::OnlyRendezvous {
        openmp::set_count(view, &mut changes);
    }
    if counts == Counts::All {
        counts::set(view, &mut changes);
        xla::set_devices(view, &mut changes);
    }
    // Were the script to export the value that we gave, its steps would take it for ours and drop it.
    changes.list.retain(|(variable, _)| !view.task.program.exports.contains(&variable.name));
    container::set(view, &mut changes);
    record::set_recomputed(&mut changes);
    for (name, value) in view.facts(view.threads()).filter(|(name, _)| counts == Counts::All && FACTS.contains(name)) {
        changes.narrow(&fact_variable(name), value, "the script's share");
    }
    record::take_back(view, &mut changes);
    changes.list.into_iter().map(|(variable, _)| variable).collect()
}

/// A script that has its tasks placed hears of its counts from those instead.
pub fn notes(view: RankView<'_>, counts: Counts) -> Vec<String> {
    let on_torchrun = [torchrun::interpreter_note(view), torchrun::rendezvous_note(view)].into_iter().flatten();
    if view.task.program.places_tasks || counts == Counts::OnlyRendezvous {
        return on_torchrun.collect();
    }
    let notes =
        [threads::withheld_note(view), openmp::nproc_note(view), counts::note(view), counts::booked_view_note(view)];
    let xla = if counts == Counts::All { xla::note(view) } else { None };
    notes.into_iter().flatten().chain(xla).chain(gpus::mig_note(view)).chain(on_torchrun).collect()
}
