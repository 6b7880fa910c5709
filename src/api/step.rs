//! The plugin's decision, made once for a node in slurmstepd's `user_init`.
//!
//! The real user id is still root's there. So nothing here opens a file that the user names, and all that the user
//! wrote is parsed within fixed limits; see docs/security.md.

use std::borrow::Cow;
use std::ffi::OsString;

use crate::bind::{Topic, bind};
use crate::decide::{Decision, decide};
use crate::discover::Topology;
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::ids::CpuSet;
use crate::job::{Job, Task};
use crate::launchers::slurm::{Items, PluginStep, flags};
use crate::launchers::{self, Identity, Nesting};
use crate::node::Node;
use crate::options::Options;
use crate::programs::{Command, Kind, Known, find_launch};
use crate::resolve::{Context, Resolved, UserOptions};
use crate::site::{Enable, Site, Submission};
use crate::sys::SharedFlags;

/// What Slurm says about a step on this node.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Step {
    /// The value of `--cpu-config`.
    pub option_string: Option<String>,
    /// The step's variables.
    pub environ: Environ,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// `S_JOB_ID`
    pub job_id: u32,
    /// `S_JOB_UID`
    #[doc(hidden)]
    pub user_id: Option<u32>,
    /// `S_JOB_GID` and `S_JOB_SUPPLEMENTARY_GIDS`
    #[doc(hidden)]
    pub group_ids: Vec<u32>,
    /// `S_JOB_STEPID`
    pub step_id: u32,
    /// `S_JOB_NODEID`
    pub node_id: u32,
    /// `S_JOB_LOCAL_TASK_COUNT`
    pub tasks: u32,
    /// `S_JOB_NCPUS`
    pub cpus: u16,
    /// `S_STEP_CPUS_PER_TASK`
    pub cpus_per_task: u32,
    /// `S_STEP_ALLOC_CORES`
    pub step_cores: CpuSet,
    /// `S_JOB_ALLOC_CORES`
    pub job_cores: CpuSet,
}

/// A step's decision, ready to be inherited by its tasks.
pub struct PreparedStep {
    /// `None` if the step is to be left alone.
    inputs: Result<Option<StepInputs>>,
    policy: FailurePolicy,
    /// On a `CPU_CONFIG` that is not ours.
    note: Option<String>,
    /// One for each [`Topic`], and then one for each share of the plan.
    flags: Option<SharedFlags>,
}

pub(crate) struct StepInputs {
    node: Node,
    options: Options,
    step: PluginStep,
    programs: Vec<Known>,
    /// The job that the tasks are expected to find, and its decision.
    expected: Option<(Job, Decision)>,
}

impl Step {
    /// The change that srun should make to its own environment, to pass on flags that no variable of the step shows.
    pub fn mark_in_srun(environ: &Environ, arguments: &[OsString]) -> Variable {
        Variable::new(flags::RECORD, Some(flags::record(environ, arguments).as_ref()), "")
    }

    /// The changes that srun, sbatch and salloc should make to their own environment, so that a placement that they
    /// run in does not reach the job or step that they start.
    #[doc(hidden)]
    pub fn leftovers(environ: &Environ) -> Vec<Variable> {
        launchers::widened(environ).chain(launchers::leftovers(environ)).collect()
    }

    /// Reads the node and plans it. Whatever goes wrong is kept for the tasks to report, since an error here would
    /// drain the node.
    pub fn prepare(mut self, site: Site) -> PreparedStep {
        let (mut policy, mut note) = (FailurePolicy::default(), None);
        let inputs = Error::catch(|| {
            note = self.ignore_foreign_variable(&site);
            self.read(&Host::live(self.environ.clone()), &Topology::live(), site, &mut policy)
        });
        let is_idle = matches!(inputs, Ok(None)) && note.is_none();
        let flags = if is_idle { None } else { SharedFlags::new(Topic::COUNT + self.tasks as usize).ok() };
        PreparedStep { inputs, policy, note, flags }
    }

    /// Every job passes through the plugin, also those whose programs have a `CPU_CONFIG` of their own.
    fn ignore_foreign_variable(&mut self, site: &Site) -> Option<String> {
        let problem = site.disowns(&self.environ.get("CPU_CONFIG")?)?;
        self.environ.set("CPU_CONFIG", None);
        let is_off = self.option_string.as_deref().is_some_and(|text| text.trim().eq_ignore_ascii_case("off"));
        let note = format!("CPU_CONFIG is taken for another program's and ignored: {problem}");
        (!is_off && !self.items().is_special()).then_some(note)
    }

