//! The view that a task gets while it is still root.
//!
//! Slurm's only hook for that comes before the task is placed, and races slurmstepd, which is giving the task its mask.
//! So the task waits for slurmstepd, and root makes the view only for a mask that the task is sure to end up with. All
//! that root takes from the job is that set of CPUs. Any other task makes its own view later, as the user.

use std::time::{Duration, Instant};

use nix::unistd::geteuid;

use super::Step;
use super::prepared::State;
use crate::ids::CpuSet;
use crate::launchers::slurm::pyxis;
use crate::node::Node;
use crate::options::{Options, View};
use crate::programs::launch::gives_selinux_context;
use crate::programs::{Command, Inspection, Known};
use crate::site::Mounts;
use crate::sys::{self, SharedFlags};
use crate::view;

const PAUSE: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct RootView {
    /// A flag for each task, which slurmstepd raises once it has set that task's mask.
    released: SharedFlags,
    /// Whether setuid programs are to work in the view, which they would then see.
    allows_setuid: bool,
}

impl RootView {
    /// `None` unless root is to make a view for this step.
    pub(super) fn new(step: &Step, state: &State, mounts: Mounts) -> Option<Self> {
        let (node, options, table) = inputs(state).filter(|(_, options, _)| options.view == View::Share)?;
        let allows_setuid = match mounts {
            Mounts::WithSetuid => true,
            Mounts::Guarded if bears_the_guard(step, node, options, table) => false,
            Mounts::Guarded | Mounts::Off => return None,
        };
        Some(Self { released: SharedFlags::new(step.tasks as usize).ok()?, allows_setuid })
    }

    pub(super) fn release(&self, rank: usize) {
        self.released.claim(rank);
    }

    /// A failure is not reported here, since the task tries again as the user and reports that.
    pub(super) fn enter(&self, state: &State, rank: usize) {
        let start = Instant::now();
        while !self.released.is_claimed(rank) {
            if start.elapsed() > LONGEST_WAIT {
                return;
            }
            std::thread::sleep(PAUSE);
        }
        let mask = sys::own_affinity().ok().and_then(|given| final_mask(state, rank, given));
        if let (Some(mask), Some((node, options, _))) = (mask, inputs(state))
            && !view::shows(&mask)
            && !view::would_break_rocm(&mask, node, options)
        {
            let _ = view::enter_privileged(&mask, self.allows_setuid);
        }
    }
}

fn inputs(state: &State) -> Option<(&Node, &Options, &[Known])> {
    match state {
        State::Placed(tasks) => Some((&tasks.node, &tasks.options, &tasks.programs)),
        State::Batch(batch) => Some((&batch.node, &batch.options, &batch.programs)),
        State::Skipped(_) | State::Failed(_) | State::Audited(_) => None,
    }
}

/// Whether the step loses nothing by `no_new_privs`. No task can take that back, so it must be known by now.
fn bears_the_guard(step: &Step, node: &Node, options: &Options, table: &[Known]) -> bool {
    // A task of root's own makes its view itself.
    let is_user = !geteuid().is_root() && step.user_id == Some(geteuid().as_raw());
    let inspection = Inspection { environ: &step.environ, table, wants_view: true, may_fork: true };
    is_user
        && !gives_selinux_context()
        && pyxis::needs_privileges(&step.environ, &step.command).is_none()
        && !view::needs_nvidia_modprobe(node, options)
        && inspection.needs_no_privileges(&Command::new(&step.command))
}

/// The mask that a task will run with, if that is certain once Slurm has `given` it one.
fn final_mask(state: &State, rank: usize, given: CpuSet) -> Option<CpuSet> {
    let State::Placed(step) = state else { return Some(given) };
    let Some((job, decision)) = &step.expected else { return step.step.keeps_slurms_masks().then_some(given) };
    // Slurm may yet bind a GPU to each task, and its masks may show that slurm.conf numbers the cores otherwise.
    let is_certain = job.size == 1 || job.gpus.allocated.is_empty();
    let agrees = given.is_subset(&job.cpus) || step.node.cpus.is_subset(&given);
    if is_certain && agrees { Some(decision.share(rank)?.cpus.clone()) } else { None }
}
