//! One task in `task_init`: what it does for each kind of step, and what it does for all of them.

use super::batch::BatchInputs;
use super::log_line::LogLine;
use super::tasks::StepInputs;
use crate::assignment::Assignment;
use crate::bind::Topic;
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::launchers::slurm::{flags, for_steps};
use crate::sys::SharedFlags;

pub(super) struct Entering<'a> {
    rank: usize,
    environ: &'a Environ,
    flags: Option<&'a SharedFlags>,
    /// Only the node's first task has one.
    line: Option<LogLine>,
}

impl<'a> Entering<'a> {
    pub(super) fn new(
        rank: usize,
        environ: &'a Environ,
        flags: Option<&'a SharedFlags>,
        line: Option<LogLine>,
    ) -> Self {
        Self { rank, environ, flags, line: if rank == 0 { line } else { None } }
    }

    /// Whether this task is the one of its node to mention a topic.
    fn speaks(&self, topic: Topic) -> bool {
        self.flags.map_or(self.rank == 0, |flags| flags.claim(topic as usize))
    }

    fn claims_share(&self, share: usize) -> bool {
        self.flags.map_or(share == self.rank, |flags| flags.claim(Topic::COUNT + share))
    }

    pub(super) fn warn(&self, topic: Topic, note: Option<String>) {
        if let Some(note) = note
            && self.speaks(topic)
        {
            log::warn!("{note}");
        }
    }

    pub(super) fn skip(&mut self, why: &'static str) -> Vec<Variable> {
        self.line = self.line.take().map(|line| line.with("skipped", why));
        Vec::new()
    }

    pub(super) fn audit(&mut self, inputs: &StepInputs) -> Result<Vec<Variable>> {
        if self.line.is_some() {
            self.assign(inputs, true)?;
        }
        Ok(Vec::new())
    }

    pub(super) fn place(&mut self, inputs: &StepInputs) -> Result<Vec<Variable>> {
        let assignment = self.assign(inputs, false)?;
        // slurmstepd has started the watcher.
        Assignment { watched: None, ..assignment }.enter(self.rank, |topic| self.speaks(topic))
    }

    /// Decides for this task, and puts the outcome into the log's line.
    fn assign<'i>(&mut self, inputs: &'i StepInputs, is_audit: bool) -> Result<Assignment<'i>> {
        let host = Host::live(self.environ.clone());
        let assignment = inputs.for_task(&host, self.rank, |share| self.claims_share(share))?;
        if let Some(line) = &mut self.line {
            let (for_node, _) = inputs.for_node(&host, self.rank)?;
            *line = line.clone().decided(&for_node, assignment.other_changes(self.environ), is_audit);
        }
        Ok(assignment)
    }

    pub(super) fn enter_script(&mut self, inputs: &BatchInputs) -> Result<Vec<Variable>> {
        self.line = self.line.take().map(|line| line.with("placed", inputs.summary()));
        inputs.enter(&Host::live(self.environ.clone()))
    }

    pub(super) fn write_log_line(&mut self, error: Option<&Error>) {
        match (self.line.take(), error) {
            (Some(line), Some(error)) => line.failed(error).write(),
            (Some(line), None) => line.write(),
            (None, _) => {}
        }
    }

    /// Reports an error. Returns the variables of a task that runs unplaced, or `None` if it must fail.
    pub(super) fn survive(&self, error: Error, policy: FailurePolicy) -> Option<Vec<Variable>> {
        let Err(error) = policy.run_unplaced(error, || self.speaks(Topic::Failure)) else { return Some(Vec::new()) };
        if self.speaks(Topic::Failure) {
            log::error!("{error}");
        }
        None
    }

    /// Adds the variables that every task gets.
    pub(super) fn finish(self, mut variables: Vec<Variable>, is_script: bool) -> Vec<Variable> {
        if is_script && !variables.is_empty() {
            variables.extend(for_steps::copy(self.environ, &variables));
        }
        let records = [flags::RECORD, flags::SIGNAL].into_iter().filter(|name| self.environ.has(name));
        variables.extend(records.map(|name| Variable::new(name, None, "")));
        variables
    }
}
