//! Where the time went.

use serde::{Deserialize, Serialize};

/// The fields of these names in [`Usage`](super::Usage), summed over ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub mpi_ms: Option<u64>,
    pub openmp_ms: Option<u64>,
    pub gpu_ms: Option<u64>,
    pub files_ms: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
}

/// What a core does at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// One of the next four, where it is unknown which.
    Busy,
    Computing,
    Mpi,
    Openmp,
    Gpu,
    Files,
    /// The job's threads were ready, and other processes ran.
    Taken,
    Idle,
}

impl Activity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Computing => "computing",
            Self::Mpi => "in MPI",
            Self::Openmp => "in OpenMP",
            Self::Gpu => "waiting for the GPU",
            Self::Files => "waiting for files",
            Self::Taken => "taken by others",
            Self::Idle => "idle",
        }
    }
}

impl Spent {
    /// Whether a figure holds though it leaves out so much of some CPU time, as it does a process's first moments.
    pub fn is_known(unknown_ms: u64, running_ms: u64) -> bool {
        unknown_ms.saturating_mul(4) <= running_ms
    }

    /// Each part comes with its CPU time.
    pub fn total(parts: impl Iterator<Item = (Self, u64)> + Clone) -> Self {
        let running_ms = parts.clone().map(|(_, running_ms)| running_ms).fold(0, u64::saturating_add);
        let sum = |figure: fn(&Self) -> Option<u64>| {
            let unknown = parts.clone().filter(|(part, _)| figure(part).is_none());
            let unknown_ms = unknown.map(|(_, running_ms)| running_ms).fold(0, u64::saturating_add);
            let known = parts.clone().filter_map(|(part, _)| figure(&part));
            if Self::is_known(unknown_ms, running_ms) { known.reduce(u64::saturating_add) } else { None }
        };
        Self {
            mpi_ms: sum(|part| part.mpi_ms),
            openmp_ms: sum(|part| part.openmp_ms),
            gpu_ms: sum(|part| part.gpu_ms),
            files_ms: sum(|part| part.files_ms),
            read_bytes: sum(|part| part.read_bytes),
            written_bytes: sum(|part| part.written_bytes),
        }
    }

    /// Divides the time for which some cores were held. A thread's waiting counts only while a core was free.
    pub fn divide(&self, held_ms: u64, running_ms: u64, taken_ms: u64) -> Division {
        let runtimes = [(Activity::Mpi, self.mpi_ms), (Activity::Openmp, self.openmp_ms), (Activity::Gpu, self.gpu_ms)];
        let mut parts: Vec<_> = runtimes.into_iter().filter_map(|(what, time_ms)| Some((what, time_ms?))).collect();
        let own_ms = parts.iter().fold(running_ms, |left_ms, (_, time_ms)| left_ms.saturating_sub(*time_ms));
        parts.insert(0, (if parts.is_empty() { Activity::Busy } else { Activity::Computing }, own_ms));
        let mut free_ms = held_ms.saturating_sub(running_ms);
        for (what, time_ms) in [(Activity::Files, self.files_ms.unwrap_or(0)), (Activity::Taken, taken_ms)] {
            parts.push((what, time_ms.min(free_ms)));
            free_ms -= time_ms.min(free_ms);
        }
        parts.push((Activity::Idle, free_ms));
        Division(parts)
    }
}

/// The milliseconds of each activity.
pub struct Division(pub Vec<(Activity, u64)>);

impl Division {
    pub fn of(&self, activity: Activity) -> u64 {
        self.0.iter().find(|(what, _)| *what == activity).map_or(0, |(_, time_ms)| *time_ms)
    }

    /// Each activity's part of the whole.
    pub fn parts(&self) -> impl Iterator<Item = (Activity, f64)> {
        let whole_ms = self.0.iter().map(|(_, time_ms)| *time_ms as f64).sum::<f64>().max(1.0);
        self.0.iter().map(move |&(what, time_ms)| (what, time_ms as f64 / whole_ms))
    }
}
