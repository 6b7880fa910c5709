//! How many workers a rank had at once, busy or not. A program that starts one for each CPU needs longer on fewer CPUs,
//! even if its workers only wait.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::active::Active;
use super::process::Process;

/// A thread or a rank that wants less of a CPU than this mostly waits.
const WAITING: f64 = 0.5;

#[derive(Default)]
pub struct Workers {
    pub most: usize,
    /// The time in which some rank had several.
    pub several_ms: u64,
}

impl Workers {
    /// Workers are the processes of one program that have no children, or the threads of one such process.
    pub fn add(&mut self, processes: &BTreeMap<u32, Process>, active: &[Active], length_ms: u64) {
        let (mut ranks_load, mut light_threads) = (HashMap::<usize, f64>::new(), HashMap::<u32, usize>::new());
        for thread in active {
            *ranks_load.entry(thread.rank).or_default() += thread.wanting;
            *light_threads.entry(thread.pid).or_default() += usize::from(thread.wanting < WAITING);
        }
        let parents: HashSet<u32> = processes.values().map(|process| process.parent).collect();
        let is_worker = |process: &&Process| !parents.contains(&process.pid) && !process.is_reaper;
        let (mut alike, mut most) = (HashMap::<(usize, &str), usize>::new(), 0);
        for process in processes.values().filter(is_worker).filter(|process| !process.hands_off_tasks()) {
            let siblings = alike.entry((process.rank, &process.name)).or_default();
            *siblings += 1;
            // Threads that never run beside a busy one are a library's pool that nothing uses.
            let is_rank_waiting = ranks_load.get(&process.rank).is_none_or(|&load| load < WAITING);
            let asleep = if is_rank_waiting { process.threads.len().saturating_sub(1) } else { 0 };
            most = most.max(*siblings).max(asleep).max(light_threads.get(&process.pid).copied().unwrap_or(0));
        }
        if most > 1 {
            self.most = self.most.max(most);
            self.several_ms += length_ms;
        }
    }
}
