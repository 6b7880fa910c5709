//! What was seen of a rank besides its figures. It decides which advice a finding gets.

use std::rc::Rc;

use super::load::Load;
use super::process::Process;
use crate::audit::Observation;
use crate::ids::CpuSet;
use crate::node::GpuIndex;

#[derive(Clone, Debug, Default)]
pub(in crate::audit) struct Evidence {
    /// From its first sample to its last.
    pub(in crate::audit) span_ms: [u64; 2],
    /// All that the watched command had to give it.
    pub(in crate::audit) bound: CpuSet,
    /// Whether its launcher is outside what was watched, and so its fellow ranks may be too.
    pub(in crate::audit) is_root: bool,
    /// The program that lost the most time in each way.
    pub(in crate::audit) oversubscribed: Option<Crowd>,
    pub(in crate::audit) piled: Option<Crowd>,
    pub(in crate::audit) escaped: Option<Crowd>,
    /// The program with the most busy threads.
    pub(in crate::audit) widest: Option<Crowd>,
    /// How many CPUs it kept busy, and for how long.
    pub(in crate::audit) load: Load,
    /// The GPUs that their driver says it used, or else that it opened and its visible-device list shows.
    pub(in crate::audit) gpus_in_use: Vec<GpuIndex>,
    /// Whether its GPUs can be told to be unused: they have device files, and most of its work was looked at.
    pub(in crate::audit) were_devices_seen: bool,
    /// The quota that throttled it most, in thousandths of a CPU.
    pub(in crate::audit) quota: u64,
}

/// The busy threads of one program in one rank.
#[derive(Clone, Debug)]
pub(in crate::audit) struct Crowd {
    pub(in crate::audit) program: Rc<str>,
    /// That of one of its processes.
    pub(in crate::audit) observation: Rc<Observation>,
    pub(in crate::audit) processes: usize,
    /// The most in one process.
    pub(in crate::audit) threads: usize,
    /// Its processes in the rank, or the threads of its only one, busy or not.
    pub(in crate::audit) workers: usize,
    /// Where they could run.
    pub(in crate::audit) cpus: CpuSet,
    pub(in crate::audit) lost_ms: u64,
}

impl Crowd {
    pub(super) fn of(process: &Process) -> Self {
        Self {
            program: process.name.clone(),
            observation: process.observation.clone(),
            processes: 1,
            threads: 1,
            workers: 1,
            cpus: CpuSet::default(),
            lost_ms: 0,
        }
    }

    pub(in crate::audit) fn size(&self) -> usize {
        self.processes * self.threads
    }
}
