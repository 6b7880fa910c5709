//! Carrying a decision out in the process that is about to become a rank.

use std::io::ErrorKind;

use crate::decide::{Decision, folded};
use crate::env::Variable;
use crate::error::{Error, Result};
use crate::job::{MaskSource, MemoryBinding, Task, record};
use crate::launchers::Identity;
use crate::mps;
use crate::node::Node;
use crate::options::{Mem, Options, View};
use crate::plan::Share;
use crate::sys::{self, Policy};
use crate::view;
use crate::watched::Watched;

/// Up to this many ranks in a job each print their own line.
const MOST_VERBOSE_RANKS: usize = 16;

/// What only one of a node's tasks should say.
#[derive(Clone, Copy)]
pub enum Topic {
    Notes,
    Failure,
    Memory,
    Mps,
    Variable,
    View,
    Watch,
}

impl Topic {
    pub const COUNT: usize = 7;
}

/// Binds the calling process, and returns the variables to change before it runs the command. `speaks` says whether
/// this task is the one to mention a topic.
pub fn bind(
    decision: &Decision,
    identity: &Identity,
    task: &Task,
    watched: Option<&Watched>,
    speaks: impl Fn(Topic) -> bool,
) -> Result<Vec<Variable>> {
    let (options, rank) = (decision.options(), identity.rank);
    let note = |topic: Topic, notes: &[String]| {
        if !notes.is_empty() && !options.quiet && speaks(topic) {
            for note in notes {
                log::warn!("{note}");
            }
        }
    };
    let share = decision.share(rank).ok_or_else(|| Error::Panic(format!("no rank {rank}")))?;
    // The daemon starts first, so that it has neither the rank's memory policy nor a view that the rank makes.
    let client = mps::join(decision, identity, task, || speaks(Topic::Mps))?;
    let client = client.map(|folder| Task { mps_pipes: Some(folder), ..task.clone() });
    let task = client.as_ref().unwrap_or(task);
    // A task that was placed before has had these notes already.
    if !identity.placed {
        note(Topic::Notes, &decision.notes(task));
    }
    match bind_cpus(decision, share) {
        Err(error) if error.kind() == ErrorKind::Unsupported && !cfg!(target_os = "linux") && !options.strict => {
            note(Topic::Failure, &["this system cannot bind a process to CPUs, so only the variables are set".into()]);
        }
        result => result.map_err(|source| Error::Refused { action: format!("bind to CPUs {}", share.cpus), source })?,
    }
    match bind_memory(decision, share) {
        Err(error) if !options.strict => {
            note(Topic::Memory, &[format!("{error}; memory goes where it is first touched")])
        }
        result => result?,
    }
    let mut variables = decision.variables(rank, task);
    // The group differs from run to run, so it is no part of the decision.
    variables.push(Variable::new(record::GROUP, Some(identity.group.as_ref()), "for `launch check`"));
    note(Topic::Watch, watched.and_then(|watched| watched.start(&variables)).as_slice());
    note(Topic::View, bind_view(decision.node(), options, task)?.as_slice());
    if options.verbose {
        let host = nix::unistd::gethostname().unwrap_or_default();
        for line in verbose_lines(decision, rank, task) {
            log::info!("{} {line}", host.to_string_lossy());
        }
    }
    Ok(variables)
}

/// Applies the view of a batch script, which keeps its mask, memory policy and GPUs. It takes the script's variables
/// and the notes on them.
pub fn bind_script(
    (variables, mut notes): (Vec<Variable>, Vec<String>),
    node: &Node,
    options: &Options,
    task: &Task,
) -> Result<Vec<Variable>> {
    notes.extend(bind_view(node, options, task)?);
    if !options.quiet {
        for note in notes {
            log::warn!("{note}");
        }
    }
    Ok(variables)
}

/// In a large job rank 0 speaks for its node, where it knows the others' shares.
fn verbose_lines(decision: &Decision, rank: usize, task: &Task) -> Vec<String> {
    let job = decision.job();
    let is_large = task.world.and_then(|world| world.size).unwrap_or(job.size) > MOST_VERBOSE_RANKS;
    if !is_large || job.one_rank.is_some() || job.is_farm {
        return decision.rank(rank, task).iter().map(ToString::to_string).collect();
    }
    if rank > 0 {
        return Vec::new();
    }
    let ranks: Vec<_> = job.ranks().filter_map(|rank| decision.rank(rank, task)).collect();
    folded(&ranks)
}

fn bind_cpus(decision: &Decision, share: &Share) -> std::io::Result<()> {
    match decision.job().binding.cpus.as_ref().map(|binding| binding.source) {
        Some(MaskSource::Launcher { .. } | MaskSource::OuterPlacement) => Ok(()),
        Some(MaskSource::NodePlan | MaskSource::Booking(_)) | None => sys::set_affinity(&share.cpus),
    }
}

/// Applies the option `view`. Returns a note if the task has to run without the view that was asked for.
fn bind_view(node: &Node, options: &Options, task: &Task) -> Result<Option<String>> {
    if options.view == View::Node {
        return Ok(None);
    }
    match enter_view(node, options, task) {
        // This view only follows from an outer one, which still holds without it.
        _ if options.origin("view").is_none() => Ok(None),
        Err(error) if !options.strict => {
            Ok(Some(format!("{error}; only the variables are set, and `launch doctor` says what works here")))
        }
        result => result,
    }
}

/// Hides the CPUs outside the mask that this process now has. Returns a note instead if that would break the program.
fn enter_view(node: &Node, options: &Options, task: &Task) -> Result<Option<String>> {
    let mask = sys::own_affinity()?;
    let withheld = |harm: &str| Ok(Some(format!("view=share is withheld, since {harm}")));
    if view::shows(&mask) {
        return Ok(None);
    }
    if view::would_break_rocm(&mask, node, options) {
        return withheld(
            "ROCm would read out of bounds with CPUs hidden; for a program that uses no GPU, add gpus=none",
        );
    }
    if view::enter_privileged(&mask, true)? {
        return Ok(None);
    }
    if let Some(reason) = task.program.needs.reason() {
        return Ok(Some(reason));
    }
    if view::needs_nvidia_modprobe(node, options) {
        return withheld(
            "CUDA must first make /dev/nvidia-uvm with a setuid program; ask the site to make it at boot, or add \
            gpus=none for a program that uses no GPU",
        );
    }
    if task.has_mpi_neighbours {
        return withheld(
            "MPI ranks in separate user namespaces cannot exchange large messages; give the option to mpirun itself, or \
            use srun --mpi=none for tasks that need no MPI",
        );
    }
    view::enter_unprivileged(&mask).map(|()| None)
}

fn bind_memory(decision: &Decision, share: &Share) -> Result<()> {
    let policy = match share.policy {
        _ if matches!(decision.job().binding.memory, Some(MemoryBinding::Nodes { .. })) => return Ok(()),
        Mem::Local => return Ok(()),
        Mem::Preferred | Mem::Hbm => Policy::Preferred,
        Mem::Bind => Policy::Bind,
        Mem::Interleave => Policy::Interleave,
    };
    let action = || format!("apply mem={} to NUMA nodes {}", share.policy.name(), share.memory);
    sys::set_memory_policy(policy, &share.memory).map_err(|source| Error::Refused { action: action(), source })
}
