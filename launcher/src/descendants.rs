//! Finding the processes that this one has started, and those that they have.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};

use cpu_config::host::stat::ProcessStat;
use nix::unistd::{self, Pid};

/// The parent and the id of the process that a folder of /proc describes.
fn parent_and_pid(entry: &DirEntry) -> Option<(Pid, Pid)> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    Some((Pid::from_raw(ProcessStat::of(pid)?.parent as i32), Pid::from_raw(pid as i32)))
}

/// All our descendants, apart from the families of `spared`, or `None` where there is no /proc. A caller that is a
/// subreaper adopts the orphans, and so misses none.
pub fn descendants(spared: &[Pid]) -> Option<Vec<Pid>> {
    let mut children: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
    let processes = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| parent_and_pid(&entry));
    for (parent, pid) in processes.filter(|(_, pid)| !spared.contains(pid)) {
        children.entry(parent).or_default().push(pid);
    }
    if children.is_empty() {
        return None;
    }
    let mut found = children.remove(&unistd::getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(children.remove(&pid).unwrap_or_default());
        next += 1;
    }
    Some(found)
}
