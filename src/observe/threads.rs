//! One interval in the life of a process's threads. Any of them may end while it is read.

use std::collections::HashMap;

use super::stat::{LAST_CPU, STATE, field};
use crate::audit::Usage;
use crate::host::files::Files;
use crate::ids::{Cpu, CpuSet};
use crate::sys;

/// A thread that wanted a CPU during an interval, with its times in nanoseconds.
pub(super) struct Active {
    pub(super) running: u64,
    waiting: u64,
    pub(super) last_cpu: Cpu,
    mask: CpuSet,
}

/// Each thread's times at the last sample.
#[derive(Default)]
pub(super) struct Threads(HashMap<u32, [u64; 2]>);

impl Threads {
    /// The threads that have run since the last sample, and their children; `None` once the process has ended. A
    /// sleeping thread costs one read.
    pub(super) fn sample(&mut self, files: &Files, pid: u32) -> Option<(Vec<Active>, Vec<u32>)> {
        let (mut active, mut children, earlier) = (Vec::new(), Vec::new(), std::mem::take(&mut self.0));
        for name in files.names(&format!("proc/{pid}/task"), &|_| true) {
            let read = |file: &str| files.line(&format!("proc/{pid}/task/{name}/{file}"));
            let (Ok(thread), Some(line)) = (name.parse::<u32>(), read("schedstat")) else { continue };
            let mut numbers = line.split(' ').map(|word| word.parse::<u64>().unwrap_or(0));
            let times = [(); 2].map(|()| numbers.next().unwrap_or(0));
            self.0.insert(thread, times);
            let before = earlier.get(&thread).copied().unwrap_or_default();
            if times != before {
                children
                    .extend(read("children").unwrap_or_default().split(' ').filter_map(|pid| pid.parse::<u32>().ok()));
                let last_cpu = read("stat").and_then(|stat| field(&stat, LAST_CPU)?.parse().ok()).map(Cpu);
                let [running, waiting] = [0, 1].map(|which| times[which].saturating_sub(before[which]));
                let found = last_cpu.zip(sys::affinity(Some(thread as i32)).ok());
                active.extend(found.map(|(last_cpu, mask)| Active { running, waiting, last_cpu, mask }));
            }
        }
        let is_zombie = || files.line(&format!("proc/{pid}/stat")).is_none_or(|stat| field(&stat, STATE) == Some("Z"));
        (self.0.len() > 1 || !is_zombie()).then_some((active, children))
    }
}

/// Adds an interval of `length` nanoseconds to the usage of a rank that could use `room`.
pub(super) fn account(usage: &mut Usage, active: &[Active], length: u64, room: &CpuSet, isolated: &CpuSet) {
    let milliseconds = |nanoseconds: u64| (nanoseconds + 500_000) / 1_000_000;
    usage.watched_ms += milliseconds(length);
    usage.running_ms += milliseconds(active.iter().map(|thread| thread.running).sum());
    usage.waiting_ms += milliseconds(active.iter().map(|thread| thread.waiting).sum());

    // The kernel never moves a thread off an isolated CPU.
    let reach = |thread: &Active| {
        if isolated.contains(thread.last_cpu) { CpuSet::from_iter([thread.last_cpu]) } else { thread.mask.clone() }
    };
    let busy = active.iter().filter(|thread| (thread.running + thread.waiting) * 2 > length);
    let busy: Vec<(CpuSet, u64)> = busy.map(|thread| (reach(thread), thread.waiting)).collect();
    usage.busy_threads = usage.busy_threads.max(busy.len());
    // Only as much of the waiting is put down to the threads themselves as their excess explains.
    let lost_on = |cpus: &CpuSet| {
        let inside: Vec<u64> =
            busy.iter().filter(|(mask, _)| mask.is_subset(cpus)).map(|(_, waiting)| *waiting).collect();
        inside.iter().sum::<u64>().min(inside.len().saturating_sub(cpus.len()) as u64 * length)
    };
    let masks: std::collections::BTreeSet<&CpuSet> = busy.iter().map(|(mask, _)| mask).collect();
    let room: CpuSet = masks.iter().copied().chain([room]).collect();
    let narrow = masks.iter().filter(|mask| mask.len() < room.len());
    let oversubscribed = lost_on(&room);
    usage.oversubscribed_ms += milliseconds(oversubscribed);
    usage.piled_ms += milliseconds(narrow.map(|mask| lost_on(mask)).sum::<u64>().saturating_sub(oversubscribed));
}
