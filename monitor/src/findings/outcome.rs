//! How a job, a step or a command has ended, which decides whether a stall or a rank's end is a fault.

use crate::evidence::pace::LEAST_STALL_MS;
use crate::report::{Used, WithheldReason};

pub struct Outcome {
    /// `None` while it runs.
    pub status: Option<i32>,
    pub job_id: Option<u32>,
    /// Since 1970. The end is that of its script, or of its last report.
    pub started_ms: u64,
    pub end_ms: u64,
    /// Whether Slurm has ended it, on request or at its time limit.
    pub was_cancelled: bool,
    pub is_out_of_time: bool,
    /// Whether it, or one of its steps, has ended with an error.
    pub has_failed: bool,
    pub has_unseen_ranks: bool,
    /// Set if all of it was seen, and none of it has worked for a long while: since when.
    pub idle_since_ms: Option<u64>,
}

impl Outcome {
    pub fn new(used: &Used, status: Option<i32>, job_id: Option<u32>, end_ms: u64) -> Self {
        let has = |reason: WithheldReason| used.doubts.contains(&reason);
        let is_out_of_time = has(WithheldReason::OutOfTime);
        Self {
            status,
            job_id,
            started_ms: used.started_ms,
            end_ms,
            was_cancelled: used.was_cancelled || is_out_of_time,
            is_out_of_time,
            has_failed: has(WithheldReason::Failed),
            has_unseen_ranks: has(WithheldReason::UnseenNodes)
                || has(WithheldReason::UnseenSteps)
                || has(WithheldReason::UnseenTasks),
            idle_since_ms: used
                .worked_until_ms
                .filter(|until_ms| until_ms + LEAST_STALL_MS <= end_ms && !used.has_gaps()),
        }
    }

    pub fn has_ended_well(&self) -> bool {
        self.status == Some(0) && !self.has_failed && !self.was_cancelled
    }
}
