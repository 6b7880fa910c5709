//! A rank's pages, devices and throttling, from the samples that have them.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::node::GpuIndex;
use itertools::Itertools;

use super::process::Process;
use super::rank::RankHistory;
use super::ranks::Ranks;
use crate::sample::{GpuSample, Quota, Resources};

pub fn account(processes: &mut BTreeMap<u32, Process>, ranks: &mut Ranks) {
    let read = processes.values_mut().filter_map(|process| {
        let resources = process.resources.take()?;
        process.inspected_ms = if resources.opened_gpus.is_some() { process.program_ms } else { 0 };
        Some((process.rank, resources))
    });
    for (rank, all) in read.into_group_map() {
        let rank = ranks.get_mut(rank);
        add_pages(rank, &all);
        for resources in &all {
            add_devices(rank, resources);
        }
        add_throttling(rank, &all);
    }
}

fn add_pages(rank: &mut RankHistory, all: &[Resources]) {
    let mut kibibytes: BTreeMap<u32, u64> = BTreeMap::new();
    for (&node, size) in all.iter().flat_map(|resources| &resources.kibibytes) {
        *kibibytes.entry(node).or_default() += size;
    }
    // The peak says most, since a program that is ending has given its memory back.
    if kibibytes.values().sum::<u64>() >= rank.usage.kibibytes.values().sum() {
        rank.usage.kibibytes = kibibytes;
    }
}

fn add_devices(rank: &mut RankHistory, resources: &Resources) {
    let Some(opened) = &resources.opened_gpus else { return };
    add_once(rank.usage.opened_gpus.get_or_insert_default(), opened.iter().map(|gpu| gpu.0));
    rank.gpus.opened.extend(opened.iter().filter(|gpu| resources.visible_gpus.contains(gpu)));
    add_once(&mut rank.usage.opened_nics, resources.opened_nics.iter().cloned());
}

fn add_once<T: Ord>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    list.extend(items);
    list.sort();
    list.dedup();
}

fn add_throttling(rank: &mut RankHistory, all: &[Resources]) {
    let percent = |(group, now): (&String, &Quota)| {
        let first = *rank.quotas.entry(group.clone()).or_insert(*now);
        let throttled = now.throttled.saturating_sub(first.throttled);
        Some(((throttled * 100).checked_div(now.periods.saturating_sub(first.periods))?, now.thousandths_of_a_cpu))
    };
    if let Some(worst) = all.iter().flat_map(|resources| &resources.quotas).filter_map(percent).max() {
        (rank.usage.throttled_percent, rank.evidence.quota) = worst;
    }
}

/// Returns each GPU's busy milliseconds since the drivers were last asked, `length_ms` ago.
pub fn account_gpus(
    sample: &GpuSample,
    length_ms: u64,
    processes: &BTreeMap<u32, Process>,
    ranks: &mut Ranks,
) -> BTreeMap<GpuIndex, u64> {
    let working = processes.values().filter(|process| !process.is_reaper);
    for rank in working.map(|process| process.rank).collect::<BTreeSet<_>>() {
        let gpus = &mut ranks.get_mut(rank).gpus;
        gpus.read_ms += length_ms;
        gpus.is_busy = false;
        for &gpu in &sample.readable {
            gpus.measured.entry(gpu).or_default();
        }
    }
    let mut now: BTreeMap<(usize, GpuIndex), [Option<u64>; 2]> = BTreeMap::new();
    for (process, reading) in sample.readings.iter().filter_map(|reading| Some((processes.get(&reading.pid)?, reading)))
    {
        let mps = &mut ranks.get_mut(process.rank).gpus.mps;
        *mps = reading.mps.max(*mps);
        let sums = now.entry((process.rank, reading.gpu)).or_insert([Some(0); 2]);
        for (sum, part) in sums.iter_mut().zip([reading.busy_percent, reading.kibibytes]) {
            *sum = sum.zip(part).map(|(sum, part)| sum + part);
        }
    }
    let mut busy_ms: BTreeMap<GpuIndex, u64> = BTreeMap::new();
    for ((rank, gpu), [percent, kibibytes]) in now {
        ranks.get_mut(rank).gpus.is_busy |= percent != Some(0);
        let history = ranks.get_mut(rank).gpus.measured.entry(gpu).or_default();
        let busy = percent.unwrap_or(0).min(100) * length_ms;
        history.is_used = true;
        history.is_busy_unknown |= percent.is_none();
        history.busy += busy;
        history.peak_kibibytes = history.peak_kibibytes.max(kibibytes);
        if percent.is_some() {
            let of_gpu = busy_ms.entry(gpu).or_default();
            *of_gpu = length_ms.min(*of_gpu + busy / 100);
        }
    }
    busy_ms
}
