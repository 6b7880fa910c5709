//! One request for all the tasks of an array.

use cpu_config_monitor::report::WithheldReason;
use cpu_config_monitor::verdict::next::NextRequest;
use itertools::Itertools;
use serde::Serialize;

use super::jobs::{Job, rows};
use super::outliers::{self, Outlier};
use super::selection::Selection;
use crate::output::wrapped;

#[derive(Serialize)]
pub struct Array<'a> {
    array_id: u32,
    tasks: usize,
    /// Its other tasks, of which there is no report.
    pub unreported: usize,
    outliers: Vec<Outlier>,
    /// One that fits every task.
    request: NextRequest,
    #[serde(skip)]
    doubt: Option<WithheldReason>,
    #[serde(skip)]
    rows: Vec<&'a Job>,
}

pub fn of<'a>(jobs: &'a [Job], selection: &Selection) -> Vec<Array<'a>> {
    let alike = jobs.chunk_by(|a, b| (a.name.array_id, &a.name.user) == (b.name.array_id, &b.name.user));
    let array = |tasks| {
        let rows: Vec<&Job> = <[Job]>::iter(tasks).collect();
        let occasion = rows.iter().map(|task| task.verdict.occasion()).max_by_key(|occasion| occasion.had.is_some())?;
        let (request, doubt) = NextRequest::for_all(&rows.iter().map(|task| &task.used).collect_vec(), occasion);
        let all = rows.iter().filter_map(|task| task.name.array_tasks).max();
        let is_whole = selection.is_all() || selection.job == rows[0].name.array_id.map(|id| id.to_string());
        Some(Array {
            array_id: rows[0].name.array_id?,
            tasks: rows.len(),
            unreported: all.filter(|_| is_whole).unwrap_or(0).saturating_sub(rows.len()),
            outliers: outliers::of(&rows),
            request,
            doubt,
            rows,
        })
    };
    alike.filter_map(array).collect()
}

impl Array<'_> {
    pub fn text(&self) -> String {
        let mut text = format!("Array {}:\n{}", self.array_id, rows(&self.rows));
        if self.unreported > 0 {
            let why = "They have not started, or were cancelled or killed in their first seconds.";
            text += &wrapped(
                "",
                &format!("{} of its {} tasks have not reported. {why}", self.unreported, self.unreported + self.tasks),
            );
        }
        let name = |odd: &Outlier| format!("task {}", odd.array_task.unwrap_or_default());
        text += &outliers::text(self.outliers.iter().map(|odd| (name(odd), odd)));
        if let Some(doubt) = self.doubt {
            text +=
                &wrapped("", &format!("These runs do not show all that every task needs, because {}.", doubt.reason()));
        }
        self.request.edits.iter().for_each(|edit| text += &wrapped("", edit));
        match self.request.sbatch_lines() {
            lines if lines.is_empty() => text,
            lines => format!("{text}To fit every task that ran to its end, ask for:\n{lines}"),
        }
    }
}
