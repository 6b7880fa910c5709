//! An ordinary step: what slurmstepd has read and decided, and each task's own decision from that.

use std::borrow::Cow;

use crate::assignment::Assignment;
use crate::decide::{Decision, decide};
use crate::error::Result;
use crate::host::Host;
use crate::job::Job;
use crate::launchers::slurm::{PluginStep, PluginTask};
use crate::node::Node;
use crate::options::{Options, View};
use crate::programs::Known;

pub struct StepInputs {
    pub(super) node: Node,
    pub(super) options: Options,
    pub(super) step: PluginStep,
    pub(super) programs: Vec<Known>,
    /// The job that the tasks are expected to find, and its decision.
    pub(super) expected: Option<(Job, Decision)>,
}

impl StepInputs {
    /// The node's decision as the task that `host` is finds it. It is made again only for another job than expected.
    pub(super) fn for_node(&self, host: &Host, rank: usize) -> Result<(Cow<'_, Decision>, PluginTask)> {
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
