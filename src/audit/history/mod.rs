//! Folding samples into what each rank did. Its size does not grow with the length of the run.

mod cpu_time;
mod crowding;
mod evidence;
mod masks;
mod process;
mod ranks;
mod resources;

use std::collections::{BTreeMap, BTreeSet};

use cpu_time::{Ended, Ledger};
use crowding::Active;
pub(super) use evidence::{Crowd, Evidence};
use itertools::Itertools;
use process::Process;
use ranks::Ranks;

use super::{AuditedRank, ProcessSample, Role, Sample, Timeline};
use crate::ids::CpuSet;

/// Something that could not be seen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    /// The tasks that this program had a daemon start.
    Tasks(String),
    Waiting,
}

#[derive(Default)]
pub(crate) struct History {
    /// The CPUs over which the kernel does not balance threads.
    isolated: CpuSet,
    at_ms: u64,
    processes: BTreeMap<u32, Process>,
    ranks: Ranks,
    ledger: Ledger,
    timeline: Timeline,
    gaps: BTreeSet<Gap>,
}

impl History {
    pub(crate) fn new(isolated: CpuSet) -> Self {
        Self { isolated, ..Self::default() }
    }

    pub(crate) fn add(&mut self, sample: Sample) {
        let span = [self.at_ms, sample.at_ms.max(self.at_ms)];
        self.at_ms = span[1];
        self.gaps.extend(sample.lacks_waiting.then_some(Gap::Waiting));
        let ended = self.take_ended(&sample);

        let (mut active, mut reaped) = (Vec::new(), Vec::new());
        for mut seen in sample.processes {
            let mut process = self.identify(&mut seen);
            let [own_ms, reaped_ms] = process.count_times(&seen);
            self.ranks.credit(&process, own_ms);
            reaped.extend((reaped_ms > 0).then_some((seen.pid, reaped_ms)));
            let rank = self.ranks.get_mut(process.rank);
            active.extend(process.follow_threads(&seen.threads, span, rank, &self.isolated));
            process.resources = seen.resources;
            self.gaps.extend(seen.hands_off_tasks.then_some(Gap::Tasks(seen.name)));
            self.processes.insert(seen.pid, process);
        }

        let unseen_ms = self.ledger.settle(&reaped, &ended, &self.processes, span, &mut self.ranks);
        let present = self.processes.values().chain(ended.iter().map(|ended| &ended.process));
        present.map(|process| process.rank).unique().for_each(|rank| self.ranks.get_mut(rank).extend_to(span));
        crowding::account_waiting(&active, span[1] - span[0], unseen_ms, &mut self.ranks);
        crowding::account(&active, &self.processes, &mut self.ranks);
        resources::account(&mut self.processes, &mut self.ranks);
        for Active { last_cpu, running_ms, .. } in &active {
            self.timeline.add(*last_cpu, span, *running_ms);
        }
        ended.iter().for_each(|ended| self.ranks.get_mut(ended.process.rank).close(&ended.process));
    }

    /// Removes the processes that `sample` no longer has.
    fn take_ended(&mut self, sample: &Sample) -> Vec<Ended> {
        let alive: BTreeSet<(u32, i64)> = sample.processes.iter().map(|seen| (seen.pid, seen.started_ms)).collect();
        let (living, ended): (BTreeMap<_, _>, BTreeMap<_, _>) = std::mem::take(&mut self.processes)
            .into_iter()
            .partition(|(pid, process)| alive.contains(&(*pid, process.started_ms)));
        self.processes = living;
        let heir = |process: &Process| {
            let ancestors = std::iter::successors(Some(process.parent), |pid| Some(ended.get(pid)?.parent));
            ancestors.take(ended.len() + 1).find(|pid| self.processes.contains_key(pid))
        };
        let heirs: Vec<Option<u32>> = ended.values().map(heir).collect();
        ended.into_values().zip(heirs).map(|(process, heir)| Ended { process, heir }).collect()
    }

    /// The process that `seen` is, in the rank that it now belongs to. One whose variables could not be read stays in
    /// its parent's rank.
    fn identify(&mut self, seen: &mut ProcessSample) -> Process {
        let parent = self.processes.get(&seen.parent).map(|parent| (parent.rank, parent.observation.clone()));
        let mut process = self.processes.remove(&seen.pid).unwrap_or_else(|| {
            let (rank, observation) = parent.unwrap_or_else(|| {
                let observation = std::rc::Rc::new(seen.observation.clone().unwrap_or_default());
                (self.ranks.start_root(seen, observation.clone()), observation)
            });
            Process::new(seen, rank, observation)
        });
        process.parent = seen.parent;
        process.is_reaper = matches!(seen.role, Role::Reaper { .. });
        if *process.name != seen.name {
            process.name = seen.name.as_str().into();
        }
        if let Some(observation) = seen.observation.take() {
            process.start_program(observation);
            process.rank = self.ranks.rank_after_exec(&process, self.processes.get(&seen.parent));
        }
        process
    }

    pub(super) fn ranks(&self) -> Vec<AuditedRank> {
        let mut ranks = self.ranks.clone();
        self.processes.values().for_each(|process| ranks.get_mut(process.rank).close(process));
        ranks.conclude()
    }

    pub(super) fn gaps(&self) -> Vec<Gap> {
        self.gaps.iter().cloned().collect()
    }

    pub(super) fn elapsed_ms(&self) -> u64 {
        self.at_ms
    }

    pub(super) fn timeline(&self) -> &Timeline {
        &self.timeline
    }
}
