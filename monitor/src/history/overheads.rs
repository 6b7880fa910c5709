//! What a job needs besides its processes' own pages, and whether it was pressed against its limit.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::process::Process;
use crate::observation::StepMemory;
use crate::sample::{CgroupMemory, GpuSample};

/// Without `-Xmx`, a JVM's heap may grow to one part in this many of the memory that it sees.
const HEAP_PART: u64 = 4;
/// The kernel reads at least so many pages around each fault, so a file that is read once makes fewer faults than this.
const READ_AROUND: u64 = 8;

#[derive(Clone, Copy)]
pub struct StepSize {
    pub sizes_kib: u64,
    pub limit_mib: u64,
}

impl StepSize {
    pub fn percent(self) -> u64 {
        self.sizes_kib * 100 / self.limit_mib.saturating_mul(1024).max(1)
    }
}

/// The memory of the step that a process is in. Which of the `sruns` has started that is unknown, so the largest counts.
fn step_limit_mib(process: &Process, sruns: &[Option<StepMemory>]) -> Option<u64> {
    let (cpus, inherited) = (process.observation.setup.step_cpus?, process.observation.setup.step_memory);
    let limits = if sruns.is_empty() { &[None] } else { sruns };
    let limits: Option<Vec<u64>> = limits.iter().map(|own| Some(own.or(inherited)?.mebibytes(cpus))).collect();
    limits?.into_iter().max()
}

/// Each figure is the most at any sample.
#[derive(Default)]
pub struct Overheads {
    pub mapped_kib: u64,
    pub kernel_kib: u64,
    /// The sum of the processes' resident sizes, in which a shared page counts again and again.
    pub sizes_kib: u64,
    /// That sum for the step that came closest to its own limit.
    pub fullest_step: Option<StepSize>,
    /// The memory with which the JVMs keep their heaps.
    pub java_kib: u64,
    /// The memory of the fullest GPU.
    pub gpu_kib: u64,
    /// Whether mapped files were read again and again, because the cgroup's limit left no room for them.
    pub has_thrashed: bool,
}

impl Overheads {
    pub fn add_gpus(&mut self, processes: &BTreeMap<u32, Process>, sample: &GpuSample) {
        let own = sample.readings.iter().filter(|reading| processes.contains_key(&reading.pid));
        let by_gpu = own.map(|reading| (reading.gpu, reading.kibibytes.unwrap_or(0))).into_grouping_map().sum();
        self.gpu_kib = by_gpu.into_values().fold(self.gpu_kib, u64::max);
    }

    pub fn add(&mut self, processes: &BTreeMap<u32, Process>, cgroup: Option<&CgroupMemory>) {
        let all = || processes.values().filter(|process| !process.is_reaper);
        let sum = |size: fn(&Process) -> u64| all().map(size).sum::<u64>();
        // The processes of one program mostly map the same files. Where they do not, their shares show it.
        let by_program =
            all().map(|process| (&process.name, process.footprint.pages.file_kib)).into_grouping_map().max();
        let shares_kib = sum(|process| process.resources.as_ref().map_or(0, |resources| resources.file_share_kib));
        self.mapped_kib = self.mapped_kib.max(by_program.values().sum()).max(shares_kib);
        self.kernel_kib = self.kernel_kib.max(sum(|process| process.footprint.pages.kernel_kib));
        let size = |process: &Process| process.footprint.pages.resident_kib + process.footprint.pages.file_kib;
        self.sizes_kib = self.sizes_kib.max(sum(size));
        let sruns = all().filter(|process| process.hands_off_tasks());
        let sruns = sruns.map(|srun| srun.observation.setup.step_memory).unique().collect_vec();
        let of_steps =
            all().filter_map(|process| Some(((process.step, step_limit_mib(process, &sruns)?), size(process))));
        let steps = of_steps.into_grouping_map().sum().into_iter();
        let steps = steps.map(|((_, limit_mib), sizes_kib)| StepSize { sizes_kib, limit_mib });
        self.fullest_step = steps.chain(self.fullest_step).max_by_key(|step| step.percent());
        let heap = |process: &Process| {
            let limit_kib = process.observation.setup.heap_kib;
            limit_kib.map_or(0, |limit_kib| limit_kib.unwrap_or(process.footprint.pages.resident_kib * HEAP_PART))
        };
        self.java_kib = self.java_kib.max(sum(heap));
        if let Some(cgroup @ &CgroupMemory { limit_kib: Some(limit_kib), reread_kib, .. }) = cgroup {
            let is_full = cgroup.was_full() && self.mapped_kib >= limit_kib / 10;
            self.has_thrashed = is_full && reread_kib * READ_AROUND >= self.mapped_kib.max(limit_kib / 2);
        }
    }
}
