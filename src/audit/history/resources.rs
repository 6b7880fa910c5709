//! A rank's pages, open devices and throttling, from the samples that have them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::process::Process;
use super::rank::RankHistory;
use super::ranks::Ranks;
use crate::audit::{Quota, Resources};

pub(super) fn account(processes: &mut BTreeMap<u32, Process>, ranks: &mut Ranks) {
    let read = processes.values_mut().filter_map(|process| {
        let resources = process.resources.take()?;
        process.inspected_ms = if resources.opened_gpus.is_some() { process.program_ms } else { 0 };
        Some((process.rank, resources))
    });
    for (rank, all) in read.into_group_map() {
        let rank = ranks.get_mut(rank);
        add_pages(rank, &all);
        all.iter().for_each(|resources| add_devices(rank, resources));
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
