//! One request for all the tasks of an array.

use super::{CommonRequest, Job};
use crate::verdict::next::Occasion;

pub struct Array<'a> {
    pub id: u32,
    pub tasks: Vec<&'a Job>,
    /// The array's other tasks, of which there is no report.
    pub unreported: usize,
}

/// `jobs` are sorted. `is_whole` says whether all the tasks of the array with some id were looked for.
pub fn of(jobs: &[Job], is_whole: impl Fn(u32) -> bool) -> Vec<Array<'_>> {
    let mut arrays = Vec::new();
    for tasks in jobs.chunk_by(|a, b| (a.name.array_id, &a.name.user) == (b.name.array_id, &b.name.user)) {
        let Some(id) = tasks[0].name.array_id else { continue };
        let all = tasks.iter().filter_map(|task| task.name.array_tasks).max().unwrap_or(0);
        let unreported = if is_whole(id) { all.saturating_sub(tasks.len()) } else { 0 };
        arrays.push(Array { id, tasks: tasks.iter().collect(), unreported });
    }
    arrays
}

impl Array<'_> {
    pub fn request(&self) -> CommonRequest {
        let model = self.tasks.iter().rfind(|task| task.requested.is_some()).unwrap_or(&self.tasks[0]);
        CommonRequest::of(&self.tasks, Occasion::of(Some(&model.name), model.requested.as_deref()))
    }
}