    fn items(&self) -> Items {
        Items {
            job_id: self.job_id,
            step_id: self.step_id,
            node_id: self.node_id,
            tasks: self.tasks as usize,
            cpu_count: self.cpus.into(),
            cpus_per_task: self.cpus_per_task as usize,
            step_cores: self.step_cores.clone(),
            job_cores: self.job_cores.clone(),
            command: Command(self.command.clone()),
        }
    }

    pub(crate) fn read(
        &self,
        host: &Host,
        topology: &Topology,
        mut site: Site,
        policy: &mut FailurePolicy,
    ) -> Result<Option<StepInputs>> {
        let items = self.items();
        if items.is_special() {
            return Ok(None);
        }
        let nesting = &Nesting::afresh(&host.environ);
        // Only a user who asked can have written a bad option string.
        policy.asked = true;
        let user = UserOptions::read(nesting, false, self.option_string.as_deref(), &[])?;
        policy.asked = user.has_asked();
        if user.is_off() {
            return Ok(None);
        }
        let submission = &Submission::new(&host.environ, Some(self.job_id), self.user_id, self.group_ids.clone());
        if !policy.asked && !site.may_enable(submission) {
            // A broken file might have switched placement on, which is worth a message but never a job.
            return site.check().map(|()| None);
        }
        let programs = site.programs()?;
        if items.command.kind(&programs) == Some(Kind::Daemon) {
            return Ok(None);
        }
        let context = Context { topology, nesting, command: &items.command, submission, show_adapters: false };
        let Resolved { node, options, kokkos, enable } = user.resolve(site, &context, policy)?;
        let is_enabled = || enable == Enable::All || enable == Enable::WholeNode && items.holds_whole(&node, host);
        if !policy.asked && !is_enabled() {
            return Ok(None);
        }

        #[cfg(feature = "test-panics")]
        host.environ.panic_on_request("user_init");
        let step = PluginStep::read(&items, host, &node, kokkos, policy.asked)?;
        let expected =
            step.expected_job(&node).and_then(|job| decide(&node, &job, &options).ok().map(|decision| (job, decision)));
        Ok(Some(StepInputs { node, options, step, programs, expected }))
    }
}

impl StepInputs {
    /// The decision for the task that `host` is. It is made again only where the task finds another job than expected.
    pub(crate) fn for_task(
        &self,
        host: &Host,
        rank: usize,
        claim_share: impl Fn(usize) -> bool,
    ) -> Result<(Cow<'_, Decision>, Identity, Task)> {
        #[cfg(feature = "test-panics")]
        host.environ.panic_on_request("task_init");
        let Self { node, options, step, programs, expected } = self;
        let own = step.task(host, node, rank);
        let job = step.job(node, &own)?;
        let for_node = match expected {
            Some((expected, decision)) if *expected == job => Cow::Borrowed(decision),
            _ => Cow::Owned(decide(node, &job, options)?),
        };
        let decision = match own.own_gpus() {
            Some(gpus) => Cow::Owned(decide(node, &gpus.job(&for_node, claim_share), options)?),
            None => for_node,
        };
        let mut task = own.task(programs);
        if options.places_workers(job.asked, &task.program) {
            task.launch = find_launch(&host.environ);
        }
        Ok((decision, own.identity, task))
    }
}

impl PreparedStep {
    /// Binds the calling process as local task `rank`, and returns the variables to change; `None` if the task must
    /// fail. What concerns the whole node is logged by one task only.
    pub fn enter(self, rank: usize, environ: &Environ) -> Option<Vec<Variable>> {
        let Self { inputs, policy, note, flags: shared } = self;
        let claim = |flag: usize, otherwise: bool| shared.as_ref().map_or(otherwise, |shared| shared.claim(flag));
        let speaks = |topic: Topic| claim(topic as usize, rank == 0);
        if let Some(note) = note.filter(|_| speaks(Topic::Variable)) {
            log::warn!("{note}");
        }
        let placed = Error::catch(|| {
            // The exec that follows frees it, without first copying every page that it is on.
            let Some(inputs) = Box::leak(Box::new(inputs?)) else { return Ok(Vec::new()) };
            let claim_share = |share: usize| claim(Topic::COUNT + share, share == rank);
            let (decision, identity, task) = inputs.for_task(&Host::live(environ.clone()), rank, claim_share)?;
            bind(&decision, &identity, &task, speaks)
        });
        match placed.or_else(|error| policy.run_unplaced(error, || speaks(Topic::Failure)).map(|()| Vec::new())) {
            Ok(variables) => Some(
                variables
                    .into_iter()
                    .chain(environ.raw(flags::RECORD).map(|_| Variable::new(flags::RECORD, None, "")))
                    .collect(),
            ),
            Err(error) => {
                if speaks(Topic::Failure) {
                    log::error!("{error}");
                }
                None
            }
        }
    }
}
