//! What each rank did with its GPUs, from the samples in which their drivers were asked.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::node::GpuIndex;

use crate::report::GpuUsage;

/// One rank's use of one GPU.
#[derive(Clone, Debug, Default)]
pub struct GpuHistory {
    pub is_used: bool,
    /// Milliseconds times the percentage, unless the driver does not say.
    pub busy: u64,
    pub is_busy_unknown: bool,
    pub peak_kibibytes: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct RanksGpus {
    /// The GPUs whose drivers said who uses them.
    pub measured: BTreeMap<GpuIndex, GpuHistory>,
    /// The time that the readings stand for. They can be seconds apart, and none covers the end of the rank's life.
    pub read_ms: u64,
    /// Whether it kept one busy at the last reading.
    pub is_busy: bool,
    /// The GPUs whose device files the rank opened, and which its visible-device list shows.
    pub opened: BTreeSet<GpuIndex>,
    /// Whether any of the rank's processes was a client of MPS, if the driver has said.
    pub mps: Option<bool>,
}

impl RanksGpus {
    /// A driver's word beats an open file.
    pub fn in_use(&self) -> Vec<GpuIndex> {
        let by_driver = self.measured.iter().filter(|(_, history)| history.is_used).map(|(gpu, _)| *gpu);
        let by_file = self.opened.iter().copied().filter(|gpu| !self.measured.contains_key(gpu));
        by_driver.chain(by_file).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The usage of each GPU that the rank `holds` or has used.
    pub fn usages(&self, holds: &[GpuIndex]) -> Vec<GpuUsage> {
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
