//! This process's descendants and ancestors. Without /proc there are none.

use cpu_config::host::stat::{self, ProcessStat};
use cpu_config::mps;
use nix::unistd::{Pid, getppid};

/// All our descendants, apart from the families of `spared`. A subreaper adopts the orphans, and so misses none. The
/// keeper of an MPS daemon is spared too, since it cleans up only after the ranks have ended.
pub fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let as_pid = |pid: u32| Pid::from_raw(pid as i32);
    let found = stat::descendants(|pid, process| spared.contains(&as_pid(pid)) || mps::is_keeper(process));
    found.into_iter().map(|(pid, _)| as_pid(pid)).collect()
}

/// Our parent first.
pub fn ancestors() -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| ProcessStat::of(pid.as_raw() as u32).map(|process| Pid::from_raw(process.parent as i32));
    std::iter::successors(Some(getppid()), parent)
}
