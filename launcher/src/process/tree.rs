//! This process's descendants and ancestors. Without /proc there are none.

use cpu_config::host::files::Files;
use cpu_config::host::stat::{ProcessStat, add_descendants, all_processes};
use itertools::Itertools;
use nix::unistd::{Pid, getppid};

/// All our descendants, apart from the families of `spared`. A subreaper adopts the orphans, and so misses none.
pub fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let as_pid = |pid: u32| Pid::from_raw(pid as i32);
    let others = all_processes(&Files::under("/")).into_iter().filter(|&pid| !spared.contains(&as_pid(pid)));
    let mut children =
        others.filter_map(|pid| Some((pid, ProcessStat::of(pid)?))).into_group_map_by(|(_, stat)| stat.parent);
    let mut found = children.remove(&std::process::id()).unwrap_or_default();
    add_descendants(&mut found, &mut children);
    found.into_iter().map(|(pid, _)| as_pid(pid)).collect()
}

/// Our parent first.
pub fn ancestors() -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| ProcessStat::of(pid.as_raw() as u32).map(|process| Pid::from_raw(process.parent as i32));
    std::iter::successors(Some(getppid()), parent)
}
