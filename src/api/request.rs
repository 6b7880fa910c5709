//! What can be asked of the wrapper's request.

use std::ffi::OsString;

use super::{Decision, Node, Placement};
use crate::discover::Topology;
use crate::env::Variable;
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::host::Host;
use crate::ids::CpuSet;
use crate::launchers::{self, Identity, Nesting};
use crate::programs::{Command, Kind};
use crate::resolve::UserOptions;
use crate::site::Site;
use crate::wrapper::Request;

impl Request {
    /// Who this process is among the ranks of its node.
    pub fn identity(&self) -> Result<Identity> {
        let (host, nesting) = self.surroundings();
        self.identity_on(&host, &nesting)
    }

    /// The CPUs that this process may use, or those that a saved topology allows.
    pub fn allowed_cpus(&self, node: &Node) -> CpuSet {
        launchers::allowed_cpus(&self.surroundings().0, &node.inventory().node)
    }

    /// How many GPUs the command's runtime would show.
    pub fn visible_gpus(&self, node: &Node) -> usize {
        launchers::gpus(&node.inventory().node, &self.surroundings().1, |gpu| gpu.accessible).allocated.len()
    }

    /// Where torchrun has started the wrapper in place of Python, puts that before the command and takes the options
    /// of the task around it.
    #[doc(hidden)]
    pub fn become_worker(&mut self) -> bool {
        let Some((python, options)) = launchers::worker(&Host::live(self.environ.clone())) else { return false };
        self.command.insert(0, python);
        self.option_string = Some(options);
        true
    }

    /// The changes for a command that is not placed, where its variables come from the placement of another step.
    #[doc(hidden)]
    pub fn leftovers(&self) -> Vec<Variable> {
        let is_inside = Nesting::read(&self.environ).parent.is_some();
        if is_inside { Vec::new() } else { launchers::leftovers(&self.environ) }
    }

    /// The place of the word that makes the command a launcher's line: the first, or one behind such as `env`.
    #[doc(hidden)]
    pub fn launcher_in_command(&self) -> Result<Option<usize>> {
        let programs = Site::for_wrapper(&self.environ).programs()?;
        let kind = |word: &OsString| Command(vec![word.clone()]).kind(&programs);
        let is_behind = self.command.first().and_then(kind) == Some(Kind::Shell);
        let is_launcher = |word: &OsString| {
            let is_known = kind(word) == Some(Kind::Launcher) || std::path::Path::new(word).ends_with("launch");
            // After `sh -c`, one word is a whole script.
            is_known && !word.as_encoded_bytes().contains(&b' ')
        };
        Ok(self.command.iter().take(if is_behind { usize::MAX } else { 1 }).position(is_launcher))
    }

    /// Whether the user has switched placement off. An error is a mistake in the options.
    #[doc(hidden)]
    pub fn is_off(&self) -> Result<bool> {
        let nesting = self.surroundings().1;
        Ok(UserOptions::read(&nesting, false, self.option_string.as_deref(), &self.flags)?.is_off())
    }

    /// The CPUs that this process may use, without a look at the hardware. A system without masks only counts them.
    #[doc(hidden)]
    pub fn own_cpus() -> CpuSet {
        let count = || std::thread::available_parallelism().map_or(1, usize::from);
        crate::sys::affinity(None).unwrap_or_else(|_| (0..count() as u32).map(crate::ids::Cpu).collect())
    }

    /// Plans the node. An error is the user's own mistake, or any failure under `strict`.
    pub fn decide(&self) -> Result<Decision> {
        let (host, nesting) = self.surroundings();
        self.decide_on(&host, &nesting)
    }

    pub(crate) fn decide_on(&self, host: &Host, nesting: &Nesting) -> Result<Decision> {
        let mut policy = FailurePolicy { asked: true, ..FailurePolicy::default() };
        let decided = Error::catch(|| {
            let Some(assignment) = self.assign(host, nesting, &mut policy)? else { return Ok(Decision::Off) };
            let node = self.read_everything.then(|| self.topology.as_ref().unwrap_or(&Topology::live()).read());
            Ok(Decision::Place(Box::new(Placement::new(assignment, policy, node.transpose()?))))
        });
        decided.or_else(|error| policy.tolerate(error).map(Decision::Unplaced))
    }
}
