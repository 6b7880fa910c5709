//! The moment at which a rank ends that is no child of ours. The other ranks follow within milliseconds, so samples cannot
//! tell which was the first.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cpu_config::host::Host;
use cpu_config::host::stat::ProcessStat;
use cpu_config::sys::pidfd;

use crate::sample::Exit;

const MOST_PROCESSES: usize = 1024;

#[derive(Default)]
pub struct Exits {
    /// A descriptor for each process, which becomes readable when that ends.
    followed: BTreeMap<u32, OwnedFd>,
    /// Those since the last sample.
    pub seen: Vec<Exit>,
}

impl Exits {
    /// Before Linux 5.3 this does nothing.
    pub fn follow(&mut self, pid: u32) {
        if self.followed.len() < MOST_PROCESSES && !self.followed.contains_key(&pid) {
            self.followed.extend(pidfd::open(pid).map(|descriptor| (pid, descriptor)));
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.followed.values().map(AsFd::as_fd)
    }

    /// Notes the processes that have ended by now. /proc has the status until the parent reaps the process, and from Linux
    /// 6.15 on the descriptor has it afterwards.
    pub fn look(&mut self, host: &Host, at_ms: u64) {
        let ended = pidfd::have_ended(self.descriptors());
        let pids: Vec<u32> =
            self.followed.keys().zip(ended).filter(|(_, has_ended)| *has_ended).map(|(pid, _)| *pid).collect();
        for pid in pids {
            let Some(descriptor) = self.followed.remove(&pid) else { continue };
            let unreaped = ProcessStat::read(&host.files, &format!("proc/{pid}")).filter(ProcessStat::has_ended);
            let status = unreaped.and_then(|stat| stat.wait_status).or_else(|| pidfd::wait_status(descriptor.as_fd()));
            self.seen.push(Exit { pid, at_ms, status: status.map(cpu_config::watched::shell_status) });
        }
    }
}
