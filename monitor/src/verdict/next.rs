//! What to ask for next time. Too little kills or slows the next job and too much only makes it wait, so every figure
//! is rounded up.

use serde::{Deserialize, Serialize};

use super::JobAllocation;
use crate::report::{Doubt, Used};

/// Beside its processes, a job's memory holds Slurm's own and the files that are being read.
const OVERHEAD_MIB: u64 = 64;

/// Each is `None` where the run does not show it. The memory and the GPUs are those of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NextRequest {
    pub cpus_per_task: Option<usize>,
    pub mem_mib: Option<u64>,
    pub minutes: Option<u64>,
    pub gpus: Option<usize>,
}

/// Up to two leading digits and then zeros, as a person would write it.
fn rounded_up(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10().saturating_sub(1));
    number.div_ceil(unit).saturating_mul(unit)
}

impl NextRequest {
    /// A fifth more memory and half as much time again as were used.
    pub fn after(used: &Used) -> Self {
        let is_sound = used.doubts.iter().all(|doubt| doubt.is_about_speed());
        let is_timed = used.doubts.is_empty();
        let peak_mib = used.peak_kibibytes.div_ceil(1024);
        Self {
            cpus_per_task: is_timed.then_some(used.cpus_per_task),
            mem_mib: is_sound.then(|| rounded_up(peak_mib + peak_mib / 5 + OVERHEAD_MIB)),
            minutes: is_timed.then(|| rounded_up((used.elapsed_ms / 2).saturating_mul(3).div_ceil(60_000) + 1)),
            gpus: used.gpus.filter(|_| is_sound),
        }
    }

    /// One that fits all the tasks of an array, and why it is withheld, wholly or in part. Tasks that were short, that
    /// failed or that were starved count with what they did use, as long as another task shows the rest.
    pub fn for_all(tasks: &[&Used]) -> (Self, Option<Doubt>) {
        let doubts = || tasks.iter().flat_map(|task| &task.doubts).copied();
        let is_lasting = |doubt: &Doubt| {
            matches!(
                doubt,
                Doubt::OutOfMemory | Doubt::OutOfTime | Doubt::UnseenNodes | Doubt::UnseenSteps | Doubt::UnseenTasks
            )
        };
        let best = tasks.iter().map(|task| &task.doubts).max_by_key(|doubts| (doubts.is_empty(), doubts.first()));
        let most = |figure: fn(&Used) -> u64| tasks.iter().map(|task| figure(task)).max().unwrap_or(0);
        let all = Used {
            elapsed_ms: most(|task| task.elapsed_ms),
            peak_kibibytes: most(|task| task.peak_kibibytes),
            cpus_per_task: most(|task| task.cpus_per_task as u64) as usize,
            gpus: tasks
                .iter()
                .map(|task| task.gpus)
                .collect::<Option<Vec<_>>>()
                .and_then(|gpus| gpus.into_iter().max()),
            doubts: doubts().filter(is_lasting).min().into_iter().chain(best.into_iter().flatten().copied()).collect(),
            ..Used::default()
        };
        (Self::after(&all), all.doubts.first().copied())
    }
}

/// The lines of a job script that ask for `request`.
pub fn sbatch_lines(request: &NextRequest, JobAllocation { all_cpus, first_node: asked }: &JobAllocation) -> String {
    let cpus = request.cpus_per_task.map(|cpus| cpus.saturating_mul(asked.tasks.unwrap_or(1))).or(*all_cpus);
    let memory = request.mem_mib.map(|size| match cpus.filter(|_| asked.is_mem_per_cpu) {
        Some(cpus) => format!("--mem-per-cpu={}M", size.div_ceil(cpus.max(1) as u64)),
        None => format!("--mem={size}M"),
    });
    let time = request.minutes.map(|minutes| format!("--time={}:{:02}:00", minutes / 60, minutes % 60));
    // A job's own line for its GPUs may name their type, so it stays unless the count changes.
    let gpus =
        request.gpus.filter(|&gpus| gpus > 0 && asked.gpus != Some(gpus)).map(|gpus| format!("--gpus-per-node={gpus}"));
    let flags = [request.cpus_per_task.map(|cpus| format!("--cpus-per-task={cpus}")), memory, time, gpus];
    let lines: String = flags.into_iter().flatten().map(|flag| format!("#SBATCH {flag}\n")).collect();
    lines + if request.gpus == Some(0) { "Leave out the line that asks for GPUs.\n" } else { "" }
}
