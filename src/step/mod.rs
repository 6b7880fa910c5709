//! The plugin's decision, made once for a node in slurmstepd's `user_init`.
//!
//! The real user id is still root's there. So nothing here opens a file that the user names, and all that the user
//! wrote is parsed within fixed limits; see docs/security.md.
#![forbid(unsafe_code)]

mod batch;
mod cgroups;
mod entering;
mod log_line;
mod prepared;
mod root_view;
mod tasks;
mod watcher;

use std::ffi::OsString;

pub use log_line::LogLine;
pub use prepared::PreparedStep;
pub use prepared::Progress;
use prepared::State;
use root_view::RootView;
use tasks::StepInputs;
use watcher::{StepWatcher, WatchRequest};

use crate::bind::Topic;
use crate::decide::decide;
use crate::discover::Topology;
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::ids::CpuSet;
use crate::launchers::slurm::batch::{SHELL, local_command};
use crate::launchers::slurm::{Items, PluginStep, flags, for_steps, head, submitted_options};
use crate::launchers::{self, Nesting};
use crate::options::{Head, OptionString, Watch};
use crate::programs::{Command, Kind};
use crate::resolve::{Context, Resolved, UserOptions};
use crate::site::{Site, Stage, Submission};
use crate::sys::SharedFlags;

/// slurmstepd, as the plugin finds it in its first hook. Later hooks may run in a child, or after other plugins have
/// changed its variables.
#[derive(Debug, Default)]
pub struct Daemon {
    pub pid: u32,
    pub environ: Environ,
}

/// What Slurm says about a step on this node.
#[derive(Debug, Default)]
pub struct Step {
    pub daemon: Daemon,
    /// The value of `--cpu-config`.
    pub option_string: Option<String>,
    /// The step's variables.
    pub environ: Environ,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// `S_JOB_ID`
    pub job_id: u32,
    /// `S_JOB_UID`
    pub user_id: Option<u32>,
    /// `S_JOB_SUPPLEMENTARY_GIDS`, and then `S_JOB_GID`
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

impl Step {
    /// The changes that srun, sbatch and salloc should make to their own environment. They keep a placement that these
    /// run in from the job or step that they start, and pass on flags that no variable of Slurm's shows.
    pub fn for_client(environ: &Environ, arguments: &[OsString], is_srun: bool) -> Vec<Variable> {
        let record =
            is_srun.then(|| Variable::new(flags::RECORD, Some(flags::record(environ, arguments).as_ref()), ""));
        let signal = flags::signal(arguments.iter().filter_map(|word| word.to_str()));
        let signal = Variable::new(flags::SIGNAL, signal.map(AsRef::as_ref), "");
        let first_nodes = if is_srun { head::record(environ, arguments) } else { None };
        let first_nodes = Variable::new(head::FIRST_NODES, first_nodes.as_ref().map(AsRef::as_ref), "");
        let restored = if is_srun { for_steps::restored(environ).unwrap_or_default() } else { Vec::new() };
        let outlived = launchers::widened(environ).chain(launchers::leftovers(environ));
        outlived.chain(restored).chain(record).chain([signal, first_nodes]).collect()
    }

    /// For salloc to say where it runs its shell or command itself, which no plugin can reach.
    pub fn note_for_salloc(arguments: &[OsString], options: &OptionString) -> Option<String> {
        let is_for_shell = ["view", "watch"].iter().any(|name| options.value(name).is_some());
        let what = local_command(arguments)?;
        let is_missed = is_for_shell || options.head != Head::Off && what == SHELL;
        (is_missed && options.value("quiet").is_none()).then(|| {
            format!("salloc runs {what} on this node, where the option does nothing; start programs with srun")
        })
    }

    /// Reads the node and plans it. Whatever goes wrong is kept for the tasks to report, since an error here would
    /// drain the node.
    pub fn prepare(mut self, site: Site) -> PreparedStep {
        let (mut progress, mut request, mut note) = (Progress::default(), None, None);
        let state = Error::catch(|| {
            note = self.ignore_foreign_variable(&site);
            let (host, topology) = (&Host::live(self.environ.clone()), &Topology::live());
            request = self.watch_request(host, topology, &site);
            self.state(host, topology, site, &mut progress)
        });
        let state = state.unwrap_or_else(State::Failed);
        if progress.is_audit() {
            (progress.policy, note) = (FailurePolicy { silent: true, ..FailurePolicy::default() }, None);
        }
        let root_view = RootView::new(&self, &state, progress.stage.mounts);
        let watcher =
            request.and_then(|request| StepWatcher::new(WatchRequest { watch: progress.watch, ..request }, &self));
        let is_idle = matches!(state, State::Skipped(_)) && note.is_none() && watcher.is_none();
        let flags = if is_idle { None } else { SharedFlags::new(Topic::COUNT + self.tasks as usize).ok() };
        let line = progress.stage.logs.then(|| LogLine::of(&self));
        let (is_script, is_quiet) = (self.items().is_script(), progress.is_quiet);
        PreparedStep { state, policy: progress.policy, note, line, flags, root_view, watcher, is_script, is_quiet }
    }

