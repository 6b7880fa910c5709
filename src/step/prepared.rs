//! What each task of a step inherits from slurmstepd, and does with it in `task_init`.

use std::borrow::Cow;

use super::batch::BatchInputs;
use super::log_line::LogLine;
use super::root_view::RootView;
use super::watchers::Watchers;
use crate::assignment::Assignment;
use crate::bind::Topic;
use crate::decide::{Decision, decide};
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::job::Job;
use crate::launchers::slurm::{PluginStep, PluginTask, flags, for_steps};
use crate::node::Node;
use crate::options::{Options, View, Watch};
use crate::programs::Known;
use crate::site::Stage;
use crate::sys::SharedFlags;

/// A step's decision, ready to be inherited by its tasks.
pub struct PreparedStep {
    /// `None` if the step is to be left alone.
    inputs: Result<Option<Inputs>>,
    progress: Progress,
    /// Set where the site wants one, with what is known of the step so far.
    line: Option<LogLine>,
    /// One for each [`Topic`], and then one for each share of the plan.
    flags: Option<SharedFlags>,
    root_view: Option<RootView>,
    watchers: Option<Watchers>,
}

pub(super) enum Inputs {
    Tasks(Box<StepInputs>),
    Batch(Box<BatchInputs>),
}

impl Inputs {
    pub(super) fn parts(&self) -> (&Node, &Options, &[Known]) {
        match self {
            Self::Tasks(tasks) => (&tasks.node, &tasks.options, &tasks.programs),
            Self::Batch(batch) => (&batch.node, &batch.options, &batch.programs),
        }
    }
}

/// What is learnt on the way to a decision, and needed however far that got.
#[derive(Default)]
pub struct Progress {
    pub(super) policy: FailurePolicy,
    pub(super) stage: Stage,
    /// On a `CPU_CONFIG` that is not ours.
    pub(super) note: Option<String>,
    pub(super) watch: Watch,
    /// Why the step is left alone.
    skipped: &'static str,
}

pub struct StepInputs {
    pub(super) node: Node,
    pub(super) options: Options,
    pub(super) step: PluginStep,
    pub(super) programs: Vec<Known>,
    /// The job that the tasks are expected to find, and its decision.
    pub(super) expected: Option<(Job, Decision)>,
}

impl Progress {
    pub(super) fn skip<T>(&mut self, why: &'static str) -> Result<Option<T>> {
        self.skipped = why;
        Ok(None)
    }
}

impl StepInputs {
    /// The node's decision as the task that `host` is finds it. It is made again only for another job than expected.
    fn for_node(&self, host: &Host, rank: usize) -> Result<(Cow<'_, Decision>, PluginTask)> {
        #[cfg(feature = "test-panics")]
        host.environ.panic_on_request("task_init");
        let own = self.step.task(host, &self.node, rank);
        let job = self.step.job(&self.node, &own)?;
        Ok(match &self.expected {
            Some((expected, decision)) if *expected == job => (Cow::Borrowed(decision), own),
            _ => (Cow::Owned(decide(&self.node, &job, &self.options)?), own),
        })
    }

    /// The decision for the task that `host` is.
    pub fn for_task(&self, host: &Host, rank: usize, claim_share: impl Fn(usize) -> bool) -> Result<Assignment<'_>> {
        let (for_node, own) = self.for_node(host, rank)?;
        let task = own.task(&self.programs, self.options.view == View::Share);
        Assignment::new(for_node, own.own_gpus(), claim_share, own.identity, task, &host.environ)
    }
}

impl PreparedStep {
    pub(super) fn new(
        inputs: Result<Option<Inputs>>,
        progress: Progress,
        line: Option<LogLine>,
        tasks: usize,
        root_view: Option<RootView>,
        watchers: Option<Watchers>,
    ) -> Self {
        let is_idle = matches!(inputs, Ok(None)) && progress.note.is_none() && watchers.is_none();
        let flags = if is_idle { None } else { SharedFlags::new(Topic::COUNT + tasks).ok() };
        Self { inputs, progress, line, flags, root_view, watchers }
    }

