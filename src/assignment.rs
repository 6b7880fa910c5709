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
use crate::options::{Mem, View};
use crate::programs::launch::find_launch;
use crate::watched::Watched;

/// All that a process needs to become its rank.
#[derive(Debug)]
pub struct Assignment<'a> {
    pub decision: Cow<'a, Decision>,
    pub identity: Identity,
    pub task: Task,
    pub watched: Option<Watched>,
}

impl<'a> Assignment<'a> {
    /// Where somebody else has chosen the rank's GPUs, it takes a share beside them that it can `claim`, and that share
    /// is decided as a job of its own.
    pub fn new(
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
            task.launch = find_launch(environ).ok();
        }
        let options = decision.options();
        let watched = if options.is_new("watch") { Watched::new(&options.watch, environ) } else { None };
        Ok(Self { decision, identity, task, watched })
    }

    /// What [`Self::enter`] would change besides the CPUs, in a process that has `environ`: `memory`, `view`, `watch`, and the
    /// name of each variable. Our own records do not count, since no program reads them unasked.
    pub fn other_changes(&self, environ: &Environ) -> Vec<String> {
        let Self { decision, identity, task, watched } = self;
        let binds_memory = decision.job().binding.memory.is_none() && decision.options().mem != Mem::Local;
        let settings =
            [("memory", binds_memory), ("view", decision.options().view == View::Share), ("watch", watched.is_some())];
        let settings = settings.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name.to_owned());
        let is_change = |variable: &Variable| {
            !variable.name.starts_with("CPU_CONFIG_") && variable.value.as_deref() != environ.raw(&variable.name)
        };
        let variables = decision.variables(identity.rank, task).into_iter().filter(is_change);
        settings.chain(variables.map(|variable| variable.name)).collect()
    }

    /// Binds the calling process as local rank `rank`, and returns the variables to change.
    pub fn enter(&self, rank: usize, speaks: impl Fn(Topic) -> bool) -> Result<Vec<Variable>> {
        bind(&self.decision, &self.identity.as_rank(rank), &self.task, self.watched.as_ref(), speaks)
    }
}
