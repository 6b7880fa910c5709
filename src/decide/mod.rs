//! The one way to a plan: a pure function of the node, the job and the options. Nothing edits its result.
#![forbid(unsafe_code)]

mod explain;
mod misreadings;
mod rank;
mod unasked;

use itertools::Itertools;
pub use rank::Rank;
pub use rank::folded;

use crate::env::{self, Variable};
use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::job::{Binding, Booking, CpuBinding, Demand, GpuBinding, Job, Mask, MaskSource, Task};
use crate::node::Node;
use crate::options::{Given, Options, Origin, Smt, Subject, Visible};
use crate::plan::{self, Plan, Share};
use crate::wording::count;

/// What every rank of a job gets, together with what that was decided from.
#[derive(Clone, Debug)]
pub struct Decision {
    node: Node,
    job: Job,
    options: Options,
    plan: Plan,
    /// How many ranks use each of the plan's GPUs.
    gpu_sharers: Vec<usize>,
    visible: Visible,
    notes: Vec<String>,
}

pub fn decide(node: &Node, job: &Job, options: &Options) -> Result<Decision> {
    let job =
        with_roles(within_booking(reopened(job, options), options), options).map_err(|error| options.blame(error))?;
    let planned = if job.asked {
        plan::plan(node, &job, options).map(|plan| (job, plan))
    } else {
        unasked::plan(node, job, options)
    };
    let (job, plan) = planned.map_err(|error| options.blame(error))?;
    let gpu_sharers = gpu_sharers(&job, &plan);
    let (visible, visible_note) = env::visibility(&job, options, &plan, &gpu_sharers);
    let given = [&node.notes, &job.notes, &plan.notes].into_iter().flatten().cloned();
    let notes = given
        .chain(misreadings::notes(node, &job, options))
        .chain(overruled_notes(&job, options))
        .chain(visible_note)
        .unique()
        .collect();
    Ok(Decision { node: node.clone(), job, options: options.clone(), plan, gpu_sharers, visible, notes })
}

fn gpu_sharers(job: &Job, plan: &Plan) -> Vec<usize> {
    let mut counts = vec![0; plan.gpus.entries.len()];
    for gpu in plan.shares.iter().flat_map(|share| &share.gpus) {
        counts[gpu.0] += job.gpu_sharers.unwrap_or(1);
    }
    counts
}

/// The mask of an outer placement stays as it is, unless a new option chooses CPUs. Then it is the allocation.
fn reopened(job: &Job, options: &Options) -> Job {
    let mut job = job.clone();
    if options.given.iter().any(|given| given.is_new && given.setting.info.subject == Subject::Cpus) {
        job.binding.cpus.take_if(|binding| binding.source == MaskSource::OuterPlacement);
    }
    job
}

/// Under a booking all ranks keep the whole mask, unless the user has said which of its CPUs are the job's.
fn within_booking(mut job: Job, options: &Options) -> Job {
    if options.is_users("cpus") {
        job.booking = None;
    }
    if let Some(booking) = job.booking
        && job.binding.cpus.is_none()
    {
        let masks = vec![Mask { cpus: job.cpus.clone(), sharers: job.size }; job.ranks().len()];
        job.binding.cpus = Some(CpuBinding { masks, source: MaskSource::Booking(booking) });
        job.most_ranks = None;
    }
    job
}

/// Gives the ranks the demands of their roles.
fn with_roles(job: Job, options: &Options) -> Result<Job> {
    let Some(roles) = &options.roles else { return Ok(job) };
    let roles = &roles.of_ranks(job.size).map_err(|problem| Error::option("roles", problem))?[job.ranks()];
    let demands = roles.iter().map(|role| {
        let demand = Demand { cores: role.cores, gpus: role.gpus, helpers: role.helpers.unwrap_or(options.helpers) };
        if job.one_rank.is_some() { demand.with_settled_gpus() } else { demand }
    });
    Ok(Job { demands: demands.collect(), roles: roles.iter().map(|role| role.name.clone()).collect(), ..job })
}

