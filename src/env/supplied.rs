//! The variables that the site's file or a preset supplies.

use itertools::Itertools;

use super::{Changes, RankView, frameworks, gpus};
use crate::job::record::PLACEHOLDERS;
use crate::options::{GpuChoice, Supplied};
use crate::wording::listed;

/// The variables that this rank gets, of which a later one beats an earlier one of the same name.
pub(super) fn applicable(view: RankView<'_>) -> impl Iterator<Item = &Supplied> {
    let may_have_gpus = view.node.has_unseen_gpus && view.options.gpus != GpuChoice::None;
    // torchrun gives its workers numbers of their own.
    let is_torchrun = view.task.program.torchrun.as_ref().is_some_and(|torchrun| torchrun.is_command);
    view.options.variables.iter().filter(move |variable| {
        let has = |name: &str| variable.value.contains(&format!("{{{name}}}"));
        let is_withheld = !view.gets_thread_count() && has("threads")
            || is_torchrun && PLACEHOLDERS.into_iter().any(has)
            || frameworks::withholds(view, &variable.name);
        let is_for_others = variable.only_without_gpus && (!view.share.gpus.is_empty() || may_have_gpus);
        !(view.task.inherited.users.has(&variable.name) || is_withheld || is_for_others)
    })
}

/// The variable's value, or `None` if that holds a placeholder whose value is unknown.
pub(super) fn filled(variable: &Supplied, view: RankView<'_>, threads: usize) -> Option<String> {
    let facts = view.facts(threads).map(|(name, value)| (name, Some(value)));
    facts.chain(placeholders(view)).chain(view.rendezvous()).try_fold(variable.value.clone(), |text, (name, value)| {
        let placeholder = format!("{{{name}}}");
        if text.contains(&placeholder) { Some(text.replace(&placeholder, &value?)) } else { Some(text) }
    })
}

fn placeholders(view: RankView<'_>) -> impl Iterator<Item = (&'static str, Option<String>)> {
    let ((rank, _), world) = (view.local_position(), view.world());
    let ordinal = gpus::ordinals(view).map_or(rank, |ordinals| ordinals[0]);
    let values = [world.map(|world| world.first_rank + rank), world.and_then(|world| world.size), Some(ordinal)];
    PLACEHOLDERS.into_iter().zip(values.map(|value| value.map(|number| number.to_string())))
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    for variable in applicable(view) {
        if let Some(value) = filled(variable, view, view.threads()) {
            changes.set(&variable.name, value, &format!("from {}", variable.origin));
        }
    }
}

/// On the variables that need something which the launcher keeps to itself.
pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let is_unknown = |variable: &&Supplied| filled(variable, view, view.threads()).is_none();
    let names: Vec<String> =
        applicable(view).filter(is_unknown).map(|variable| variable.name.clone()).unique().collect();
    let (verb, pronoun) = if names.len() == 1 { ("is", "it") } else { ("are", "them") };
    let unsaid = match view.world() {
        None => "the rank among all nodes",
        Some(world) if world.size.is_none() => "how many ranks all nodes have",
        Some(_) if view.endpoint().is_none() => "where rank 0 runs",
        Some(_) => "how many nodes it uses",
    };
    (!names.is_empty()).then(|| {
        format!("{} {verb} not set, since the launcher does not say {unsaid}; set {pronoun} yourself", listed(&names))
    })
}
