//! One reading of a job's processes, as plain data. Its times are the kernel's counters, which only grow.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::ids::{Cpu, CpuSet};
use cpu_config::node::GpuIndex;
use cpu_config::watched::Ending;
use serde::{Deserialize, Serialize};

use crate::observation::Observation;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// Since the watching began.
    pub at_ms: u64,
    /// A parent comes before its children, and was read before them.
    pub processes: Vec<ProcessSample>,
    /// Whether any of them but the reapers is still running.
    pub is_running: bool,
    /// Set where the kernel does not count the time that threads wait.
    pub lacks_waiting: bool,
    /// Set where it does not let the user sample threads.
    pub lacks_hits: bool,
    /// The time for which each CPU has had nothing to run.
    pub idle_ms: BTreeMap<Cpu, u64>,
    /// Set where a whole job or step is watched, and has a memory cgroup.
    pub cgroup: Option<CgroupMemory>,
    /// The count of processes that each memory cgroup has killed, by its folder.
    pub oom_kills: BTreeMap<String, u64>,
    /// Set in those samples for which there was time.
    pub gpus: Option<GpuSample>,
    /// The ranks that have ended since the last sample, as far as their moments are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exits: Vec<Exit>,
    /// The time since the last sample for which the job was suspended.
    #[serde(default)]
    pub suspended_ms: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub pid: u32,
    pub at_ms: u64,
    /// As a shell gives it.
    pub status: Option<i32>,
}

/// Why a process is in a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The process is part of the job, and all that it has done counts.
    #[default]
    Member,
    /// The process was running before the watching began, and only what it does from now on counts.
    Attached,
    /// A reaper has its command's first mask and variables, and only its children's time counts.
    Reaper(Reaper),
}

/// A task of the plugin has no parent of ours, so a sample has a *stand-in* as its reaper. No process has this id.
pub fn stand_in_for(task: u32) -> u32 {
    task | 1 << 30
}

/// What the parent of a watched command says. It also reaps all the command's orphans, or counts as that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reaper {
    pub command: u32,
    /// The CPU time of children that it had reaped before it started the command.
    pub earlier_ms: u64,
    /// Whether the command is a batch script.
    pub is_script: bool,
    /// Whether the wrapper's own parent has sent SIGTERM, as slurmstepd does to end a task.
    pub is_terminated: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessSample {
    pub pid: u32,
    pub parent: u32,
    /// When the process started, on the clock of [`Sample::at_ms`]. This tells it from an earlier process with its id.
    pub started_ms: i64,
    pub role: Role,
    pub name: String,
    /// The CPU time of all its threads, ended ones too.
    pub running_ms: u64,
    /// The CPU time of the children that it has reaped, and of theirs.
    pub reaped_ms: u64,
    /// The time of such a process's children joins no count.
    pub ignores_sigchld: bool,
    /// `None` if it is ending.
    pub pages: Option<Pages>,
    /// Whether the process has not run a program of its own since its parent forked it.
    pub is_fork: bool,
    /// In the order of their ids.
    pub threads: Vec<ThreadSample>,
    /// Set when it is first seen, and again after each exec.
    pub observation: Option<Observation>,
    /// For a process that was attached to: the mask of the shell or script that started it.
    pub parents_cpus: Option<CpuSet>,
    pub linked: Linked,
    /// What its main thread sleeps on, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Sleep>,
    /// The bytes of the process and of the children that it has reaped.
    pub bytes: Option<Bytes>,
    /// Set in those samples for which there was time.
    pub resources: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadSample {
    pub id: u32,
    pub running_ms: u64,
    /// The part of that in the kernel.
    pub kernel_ms: u64,
    /// Ready to run, but without a CPU.
    pub waiting_ms: u64,
    /// How often it has been given a CPU, where the kernel counts that.
    pub timeslices: u64,
    pub mask: CpuSet,
    pub last_cpu: Cpu,
    pub state: State,
    /// Since the last sample, if it had its turn.
    pub hits: Option<Hits>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// On a CPU, or ready for one.
    #[default]
    Running,
    /// In a sleep that no signal ends, as a thread is while it waits for a disk or a file server.
    Blocked,
    Asleep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sleep {
    OnTimer,
    OnLock,
    /// Anything else, such as a socket, a pipe or a child.
    OnInput,
}

/// A kind of library in which threads spin while they wait. Arrays have an entry for each, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Mpi,
    Openmp,
    Gpu,
}

/// The runtimes in a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Linked {
    #[default]
    NoRuntime,
    OtherRuntime,
    /// MPI is loaded, as it also is by libraries that only might use it.
    Mpi,
    /// The program itself starts MPI: with a library for finding other ranks, such as Slurm's libpmi, or without one.
    MpiWithPmi,
    MpiWithoutPmi,
    /// MPI is part of the program's own file, and has no symbols there.
    HiddenMpi,
    Unknown,
}

