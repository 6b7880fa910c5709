//! The plugin's decision, made once for a node in slurmstepd's `user_init`.
//!
//! The real user id is still root's there. So nothing here opens a file that the user names, and all that the user
//! wrote is parsed within fixed limits; see docs/security.md.

use std::ffi::OsString;

use super::placement::Inputs;
use super::step_task::Doubts;
use super::wishes::{Sources, Wishes, partition};
use super::{Placement, PreparedStep, Stakes};
use crate::discover;
use crate::discover::files::Files;
use crate::env::Variable;
use crate::error::Result;
use crate::ids::CpuSet;
use crate::job::outer::Outer;
use crate::job::{Command, Environ, Identity, Job, SlurmConf, allocation, slurm, visible};
use crate::node::{Gpu, Node, PciAddress};
use crate::options::{Enable, GpuChoice, Site};

/// srun sets this when `SLURM_CPU_BIND` is not the user's doing. Its name makes it survive `--export=NONE`.
pub(super) const UNBOUND: &str = "SLURM_CPU_CONFIG_UNBOUND";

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
    /// The change that srun should make to its own environment. Hints, `--ntasks-per-socket` and an outer step all set
    /// `SLURM_CPU_BIND` too, and only srun can still tell those from the user's own binding.
    pub fn mark_in_srun(environ: &Environ, arguments: &[OsString]) -> Variable {
        let is_flag = |argument: &OsString| {
            ["--cpu-b", "--cpu_b"].iter().any(|start| argument.as_encoded_bytes().starts_with(start.as_bytes()))
        };
        let [verbose, kind, list] =
            ["VERBOSE", "TYPE", "LIST"].map(|part| environ.text(&format!("SLURM_CPU_BIND_{part}")).unwrap_or_default());
        let is_exported = environ.get("SLURM_CPU_BIND").is_some_and(|binding| {
            binding.trim_end_matches(',') != format!("{verbose},{kind}{list}").trim_end_matches(',')
        });
        Variable::new(UNBOUND, (!is_exported && !arguments.iter().any(is_flag)).then_some("1".as_ref()), "")
    }

    /// Reads the node and plans it. Whatever goes wrong is kept for the tasks to report, since an error here would
    /// drain the node.
    pub fn prepare(self, site: Site) -> PreparedStep {
        let mut doubts = Doubts::default();
        let decision = Stakes::decide(|stakes| self.place(site, stakes, &mut doubts));
        PreparedStep::new(decision, doubts, self.tasks as usize)
    }

    fn place(&self, mut site: Site, stakes: &mut Stakes, doubts: &mut Doubts) -> Result<Option<Placement>> {
        // These steps go on to start others, which need the whole allocation.
        let command = Command(self.command.clone());
        if self.step_id >= slurm::FIRST_SPECIAL_STEP || command.is_mpi_daemon() {
            return Ok(None);
        }
        let outer = Outer::read(&self.environ).afresh();
        stakes.asked = true;
        let wishes = Wishes::read(&outer, false, self.option_string.as_deref(), &[])?;
        stakes.asked = wishes.has_asked();
        if wishes.is_off() {
            return Ok(None);
        }
        if !stakes.asked && !site.may_enable(&partition(&outer)) {
            // A broken file might have switched placement on, which is worth a message but never a job.
            return site.check().map(|()| None);
        }
        wishes.check(&mut site, stakes)?;
        let sources = Sources::new(&wishes, &site, &outer, &command)?;
        let topology = discover::Topology::live();
        let hardware = discover::Hardware::read(&topology)?;
        let resolved = sources.resolve(&hardware, false, stakes)?;
        let mut node = hardware.node;
        if !(stakes.asked
            || resolved.enable == Enable::All
            || resolved.enable == Enable::WholeNode && self.holds_whole(&node))
        {
            return Ok(None);
        }

        #[cfg(feature = "test-panics")]
        self.environ.panic_on_request("user_init");
        let group = format!("{}.{}.{}", self.job_id, self.step_id, self.node_id);
        let identity = Identity::in_slurm(self.tasks as usize, group)?;
        let job = self.job(&node, &identity, doubts);
        if resolved.options.gpus == GpuChoice::Allocated {
            self.hide_other_steps_gpus(&mut node);
        }
        let note = self.small_step_note(&job);
        let mut placement = Placement::new(Inputs {
            node,
            job,
            resolved,
            outer,
            identity,
            command,
            kokkos: sources.kokkos,
            stakes: *stakes,
        });
        placement.job_notes.extend(note);
        placement.offer_gpus()?;
        // The user's masks are known only in the tasks.
        doubts.users_binding = slurm::names_cpu_binding(&self.environ) && !self.environ.has(UNBOUND);
        if !doubts.users_binding {
            placement.make_plan()?;
        }
        Ok(Some(placement))
    }

    fn job(&self, node: &Node, identity: &Identity, doubts: &mut Doubts) -> Job {
        let files = Files::under("/");
        let mut job = Job { ranks: identity.size, seed: identity.seed(), ..Job::default() };
        slurm::read_counts(&self.environ, &mut job);
        job.slurm_cpus = Some(self.cpus.into());
        // Slurm says 1 when -c was not given, and 22.05's srun does not use the variable that salloc left.
        let per_task = self.cpus_per_task as usize;
        job.cpus_per_task = Some(per_task).filter(|_| per_task > 1 || job.cpus_per_task == Some(1));
        if node.numa_nodes.len() > 1 {
            job.memory = allocation::allowed_memory(&files);
        }

        let cpuset =
            allocation::step_cpuset(&files, &self.step_id.to_string()).map(|cpus| cpus.intersection(&node.cpus));
        job.cpus = cpuset.filter(|cpus| !cpus.is_empty()).unwrap_or_else(|| {
            let listed = slurm::cpus_of_cores(node, &self.step_cores);
            let counted = |cpus: &CpuSet| {
                [cpus.len(), self.step_cores.len() * job.threads_per_core.unwrap_or(0)].contains(&self.cpus.into())
            };
            doubts.cores = Some(listed.as_ref().map(counted));
            listed.unwrap_or_else(|| node.cpus.clone())
        });
        job
    }

    fn holds_whole(&self, node: &Node) -> bool {
        let kept_back = || {
            let name = std::env::var("SLURMD_NODENAME").ok().or(self.environ.get("SLURMD_NODENAME").map(String::from));
            let name =
                name.or_else(|| Some(nix::unistd::gethostname().ok()?.to_str()?.split('.').next()?.to_owned()))?;
            Some(SlurmConf::read().ok()?.specialised_cores(&name))
        };
        // Nobody specialises half of a node, so small jobs are spared the reading of slurm.conf.
        let (held, cores) = (self.job_cores.len(), node.cores.len());
        held >= cores || held * 2 >= cores && held + kept_back().unwrap_or(0) >= cores
    }

    /// Under cgroup v2 slurmstepd can open all of the job's GPUs, while the step's list counts only the step's from 0.
    /// Each task checks the result against what it can really open.
    fn hide_other_steps_gpus(&self, node: &mut Node) {
        let list = self.environ.get("SLURM_STEP_GPUS").unwrap_or_default();
        let numbers: Vec<usize> =
            list.split(',').filter_map(|number| number.parse().ok()).take(node.gpus.len()).collect();
        let from_zero = crate::wording::joined(0..numbers.len(), ",");
        let is_renumbered =
            |gpu: &Gpu| self.environ.get(visible::variable(gpu.vendor)).is_some_and(|list| list == from_zero);
        let mut cards: Vec<PciAddress> = node.gpus.iter().map(Gpu::pci).collect();
        cards.dedup();
        // Slurm counts in PCI order when it detects the GPUs, and otherwise as gres.conf lists them, usually by minor.
        let names = |by_minor: bool, gpu: &Gpu, number: usize| match by_minor {
            true => gpu.device_file == Some(format!("dev/nvidia{number}")),
            false => cards.get(number) == Some(&gpu.pci()),
        };
        let fits = |&by_minor: &bool| {
            numbers.iter().all(|&number| node.gpus.iter().any(|gpu| gpu.accessible && names(by_minor, gpu, number)))
        };
        if let Some(by_minor) = [false, true].into_iter().find(fits).filter(|_| node.gpus.iter().any(is_renumbered)) {
            for gpu in &mut node.gpus {
                gpu.accessible &= numbers.iter().any(|&number| names(by_minor, gpu, number));
            }
        }
    }

    /// `srun --exclusive` outside an allocation gives the job the node and the step a core for each task.
    fn small_step_note(&self, job: &Job) -> Option<String> {
        let (step, whole) = (self.step_cores.len(), self.job_cores.len());
        (job.cpus_per_task.is_none() && step > 0 && step * 2 <= whole).then(|| {
            format!("this step has {step} of the job's {whole} cores; add --cpus-per-task, or run srun inside salloc")
        })
    }
}