/// A note for each of the user's options that has no say, or else one if the CPUs were not ours to choose.
fn overruled_notes(job: &Job, options: &Options) -> Vec<String> {
    let users = options.given.iter().filter(|given| given.is_new && matches!(given.origin, Origin::User(_)));
    let note = |given: &Given| {
        let (setting, by) = (&given.setting, overruled_by(job, options, given)?);
        Some(format!("{}={} gives way to {by}; leave one of them out", setting.info.name, setting.value))
    };
    let notes: Vec<String> = users.filter_map(note).collect();
    match job.binding.cpus.as_ref().map(|binding| binding.source) {
        Some(MaskSource::Launcher { note, .. }) if notes.is_empty() && job.asked => vec![note.into()],
        Some(MaskSource::Booking(Booking { cpus, variable })) if notes.is_empty() => vec![format!(
            "{variable} books {} without saying which, so the thread counts follow it and nothing is bound; \
            have the scheduler bind the job, or name its CPUs with cpus=",
            count(cpus, "CPU")
        )],
        _ => notes,
    }
}

/// The flag or variable that has already settled what an option would choose, if there is one.
fn overruled_by(job: &Job, options: &Options, given: &Given) -> Option<&'static str> {
    let Binding { cpus, memory, gpus, .. } = &job.binding;
    match (given.setting.info.subject, cpus, gpus) {
        // Unless smt is off, that option only counts the threads of whatever mask there is.
        _ if given.setting.info.name == "smt" && options.smt != Smt::Off => None,
        (Subject::Cpus, Some(CpuBinding { source: MaskSource::Launcher { by, .. }, .. }), _) => Some(by),
        (Subject::Cpus, Some(CpuBinding { source: MaskSource::Booking(booking), .. }), _) => Some(booking.variable),
        (Subject::Gpus, _, Some(GpuBinding::PerTask(by))) => Some(by),
        (Subject::Memory, ..) if plan::memory_policy(memory.as_ref(), options) != options.mem => Some("--mem-bind"),
        _ => None,
    }
}

impl Decision {
    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn gpu_sharers(&self) -> &[usize] {
        &self.gpu_sharers
    }

    /// The CPUs that all of the node's ranks had to share.
    pub fn allocation(&self) -> &CpuSet {
        self.job.one_rank.as_ref().and_then(|one_rank| one_rank.allocation.as_ref()).unwrap_or(&self.plan.usable)
    }

    pub fn share(&self, rank: usize) -> Option<&Share> {
        self.plan.shares.get(rank.checked_sub(self.job.ranks().start)?)
    }

    /// How a rank looks to the process that becomes it.
    pub fn view<'a>(&'a self, rank: usize, task: &'a Task) -> Option<env::RankView<'a>> {
        let Self { node, job, options, plan, gpu_sharers: sharers, visible, .. } = self;
        let (share, allocation) = (self.share(rank)?, self.allocation());
        let view =
            env::RankView { rank, share, allocation, node, job, options, plan, sharers, visible: *visible, task };
        Some(if view.hides_gpus() { env::RankView { visible: Visible::Own, ..view } } else { view })
    }

    pub fn rank(&self, rank: usize, task: &Task) -> Option<Rank> {
        self.view(rank, task).map(Rank::of)
    }

    pub fn needs_mps_daemon(&self, rank: usize, task: &Task) -> bool {
        matches!(self.view(rank, task).and_then(env::RankView::mps_daemon), Some(env::MpsDaemon::Private(_)))
    }

    /// The changes to a rank's environment.
    pub fn variables(&self, rank: usize, task: &Task) -> Vec<Variable> {
        self.view(rank, task).map(env::variables).unwrap_or_default()
    }

    /// The variables and the notes of a batch script that is this job's one rank.
    pub fn for_script(&self, task: &Task, counts: env::script::Counts) -> (Vec<Variable>, Vec<String>) {
        let told = |view| (env::script::variables(view, counts), env::script::notes(view, counts));
        self.view(0, task).map(told).unwrap_or_default()
    }

    /// The compromises, each with what to change.
    pub fn notes(&self, task: &Task) -> Vec<String> {
        let on_variables = self.job.ranks().filter_map(|rank| self.view(rank, task)).flat_map(env::notes);
        self.notes.iter().cloned().chain(on_variables.unique_by(|(kind, _)| *kind).map(|(_, note)| note)).collect()
    }
}
