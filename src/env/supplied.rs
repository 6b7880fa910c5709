//! The variables that the site's file or a preset supplies.

use super::Changes;
use crate::front::Task;

pub(super) fn set(task: Task<'_>, changes: &mut Changes<'_>) {
    for variable in &task.options.variables {
        let is_for_workers = task.command.is_launcher() && variable.value.contains("{threads}");
        if changes.users.has(&variable.name)
            || is_for_workers
            || variable.only_without_gpus && !task.share.gpus.is_empty()
        {
            continue;
        }
        let fill = |text: String, (name, value): &(&str, String)| text.replace(&format!("{{{name}}}"), value);
        let value = task.facts().iter().fold(variable.value.clone(), fill);
        changes.set(&variable.name, value, &format!("from {}", variable.origin));
    }
}
