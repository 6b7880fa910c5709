//! The variables that the site's file or a preset supplies.

use super::{Changes, RankView};
use crate::options::{GpuChoice, Supplied};

/// Those that this rank gets, of which a later one beats an earlier one of the same name.
pub(super) fn applicable(view: RankView<'_>) -> impl Iterator<Item = &Supplied> {
    let may_have_gpus = view.node.has_unseen_gpus && view.options.gpus != GpuChoice::None;
    view.options.variables.iter().filter(move |variable| {
        let is_withheld = !view.gets_thread_count() && variable.value.contains("{threads}");
        let is_for_others = variable.only_without_gpus && (!view.share.gpus.is_empty() || may_have_gpus);
        !(view.task.inherited.users.has(&variable.name) || is_withheld || is_for_others)
    })
}

pub(super) fn filled(variable: &Supplied, view: RankView<'_>, threads: usize) -> String {
    let fill = |text: String, (name, value): (&str, String)| text.replace(&format!("{{{name}}}"), &value);
    view.facts(threads).fold(variable.value.clone(), fill)
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    for variable in applicable(view) {
        changes.set(&variable.name, filled(variable, view, view.threads()), &format!("from {}", variable.origin));
    }
}
