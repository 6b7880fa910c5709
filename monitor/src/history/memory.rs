//! The memory that a job needed: anonymous and shared pages, each counted once, without the page cache.
//!
//! Every sample has each process's resident pages, which count a shared page in every process that maps it. A few
//! samples also have its proportional share of them, which is exact but slow to read. In between, what a process was
//! found to share is taken off, less a page for each page fault since, any of which may have made a private copy.

use std::collections::BTreeMap;

use cpu_config::watched::Ending;
use itertools::Itertools;

use super::peak::{Need, Peak};
use super::process::Process;
use super::ranks::Ranks;
use crate::sample::CgroupMemory;

/// The highest mark that samples have seen of any process of one step, and whose that was.
#[derive(Clone)]
struct Largest {
    high_water_kib: u64,
    rank: usize,
}

#[derive(Default)]
pub struct Memory {
    pub peak: Peak,
    /// As of the last sample.
    cgroup: CgroupMemory,
    /// By step.
    largest: BTreeMap<u32, Largest>,
    /// By step, since its tasks may all have grown at once.
    unseen_kib: BTreeMap<u32, u64>,
}

/// The most that a cgroup's processes can have held between two samples: what their page faults can have made, as far
/// as its peak had room for that beside a page cache of `cache_kib`.
fn most_kib(before: &CgroupMemory, now: &CgroupMemory, cache_kib: u64) -> u64 {
    let faulted_kib = now.faulted_kib.saturating_sub(before.faulted_kib);
    (before.resident_kib + faulted_kib).min(now.peak_kib.unwrap_or(u64::MAX).saturating_sub(cache_kib))
}

/// By how much a cgroup's processes were larger than they are now. A burst leaves its mark in the cgroup's peak, or in
/// a page cache that has had to make room. Writing a file and removing it does so too, but makes no page faults.
fn burst_kib(before: &CgroupMemory, now: &CgroupMemory) -> u64 {
    let has_made_room = now.peak_kib.is_some() && now.was_full() && now.cache_kib() < before.cache_kib();
    let has_mark = now.peak_kib > before.peak_kib || has_made_room;
    if has_mark { most_kib(before, now, now.cache_kib()).saturating_sub(now.resident_kib) } else { 0 }
}

/// What a cgroup's processes cannot have exceeded, with or without a mark. A full cgroup may have dropped its cache and
/// read it again.
fn ceiling_kib(before: &CgroupMemory, now: &CgroupMemory) -> u64 {
    most_kib(before, now, if now.was_full() { 0 } else { before.cache_kib().min(now.cache_kib()) })
}

impl Memory {
    /// Returns what the job needs now. The job's cgroup, where there is one, also knows files in /dev/shm that nothing
    /// has mapped, and counts every page once.
    pub fn account(
        &mut self,
        processes: &mut BTreeMap<u32, Process>,
        cgroup: Option<CgroupMemory>,
        ranks: &mut Ranks,
    ) -> u64 {
        let mut needs = Vec::new();
        for process in processes.values_mut().filter(|process| !process.is_reaper) {
            let footprint = &mut process.footprint;
            let measured_kib = process.resources.as_ref().and_then(|resources| resources.proportional_kib);
            let (estimated_kib, largest_kib) = (footprint.need_kib(), footprint.pages.resident_kib);
            let need = Need { estimated_kib, measured_kib, spikes_kib: footprint.spike_kib, largest_kib };
            if let Some(measured_kib) = measured_kib {
                footprint.measure(measured_kib);
            }
            needs.push((process.rank, process.name.clone(), need));

            // A process's share is read after its mark, and it may have grown meanwhile.
            let high_water_kib = footprint.pages.high_water_kib.max(measured_kib.unwrap_or(0));
            let seen = Largest { high_water_kib, rank: process.rank };
            let largest = self.largest.entry(process.step).or_insert(seen.clone());
            if seen.high_water_kib > largest.high_water_kib {
                *largest = seen;
            }
        }
        let sum = |all: Need, _: &_, need: Need| all.and(need);
        for (rank, need) in needs.iter().map(|(rank, _, need)| (*rank, *need)).into_grouping_map().reduce(sum) {
            ranks.get_mut(rank).peak.add(need);
        }
        let sum = |all: Need, _: &_, need: Need| all.and(need);
        for (name, need) in needs.iter().map(|(_, name, need)| (name, *need)).into_grouping_map().reduce(sum) {
            ranks.programs.get_mut(name).peak.add(need);
        }
        let all = needs.iter().map(|(.., need)| *need).reduce(Need::and).unwrap_or_default();
        let Some(cgroup) = cgroup else {
            self.peak.allow(u64::MAX);
            return self.peak.add(all);
        };
        let before = std::mem::replace(&mut self.cgroup, cgroup);
        let apart_kib: u64 = processes.values().map(|process| process.footprint.pages.apart_kib).sum();
        self.peak.allow(ceiling_kib(&before, &cgroup) + apart_kib);
        let (kib, spikes_kib) = (cgroup.resident_kib + apart_kib, all.spikes_kib.max(burst_kib(&before, &cgroup)));
        self.peak.add(Need { estimated_kib: kib, measured_kib: Some(kib), spikes_kib, ..all })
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
