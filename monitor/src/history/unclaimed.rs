//! The tasks that samples saw, and that ended before a watcher beside them had spoken. A task does not wait for its
//! watcher to load, so that may still come. It must then not count the task, or the task's time, again.

use std::collections::BTreeMap;

use super::process::Process;

/// A task that is not claimed within this time had no watcher, and its process id may come again.
const KEPT_MS: u64 = 60_000;

pub struct Task {
    pub rank: usize,
    /// The CPU time that has been counted, of the task and of the processes that ended with it.
    pub seen_ms: u64,
}

/// By process id, with the time of the sample that found it ended.
#[derive(Default)]
pub struct Unclaimed(BTreeMap<u32, (u64, Task)>);

impl Unclaimed {
    pub fn add(&mut self, task: &Process, seen_ms: u64, at_ms: u64) {
        self.0.entry(task.pid).or_insert((at_ms, Task { rank: task.rank, seen_ms: 0 })).1.seen_ms += seen_ms;
    }

    pub fn forget_old(&mut self, at_ms: u64) {
        self.0.retain(|_, (ended_ms, _)| at_ms < *ended_ms + KEPT_MS);
    }

    pub fn claim(&mut self, pid: u32) -> Option<Task> {
        self.0.remove(&pid).map(|(_, task)| task)
    }
}
