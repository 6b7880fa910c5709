//! What each rank did with its GPUs, from the samples in which their drivers were asked.

use std::collections::{BTreeMap, BTreeSet};

use super::process::Process;
use super::ranks::Ranks;
use crate::audit::{GpuSample, GpuUsage};
use crate::node::GpuIndex;

/// One rank's use of one GPU.
#[derive(Clone, Debug, Default)]
pub(super) struct GpuHistory {
    is_used: bool,
    /// Milliseconds times the percentage, unless the driver does not say.
    busy: u64,
    is_busy_unknown: bool,
    peak_kibibytes: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct RanksGpus {
    /// The GPUs whose drivers said who uses them.
    measured: BTreeMap<GpuIndex, GpuHistory>,
    /// The time that the readings stand for. They can be seconds apart, and none covers the end of the rank's life.
    read_ms: u64,
    /// Those whose device files it opened, and which its visible-device list shows.
    pub(super) opened: BTreeSet<GpuIndex>,
}

/// Returns each GPU's busy milliseconds since the drivers were last asked, `length_ms` ago.
pub(super) fn account(
    sample: &GpuSample,
    length_ms: u64,
    processes: &BTreeMap<u32, Process>,
    ranks: &mut Ranks,
) -> BTreeMap<GpuIndex, u64> {
    let working = processes.values().filter(|process| !process.is_reaper);
    for rank in working.map(|process| process.rank).collect::<BTreeSet<_>>() {
        let gpus = &mut ranks.get_mut(rank).gpus;
        gpus.read_ms += length_ms;
        sample.readable.iter().for_each(|&gpu| _ = gpus.measured.entry(gpu).or_default());
    }
    let mut now: BTreeMap<(usize, GpuIndex), [Option<u64>; 2]> = BTreeMap::new();
    for (process, reading) in sample.readings.iter().filter_map(|reading| Some((processes.get(&reading.pid)?, reading)))
    {
        let sums = now.entry((process.rank, reading.gpu)).or_insert([Some(0); 2]);
        for (sum, part) in sums.iter_mut().zip([reading.busy_percent, reading.kibibytes]) {
            *sum = sum.zip(part).map(|(sum, part)| sum + part);
        }
    }
    let mut busy_ms: BTreeMap<GpuIndex, u64> = BTreeMap::new();
    for ((rank, gpu), [percent, kibibytes]) in now {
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

impl RanksGpus {
    /// A driver's word beats an open file.
    pub(super) fn in_use(&self) -> Vec<GpuIndex> {
        let by_driver = self.measured.iter().filter(|(_, history)| history.is_used).map(|(gpu, _)| *gpu);
        let by_file = self.opened.iter().copied().filter(|gpu| !self.measured.contains_key(gpu));
        by_driver.chain(by_file).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// For the GPUs that it `holds` or has used.
    pub(super) fn usages(&self, holds: &[GpuIndex]) -> Vec<GpuUsage> {
        let usage = |gpu: GpuIndex| {
            let history = self.measured.get(&gpu);
            let busy = history.filter(|history| !history.is_busy_unknown).map(|history| history.busy);
            GpuUsage {
                gpu: gpu.0,
                busy_percent: busy.map(|busy| (busy / self.read_ms.max(1)).min(100)),
                peak_kibibytes: history
                    .and_then(|history| if history.is_used { history.peak_kibibytes } else { Some(0) }),
            }
        };
        holds.iter().copied().chain(self.in_use()).collect::<BTreeSet<_>>().into_iter().map(usage).collect()
    }
}
