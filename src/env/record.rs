//! The `CPU_CONFIG_*` variables: the rank's placement for scripts, and our changes for a nested launch.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::RankView;
use super::{Changes, Variable, container, xla};
use crate::job::MaskSource;
use crate::job::record::{self, Narrowed, word};
use crate::options::{Origin, Reach};
use crate::wording::joined;

const FOR_NESTING: &str = "for a nested launch";

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let narrowed = narrowed(changes);
    let for_scripts = "the rank's placement, for scripts";
    for (name, value) in view.facts(view.threads()) {
        let name = record::fact_variable(name);
        if value.is_empty() { changes.unset(&name, for_scripts) } else { changes.narrow(&name, value, for_scripts) }
    }
    if view.job.is_farm {
        changes.narrow(record::SLOT, view.rank.to_string(), for_scripts);
    }
    container::set(view, changes);

    set_recomputed(changes);
    changes.narrow(record::NARROWED, narrowed, FOR_NESTING);
    let entries = word("entries", joined(view.gpus().map(|entry| &entry.word), ",").as_ref());
    let options = changes.users.raw("CPU_CONFIG").map(|value| word("CPU_CONFIG", value));
    let sharers = (view.gpu_sharers() > 1).then(|| word(record::GPU_SHARERS, view.gpu_sharers().to_string().as_ref()));
    // A wrapper in a job that did not ask is the first to ask, and so plans the step afresh.
    let marks = if view.job.asked { &view.task.marks[..] } else { &[] };
    let audit = for_audit(view);
    let seen = marks.iter().chain([&entries]).chain(&sharers).chain(&options).chain(&audit);
    changes.narrow(record::SEEN, joined(seen, " "), FOR_NESTING);
    changes.narrow(record::OPTIONS, lasting_options(view), FOR_NESTING);
    changes.narrow(record::ALLOCATION, view.allocation.to_string(), FOR_NESTING);
    take_back(view, changes);
}

/// Records the variables so far that a nested launch or a new step must take back.
pub(super) fn set_recomputed(changes: &mut Changes<'_>) {
    let records = changes.list.iter().filter(|(_, recomputed)| *recomputed).filter_map(|(variable, _)| {
        let value = variable.value.as_deref()?;
        // Scripts add to XLA_FLAGS, so only our own flag is taken back.
        let is_shared = variable.name == "XLA_FLAGS"
            && changes.users.has("XLA_FLAGS")
            && value.as_bytes().starts_with(xla::FLAG.as_bytes());
        let ours =
            if is_shared { OsStr::from_bytes(value.as_bytes().split(|&byte| byte == b' ').next()?) } else { value };
        Some(word(&variable.name, ours))
    });
    let records = joined(records, " ");
    changes.narrow(record::SET, records, FOR_NESTING);
}

/// Removes what was inherited from an outer placement or a launcher, and has not been set again.
pub(super) fn take_back(view: RankView<'_>, changes: &mut Changes<'_>) {
    for name in &view.task.inherited.withdrawn {
        if changes.list.iter().all(|(variable, _)| variable.name != *name) {
            let value = changes.users.raw(name).filter(|value| !value.is_empty());
            changes.push(Variable::new(name, value, "it was not the user's, and no longer applies"), false);
        }
    }
}

/// The words that let a report judge the rank by its own options, and name them.
fn for_audit(view: RankView<'_>) -> Vec<String> {
    let string = |head: &str, is_users: bool| {
        let given = view.options.given.iter().filter(|given| matches!(given.origin, Origin::User(_)) == is_users);
        joined([head.to_owned()].into_iter().chain(given.map(|given| given.setting.to_string())), ",")
            .replace(char::is_whitespace, "")
    };
    let source = match view.job.binding.cpus.as_ref().map(|binding| binding.source) {
        Some(MaskSource::Launcher { by, .. }) => Some((record::KEPT_FOR, by.to_owned())),
        Some(MaskSource::Booking(_)) => Some((record::BOOKED, String::new())),
        _ => None,
    };
    let slots = view.job.is_farm.then(|| (record::SLOTS, view.job.size.to_string()));
    let users = (record::USERS_OPTIONS, string(view.options.preset.as_deref().unwrap_or("auto"), true));
    let words = [users, (record::SITES_OPTIONS, string("auto", false))].into_iter().chain(source).chain(slots);
    words.filter(|(_, value)| value != "auto").map(|(name, value)| word(name, value.as_ref())).collect()
}

/// What this placement and those around it have narrowed.
fn narrowed(changes: &Changes<'_>) -> String {
    let mut list = Narrowed::read(changes.users);
    for (Variable { name, value, .. }, _) in changes.list.iter().filter(|(_, recomputed)| !recomputed) {
        let ours = value.as_ref().map(|value| value.to_string_lossy().into_owned());
        match list.iter_mut().find(|outer| outer.name == *name) {
            Some(outer) => outer.ours = ours,
            None => list.push(Narrowed { name: name.clone(), ours, before: changes.users.text(name).map(Into::into) }),
        }
    }
    joined(list.iter().map(Narrowed::word), " ")
}

/// The user's options that a wrapper inside this task must go on honouring.
pub(super) fn lasting_options(view: RankView<'_>) -> String {
    let lasts = |name: &str, reach: Reach| {
        reach <= Reach::Rank && view.options.is_users(name) && !["verbose", "watch"].contains(&name)
    };
    let settings = view.options.given.iter().map(|given| &given.setting);
    let settings = settings.filter(|setting| lasts(setting.info.name, setting.info.reach));
    settings
        .fold(view.options.preset.as_deref().unwrap_or("auto").to_owned(), |text, setting| format!("{text},{setting}"))
}
