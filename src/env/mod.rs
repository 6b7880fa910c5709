//! A rank's share and its inherited variables become variables to set and unset. Pure.
//! docs/variables.md gives the reason for each.
#![forbid(unsafe_code)]

mod container;
mod counts;
mod frameworks;
mod gpus;
mod kokkos;
mod network;
mod openmp;
mod record;
mod rendezvous;
pub mod script;
mod sharing;
mod supplied;
#[cfg(test)]
mod tests;
mod threads;
mod torchrun;
mod view;
mod xla;

use std::ffi::{OsStr, OsString};

pub use gpus::visibility;
pub use sharing::{MpsDaemon, without_mps};
pub use view::RankView;

use crate::environ::Environ;

/// A change to a task's environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// The variable's name.
    pub name: String,
    /// The new value, or `None` to unset it.
    pub value: Option<OsString>,
    /// Why, in a few words.
    pub reason: String,
}

impl Variable {
    pub fn new(name: &str, value: Option<&OsStr>, reason: &str) -> Self {
        Self { name: name.to_owned(), value: value.map(OsStr::to_owned), reason: reason.to_owned() }
    }
}

/// The changes so far.
struct Changes<'a> {
    users: &'a Environ,
    /// Each change, with whether a nested launch must take it back and compute its own.
    list: Vec<(Variable, bool)>,
}

impl Changes<'_> {
    /// A variable's value with the changes so far, unless it is empty.
    fn current(&self, name: &str) -> Option<&OsStr> {
        let changed = self.list.iter().find(|(variable, _)| variable.name == name);
        changed
            .map_or(self.users.raw(name), |(variable, _)| variable.value.as_deref())
            .filter(|value| !value.is_empty())
    }

    fn push(&mut self, variable: Variable, recomputed: bool) {
        self.list.retain(|(earlier, _)| earlier.name != variable.name);
        self.list.push((variable, recomputed));
    }

    /// Sets a variable whatever it held.
    fn set(&mut self, name: &str, value: impl AsRef<OsStr>, reason: &str) {
        self.push(Variable::new(name, Some(value.as_ref()), reason), true);
    }

    /// Sets a variable unless the user has, or regardless if the user's own option `insists`.
    fn offer(&mut self, name: &str, value: impl AsRef<OsStr>, insists: bool, reason: &str) {
        if insists || self.current(name).is_none() {
            self.set(name, value, reason);
        }
    }

    /// Sets a variable that a nested launch builds on, as it does on the affinity mask.
    fn narrow(&mut self, name: &str, value: impl AsRef<OsStr>, reason: &str) {
        self.push(Variable::new(name, Some(value.as_ref()), reason), false);
    }

    fn unset(&mut self, name: &str, reason: &str) {
        if self.users.raw(name).is_some() {
            self.push(Variable::new(name, None, reason), false);
        }
    }
}

pub fn variables(view: RankView<'_>) -> Vec<Variable> {
    let mut changes = Changes { users: &view.task.inherited.users, list: Vec::new() };
    supplied::set(view, &mut changes);
    openmp::set(view, &mut changes);
    counts::set(view, &mut changes);
    gpus::set(view, &mut changes);
    sharing::set(view, &mut changes);
    kokkos::set(view, &mut changes);
    xla::set(view, &mut changes);
    network::set(view, &mut changes);
    rendezvous::set(view, &mut changes);
    torchrun::set(view, &mut changes);
    record::set(view, &mut changes);
    changes.list.into_iter().map(|(variable, _)| variable).collect()
}

/// All that the rank's script has changed in its variables, also where that is worth no note.
pub fn script_reasons(view: RankView<'_>) -> impl Iterator<Item = String> {
    [
        threads::withheld_reason(view),
        openmp::nproc_note(view),
        xla::note(view),
        container::reason(view),
        torchrun::reason(view),
    ]
    .into_iter()
    .flatten()
}

/// On what a rank's variables cannot do, each with a number for its kind.
pub fn notes(view: RankView<'_>) -> impl Iterator<Item = (usize, String)> {
    let notes = [
        threads::excess_note(view),
        threads::withheld_note(view),
        counts::note(view),
        counts::booked_view_note(view),
        openmp::note(view),
        openmp::nproc_note(view),
        xla::note(view),
        gpus::mig_note(view),
        sharing::note(view),
        network::note(view),
        torchrun::interpreter_note(view),
        torchrun::rendezvous_note(view),
        frameworks::note(view),
        supplied::note(view),
    ];
    notes.into_iter().enumerate().filter_map(|(kind, note)| Some((kind, note?)))
}