    /// For slurmstepd to call once it has forked local task `rank` and given it its mask.
    pub fn release(&self, rank: usize) {
        if let Some(view) = &self.root_view {
            view.release(rank);
        }
    }

    /// For slurmstepd to call once it has reaped local task `rank`, with the status that `wait` gave.
    pub fn note_end(&mut self, rank: usize, status: i32) {
        if let Some(watchers) = &mut self.watchers {
            watchers.tell(rank, status);
        }
    }

    /// For local task `rank` to call while it is still root. It makes the task's view, if root is to.
    pub fn enter_privileged(&self, rank: usize) {
        if let (Some(view), Ok(Some(inputs))) = (&self.root_view, &self.inputs) {
            view.enter(inputs, rank);
        }
    }

    /// Binds the calling process as local task `rank`, and returns the variables to change; `None` if the task must
    /// fail. What concerns the whole node is logged by one task only.
    pub fn enter(self, rank: usize, environ: &Environ) -> Option<Vec<Variable>> {
        let Self { inputs, progress, line, flags: shared, watchers, .. } = self;
        let mut watched = watchers.map(|watchers| watchers.for_task(rank, environ));
        let is_script = matches!(inputs, Ok(Some(Inputs::Batch(_))))
            || watched.as_ref().is_some_and(|watched| watched.script.is_some());
        let claim = |flag: usize, otherwise: bool| shared.as_ref().map_or(otherwise, |shared| shared.claim(flag));
        let speaks = |topic: Topic| claim(topic as usize, rank == 0);
        let (is_audit, mut line) = (progress.stage.only_audits(progress.policy.asked), line.filter(|_| rank == 0));
        if let Some(note) = progress.note.as_ref().filter(|_| !is_audit && speaks(Topic::Variable)) {
            log::warn!("{note}");
        }
        let placed = Error::catch(|| {
            line = line.take().map(|line| line.with("skipped", progress.skipped));
            // The exec that follows frees it, without first copying every page that it is on.
            let Some(inputs) = Box::leak(Box::new(inputs?)) else { return Ok(Vec::new()) };
            let host = Host::live(environ.clone());
            let inputs = match inputs {
                Inputs::Tasks(tasks) => tasks,
                Inputs::Batch(batch) => {
                    line = line.take().map(|line| line.with("placed", batch.summary()));
                    return batch.enter(&host, watched.take());
                }
            };
            if let Some(line) = &mut line {
                let changes = inputs.for_task(&host, rank, |share| share == rank)?.other_changes(environ);
                *line = line.clone().decided(&inputs.for_node(&host, rank)?.0, changes, is_audit);
            }
            if is_audit {
                return Ok(Vec::new());
            }
            let claim_share = |share: usize| claim(Topic::COUNT + share, share == rank);
            let assignment = inputs.for_task(&host, rank, claim_share)?;
            Assignment { watched: watched.take(), ..assignment }.enter(rank, speaks)
        });
        match (line, &placed) {
            (Some(line), Err(error)) => line.failed(error).write(),
            (Some(line), Ok(_)) => line.write(),
            (None, _) => {}
        }
        let policy =
            if is_audit { FailurePolicy { silent: true, ..FailurePolicy::default() } } else { progress.policy };
        match placed.or_else(|error| policy.run_unplaced(error, || speaks(Topic::Failure)).map(|()| Vec::new())) {
            Ok(mut variables) => {
                // A task that was placed has started its watcher already.
                if let Some(note) =
                    watched.and_then(|watched| watched.start(&mut variables)).filter(|_| speaks(Topic::Watch))
                {
                    log::warn!("{note}");
                }
                if is_script && !variables.is_empty() {
                    variables.extend(for_steps::copy(environ, &variables));
                }
                let records = [flags::RECORD, flags::SIGNAL].into_iter().filter(|name| environ.has(name));
                variables.extend(records.map(|name| Variable::new(name, None, "")));
                Some(variables)
            }
            Err(error) => {
                if speaks(Topic::Failure) {
                    log::error!("{error}");
                }
                None
            }
        }
    }
}
