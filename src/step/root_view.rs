//! The view that a task gets while it is still root.
//!
//! Slurm's only hook for that comes before the task is placed, and races slurmstepd, which is giving the task its mask.
//! So the task waits for slurmstepd, and root makes the view only for a mask that the task is sure to end up with. All
//! that root takes from the job is that set of CPUs. Any other task makes its own view later, as the user.

use std::time::{Duration, Instant};

use nix::unistd::geteuid;

use super::Step;
use super::prepared::Inputs;
use crate::ids::CpuSet;
use crate::options::View;
use crate::programs::Command;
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
    /// `mounts` is the site's. No task can leave a view, so what would be lost in it must be known by now. That is read
    /// from the job's scripts, with the effective ids that Slurm has taken on for the user.
    pub(super) fn new(step: &Step, inputs: &Inputs, mounts: Option<bool>) -> Option<Self> {
        let (_, options, programs) = inputs.parts();
        let loses_nothing = || {
            // A task of root's own makes its view itself.
            let is_user = !geteuid().is_root() && step.user_id == Some(geteuid().as_raw());
            is_user && Command::new(&step.command).needs(&step.environ, programs).privileges.is_none()
        };
        if options.view != View::Share || !mounts.unwrap_or_else(loses_nothing) {
            return None;
        }
        Some(Self { released: SharedFlags::new(step.tasks as usize).ok()?, allows_setuid: mounts.is_some() })
    }

    pub(super) fn release(&self, rank: usize) {
        self.released.claim(rank);
    }

    /// A failure is not reported here, since the task tries again as the user and reports that.
    pub(super) fn enter(&self, inputs: &Inputs, rank: usize) {
        let start = Instant::now();
        while !self.released.is_claimed(rank) {
            if start.elapsed() > LONGEST_WAIT {
                return;
            }
            std::thread::sleep(PAUSE);
        }
        let mask = sys::own_affinity().ok().and_then(|given| final_mask(inputs, rank, given));
        let (node, options, _) = inputs.parts();
        if let Some(mask) = mask.filter(|mask| !view::shows(mask) && !view::would_break_rocm(mask, node, options)) {
            let _ = view::enter_privileged(&mask, self.allows_setuid);
        }
    }
}

/// The mask that a task will run with, if that is certain once Slurm has `given` it one.
fn final_mask(inputs: &Inputs, rank: usize, given: CpuSet) -> Option<CpuSet> {
    let Inputs::Tasks(step) = inputs else { return Some(given) };
    let Some((job, decision)) = &step.expected else { return step.step.keeps_slurms_masks().then_some(given) };
    // Slurm may yet bind a GPU to each task, and its masks may show that slurm.conf numbers the cores otherwise.
    let is_certain = job.size == 1 || job.gpus.allocated.is_empty();
    let agrees = given.is_subset(&job.cpus) || step.node.cpus.is_subset(&given);
    decision.share(rank).filter(|_| is_certain && agrees).map(|share| share.cpus.clone())
}
