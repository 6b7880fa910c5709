//! The wrapper's decision: each rank makes the whole node's plan for itself, and all arrive at the same one.
#![forbid(unsafe_code)]

mod placement;

use std::borrow::Cow;
use std::ffi::OsString;

pub use placement::Placement;

use crate::assignment::Assignment;
use crate::decide::decide;
use crate::discover::Topology;
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::ids::CpuSet;
use crate::job::Job;
use crate::launchers::{self, Identity, Nesting, Process};
use crate::node::Node;
use crate::options::View;
use crate::programs::{Command, Inspection, Kind, stem};
use crate::resolve::{Context, Resolved, UserOptions};
use crate::site::{Site, Submission};
use crate::watched::Watched;

/// What the wrapper was asked to do.
#[derive(Default)]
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
    pub is_farm: bool,
    /// The caller has one thread and is about to become the command, so it may be forked to read scripts or to watch.
    pub may_fork: bool,
    /// Overrides the launcher's local rank.
    pub local_rank: Option<usize>,
    /// Overrides the launcher's count of local ranks.
    pub local_size: Option<usize>,
    /// The node, if it is not this one.
    pub topology: Option<Topology>,
    /// Read the adapters even if no option needs them, so that the plan can show them.
    pub show_adapters: bool,
}

/// What is to become of a node's tasks.
#[derive(Debug)]
pub enum Decision {
    Place(Box<Placement>),
    /// The ranks are left alone, as the user or the site wishes.
    Off,
    /// The ranks cannot be placed, which is not the user's fault, and should run as they are.
    Unplaced(Error),
}

impl Request {
    /// Who this process is among the ranks of its node.
    pub fn identity(&self) -> Result<Identity> {
        let (host, nesting) = self.surroundings();
        self.identity_on(&host, &nesting)
    }

    /// The CPUs that this process may use, or those that a saved topology allows.
    pub fn allowed_cpus(&self, node: &Node) -> CpuSet {
        launchers::allowed_cpus(&self.surroundings().0, node)
    }

    /// How many GPUs the command's runtime would show.
    pub fn visible_gpus(&self, node: &Node) -> usize {
        launchers::gpus(node, &self.surroundings().1, |gpu| gpu.accessible).allocated.len()
    }

    /// Where torchrun has started the wrapper in place of Python, puts that before the command and takes the options
    /// of the task around it.
    pub fn become_worker(&mut self) -> bool {
        let Some((python, options)) = launchers::worker(&Host::live(self.environ.clone())) else { return false };
        self.command.insert(0, python);
        self.option_string = Some(options);
        true
    }

    /// For a command that is not placed: starts the watcher of `off,watch`, and returns the changes that undo the
    /// placement of another step.
    pub fn enter_unplaced(&self) -> Vec<Variable> {
        let is_inside = Nesting::read(&self.environ).parent.is_some();
        let variables = if is_inside { Vec::new() } else { launchers::leftovers(&self.environ) };
        let watched = self.user_options().ok().and_then(|user| Watched::new(&user.unplaced_watch, &self.environ));
        if self.may_fork
            && let Some(note) = watched.and_then(|watched| watched.start(&variables))
        {
            log::warn!("{note}");
        }
        variables
    }

    /// The place of the word that makes the command a launcher's line: the first, or one behind such as `env`.
    pub fn launcher_in_command(&self) -> Option<usize> {
        let programs = Site::for_wrapper(&self.environ).programs();
        let kind = |word: &OsString| Command(vec![word.clone()]).kind(&programs);
        let first = self.command.first().map(|word| word.to_string_lossy()).unwrap_or_default();
        let is_behind =
            programs.iter().any(|known| known.kind == Kind::Shell && known.commands.matches_program(stem(&first)));
        let is_launcher = |word: &OsString| {
            let is_known = kind(word) == Some(Kind::Launcher) || std::path::Path::new(word).ends_with("launch");
            // After `sh -c`, one word is a whole script.
            is_known && !word.as_encoded_bytes().contains(&b' ')
        };
        self.command.iter().take(if is_behind { usize::MAX } else { 1 }).position(is_launcher)
    }

    /// Whether the user has switched placement off. An error is a mistake in the options.
    pub fn is_off(&self) -> Result<bool> {
        Ok(self.user_options()?.is_off())
    }

