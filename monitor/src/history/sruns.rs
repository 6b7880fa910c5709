//! Whether a script's sruns had to wait for their steps. An srun forks a second one once Slurm has granted its step, so
//! an srun without that child is still waiting.

use std::collections::{BTreeMap, BTreeSet};

use super::process::Process;

const MOST_LINES: usize = 8;

#[derive(Default)]
pub struct Sruns {
    /// The time in which one srun waited while another ran.
    pub waiting_ms: u64,
    /// The most that ran, and the most that ran or waited, in that time.
    pub most_running: usize,
    pub most_started: usize,
    /// The different lines of flags that the sruns had.
    pub lines: BTreeSet<Vec<String>>,
    /// The sruns that waited at the last sample. Any srun does so for a moment.
    waiting: BTreeSet<u32>,
}

impl Sruns {
    pub fn add(&mut self, processes: &BTreeMap<u32, Process>, length_ms: u64) {
        let is_forked = |srun: &&Process| processes.get(&srun.parent).is_some_and(Process::hands_off_tasks);
        let (forks, sruns): (Vec<_>, Vec<_>) =
            processes.values().filter(|process| process.hands_off_tasks()).partition(is_forked);
        let running: BTreeSet<u32> = forks.iter().map(|fork| fork.parent).collect();
        let waiting: BTreeSet<u32> = sruns.iter().map(|srun| srun.pid).filter(|pid| !running.contains(pid)).collect();
        if !running.is_empty() && !waiting.is_disjoint(&self.waiting) {
            self.waiting_ms += length_ms;
            self.most_running = self.most_running.max(running.len());
            self.most_started = self.most_started.max(sruns.len());
            for srun in sruns.iter().take(MOST_LINES.saturating_sub(self.lines.len())) {
                self.lines.extend(srun.observation.setup.step_flags.clone());
            }
        }
        self.waiting = waiting;
    }
}
