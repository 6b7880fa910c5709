//! A bound on the watchers that a hung file system keeps on a node. A thread that is stuck in a write cannot always be
//! killed, so its process stays behind. Such a process leaves a mark, and later watchers write nothing while there are
//! too many marks.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cpu_config::host::stat::ProcessStat;
use cpu_config::sys::socket;
use cpu_config::wording::stable_hash;
use itertools::Itertools;
use nix::unistd::geteuid;

use crate::process::rendezvous::socket_names;

/// For each user: on one folder or file, and on all together.
const MOST_ON_ONE: usize = 4;
const MOST_IN_ALL: usize = 16;
const PREFIX: &str = "cpu-config-hung/";

fn word(path: &Path) -> String {
    format!("{:x}", stable_hash(&path.to_string_lossy()))
}

/// The mark is a socket's name, which lasts until the last thread of this process has ended.
pub fn mark(path: &Path) {
    std::mem::forget(socket::listen(&format!("{PREFIX}{}/{}", std::process::id(), word(path))));
}

/// Fails if `path` must not be touched. Anybody can take a name, so a mark counts only if it names a zombie of ours.
pub fn check(path: &Path) -> io::Result<()> {
    let is_ours = |pid: u32| {
        let owner = std::fs::metadata(format!("/proc/{pid}")).map(|found| found.uid());
        owner.is_ok_and(|owner| owner == geteuid().as_raw())
            && ProcessStat::of(pid).is_some_and(|stat| stat.state == 'Z')
    };
    let names = socket_names(PREFIX);
    let marks = names.iter().filter_map(|name| name[PREFIX.len()..].split_once('/'));
    let marks = marks.filter_map(|(pid, place)| Some((pid.parse().ok()?, place))).filter(|&(pid, _)| is_ours(pid));
    let marks: Vec<(u32, &str)> = marks.unique().collect();
    let on_this = marks.iter().filter(|(_, place)| *place == word(path)).count();
    if on_this >= MOST_ON_ONE || marks.iter().unique_by(|(pid, _)| pid).count() >= MOST_IN_ALL {
        return Err(io::Error::other("earlier reports on this node are still waiting to be written"));
    }
    Ok(())
}