    fn state(&self, host: &Host, topology: &Topology, site: Site, progress: &mut Progress) -> Result<State> {
        if self.items().is_script() {
            let batch = self.read_batch(host, topology, site, progress)?;
            return Ok(batch.map_or(State::Skipped(progress.skipped), |batch| State::Batch(Box::new(batch))));
        }
        Ok(match self.read(host, topology, site, progress)? {
            None => State::Skipped(progress.skipped),
            Some(tasks) if progress.is_audit() => State::Audited(Box::new(tasks)),
            Some(tasks) => State::Placed(Box::new(tasks)),
        })
    }

    /// How the step is watched, apart from its option `watch`. The extern step has nothing to watch.
    fn watch_request(&self, host: &Host, topology: &Topology, site: &Site) -> Option<WatchRequest> {
        let (items, string) = (self.items(), self.option_string().and_then(|text| site.parse(&text).ok()));
        (items.is_script() || !items.is_special()).then(|| WatchRequest {
            watch: Watch::Off,
            opts_out: string.is_some_and(|string| string.head == Head::Off && string.value("watch").is_none()),
            script: if items.is_script() { self.command.first().cloned() } else { None },
            collect: site.collects(topology, &self.submission(host)),
            launch: site.launch.clone(),
        })
    }

    /// Unless sbatch exports all its variables, Slurm hands the option to the job's steps but not to its script.
    fn option_string(&self) -> Option<String> {
        match &self.option_string {
            None if self.items().is_script() => submitted_options(&self.environ),
            given => given.clone(),
        }
    }

    /// Every job passes through the plugin, also those whose programs have a `CPU_CONFIG` of their own.
    fn ignore_foreign_variable(&mut self, site: &Site) -> Option<String> {
        let problem = site.disowns(&self.environ.get("CPU_CONFIG")?)?;
        self.environ.set("CPU_CONFIG", None);
        let is_off = self
            .option_string
            .as_deref()
            .is_some_and(|text| site.parse(text).is_ok_and(|string| string.head == Head::Off));
        let note = format!("CPU_CONFIG is ignored, since it seems meant for another program: {problem}");
        (!is_off && !self.items().is_special()).then_some(note)
    }

    fn submission(&self, host: &Host) -> Submission {
        Submission::new(&host.environ, Some(self.job_id), self.user_id, self.group_ids.clone())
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
            command: Command::new(&self.command),
        }
    }

    pub fn read(
        &self,
        host: &Host,
        topology: &Topology,
        mut site: Site,
        progress: &mut Progress,
    ) -> Result<Option<StepInputs>> {
        let items = self.items();
        let submission = &self.submission(host);
        progress.stage = Stage::of(&site.candidates(submission));
        if items.is_special() {
            return progress.skip("it is an extern step");
        }
        let nesting = &Nesting::afresh(&host.environ);
        // Only a user who asked can have written a bad option string.
        progress.policy.asked = true;
        let user = UserOptions::read(&site, nesting, false, self.option_string.as_deref(), &[])?;
        let asked = user.has_asked();
        progress.policy.asked = asked;
        if user.is_off() {
            progress.watch = user.unplaced_watch;
            return progress.skip("the user said off");
        }
        if !asked && !site.may_enable(submission) {
            // A broken file might have switched placement on, which is worth a message but never a job.
            return site.check().and_then(|()| progress.skip(Stage::NOT_ASKED));
        }
        let programs = site.programs();
        if items.command.kind(&programs) == Some(Kind::Daemon) {
            return progress.skip("it is an MPI launcher's daemon");
        }
        let context = Context { topology, nesting, command: &items.command, submission, show_adapters: false };
        let Resolved { node, options, kokkos, stage } = user.resolve(site, &context, &mut progress.policy)?;
        progress.stage = stage;
        if let Some(why) = stage.skips(asked, || items.holds_whole(&node, host)) {
            return progress.skip(why);
        }
        if !stage.only_audits(asked) {
            (progress.watch, progress.is_quiet) = (options.watch.clone(), options.quiet);
        }

        #[cfg(feature = "test-panics")]
        host.environ.panic_on_request("user_init");
        let step = PluginStep::read(&items, host, &node, kokkos, &programs, asked)?;
        let expected =
            step.expected_job(&node).and_then(|job| decide(&node, &job, &options).ok().map(|decision| (job, decision)));
        Ok(Some(StepInputs { node, options, step, programs, expected }))
    }
}
