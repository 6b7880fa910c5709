//! The memory that a job needed: anonymous and shared pages, each counted once, without the page cache.
//!
//! Every sample has each process's resident pages, which count a shared page in every process that maps it. A few
//! samples also have its proportional share of them, which is exact but slow to read. In between, what a process was
//! found to share is taken off, less a page for each page fault since, any of which may have made a private copy.

use std::collections::BTreeMap;

use cpu_config::watched::Ending;
use itertools::Itertools;

use super::peak::{Need, Peak};
use super::process::{Ended, Process};
use super::ranks::Ranks;

/// By how much a process's need has changed since the last sample.
struct Change {
    rank: usize,
    /// The process itself if both samples have it, and otherwise its nearest ancestor that they have. One that has ended
    /// and one that has begun below the same ancestor are taken to have run in turn.
    lasting: Option<u32>,
    kibibytes: i64,
}

fn changes(processes: &BTreeMap<u32, Process>, ended: &[Ended]) -> Vec<Change> {
    let of_living = |process: &Process| {
        let line = std::iter::successors(Some(process), |process| processes.get(&process.parent));
        let lasting = line.take(processes.len()).find(|process| process.last_need_kib.is_some());
        let most_kib = if process.is_reaper { 0 } else { process.footprint.need_kib() + process.footprint.spike_kib };
        let kibibytes = most_kib as i64 - process.last_need_kib.unwrap_or(0) as i64;
        Change { rank: process.rank, lasting: lasting.map(|lasting| lasting.pid), kibibytes }
    };
    let of_ended = |Ended { process, heir }: &Ended| Change {
        rank: process.rank,
        lasting: *heir,
        kibibytes: -(process.last_need_kib.unwrap_or(0) as i64),
    };
    processes.values().map(of_living).chain(ended.iter().map(of_ended)).collect()
}

fn overlap_kib<'a>(changes: impl IntoIterator<Item = &'a Change>) -> u64 {
    let net = changes.into_iter().map(|change| (change.lasting, change.kibibytes)).into_grouping_map().sum();
    let total = |sign: i64| net.values().map(|kibibytes| (kibibytes * sign).max(0) as u64).sum::<u64>();
    total(1).min(total(-1))
}

/// The highest mark that samples have seen of any process of one step, and whose that was.
#[derive(Clone)]
struct Largest {
    high_water_kib: u64,
    rank: usize,
}

#[derive(Default)]
pub struct Memory {
    pub peak: Peak,
    /// By step.
    largest: BTreeMap<u32, Largest>,
    /// By step, since its tasks may all have grown at once.
    unseen_kib: BTreeMap<u32, u64>,
}

impl Memory {
    /// Returns what the job needs now. The job's cgroup, where there is one, also knows files in /dev/shm that nothing
    /// has mapped, and counts every page once.
    pub fn account(
        &mut self,
        processes: &mut BTreeMap<u32, Process>,
        ended: &[Ended],
        cgroup_kib: Option<u64>,
        ranks: &mut Ranks,
    ) -> u64 {
        let changes = changes(processes, ended);
        let mut needs = Vec::new();
        processes.values_mut().for_each(|process| process.last_need_kib = Some(0));
        for process in processes.values_mut().filter(|process| !process.is_reaper) {
            let footprint = &mut process.footprint;
            let measured_kib = process.resources.as_ref().and_then(|resources| resources.proportional_kib);
            let (estimated_kib, largest_kib) = (footprint.need_kib(), footprint.pages.resident_kib);
            let need =
                Need { estimated_kib, measured_kib, spikes_kib: footprint.spike_kib, largest_kib, overlap_kib: 0 };
            measured_kib.into_iter().for_each(|measured_kib| footprint.measure(measured_kib));
            process.last_need_kib = Some(footprint.need_kib());
            needs.push((process.rank, process.name.clone(), need));

            let seen = Largest { high_water_kib: footprint.pages.high_water_kib, rank: process.rank };
            let largest = self.largest.entry(process.step).or_insert(seen.clone());
            if seen.high_water_kib > largest.high_water_kib {
                *largest = seen;
            }
        }
        let sum = |all: Need, _: &_, need: Need| all.and(need);
        let by_rank = changes.iter().into_group_map_by(|change| change.rank);
        for (rank, need) in needs.iter().map(|(rank, _, need)| (*rank, *need)).into_grouping_map().reduce(sum) {
            ranks.get_mut(rank).peak.add(Need { overlap_kib: overlap_kib(by_rank[&rank].iter().copied()), ..need });
        }
        let sum = |all: Need, _: &_, need: Need| all.and(need);
        for (name, need) in needs.iter().map(|(_, name, need)| (name, *need)).into_grouping_map().reduce(sum) {
            ranks.programs.get_mut(name).peak.add(need);
        }
        let all = needs.iter().map(|(.., need)| *need).reduce(Need::and).unwrap_or_default();
        let all = Need { overlap_kib: overlap_kib(&changes), ..all };
        self.peak.add(cgroup_kib.map_or(all, |kib| Need { estimated_kib: kib, measured_kib: Some(kib), ..all }))
    }

    /// The kernel keeps the size of the largest process that a reaper has reaped. Where that is more than any sample
    /// saw, the difference is added to the peak, since it may have come on top of that.
    pub fn end(&mut self, reaper: &Process, ending: Ending, ranks: &mut Ranks) {
        let seen = self.largest.get(&reaper.step).cloned().unwrap_or(Largest { high_water_kib: 0, rank: reaper.rank });
        // The command was a copy of its parent before it was the command.
        let floor_kib = if seen.high_water_kib > 0 { ending.own_kib + ending.own_kib / 4 } else { 0 };
        if ending.largest_kib > floor_kib.max(seen.high_water_kib) {
            let grown_kib = ending.largest_kib - seen.high_water_kib;
            ranks.get_mut(seen.rank).peak.unseen_kib += grown_kib;
            let of_step = self.unseen_kib.entry(reaper.step).or_default();
            *of_step += grown_kib;
            self.peak.unseen_kib = self.peak.unseen_kib.max(*of_step);
        }
    }
}
