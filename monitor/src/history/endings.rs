//! How the watched commands ended, and whether all of a batch job's steps were seen.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::watched::Ending;

use super::process::Process;
use crate::evidence::Gap;
use crate::report::Steps;

const MOST_STEP_FLAGS: usize = 32;

#[derive(Default)]
pub struct Endings {
    /// The reaper of the batch script, where that is what is watched.
    pub script: Option<u32>,
    script_status: Option<i32>,
    /// The highest status of the commands other than the script.
    worst_status: Option<i32>,
    /// Whether the scheduler has told a command to end.
    pub was_terminated: bool,
    /// The reapers whose commands have not ended, as far as they have said.
    open: BTreeSet<u32>,
    /// The name of a program that had a daemon start its tasks.
    launcher: Option<String>,
    pub steps: Steps,
    /// The ids of the steps that had a task on this node.
    local_steps: BTreeSet<u32>,
    pub step_flags: BTreeSet<String>,
    /// Each memory cgroup's count of processes killed for want of memory, at first and now.
    oom_kills: BTreeMap<String, (u64, u64)>,
}

impl Endings {
    pub fn begin(&mut self, root: &Process, is_script: bool) {
        if root.is_reaper {
            self.open.insert(root.pid);
        }
        if is_script {
            self.script = Some(root.pid);
        }
    }

    pub fn hand_off(&mut self, program: &str, flags: &[String]) {
        self.launcher.get_or_insert_with(|| program.to_owned());
        self.steps.launched += 1;
        self.add_step_flags(flags);
    }

    pub fn count_task(&mut self, (step, tasks): (u32, usize)) {
        self.local_steps.insert(step);
        self.steps = self.steps.and(Steps { seen: 1.0 / tasks as f64, ids: Some([step; 2]), ..Steps::default() });
    }

    pub fn has_steps(&self) -> bool {
        self.steps.launched > 0 || self.steps.ids.is_some()
    }

    /// Beyond a limit, only a flag of a new name is kept.
    fn add_step_flags(&mut self, flags: &[String]) {
        for flag in flags {
            let is_known = self.step_flags.iter().any(|known| known.split('=').next() == flag.split('=').next());
            if self.step_flags.len() < MOST_STEP_FLAGS || !is_known {
                self.step_flags.insert(flag.clone());
            }
        }
    }

    /// Returns whether this is news.
    pub fn end(&mut self, reaper: u32, ending: Ending) -> bool {
        let status = if self.script == Some(reaper) { &mut self.script_status } else { &mut self.worst_status };
        *status = (*status).max(Some(ending.status));
        self.open.remove(&reaper)
    }

    pub fn count_oom_kills(&mut self, counts: BTreeMap<String, u64>) {
        for (group, count) in counts {
            let (_, now) = self.oom_kills.entry(group).or_insert((count, count));
            *now = count;
        }
    }

    /// The status of the script, or else the worst of the commands', unless one of those is not known.
    pub fn status(&self) -> Option<i32> {
        if self.script.is_some() {
            self.script_status
        } else if self.open.is_empty() {
            self.worst_status
        } else {
            None
        }
    }

    /// Whether the script, or the worst of the other commands, has ended with this status.
    pub fn has_status(&self, status: i32) -> bool {
        [self.script_status, self.worst_status].contains(&Some(status))
    }

    /// Whether a step of the script has failed. One that still runs when the script ends, as a server's does, has not.
    pub fn has_failed_step(&self) -> bool {
        self.script.is_some() && self.worst_status.is_some_and(|status| status != 0)
    }

    /// Whether a cgroup whose folder is `wanted` has killed a process.
    pub fn has_oom_kill(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.oom_kills.iter().any(|(folder, (first, now))| now > first && wanted(folder))
    }

    pub fn gap(&self) -> Option<Gap> {
        let (program, is_in_script) = (self.launcher.clone()?, self.script.is_some());
        let steps = self.steps.launched.saturating_sub(if is_in_script { self.local_steps.len() } else { 0 });
        (steps > 0).then_some(Gap::Tasks { program, steps, is_in_script })
    }
}
