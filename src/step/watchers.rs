//! Telling the watchers beside a step's tasks how those have ended, which only slurmstepd hears.
//!
//! This runs as root, and the watchers are the user's. So it reads nothing from them, and waits for a bounded time.

use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::environ::Environ;
use crate::sys::{page_kib, socket};
use crate::watched::{Ending, Watched, patience};

pub(super) struct Watchers {
    /// What all tasks have in common.
    watched: Watched,
    /// No other user can tell one task's socket from another's, and take its name first.
    names: RandomState,
    user: u32,
    tasks: usize,
    ended: usize,
    /// What slurmstepd's children had used when the last task ended.
    earlier: [u64; 3],
}

/// The CPU time in milliseconds, the page faults and the largest size in KiB.
fn usage(whose: UsageWho) -> [u64; 3] {
    let figures = getrusage(whose).map(|usage| {
        let running_ms = (usage.user_time() + usage.system_time()).num_milliseconds();
        [running_ms, usage.minor_page_faults() + usage.major_page_faults(), usage.max_rss()]
    });
    figures.unwrap_or_default().map(|figure| figure as u64)
}

impl Watchers {
    pub(super) fn new(watched: Watched, user: u32, tasks: usize) -> Self {
        Self { watched, names: RandomState::new(), user, tasks, ended: 0, earlier: usage(UsageWho::RUSAGE_CHILDREN) }
    }

    /// For local task `rank`, which has these variables.
    pub(super) fn for_task(self, rank: usize, environ: &Environ) -> Watched {
        Watched { socket: Some(self.socket(rank)), environ: environ.clone(), ..self.watched }
    }

    fn socket(&self, rank: usize) -> String {
        format!("cpu-config-task/{:x}", self.names.hash_one(rank))
    }

    /// Local task `rank` has just been reaped with this status of `wait`.
    pub(super) fn tell(&mut self, rank: usize, status: i32) {
        let now @ [running_ms, faults, largest_kib] = usage(UsageWho::RUSAGE_CHILDREN);
        let [ms_then, faults_then, kib_then] = std::mem::replace(&mut self.earlier, now);
        // The kernel keeps only the largest of all children. Unless that has just grown, this task's faults bound it.
        let bound_kib =
            if largest_kib > kib_then { largest_kib } else { faults.saturating_sub(faults_then) * page_kib() };
        let ending = Ending {
            status: if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) },
            reaped_ms: running_ms.saturating_sub(ms_then),
            largest_kib: largest_kib.min(bound_kib),
            own_kib: usage(UsageWho::RUSAGE_SELF)[2],
        };
        let _ = socket::connect(&self.socket(rank), self.user).map(|stream| socket::send(&stream, &ending));
        self.ended += 1;
        if self.ended == self.tasks {
            self.wait();
        }
    }

    /// A watcher takes no second call, so that one lasts until it has ended.
    fn wait(&self) {
        let deadline = Instant::now() + patience(self.watched.script.is_some());
        for mut call in (0..self.tasks).filter_map(|rank| socket::connect(&self.socket(rank), self.user)) {
            let left = deadline.saturating_duration_since(Instant::now());
            let _ = call.set_read_timeout(Some(left)).and_then(|()| call.read(&mut [0]));
        }
    }
}
