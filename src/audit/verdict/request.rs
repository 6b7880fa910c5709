//! What to ask for next time. Too little kills or slows the next job and too much only makes it wait, so every figure
//! is rounded up.

use serde::{Deserialize, Serialize};

use super::Used;

/// A shorter run is mostly its start-up.
pub(super) const SHORTEST_MS: u64 = 3000;
/// Beside its processes, a job's memory holds Slurm's own and the files that are being read.
const OVERHEAD_MIB: u64 = 64;

/// Why a run does not show what to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    OutOfMemory,
    OutOfTime,
    Killed,
    Failed,
    /// The watching began after the start, or ended before the end.
    Unfinished,
    UnseenNodes,
    UnseenSteps,
    UnseenTasks,
    TooShort,
    /// These leave the memory and the GPUs beyond doubt.
    Starved,
    Misplaced,
    UnseenTime,
    UnseenWaiting,
    /// One that a later release has written.
    #[serde(other)]
    Unknown,
}

impl Doubt {
    /// It follows "because".
    pub fn reason(self) -> &'static str {
        match self {
            Self::OutOfMemory => "the job ran out of memory",
            Self::OutOfTime => "the job ran out of time",
            Self::Killed => "a signal ended the run",
            Self::Failed => "the run, or one of its steps, failed",
            Self::Unfinished => "the run was not watched from its start to its end",
            Self::UnseenNodes => "other nodes were not seen",
            Self::UnseenSteps => "some steps were not seen",
            Self::UnseenTasks => "other tasks were not seen",
            Self::TooShort => "the run was too short",
            Self::Starved => "other processes held the job's CPUs",
            Self::Misplaced => "a fault kept the job from using its CPUs",
            Self::UnseenTime => "some of the job's CPU time was not seen",
            Self::UnseenWaiting => "this kernel does not say whether the job had to wait for its CPUs",
            Self::Unknown => "of something that a later release has noted",
        }
    }

    fn is_about_speed(self) -> bool {
        matches!(self, Self::Starved | Self::Misplaced | Self::UnseenTime | Self::UnseenWaiting)
    }
}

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
    pub(super) fn after(used: &Used) -> Self {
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
