//! The text on an array.

use cpu_config_monitor::summary::arrays::Array;
use cpu_config_monitor::summary::{CommonRequest, outliers};

use super::jobs;
use crate::output::wrapped;

pub fn text(array @ Array { id, tasks, unreported }: &Array<'_>) -> String {
    let mut text = format!("Array {id}:\n{}", jobs::rows(tasks));
    if *unreported > 0 {
        let why = "They have not started, or were cancelled or killed in their first seconds.";
        text +=
            &wrapped("", &format!("{unreported} of its {} tasks have not reported. {why}", unreported + tasks.len()));
    }
    let odd = outliers::of(tasks).into_iter();
    text += &jobs::outliers(odd.map(|odd| format!("task {}: {}", odd.array_task.unwrap_or_default(), odd.why)));
    let CommonRequest { request, withheld } = array.request();
    if let Some(withheld) = withheld {
        let reason = withheld.reason();
        text += &wrapped("", &format!("These runs do not show all that every task needs, because {reason}."));
    }
    for edit in &request.edits {
        text += &wrapped("", edit);
    }
    match request.sbatch_lines() {
        lines if lines.is_empty() => text,
        lines => format!("{text}To fit every task that ran to its end, ask for:\n{lines}"),
    }
}
