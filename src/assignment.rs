//! From the node's decision to that of one process. The wrapper and the plugin both take this way.
#![forbid(unsafe_code)]

use std::borrow::Cow;

use crate::bind::{Topic, bind};
use crate::decide::{Decision, decide};
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::Result;
use crate::job::Task;
use crate::launchers::{Identity, OwnGpus};
use crate::programs::find_launch;

/// All that a process needs to become its rank.
#[derive(Debug)]
pub(crate) struct Assignment<'a> {
    pub(crate) decision: Cow<'a, Decision>,
    pub(crate) identity: Identity,
    pub(crate) task: Task,
}

impl<'a> Assignment<'a> {
    /// Where somebody else has chosen the rank's GPUs, it takes a share beside them that it can `claim`, and that share
    /// is decided as a job of its own.
    pub(crate) fn new(
        for_node: Cow<'a, Decision>,
        own_gpus: Option<OwnGpus>,
        claim: impl Fn(usize) -> bool,
        identity: Identity,
        mut task: Task,
        environ: &Environ,
    ) -> Result<Self> {
        let decision = match own_gpus {
            Some(gpus) => Cow::Owned(decide(for_node.node(), &gpus.job(&for_node, claim), for_node.options())?),
            None => for_node,
        };
        if decision.options().places_workers(decision.job().asked, &task.program) {
            let own = std::env::current_exe().ok().filter(|path| path.ends_with("launch"));
            task.launch = own.or_else(|| find_launch(environ));
        }
        Ok(Self { decision, identity, task })
    }

    /// Binds the calling process as local rank `rank`, and returns the variables to change.
    pub(crate) fn enter(&self, rank: usize, speaks: impl Fn(Topic) -> bool) -> Result<Vec<Variable>> {
        bind(&self.decision, &self.identity.as_rank(rank), &self.task, speaks)
    }
}
