//! What the scheduler counts: the times of a process's threads, and those of the CPUs. A thread may end while it is read.

use std::collections::BTreeMap;

use cpu_config::host::Host;
use cpu_config::host::stat::{ProcessStat, TICK_MS};
use cpu_config::ids::Cpu;

use crate::sample::ThreadSample;

/// The nanoseconds that a thread has run and has waited, unless the kernel does not count them.
fn schedstat(host: &Host, folder: &str) -> Option<[u64; 2]> {
    let line = host.files.line(&format!("{folder}/schedstat"))?;
    let mut numbers = line.split(' ').map(|word| word.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

/// Some kernels have the file, and only zeros in it. Its last number counts a task's turns on a CPU.
pub fn kernel_counts_waiting(host: &Host) -> bool {
    host.files.line("proc/self/schedstat").is_some_and(|line| line != "0 0 0")
}

/// The time for which each CPU has had nothing to run.
pub fn idle_ms(host: &Host) -> BTreeMap<Cpu, u64> {
    let of_cpu = |line: &str| {
        let mut numbers = line.strip_prefix("cpu")?.split(' ').map(|word| word.parse::<u64>().ok());
        let (cpu, idle, waiting_for_io) = (numbers.next()??, numbers.nth(3)??, numbers.next()??);
        Some((Cpu(cpu as u32), (idle + waiting_for_io) * TICK_MS))
    };
    host.files.text("proc/stat").unwrap_or_default().lines().filter_map(of_cpu).collect()
}

/// The threads in the order of their ids. One that has not run since it was `earlier` costs one read.
pub fn sample(
    host: &Host,
    pid: u32,
    stat: &ProcessStat,
    earlier: &[ThreadSample],
    has_schedstat: bool,
) -> Vec<ThreadSample> {
    let is_single = stat.threads <= 1;
    let ids =
        if is_single { vec![pid] } else { host.files.entries(&format!("proc/{pid}/task"), |name| name.parse().ok()) };
    let thread = |id: u32| {
        let folder = format!("proc/{pid}/task/{id}");
        let own_stat = || if is_single { Some(stat.clone()) } else { ProcessStat::read(&host.files, &folder) };
        let [running_ms, waiting_ms] = if has_schedstat {
            schedstat(host, &folder)?.map(|time| time / 1_000_000)
        } else {
            [own_stat()?.running_ms, 0]
        };
        let before = earlier.binary_search_by_key(&id, |thread| thread.id).ok().map(|index| &earlier[index]);
        match before.filter(|before| [before.running_ms, before.waiting_ms] == [running_ms, waiting_ms]) {
            // Another process may bind the main thread while it sleeps.
            Some(before) if id == pid => Some(ThreadSample { mask: host.mask_of_thread(id)?, ..before.clone() }),
            Some(before) => Some(before.clone()),
            None => {
                let (mask, last_cpu) = (host.mask_of_thread(id)?, own_stat()?.last_cpu);
                Some(ThreadSample { id, running_ms, waiting_ms, mask, last_cpu })
            }
        }
    };
    ids.into_iter().filter_map(thread).collect()
}
