//! The one parser of /proc/PID/stat, which is also the format of a thread's, and the one walk of the process tree.

use std::collections::HashMap;

use itertools::Itertools;

use super::files::Files;
use crate::ids::Cpu;

/// Linux counts these times in hundredths of a second on every architecture that we run on.
pub const TICK_MS: u64 = 10;
/// `PF_FORKNOEXEC` among a process's flags.
const FORK_NO_EXEC: u64 = 0x40;
/// Signal 17 in a set of signals.
const SIGCHLD: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessStat {
    pub name: String,
    /// A letter of proc(5), such as `R` or `Z`.
    pub state: char,
    pub parent: u32,
    pub running_ms: u64,
    /// The part of `running_ms` that was spent in the kernel.
    pub kernel_ms: u64,
    /// The CPU time of the children that the process has reaped.
    pub reaped_ms: u64,
    /// The kernel itself reaps the children of such a process, and adds their time to no count.
    pub ignores_sigchld: bool,
    /// Whether the process has not run a program of its own since it was forked.
    pub is_fork: bool,
    pub faults: u64,
    pub resident_pages: u64,
    pub threads: usize,
    /// Since the boot.
    pub started_ms: u64,
    pub last_cpu: Cpu,
    /// Where its code starts, and where its variables start and end. These are 0 in the middle of an exec or an exit, and
    /// 0 or 1 for a process that we may not trace.
    pub addresses: [u64; 3],
    /// What `wait` will give its parent, once it has ended.
    pub wait_status: Option<i32>,
}

impl ProcessStat {
    /// `None` if the process has ended or is hidden, or if there is no /proc.
    pub fn of(pid: u32) -> Option<Self> {
        Self::read(&Files::under("/"), &format!("proc/{pid}"))
    }

    pub fn read(files: &Files, folder: &str) -> Option<Self> {
        Self::parse(&files.line(&format!("{folder}/stat"))?)
    }

    fn parse(text: &str) -> Option<Self> {
        // The name in brackets, which is field 2, can hold anything.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.to_owned(),
            state: rest.chars().next()?,
            parent: field(4)? as u32,
            running_ms: (field(14)? + field(15)?) * TICK_MS,
            kernel_ms: field(15)? * TICK_MS,
            reaped_ms: (field(16)? + field(17)?) * TICK_MS,
            ignores_sigchld: field(33)? & SIGCHLD != 0,
            is_fork: field(9)? & FORK_NO_EXEC != 0,
            faults: field(10)? + field(12)?,
            resident_pages: field(24)?,
            threads: field(20)? as usize,
            started_ms: field(22)? * TICK_MS,
            last_cpu: Cpu(field(39)? as u32),
            addresses: [26, 50, 51].map(|number| field(number).unwrap_or(0)),
            wait_status: fields.get(52 - 3).and_then(|status| status.trim().parse().ok()),
        })
    }

    /// The bytes that /proc/PID/environ should hold, unless the process has no program at this moment.
    pub fn environ_length(&self) -> Option<u64> {
        let [code, start, end] = self.addresses;
        (code != 0 && start != 0).then(|| end.saturating_sub(start))
    }

    /// A process whose main thread has ended is a zombie too, while its other threads run on.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }
}

/// The time since the boot, on the clock of [`ProcessStat::started_ms`].
pub fn uptime_ms(files: &Files) -> Option<u64> {
    Some(files.line("proc/uptime")?.split(' ').next()?.replace('.', "").parse::<u64>().ok()? * TICK_MS)
}

/// The ids of all processes, in order.
pub fn all_processes(files: &Files) -> Vec<u32> {
    files.entries("proc", |name| name.parse().ok())
}

/// The descendants of this process, apart from the families of those that are spared.
pub fn descendants(is_spared: impl Fn(u32, &ProcessStat) -> bool) -> Vec<(u32, ProcessStat)> {
    let all = all_processes(&Files::under("/")).into_iter().filter_map(|pid| Some((pid, ProcessStat::of(pid)?)));
    let mut children = all.filter(|(pid, stat)| !is_spared(*pid, stat)).into_group_map_by(|(_, stat)| stat.parent);
    let mut found = children.remove(&std::process::id()).unwrap_or_default();
    add_descendants(&mut found, &mut children);
    found
}

/// Moves the descendants of the processes in `list` to its end, from the lists of each parent's `children`.
pub fn add_descendants(list: &mut Vec<(u32, ProcessStat)>, children: &mut HashMap<u32, Vec<(u32, ProcessStat)>>) {
    let mut next = 0;
    while let Some((pid, _)) = list.get(next) {
        list.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_brackets_and_spaces() {
        let text = "77 (a) S 1 (b) R 42 77 7 0 -1 4194304 90 0 0 0 12 3 100 50 20 0 4 0 9000 8 2 18446744073709551615 \
            4096 8192 0 0 0 0 0 65536 0 0 0 0 17 5 0 0 0 0 0 1 2 3 500 600 600 940 0";
        let stat = ProcessStat::parse(text).unwrap();
        assert_eq!((stat.name.as_str(), stat.state, stat.parent, stat.threads), ("a) S 1 (b", 'R', 42, 4));
        assert_eq!([stat.running_ms, stat.reaped_ms, stat.started_ms], [150, 1500, 90_000]);
        assert_eq!((stat.last_cpu, stat.environ_length(), stat.ignores_sigchld), (Cpu(5), Some(340), true));
    }
}
