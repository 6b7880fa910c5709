//! What the history hands to the findings: each rank, what was seen of it besides its figures, and what was not seen.

pub mod load;
pub mod pace;

use std::rc::Rc;

use cpu_config::faults::Holding;
use cpu_config::ids::CpuSet;
use cpu_config::node::GpuIndex;
use load::Load;
use pace::Pace;

use crate::observation::{Observation, Position, Setup};
use crate::report::{RankReport, Span, Usage};

/// One rank over its span of time.
#[derive(Clone, Debug, Default)]
pub struct AuditedRank {
    pub local_rank: usize,
    pub pid: u32,
    /// The rank's busiest program.
    pub program: Option<Rc<str>>,
    /// A number that the ranks which were started together have in common.
    pub launch: usize,
    pub observation: Observation,
    /// `None` if the rank was not watched.
    pub usage: Option<Usage>,
    pub evidence: Evidence,
}

impl AuditedRank {
    /// A rank that gave its own account to `launch check`. `own` is that of the rank that judges.
    pub fn from_report(report: &RankReport, size: usize, own: &Observation) -> Result<Self, String> {
        let position = Some(Position { rank: report.local_rank, size });
        let world = report.rank.zip(own.setup.world).map(|(rank, own)| Position { rank, ..own });
        let observation = Observation {
            cpus: report.cpus.parse()?,
            threads: report.threads,
            memory: report.memory.clone(),
            gpus: report.gpus.iter().copied().map(GpuIndex).collect(),
            allocation: report.allocation.parse()?,
            placed: report.placed,
            setup: Setup { position, world, ..own.setup.clone() },
        };
        let evidence = Evidence { mps: report.mps, ..Evidence::default() };
        Ok(Self { local_rank: report.local_rank, pid: report.pid, observation, evidence, ..Self::default() })
    }

    pub fn report(&self) -> RankReport {
        RankReport {
            program: self.program.as_deref().map(str::to_owned),
            usage: self.usage.clone(),
            mps: self.evidence.mps,
            ..RankReport::of(self.local_rank, self.pid, &self.observation)
        }
    }

    /// The number by which findings name it: that among the ranks of all nodes, where that is known.
    pub fn number(&self) -> usize {
        self.setup().among_several().map_or(self.local_rank, |world| world.rank)
    }

    pub fn holding(&self) -> Holding {
        let Observation { cpus, gpus, threads, .. } = &self.observation;
        Holding { cpus: cpus.clone(), gpus: gpus.clone(), threads: *threads }
    }

    pub fn setup(&self) -> &Setup {
        &self.observation.setup
    }
}

/// What was seen of a rank besides its figures, which decides the advice that a finding gets.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// From the rank's first sample to its last.
    pub span_ms: Span,
    /// All the CPUs that the watched command had to give the rank.
    pub bound: CpuSet,
    /// Whether the rank's launcher is outside what was watched, and so its fellow ranks may be too.
    pub is_root: bool,
    /// Whether it has started other ranks, as a script or a launcher does.
    pub has_inner_ranks: bool,
    /// Its busiest process at the last sample that had one, and whether that is the latest sample.
    pub main_process: Option<MainProcess>,
    pub is_running: bool,
    /// The program that lost the most time in each way.
    pub oversubscribed: Option<Crowd>,
    pub piled: Option<Crowd>,
    pub escaped: Option<Crowd>,
    /// The widest crowd of the program that wanted the most CPU time.
    pub widest: Option<Crowd>,
    /// How many CPUs the rank kept busy, and for how long.
    pub load: Load,
    pub pace: Pace,
    /// The GPUs that their driver says the rank used, or else that it opened and its visible-device list shows.
    pub gpus_in_use: Vec<GpuIndex>,
    /// Whether the rank was a client of MPS, if NVIDIA's driver has said.
    pub mps: Option<bool>,
    /// Whether the rank's GPUs can be told to be unused: they have device files, and most of its work was looked at.
    pub were_devices_seen: bool,
    /// The quota that throttled the rank most, in thousandths of a CPU.
    pub quota: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct MainProcess {
    pub pid: u32,
    pub is_python: bool,
}

/// The busy threads of one program in one rank.
#[derive(Clone, Debug)]
pub struct Crowd {
    pub program: Rc<str>,
    /// The observation of one of the program's processes.
    pub observation: Rc<Observation>,
    pub processes: usize,
    /// The most busy threads in one process.
    pub threads: usize,
    /// The program's processes in the rank, or the threads of its only one, busy or not.
    pub workers: usize,
    /// Where the threads could run.
    pub cpus: CpuSet,
    pub lost_ms: u64,
}

impl Crowd {
    pub fn size(&self) -> usize {
        self.processes * self.threads
    }
}

/// Something that could not be seen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// The tasks of so many steps, which a program had a daemon start.
    Tasks {
        program: String,
        steps: usize,
        is_in_script: bool,
    },
    /// The last moments of the children of a program that ignores SIGCHLD.
    Children {
        program: String,
    },
    Waiting,
}
