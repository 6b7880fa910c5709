//! What each task of a step inherits from slurmstepd, and does with it in `task_init`.

use std::borrow::Cow;

use super::log_line::LogLine;
use crate::bind::{Topic, bind};
use crate::decide::{Decision, decide};
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::job::{Job, Task};
use crate::launchers::Identity;
use crate::launchers::slurm::{PluginStep, PluginTask, flags};
use crate::node::Node;
use crate::options::Options;
use crate::programs::{Known, find_launch};
use crate::site::{Enable, Stage};
use crate::sys::SharedFlags;

/// A step's decision, ready to be inherited by its tasks.
pub struct PreparedStep {
    /// `None` if the step is to be left alone.
    inputs: Result<Option<StepInputs>>,
    course: Course,
    /// Set where the site wants one, with what is known of the step so far.
    line: Option<LogLine>,
    /// One for each [`Topic`], and then one for each share of the plan.
    flags: Option<SharedFlags>,
}

/// What is learnt on the way to a decision, and needed however far that got.
#[derive(Default)]
pub(crate) struct Course {
    pub(super) policy: FailurePolicy,
    pub(super) stage: Stage,
    /// On a `CPU_CONFIG` that is not ours.
    pub(super) note: Option<String>,
    /// Why the step is left alone.
    skipped: &'static str,
}

pub(crate) struct StepInputs {
    pub(super) node: Node,
    pub(super) options: Options,
    pub(super) step: PluginStep,
    pub(super) programs: Vec<Known>,
    /// The job that the tasks are expected to find, and its decision.
    pub(super) expected: Option<(Job, Decision)>,
}

impl Course {
    pub(super) fn skip(&mut self, why: &'static str) -> Result<Option<StepInputs>> {
        self.skipped = why;
        Ok(None)
    }

    fn is_audit(&self) -> bool {
        self.stage.enable == Enable::Audit && !self.policy.asked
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
    pub(crate) fn for_task(
        &self,
        host: &Host,
        rank: usize,
        claim_share: impl Fn(usize) -> bool,
    ) -> Result<(Cow<'_, Decision>, Identity, Task)> {
        let (for_node, own) = self.for_node(host, rank)?;
        let decision = match own.own_gpus() {
            Some(gpus) => Cow::Owned(decide(&self.node, &gpus.job(&for_node, claim_share), &self.options)?),
            None => for_node,
        };
        let mut task = own.task(&self.programs);
        if self.options.places_workers(decision.job().asked, &task.program) {
            task.launch = find_launch(&host.environ);
        }
        Ok((decision, own.identity, task))
    }
}

impl PreparedStep {
    pub(super) fn new(inputs: Result<Option<StepInputs>>, course: Course, line: Option<LogLine>, tasks: usize) -> Self {
        let is_idle = matches!(inputs, Ok(None)) && course.note.is_none();
        let flags = if is_idle { None } else { SharedFlags::new(Topic::COUNT + tasks).ok() };
        Self { inputs, course, line, flags }
    }

    /// Binds the calling process as local task `rank`, and returns the variables to change; `None` if the task must
    /// fail. What concerns the whole node is logged by one task only.
    pub fn enter(self, rank: usize, environ: &Environ) -> Option<Vec<Variable>> {
        let Self { inputs, course, line, flags: shared } = self;
        let claim = |flag: usize, otherwise: bool| shared.as_ref().map_or(otherwise, |shared| shared.claim(flag));
        let speaks = |topic: Topic| claim(topic as usize, rank == 0);
        let (is_audit, mut line) = (course.is_audit(), line.filter(|_| rank == 0));
        if let Some(note) = course.note.as_ref().filter(|_| !is_audit && speaks(Topic::Variable)) {
            log::warn!("{note}");
        }
        let placed = Error::catch(|| {
            line = line.take().map(|line| line.with("skipped", course.skipped));
            // The exec that follows frees it, without first copying every page that it is on.
            let Some(inputs) = Box::leak(Box::new(inputs?)) else { return Ok(Vec::new()) };
            let host = Host::live(environ.clone());
            if let Some(line) = &mut line {
                *line = line.clone().decided(&inputs.for_node(&host, rank)?.0, is_audit);
            }
            if is_audit {
                return Ok(Vec::new());
            }
            let (decision, identity, task) =
                inputs.for_task(&host, rank, |share| claim(Topic::COUNT + share, share == rank))?;
            bind(&decision, &identity, &task, speaks)
        });
        match (line, &placed) {
            (Some(line), Err(error)) => line.failed(error).write(),
            (Some(line), Ok(_)) => line.write(),
            (None, _) => {}
        }
        let policy = if is_audit { FailurePolicy { silent: true, ..FailurePolicy::default() } } else { course.policy };
        match placed.or_else(|error| policy.run_unplaced(error, || speaks(Topic::Failure)).map(|()| Vec::new())) {
            Ok(mut variables) => {
                let records = flags::RECORDS.into_iter().filter(|name| environ.raw(name).is_some());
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
