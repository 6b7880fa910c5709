//! What each task of a step inherits from slurmstepd, and what slurmstepd itself does with it.

use super::batch::BatchInputs;
use super::entering::Entering;
use super::log_line::LogLine;
use super::root_view::RootView;
use super::tasks::StepInputs;
use super::watcher::StepWatcher;
use crate::bind::Topic;
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::options::Watch;
use crate::site::Stage;
use crate::sys::SharedFlags;

/// A step's decision, ready to be inherited by its tasks.
pub struct PreparedStep {
    pub(super) state: State,
    pub(super) policy: FailurePolicy,
    /// On a `CPU_CONFIG` that is not ours.
    pub(super) note: Option<String>,
    /// Set where the site wants one, with what is known of the step so far.
    pub(super) line: Option<LogLine>,
    /// A flag for each [`Topic`], and then one for each share of the plan.
    pub(super) flags: Option<SharedFlags>,
    pub(super) root_view: Option<RootView>,
    pub(super) watcher: Option<StepWatcher>,
    pub(super) is_script: bool,
    pub(super) is_quiet: bool,
}

/// What is to become of a step.
pub(super) enum State {
    /// The step is left alone, for this reason.
    Skipped(&'static str),
    /// The step's tasks report this error.
    Failed(Error),
    /// The step is decided and logged, but not changed.
    Audited(Box<StepInputs>),
    Placed(Box<StepInputs>),
    Batch(Box<BatchInputs>),
}

/// What is learnt on the way to a decision, and needed however far that got.
#[derive(Default)]
pub struct Progress {
    pub(super) policy: FailurePolicy,
    pub(super) stage: Stage,
    pub(super) watch: Watch,
    pub(super) is_quiet: bool,
    /// Why the step is left alone.
    pub(super) skipped: &'static str,
}

impl Progress {
    pub(super) fn skip<T>(&mut self, why: &'static str) -> Result<Option<T>> {
        self.skipped = why;
        Ok(None)
    }

    pub(super) fn is_audit(&self) -> bool {
        self.stage.only_audits(self.policy.asked)
    }
}

impl PreparedStep {
    /// For slurmstepd to call once it has forked local task `rank` and given it its mask.
    pub fn release(&mut self, rank: usize) {
        if rank == 0
            && let Some(watcher) = &mut self.watcher
        {
            watcher.start();
        }
        if let Some(view) = &self.root_view {
            view.release(rank);
        }
    }

    /// For slurmstepd to call once it has reaped process `task`, with the status that `wait` gave.
    pub fn note_end(&mut self, task: u32, status: i32) {
        if let Some(watcher) = &mut self.watcher {
            watcher.tell_end(task, status);
        }
    }

    /// For local task `rank` to call while it is still root. It makes the task's view, if root is to.
    pub fn enter_privileged(&self, rank: usize) {
        if let Some(view) = &self.root_view {
            view.enter(&self.state, rank);
        }
    }

    /// Binds the calling process as local task `rank`, and returns the variables to change; `None` if the task must
    /// fail. What concerns the whole node is logged by one task only.
    pub fn enter(self, rank: usize, environ: &Environ) -> Option<Vec<Variable>> {
        let mut task = Entering::new(rank, environ, self.flags.as_ref(), self.line);
        task.warn(Topic::Variable, self.note);
        // The exec that follows frees the inputs, without first copying every page that they are on.
        let entered = Error::catch(|| match self.state {
            State::Skipped(why) => Ok(task.skip(why)),
            State::Failed(error) => Err(error),
            State::Audited(inputs) => task.audit(Box::leak(inputs)),
            State::Placed(inputs) => task.place(Box::leak(inputs)),
            State::Batch(inputs) => task.enter_script(Box::leak(inputs)),
        });
        task.write_log_line(entered.as_ref().err());
        let mut variables = entered.map_or_else(|error| task.survive(error, self.policy), Some)?;
        let note = self.watcher.and_then(|watcher| watcher.announce(environ, &mut variables));
        if !self.is_quiet {
            task.warn(Topic::Watch, note);
        }
        Some(task.finish(variables, self.is_script))
    }
}
