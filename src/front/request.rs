//! The wrapper's decision: each rank makes the whole node's plan for itself, and all arrive at the same one.

use std::ffi::OsString;

use super::placement::Inputs;
use super::wishes::{Sources, Wishes};
use super::{Decision, Placement, Stakes};
use crate::discover::files::Files;
use crate::discover::{Hardware, Topology};
use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::job::outer::Outer;
use crate::job::{Command, Environ, Identity, Job, Kept, Offer, allocation, slurm};
use crate::node::Node;
use crate::options::Site;
use crate::sys;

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
    fn outer(&self) -> Outer {
        let outer = Outer::read(&self.environ);
        if self.is_live() { outer } else { outer.afresh() }
    }

    fn is_live(&self) -> bool {
        self.topology.as_ref().is_none_or(Topology::is_live)
    }

    /// Who this process is among the ranks of its node.
    pub fn identity(&self) -> Result<Identity> {
        self.identity_given(&self.outer())
    }

    fn identity_given(&self, outer: &Outer) -> Result<Identity> {
        match self.ranks {
            Some(ranks) => Identity::new(self.local_rank.unwrap_or(0), ranks, format!("pid-{}", std::process::id()))
                .checked("--local-rank"),
            None => Identity::find(&self.environ, outer, self.local_rank, self.local_size),
        }
    }

    /// The CPUs that this process may use, or those that a saved topology allows.
    pub fn allowed_cpus(&self, node: &crate::Node) -> CpuSet {
        self.allowed(&node.inventory().node)
    }

    fn allowed(&self, node: &Node) -> CpuSet {
        let allowed = if self.is_live() { sys::affinity(None).ok() } else { node.allowed.clone() };
        allowed.map_or_else(|| node.cpus.clone(), |allowed| allowed.intersection(&node.cpus))
    }

    /// How many GPUs the command's runtime would show.
    pub fn visible_gpus(&self, node: &crate::Node) -> usize {
        Offer::visible(&node.inventory().node, &self.outer()).entries.len()
    }

    /// Plans the node. An error is the user's own mistake, or any failure under `strict`.
    pub fn decide(&self) -> Result<Decision> {
        Stakes::decide(|stakes| self.place(stakes))
    }

    fn place(&self, stakes: &mut Stakes) -> Result<Option<Placement>> {
        stakes.asked = true;
        let mut outer = self.outer();
        let identity = self.identity_given(&outer);
        let placed = identity.as_ref().is_ok_and(|identity| identity.placed);
        let wishes = Wishes::read(&outer, placed, self.option_string.as_deref(), &self.flags)?;
        if wishes.is_off() {
            return Ok(None);
        }
        let identity = identity?;
        let mut site = Site::for_wrapper(&self.environ);
        wishes.check(&mut site, stakes)?;
        // torchrun sets this for its workers when it finds it unset.
        if identity.is_under("torchrun") && outer.users.get("OMP_NUM_THREADS").as_deref() == Some("1") {
            outer.take_back("OMP_NUM_THREADS");
        }
        let command = Command(self.command.clone());
        let sources = Sources::new(&wishes, &site, &outer, &command)?;
        let live = Topology::live();
        let topology = self.topology.as_ref().unwrap_or(&live);
        let hardware = Hardware::read(topology)?;
        let resolved = sources.resolve(&hardware, self.show_adapters || self.read_everything, stakes)?;
        let node = hardware.node;

        let keeps_gpus = identity.is_under("slurm") && identity.size > 1 && slurm::gpu_binding(&self.environ).is_some();
        let (job, note) = self.job(&node, &identity, &outer, keeps_gpus, wishes.reshapes())?;
        let inputs = Inputs { node, job, resolved, outer, identity, command, kokkos: sources.kokkos, stakes: *stakes };
        let mut placement = Placement::new(inputs);
        if self.read_everything {
            placement.public_node = topology.read()?.into();
        }
        placement.keeps_gpus = keeps_gpus;
        placement.job_notes.extend(note.map(str::to_owned));
        if placement.identity.guessed {
            placement
                .job_notes
                .push("no launcher says which rank this is, so it is taken for 0; pass --local-rank R".into());
        }
        placement.offer_gpus()?;
        placement.make_plan()?;
        if let Some(whole) = placement.outer.allocation().filter(|_| placed) {
            placement.plan.usable = whole;
        }
        Ok(Some(placement))
    }

    /// The job, and a note if this rank has to keep the CPUs that it came with.
    fn job(
        &self,
        node: &Node,
        identity: &Identity,
        outer: &Outer,
        keeps_gpus: bool,
        reshapes: bool,
    ) -> Result<(Job, Option<&'static str>)> {
        let own = self.allowed(node);
        if own.is_empty() {
            return Err(Error::file("the topology", "holds none of the CPUs that this process may use"));
        }
        let mut job = Job { ranks: identity.size, seed: identity.seed(), cpus: own.clone(), ..Job::default() };
        slurm::read_counts(&self.environ, &mut job);
        job.cpus_per_task = job.cpus_per_task.filter(|_| identity.is_under("slurm"));
        if self.is_live() && node.numa_nodes.len() > 1 {
            job.memory = allocation::allowed_memory(&Files::under("/"));
        }
        let alone = |job: Job, mask: Kept| Job { ranks: 1, cpus: mask.cpus.clone(), kept: Some(vec![mask]), ..job };

        if identity.placed && reshapes {
            Ok((Job { ranks: 1, ..job }, None))
        } else if identity.placed {
            let sharers = outer.cores().map_or(1, |cores| node.cores_of(&own).count() / cores).max(1);
            Ok((alone(job, Kept { cpus: own, sharers }), None))
        } else if keeps_gpus {
            let listed =
                slurm::masks(&self.environ, identity.size).map(|masks| Kept::all(&masks).swap_remove(identity.rank));
            let mask =
                listed.filter(|mask| mask.cpus.is_subset(&own)).unwrap_or(Kept { cpus: own, sharers: identity.size });
            let note = "Slurm has bound a GPU to each task and no task can see the others', so Slurm's CPUs are kept; \
                use srun --cpu-config=auto, or --gpus-per-node without --gpu-bind";
            Ok((alone(job, mask), Some(note)))
        } else if !self.is_live() {
            Ok((job, None))
        } else if let Some(shared) = allocation::shared_by_ranks(identity, &self.environ, &own) {
            let cpus = Some(shared.intersection(&node.cpus)).filter(|cpus| !cpus.is_empty());
            Ok((Job { cpus: cpus.unwrap_or(own), ..job }, None))
        } else {
            let note = "the launcher has shut each rank into a cpuset, so its CPUs are kept; \
                give the node's ranks one resource set";
            Ok((alone(job, Kept { cpus: own, sharers: 1 }), Some(note)))
        }
    }
}
