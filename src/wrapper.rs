//! The wrapper's decision: each rank makes the whole node's plan for itself, and all arrive at the same one.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::ffi::OsString;

use crate::assignment::Assignment;
use crate::decide::decide;
use crate::discover::Topology;
use crate::environ::Environ;
use crate::error::Result;
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::job::Job;
use crate::launchers::{self, Identity, Nesting, Process};
use crate::programs::Command;
use crate::resolve::{Context, Resolved, UserOptions};
use crate::site::{Site, Submission};

/// What the wrapper was asked to do.
#[derive(Default)]
#[non_exhaustive]
pub struct Request {
    /// The variables that the command would inherit.
    pub environ: Environ,
    /// The program and its arguments, if there is one.
    pub command: Vec<OsString>,
    /// An option string, which beats `CPU_CONFIG`.
    pub option_string: Option<String>,
    /// Options by name and value, which beat everything else.
    pub flags: Vec<(String, String)>,
    /// Plan for this many ranks here, whatever launcher there is.
    pub ranks: Option<usize>,
    /// The `ranks` are the slots of a task farm, and each is a job of its own.
    #[doc(hidden)]
    pub is_farm: bool,
    /// The caller has one thread and is about to become the command, so the option `watch` may fork it.
    #[doc(hidden)]
    pub may_fork: bool,
    /// Overrides the launcher's local rank.
    pub local_rank: Option<usize>,
    /// Overrides the launcher's count of local ranks.
    pub local_size: Option<usize>,
    /// The node, if it is not this one.
    pub topology: Option<Topology>,
    /// Read the adapters even if no option needs them, so that the plan can show them.
    pub show_adapters: bool,
    /// Read all that there is to know about the node.
    pub read_everything: bool,
}

impl Request {
    /// Nothing of this process's place on this machine says anything about another.
    pub(crate) fn surroundings(&self) -> (Host, Nesting) {
        if self.topology.as_ref().is_none_or(Topology::is_live) {
            (Host::live(self.environ.clone()), Nesting::read(&self.environ))
        } else {
            let host = Host::detached(self.environ.clone());
            let files = self.topology.as_ref().and_then(Topology::folder).unwrap_or(host.files);
            (Host { files, ..host }, Nesting::afresh(&self.environ))
        }
    }

    pub(crate) fn identity_on(&self, host: &Host, nesting: &Nesting) -> Result<Identity> {
        let group = || format!("pid-{}", std::process::id());
        match self.ranks {
            Some(ranks) => Identity::new(self.local_rank.unwrap_or(0), ranks, group(), "--local-rank"),
            None => Identity::find(host, nesting, self.local_rank, self.local_size),
        }
    }

    /// `None` if placement is switched off.
    pub(crate) fn assign(
        &self,
        host: &Host,
        nesting: &Nesting,
        policy: &mut FailurePolicy,
    ) -> Result<Option<Assignment<'static>>> {
        let identity = self.identity_on(host, nesting);
        let placed = identity.as_ref().is_ok_and(|identity| identity.placed);
        let user = UserOptions::read(nesting, placed, self.option_string.as_deref(), &self.flags)?;
        if user.is_off() {
            return Ok(None);
        }
        let (identity, command, live) = (identity?, &Command::new(&self.command), Topology::live());
        let topology = self.topology.as_ref().unwrap_or(&live);
        let submission = &Submission::of_this_process(&self.environ);
        let context = Context {
            topology,
            nesting,
            command,
            submission,
            show_adapters: self.show_adapters || self.read_everything,
        };
        let site = Site::for_wrapper(&self.environ);
        let programs = if self.command.is_empty() { Vec::new() } else { site.programs()? };
        let Resolved { node, options, kokkos, .. } = user.resolve(site, &context, policy)?;
        let process = Process { host, node: &node, identity: &identity, nesting };
        let mut job = Job { is_farm: self.is_farm, ..process.job(kokkos)? };
        let own_gpus = if options.is_users("gpus") { None } else { process.take_own_gpus(&mut job) };
        let for_node = Cow::Owned(decide(&node, &job, &options)?);
        let task = launchers::task(&identity, nesting, command.inspect(&self.environ, &programs));
        // Wrappers cannot race for shares, so each takes that of its rank.
        let rank = identity.rank;
        let assignment = Assignment::new(for_node, own_gpus, |share| share == rank, identity, task, &self.environ)?;
        Ok(Some(Assignment { watched: assignment.watched.filter(|_| self.may_fork), ..assignment }))
    }
}
