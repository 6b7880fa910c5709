//! Finding the processes of a job. Many kernels cannot list a process's children, so the list of all processes is
//! searched for new ones.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::host::Host;
use cpu_config::host::stat::{ProcessStat, add_descendants, all_processes};
use cpu_config::mps;
use cpu_config::watched::WITNESS_NAME;
use itertools::Itertools;

use crate::slurm;

/// Some processes and all their descendants. A member stays one when its parent ends.
#[derive(Default)]
pub struct Family {
    /// A parent comes before its children. Each has the time when it started, unless it is still to be read.
    members: Vec<(u32, Option<u64>)>,
    /// The other processes that there are. A process cannot become another's descendant later.
    strangers: BTreeSet<u32>,
    /// The other processes that were new last time. They get a second look, since one that is just starting a program or
    /// losing its parent does not show whose it is.
    newcomers: BTreeSet<u32>,
    /// The reaper of each command, which counts as its parent.
    watchers: BTreeMap<u32, u32>,
    /// The members that are no processes.
    pub stand_ins: BTreeMap<u32, ProcessStat>,
}

fn stat(host: &Host, pid: u32) -> Option<ProcessStat> {
    ProcessStat::read(&host.files, &format!("proc/{pid}"))
}

fn is_witness(process: &ProcessStat) -> bool {
    process.name.as_bytes() == WITNESS_NAME.to_bytes()
}

impl Family {
    pub fn add(&mut self, pid: u32) {
        if self.members.iter().all(|(member, _)| *member != pid) {
            self.members.push((pid, None));
            // The new member and its children, which have higher ids, may have been passed over.
            self.strangers.split_off(&pid);
        }
    }

    /// Makes `command` a member and the child of `watcher`, for as long as it has one.
    pub fn adopt(&mut self, command: u32, watcher: Option<u32>) {
        self.watchers.remove(&command);
        if let Some(watcher) = watcher {
            self.watchers.insert(command, watcher);
            self.add(command);
        }
    }

    /// Reads every member, each parent before its children. A child that is reaped meanwhile is then never counted in
    /// both.
    pub fn read(&mut self, host: &Host) -> Vec<(u32, ProcessStat)> {
        let still_there = |&(pid, started_ms): &(u32, Option<u64>)| {
            let stat = self.stand_ins.get(&pid).cloned().or_else(|| stat(host, pid))?;
            let stat = Some(stat).filter(|stat| started_ms.is_none_or(|started_ms| started_ms == stat.started_ms))?;
            Some((pid, ProcessStat { parent: self.watchers.get(&pid).copied().unwrap_or(stat.parent), ..stat }))
        };
        let mut found: Vec<(u32, ProcessStat)> = self.members.iter().filter_map(still_there).collect();
        let known: BTreeSet<u32> = found.iter().map(|(pid, _)| *pid).collect();

        let listed = all_processes(&host.files);
        self.strangers.retain(|pid| listed.binary_search(pid).is_ok());
        let new = listed.into_iter().filter(|pid| !known.contains(pid) && !self.strangers.contains(pid));
        let new: Vec<(u32, ProcessStat)> = new.filter_map(|pid| Some((pid, stat(host, pid)?))).collect();
        let newcomers = std::mem::replace(&mut self.newcomers, new.iter().map(|(pid, _)| *pid).collect());
        self.strangers.extend(self.newcomers.intersection(&newcomers));

        let is_ours =
            |(pid, stat): &(u32, ProcessStat)| *pid == std::process::id() || is_witness(stat) || mps::is_keeper(stat);
        // A stand-in does not really get its task's orphans.
        let adopted = |(pid, stat): (u32, ProcessStat)| {
            let task = (stat.parent == 1).then(|| slurm::task_of(&host.environ_of(pid as i32)?)).flatten();
            (
                pid,
                ProcessStat { parent: *task.and_then(|task| self.watchers.get(&task)).unwrap_or(&stat.parent), ..stat },
            )
        };
        let new = new.into_iter().filter(|new| !is_ours(new));
        let mut children = new.map(adopted).into_group_map_by(|(_, stat)| stat.parent);
        add_descendants(&mut found, &mut children);
        // A witness that has not yet taken its name was taken for a member.
        found.retain(|(_, stat)| !is_witness(stat));
        for (pid, _) in &found {
            self.strangers.remove(pid);
        }
        self.members = found.iter().map(|(pid, stat)| (*pid, Some(stat.started_ms))).collect();
        found
    }
}

/// The processes at the top of a Slurm job's steps on this node, or else of its batch script, as far as we may read them.
pub fn roots_of_job(host: &Host, job: u32) -> Vec<u32> {
    let membership = |pid: i32| slurm::membership(&host.environ_of(pid)?, job);
    let others = all_processes(&host.files).into_iter().filter(|&pid| pid != std::process::id());
    let members: Vec<(u32, bool)> = others.filter_map(|pid| Some((pid, membership(pid as i32)?))).collect();
    let in_steps = members.iter().any(|&(_, in_step)| in_step);
    let is_root = |&(pid, in_step): &(u32, bool)| {
        in_step == in_steps && host.parent_of(pid as i32).and_then(membership) != Some(in_step)
    };
    let is_keeper = |pid: u32| stat(host, pid).is_some_and(|process| mps::is_keeper(&process));
    let is_of_mps =
        |pid: u32| is_keeper(pid) || host.parent_of(pid as i32).is_some_and(|parent| is_keeper(parent as u32));
    members.into_iter().filter(is_root).map(|(pid, _)| pid).filter(|&pid| !is_of_mps(pid)).collect()
}
