//! Which ranks have not ended well, and in which order.

use std::collections::BTreeMap;

use super::process::Process;
use super::ranks::Ranks;
use crate::observation::Position;
use crate::report::{FailedLaunch, RankEnd};

const MOST_ENDS: usize = 4;
/// A launcher ends within this time of its last rank, and a script that stops on errors ends with it.
const LAUNCHERS_DELAY_MS: u64 = 5000;

/// A launch is known by its ranks' parent and their count.
type LaunchKey = (u32, usize);

struct Member {
    launch: LaunchKey,
    world_rank: usize,
    /// Its place among the history's ranks.
    rank: usize,
    step: u32,
}

/// Its times count from the start of the watching.
#[derive(Default)]
pub struct Failures {
    /// By the process that each rank began with.
    running: BTreeMap<u32, Member>,
    /// Those that have ranks running.
    open: BTreeMap<LaunchKey, FailedLaunch>,
    /// Each with the [`Process::step`] of its ranks.
    closed: Vec<(u32, FailedLaunch)>,
    /// How many launches have had a rank that surely failed.
    pub count: usize,
}

impl Failures {
    /// Process `pid` begins a rank. `process` is that process, or its reaper.
    pub fn begin(&mut self, pid: u32, process: &Process, at_ms: u64) {
        let setup = &process.observation.setup;
        let lone_task = setup.step.filter(|&(_, tasks)| tasks == 1 && process.is_root);
        let Some(world) = setup.among_several().or(lone_task.map(|_| Position { rank: 0, size: 1 })) else { return };
        let launch = (process.parent, world.size);
        self.running.insert(pid, Member { launch, world_rank: world.rank, rank: process.rank, step: process.step });
        self.open.entry(launch).or_insert_with(|| FailedLaunch {
            world: world.size,
            step: setup.step.filter(|&(_, tasks)| tasks == world.size).map(|(step, _)| step),
            is_nested: !process.is_root,
            whole: setup.position.is_none_or(|local| local.size == world.size).then_some(process.parent),
            started_ms: at_ms,
            ..FailedLaunch::default()
        });
    }

    /// Whether process `pid` is a rank whose status nobody will tell.
    pub fn is_nested(&self, pid: u32) -> bool {
        self.running.get(&pid).and_then(|member| self.open.get(&member.launch)).is_some_and(|launch| launch.is_nested)
    }

    pub fn end(&mut self, pid: u32, at_ms: u64, status: Option<i32>, ranks: &Ranks) {
        let Some(member) = self.running.remove(&pid) else { return };
        let Some(mut launch) = self.open.remove(&member.launch) else { return };
        if status != Some(0) {
            let rank = ranks.get(member.rank);
            self.count += usize::from(status.is_some() && launch.count == 0);
            launch.program = launch.program.or_else(|| rank.program());
            (launch.count, launch.last_ms) = (launch.count + 1, launch.last_ms.max(at_ms));
            launch.first.push(RankEnd {
                rank: member.world_rank,
                at_ms,
                status,
                peak_kibibytes: rank.peak.kibibytes(),
            });
            launch.first.sort_by_key(|end| end.at_ms);
            launch.first.truncate(MOST_ENDS);
        }
        if self.running.values().any(|other| other.launch == member.launch) {
            self.open.insert(member.launch, launch);
        } else if launch.count > 0 {
            self.close(member.step, launch);
        }
    }

    /// The first few and the last few are kept. A launch that ended without any status, and long ago, has ended well.
    fn close(&mut self, step: u32, launch: FailedLaunch) {
        self.closed.retain(|(_, earlier)| {
            let is_failure = earlier.has_launcher_failed || earlier.first.iter().any(|end| end.status.is_some());
            is_failure || earlier.last_ms + LAUNCHERS_DELAY_MS >= launch.last_ms
        });
        if self.closed.len() == 4 * MOST_ENDS {
            self.closed.remove(2 * MOST_ENDS);
        }
        self.closed.push((step, launch));
    }

    /// A task of `failed_step` has failed. `None` is the script, whose mpirun may have started ranks through any step.
    pub fn fail_launchers(&mut self, failed_step: Option<u32>, at_ms: u64) {
        for (step, launch) in &mut self.closed {
            launch.has_launcher_failed |=
                failed_step.is_none_or(|failed| failed == *step) && launch.last_ms + LAUNCHERS_DELAY_MS >= at_ms;
        }
    }

    pub fn launches(&self) -> impl Iterator<Item = &FailedLaunch> {
        self.closed.iter().map(|(_, launch)| launch).chain(self.open.values().filter(|launch| launch.count > 0))
    }
}
