//! The `CPU_CONFIG_*` variables: the rank's placement for scripts, and our changes for a nested launch.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{Changes, Variable, xla};
use crate::front::Task;
use crate::job::outer::{self, word};
use crate::options::{Container, Reach};
use crate::wording::joined;

pub(super) fn set(task: Task<'_>, changes: &mut Changes<'_>) {
    let for_scripts = "the rank's placement, for scripts";
    for (name, value) in task.facts() {
        let name = format!("CPU_CONFIG_{}", name.to_ascii_uppercase());
        if value.is_empty() { changes.unset(&name, for_scripts) } else { changes.narrow(&name, value, for_scripts) }
    }
    copy_for_container(task.options.container, changes);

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
    let for_nesting = "for a nested launch";
    changes.narrow(outer::SET, records, for_nesting);
    changes.narrow(
        outer::SEEN,
        outer::seen(changes.users, &joined(task.gpus().map(|entry| &entry.word), ",")),
        for_nesting,
    );
    changes.narrow(outer::OPTIONS, lasting_options(task), for_nesting);
    changes.narrow(outer::ALLOCATION, task.allocation.to_string(), for_nesting);

    for name in &task.outer.taken_back {
        if changes.list.iter().all(|(variable, _)| variable.name != *name) {
            let value = changes.users.raw(name).filter(|value| !value.is_empty());
            changes.push(Variable::new(name, value, "it was not the user's, and no longer applies"), false);
        }
    }
}

/// The user's options that a wrapper inside this task must go on honouring.
fn lasting_options(task: Task<'_>) -> String {
    let lasts = |name: &str, reach: Reach| reach == Reach::Rank && task.options.is_users(name) && name != "verbose";
    let settings = task
        .options
        .given
        .iter()
        .map(|(setting, _)| setting)
        .filter(|setting| lasts(setting.info.name, setting.info.reach));
    settings.fold(task.preset.unwrap_or("auto").to_owned(), |text, setting| {
        format!("{text},{}={}", setting.info.name, setting.value)
    })
}

fn copy_for_container(container: Container, changes: &mut Changes<'_>) {
    let prefix = match container {
        Container::None => return,
        Container::Apptainer => "APPTAINERENV_",
        Container::Singularity => "SINGULARITYENV_",
    };
    for (Variable { name, value, .. }, _) in changes.list.clone() {
        // These runtimes hand such values to a shell, which must not find anything to run or expand.
        if let Some(value) = value.filter(|value| !value.as_bytes().iter().any(|byte| b"$`\\".contains(byte))) {
            changes.offer(&format!("{prefix}{name}"), value, false, "a copy that survives --cleanenv");
        }
    }
}