/// How often a thread was found in each kind of code. One that is in the kernel is not found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hits {
    pub program: u32,
    /// In the C library, where that may have served the program or a runtime.
    pub language: u32,
    pub runtimes: [u32; 3],
    /// In a call such as `poll`, by the runtime in which it was last seen before that.
    pub polling: [u32; 3],
    /// The thread's CPU time meanwhile, and the part of that in the kernel.
    pub running_ms: u64,
    pub kernel_ms: u64,
}

impl Hits {
    pub fn count(&self) -> u32 {
        self.program + self.language + self.runtimes.iter().chain(&self.polling).sum::<u32>()
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            program: self.program + other.program,
            language: self.language + other.language,
            runtimes: [0, 1, 2].map(|at| self.runtimes[at] + other.runtimes[at]),
            polling: [0, 1, 2].map(|at| self.polling[at] + other.polling[at]),
            running_ms: self.running_ms + other.running_ms,
            kernel_ms: self.kernel_ms + other.kernel_ms,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pages {
    /// The process's anonymous and shared memory, wherever that is, and the files that it has mapped.
    pub resident_kib: u64,
    pub file_kib: u64,
    /// The part of `resident_kib` that is in swap or in huge pages, which a cgroup counts apart.
    pub apart_kib: u64,
    /// The process's page tables, stacks and other structures in the kernel.
    pub kernel_kib: u64,
    /// The most that the first two have been together since its last exec.
    pub high_water_kib: u64,
    /// A page for each of its page faults so far.
    pub faulted_kib: u64,
    /// The code of its libraries, resident or not.
    pub library_kib: u64,
}

/// What a memory cgroup and those below it hold.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CgroupMemory {
    /// Anonymous and shared pages.
    pub resident_kib: u64,
    /// All that counts against its limit, the page cache too: now, and at the most. Version 2 has kept the latter
    /// since Linux 5.19.
    pub usage_kib: u64,
    pub peak_kib: Option<u64>,
    pub limit_kib: Option<u64>,
    /// The pages that its faults so far can have made, and those for which a fault had to wait for a file.
    pub faulted_kib: u64,
    pub reread_kib: u64,
}

impl CgroupMemory {
    /// With the kernel's own memory.
    pub fn cache_kib(&self) -> u64 {
        self.usage_kib.saturating_sub(self.resident_kib)
    }

    /// Whether the cgroup has come within a tenth of its limit.
    pub fn was_full(&self) -> bool {
        self.limit_kib.is_some_and(|limit_kib| self.peak_kib.unwrap_or(self.usage_kib) >= limit_kib / 10 * 9)
    }
}

/// What the GPUs' drivers say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuSample {
    /// The GPUs for which a process without a reading is known not to use them.
    pub readable: BTreeSet<GpuIndex>,
    pub readings: Vec<GpuReading>,
}

/// A process that uses a GPU. `None` is what the driver does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuReading {
    pub pid: u32,
    pub gpu: GpuIndex,
    pub busy_percent: Option<u64>,
    pub kibibytes: Option<u64>,
    /// Whether the process is a client of MPS.
    #[serde(default)]
    pub mps: Option<bool>,
}

/// What costs too much to read in every sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    /// The process's share of its resident pages, where those are shared, and of the files that it has mapped.
    pub proportional_kib: Option<u64>,
    pub file_share_kib: u64,
    /// Anonymous memory on each NUMA node.
    pub kibibytes: BTreeMap<u32, u64>,
    /// `None` where its open files cannot be read.
    pub opened_gpus: Option<Vec<GpuIndex>>,
    /// The GPUs that its visible-device list leaves it. A runtime opens the others' files too.
    pub visible_gpus: Vec<GpuIndex>,
    pub opened_nics: Vec<String>,
    /// Each cgroup around it that limits CPU time, by its folder.
    pub quotas: BTreeMap<String, Quota>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Quota {
    pub thousandths_of_a_cpu: u64,
    pub periods: u64,
    /// The periods in which threads were stopped.
    pub throttled: u64,
}

/// What a process has read and written. It is stored as a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub struct Bytes {
    pub read: u64,
    pub written: u64,
    /// The bytes that came from a disk or went to one.
    pub on_disks: u64,
}

impl Bytes {
    pub fn and(self, other: Self) -> Self {
        Self {
            read: self.read + other.read,
            written: self.written + other.written,
            on_disks: self.on_disks + other.on_disks,
        }
    }

    /// By how much each count exceeds that of `other`.
    pub fn beyond(self, other: Self) -> Self {
        Self {
            read: self.read.saturating_sub(other.read),
            written: self.written.saturating_sub(other.written),
            on_disks: self.on_disks.saturating_sub(other.on_disks),
        }
    }
}

impl From<[u64; 3]> for Bytes {
    fn from([read, written, on_disks]: [u64; 3]) -> Self {
        Self { read, written, on_disks }
    }
}

impl From<Bytes> for [u64; 3] {
    fn from(bytes: Bytes) -> Self {
        [bytes.read, bytes.written, bytes.on_disks]
    }
}
