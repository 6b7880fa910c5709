//! The variables that the site's file or a preset supplies.

use itertools::Itertools;

use super::{Changes, RankView, gpus};
use crate::job::World;
use crate::job::record::PLACEHOLDERS;
use crate::options::{GpuChoice, Supplied};
use crate::wording::joined;

/// Those that this rank gets, of which a later one beats an earlier one of the same name.
pub(super) fn applicable(view: RankView<'_>) -> impl Iterator<Item = &Supplied> {
    let may_have_gpus = view.node.has_unseen_gpus && view.options.gpus != GpuChoice::None;
    view.options.variables.iter().filter(move |variable| {
        let is_withheld = !view.gets_thread_count() && variable.value.contains("{threads}");
        let is_for_others = variable.only_without_gpus && (!view.share.gpus.is_empty() || may_have_gpus);
        !(view.task.inherited.users.has(&variable.name) || is_withheld || is_for_others)
    })
}

/// `None` if it holds a placeholder whose value is unknown.
pub(super) fn filled(variable: &Supplied, view: RankView<'_>, threads: usize) -> Option<String> {
    let facts = view.facts(threads).map(|(name, value)| (name, Some(value)));
    facts.chain(placeholders(view)).try_fold(variable.value.clone(), |text, (name, value)| {
        let placeholder = format!("{{{name}}}");
        if text.contains(&placeholder) { Some(text.replace(&placeholder, &value?)) } else { Some(text) }
    })
}

/// torchrun gives its workers numbers of their own.
fn placeholders(view: RankView<'_>) -> impl Iterator<Item = (&'static str, Option<String>)> {
    let (rank, _) = view.local_position();
    let world = if view.job.is_farm { Some(World { first_rank: 0, size: Some(1) }) } else { view.task.world };
    let ordinal = gpus::ordinals(view).map_or(rank, |ordinals| ordinals[0]);
    let values = [world.map(|world| world.first_rank + rank), world.and_then(|world| world.size), Some(ordinal)];
    let is_worker = !view.task.program.is_torchrun;
    PLACEHOLDERS.into_iter().zip(values.map(|value| value.filter(|_| is_worker).map(|number| number.to_string())))
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    for variable in applicable(view) {
        if let Some(value) = filled(variable, view, view.threads()) {
            changes.set(&variable.name, value, &format!("from {}", variable.origin));
        }
    }
}

/// On the variables that need a number which the launcher keeps to itself.
pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let is_unknown = |variable: &&Supplied| filled(variable, view, view.threads()).is_none();
    let unknown = applicable(view).filter(|_| !view.task.program.is_torchrun).filter(is_unknown);
    let names: Vec<&String> = unknown.map(|variable| &variable.name).unique().collect();
    let (verb, pronoun) = if names.len() == 1 { ("is", "it") } else { ("are", "them") };
    let unsaid = if view.task.world.is_some() { "how many ranks all nodes have" } else { "the rank among all nodes" };
    (!names.is_empty()).then(|| {
        let names = joined(names, " and ");
        format!("{names} {verb} not set, since the launcher does not say {unsaid}; set {pronoun} yourself")
    })
}
