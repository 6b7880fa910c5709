//! The view that a task gets while it is still root, where the site has set `mounts`.
//!
//! Slurm's only hook for that comes before the task is placed, and races slurmstepd, which is giving the task its mask.
//! So the task waits for slurmstepd, and root makes the view only for a mask that the task is sure to end up with. All
//! that root takes from the job is that set of CPUs. Any other task makes its own view later, as the user.

use std::time::{Duration, Instant};

use super::prepared::Inputs;
use crate::ids::CpuSet;
use crate::options::View;
use crate::sys::{self, SharedFlags};
use crate::view;

const PAUSE: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A flag for each task, which slurmstepd raises once it has set that task's mask.
pub(super) struct RootView(SharedFlags);

impl RootView {
    pub(super) fn new(inputs: &Inputs, tasks: usize) -> Option<Self> {
        (inputs.options().view == View::Share).then(|| SharedFlags::new(tasks).ok().map(Self))?
    }

    pub(super) fn release(&self, rank: usize) {
        self.0.claim(rank);
    }

    /// A failure is not reported here, since the task tries again as the user and reports that.
    pub(super) fn enter(&self, inputs: &Inputs, rank: usize) {
        let start = Instant::now();
        while !self.0.is_claimed(rank) {
            if start.elapsed() > LONGEST_WAIT {
                return;
            }
            std::thread::sleep(PAUSE);
        }
        let mask = sys::own_affinity().ok().and_then(|given| final_mask(inputs, rank, given));
        if let Some(mask) = mask.filter(|mask| !view::shows(mask)) {
            let _ = view::enter_privileged(&mask);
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
