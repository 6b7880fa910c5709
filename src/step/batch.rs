//! The batch script, or salloc's shell. It may start steps that need the whole job, so nothing of it is narrowed or
//! pinned. It takes only the options of `Reach::Script`, and where it is the job's one task it is told its counts.

use super::Step;
use super::prepared::Progress;
use crate::bind::bind_script;
use crate::decide::decide;
use crate::discover::Topology;
use crate::env::Variable;
use crate::env::script::Counts;
use crate::error::Result;
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::launchers::Nesting;
use crate::launchers::slurm::{batch, head, inspect};
use crate::node::Node;
use crate::options::{Options, View, Watch};
use crate::programs::launch::find_launch;
use crate::programs::{Command, Known};
use crate::resolve::{Context, Resolved, UserOptions};
use crate::site::{Site, Stage};

const LEFT_TO_STEPS: &str = "it is a batch step, and the options are for the steps that it starts";

pub struct BatchInputs {
    pub(super) node: Node,
    pub(super) options: Options,
    script: Command,
    pub(super) programs: Vec<Known>,
    /// `None` if the script gets no variables, since it did not ask.
    counts: Option<Counts>,
}

impl Step {
    pub(super) fn read_batch(
        &self,
        host: &Host,
        topology: &Topology,
        site: Site,
        progress: &mut Progress,
    ) -> Result<Option<BatchInputs>> {
        let submission = &self.submission(host);
        progress.stage = Stage::of(&site.candidates(submission));
        let nesting = &Nesting::afresh(&host.environ);
        // A mistake in the options is for the job's steps to report.
        let Ok(user) = UserOptions::read(&site, nesting, false, self.option_string().as_deref(), &[]) else {
            return progress.skip(LEFT_TO_STEPS);
        };
        let asked = user.has_asked();
        if user.is_off() {
            progress.watch = user.unplaced_watch;
            return progress.skip("the user said off");
        }
        if !asked && !site.may_reach_scripts(submission) {
            return progress.skip(Stage::NOT_ASKED);
        }

        // The steps report any other failure too. A script that is the job's only task may start none, so it reports its own.
        let gets_counts = asked && batch::is_only_task(&host.environ);
        progress.policy = FailurePolicy { silent: !gets_counts, ..FailurePolicy::default() };
        let (items, programs) = (self.items(), site.programs());
        let context = Context { topology, nesting, command: &items.command, submission, show_adapters: false };
        let resolved =
            user.for_script().resolve(site, &context, &mut FailurePolicy { asked, ..FailurePolicy::default() });
        let Resolved { node, options, stage, .. } = match resolved {
            Err(error) if error.is_users() => return progress.skip(LEFT_TO_STEPS),
            resolved => resolved?,
        };
        progress.stage = stage;
        progress.policy.asked = asked;
        if let Some(why) = stage.skips_batch(asked, || items.holds_whole(&node, host)) {
            return progress.skip(why);
        }
        (progress.watch, progress.is_quiet) = (options.watch.clone(), options.quiet);
        let counts = if !asked {
            None
        } else if gets_counts {
            Some(Counts::All)
        } else if options.has_users_threads() {
            Some(Counts::Threads)
        } else {
            Some(Counts::OnlyRendezvous)
        };
        if counts.is_none() && options.view == View::Node && options.watch == Watch::Off {
            return progress.skip(LEFT_TO_STEPS);
        }
        progress.policy.strict = options.strict && options.view == View::Share;
        Ok(Some(BatchInputs { node, options, script: items.command, programs, counts }))
    }
}

impl BatchInputs {
    /// What slurmd's log says of it.
    pub(super) fn summary(&self) -> &'static str {
        match (self.counts, self.options.view) {
            (Some(Counts::All | Counts::Threads), View::Share) => "the batch script gets its counts and a view",
            (Some(Counts::All | Counts::Threads), View::Node) => "the batch script gets its counts",
            (_, View::Share) => "the batch script gets a view",
            (Some(Counts::OnlyRendezvous), View::Node) => "the batch script learns where the job's ranks meet",
            (None, View::Node) => "the batch script is watched",
        }
    }

    /// Returns the variables to change in the script's process, which `host` is.
    pub(super) fn enter(&self, host: &Host) -> Result<Vec<Variable>> {
        let program = inspect(&self.script, &host.environ, &self.programs, self.options.view == View::Share);
        let (job, mut task) = batch::script(host, &self.node, program)?;
        if self.counts.is_some() {
            task.rendezvous.resolve(head::address_of);
            // Most scripts leave torchrun to their steps.
            if task.program.torchrun.is_some() && self.options.places_workers(true, &task.program) {
                task.launch = find_launch(&host.environ).ok();
            }
        }
        // Options that do not fit the script, such as too many helpers, may still fit its steps.
        let told = |counts| Some(decide(&self.node, &job, &self.options).ok()?.for_script(&task, counts));
        bind_script(self.counts.and_then(told).unwrap_or_default(), &self.node, &self.options, &task)
    }
}