    fn user_options(&self) -> Result<UserOptions> {
        let (site, nesting) = (Site::for_wrapper(&self.environ), self.surroundings().1);
        UserOptions::read(&site, &nesting, false, self.option_string.as_deref(), &self.flags)
    }

    /// The CPUs that this process may use, without a look at the hardware. A system without masks only counts them.
    pub fn own_cpus() -> CpuSet {
        let count = || std::thread::available_parallelism().map_or(1, usize::from);
        crate::sys::affinity(None).unwrap_or_else(|_| (0..count() as u32).map(crate::ids::Cpu).collect())
    }

    /// Plans the node. An error is the user's own mistake, or any failure under `strict`.
    pub fn decide(&self) -> Result<Decision> {
        let (host, nesting) = self.surroundings();
        self.decide_on(&host, &nesting)
    }

    pub fn decide_on(&self, host: &Host, nesting: &Nesting) -> Result<Decision> {
        let mut policy = FailurePolicy { asked: true, ..FailurePolicy::default() };
        match Error::catch(|| self.assign(host, nesting, &mut policy)) {
            Ok(Some(assignment)) => Ok(Decision::Place(Box::new(Placement { assignment, policy }))),
            Ok(None) => Ok(Decision::Off),
            Err(error) => policy.tolerate(error).map(Decision::Unplaced),
        }
    }

    /// Nothing of this process's place on this machine says anything about another.
    fn surroundings(&self) -> (Host, Nesting) {
        if self.topology.as_ref().is_none_or(Topology::is_live) {
            (Host::live(self.environ.clone()), Nesting::read(&self.environ))
        } else {
            let host = Host::detached(self.environ.clone());
            let files = self.topology.as_ref().and_then(Topology::folder).unwrap_or(host.files);
            (Host { files, ..host }, Nesting::afresh(&self.environ))
        }
    }

    fn identity_on(&self, host: &Host, nesting: &Nesting) -> Result<Identity> {
        let group = || format!("pid-{}", std::process::id());
        match self.ranks {
            Some(ranks) => {
                let mut identity = Identity::new(self.local_rank.unwrap_or(0), ranks, group(), "--local-rank")?;
                // A process that plans for one of several ranks has not started the others.
                identity.common_pid = (self.local_rank.is_none() || ranks == 1).then_some(host.pid);
                Ok(identity)
            }
            None => Identity::find(host, nesting, self.local_rank, self.local_size),
        }
    }

    /// `None` if placement is switched off.
    fn assign(
        &self,
        host: &Host,
        nesting: &Nesting,
        policy: &mut FailurePolicy,
    ) -> Result<Option<Assignment<'static>>> {
        let identity = self.identity_on(host, nesting);
        let placed = identity.as_ref().is_ok_and(|identity| identity.placed);
        let site = Site::for_wrapper(&self.environ);
        let user = UserOptions::read(&site, nesting, placed, self.option_string.as_deref(), &self.flags)?;
        if user.is_off() {
            return Ok(None);
        }
        let (identity, command, live) = (identity?, &Command::new(&self.command), Topology::live());
        let topology = self.topology.as_ref().unwrap_or(&live);
        let submission = &Submission::of_this_process(&self.environ);
        let context = Context { topology, nesting, command, submission, show_adapters: self.show_adapters };
        let programs = site.programs();
        let Resolved { node, options, kokkos, .. } = user.resolve(site, &context, policy)?;
        let process = Process { host, node: &node, identity: &identity, nesting };
        let mut job = Job { is_farm: self.is_farm, ..process.job(kokkos)? };
        let own_gpus = if options.is_users("gpus") { None } else { process.take_own_gpus(&mut job) };
        let for_node = Cow::Owned(decide(&node, &job, &options)?);
        let wants_view = options.view == View::Share;
        let inspection = Inspection { environ: &self.environ, table: &programs, wants_view, may_fork: self.may_fork };
        let mut task = launchers::task(&identity, nesting, inspection.program(command));
        task.rendezvous.resolve(launchers::slurm::head::address_of);
        // Wrappers cannot race for shares, so each takes that of its rank.
        let rank = identity.rank;
        let assignment = Assignment::new(for_node, own_gpus, |share| share == rank, identity, task, &self.environ)?;
        Ok(Some(if self.may_fork { assignment } else { Assignment { watched: None, ..assignment } }))
    }
}
