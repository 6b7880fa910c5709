//! What a failure costs: the task, or only its placement.

use crate::error::{Error, Result};

/// The policy is filled in as placement goes on, so that it holds wherever placement fails.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailurePolicy {
    pub strict: bool,
    /// Whether the user asked for placement. One who did not must never lose a job to it.
    pub asked: bool,
    /// Whether a task runs unplaced without a word, as one that did not ask does once the site's file has been read.
    pub silent: bool,
}

impl FailurePolicy {
    /// `Err` if the task must fail.
    pub fn tolerate(self, error: Error) -> Result<Error> {
        if self.strict || self.asked && error.is_users() { Err(error) } else { Ok(error) }
    }

    /// Lets a task run as it is where that can be tolerated, and says so if it `speaks` for the node.
    pub fn run_unplaced(self, error: Error, speaks: impl FnOnce() -> bool) -> Result<()> {
        let error = self.tolerate(error)?;
        if !self.silent && speaks() {
            error.log_unplaced();
        }
        Ok(())
    }
}
