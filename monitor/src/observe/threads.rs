//! What the kernel counts for a process's threads, and for the CPUs. A thread may end while it is read.

use std::collections::BTreeMap;

use cpu_config::host::Host;
use cpu_config::host::files::field;
use cpu_config::host::stat::{ProcessStat, TICK_MS};
use cpu_config::ids::Cpu;

use crate::sample::{Bytes, Sleep, State, ThreadSample};

/// The milliseconds that a thread has run and has waited, and its timeslices, unless the kernel does not count them.
fn schedstat(host: &Host, folder: &str) -> Option<[u64; 3]> {
    let line = host.files.line(&format!("{folder}/schedstat"))?;
    let mut numbers = line.split(' ').map(|word| word.parse::<u64>().ok());
    Some([numbers.next()?? / 1_000_000, numbers.next()?? / 1_000_000, numbers.next()??])
}

/// Some kernels have the file, and only zeros in it. A task that reads it has had a timeslice.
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

/// Lustre's clients wait in state `I`, which is `D` without its part in the load average.
fn state_of(letter: char) -> State {
    match letter {
        'R' => State::Running,
        'D' | 'I' => State::Blocked,
        _ => State::Asleep,
    }
}

/// By the kernel's function in which the main thread sleeps. Some kernels do not name that.
pub fn sleep(host: &Host, pid: u32) -> Option<Sleep> {
    match host.files.text(&format!("proc/{pid}/wchan"))? {
        name if name.contains("futex") => Some(Sleep::OnLock),
        name if name.contains("nanosleep") => Some(Sleep::OnTimer),
        name => (name != "0").then_some(Sleep::OnInput),
    }
}

/// Only the counts of system calls cover network file systems, and only those of the disks cover mapped files.
pub fn bytes(host: &Host, folder: &str) -> Option<Bytes> {
    let text = host.files.text(&format!("{folder}/io"))?;
    let number = |name: &str| field(&text, name)?.parse::<u64>().ok();
    let (read, written) = (number("read_bytes")?, number("write_bytes")?);
    Some(Bytes {
        read: number("rchar")?.max(read),
        written: number("wchar")?.max(written),
        on_disks: read.saturating_add(written),
    })
}

/// The threads in the order of their ids. One that has slept since it was `earlier` costs one read.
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
        let [running_ms, waiting_ms, timeslices] =
            if has_schedstat { schedstat(host, &folder)? } else { [own_stat()?.running_ms, 0, 0] };
        let before = earlier.binary_search_by_key(&id, |thread| thread.id).ok().map(|index| &earlier[index]);
        // A thread goes from one wait to another in far less than a millisecond.
        let is_unchanged = |before: &&ThreadSample| {
            before.state == State::Asleep && [before.running_ms, before.timeslices] == [running_ms, timeslices]
        };
        match before.filter(is_unchanged) {
            // Another process may bind the main thread while it sleeps.
            Some(before) if id == pid => Some(ThreadSample { mask: host.mask_of_thread(id)?, ..before.clone() }),
            Some(before) => Some(before.clone()),
            None => {
                let (mask, ProcessStat { last_cpu, state, kernel_ms, .. }) = (host.mask_of_thread(id)?, own_stat()?);
                let state = state_of(state);
                Some(ThreadSample {
                    id,
                    running_ms,
                    kernel_ms,
                    waiting_ms,
                    timeslices,
                    mask,
                    last_cpu,
                    state,
                    hits: None,
                })
            }
        }
    };
    ids.into_iter().filter_map(thread).collect()
}
