//! From what was observed to a report. Samples fold into a [`History`], its ranks are judged, and the evidence picks
//! each finding's advice. Pure.
#![forbid(unsafe_code)]

mod advice;
mod allowed;
mod devices;
mod happened;
mod history;
mod observation;
mod reference;
mod report;
mod sample;
#[cfg(test)]
mod tests;
mod timeline;
mod usage;
mod verdict;

use std::rc::Rc;

pub use history::History;
use history::{Evidence, Gap};
use itertools::Itertools;
pub use observation::Observation;
pub use observation::{LauncherTraits, Position, Recorded, Setup, TELLING_VARIABLES};
pub use report::{Change, Finding, RankReport, Report};
pub use sample::{Ending, GpuReading, GpuSample};
pub use sample::{Pages, ProcessSample, Quota, Resources, Role, Sample, ThreadSample};
pub use timeline::Timeline;
pub use usage::{GpuUsage, Usage};
pub use verdict::Booked;
pub use verdict::{Asked, Doubt, JobName, NextRequest, ProgramUsage, Used};

use crate::faults::{Fault, Holding};
use crate::node::{GpuIndex, Nic, Node};

/// What makes a finding a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    /// That the masks and variables allow it, as for `launch check`.
    Allowed,
    /// That it was seen to happen, as for `launch watch`.
    Happened,
}

/// What the ranks are judged on.
pub struct Machine<'a> {
    pub node: &'a Node,
    pub nics: &'a [Nic],
    /// The GPUs that the job is known to hold, whatever its ranks were shown.
    pub job_gpus: &'a [GpuIndex],
}

/// One rank over its span of time.
#[derive(Clone, Debug, Default)]
pub struct AuditedRank {
    number: usize,
    pid: u32,
    /// Its busiest program.
    program: Option<Rc<str>>,
    /// The same for the ranks that were started together.
    launch: usize,
    observation: Observation,
    /// `None` if it was not watched.
    usage: Option<Usage>,
    evidence: Evidence,
}

impl AuditedRank {
    /// A rank that gave its own account to `launch check`. `own` is that of the rank that judges.
    pub fn from_report(report: &RankReport, size: usize, own: &Observation) -> Result<Self, String> {
        let position = Some(Position { rank: report.local_rank, size });
        let observation = Observation {
            cpus: report.cpus.parse()?,
            threads: report.threads,
            memory: report.memory.clone(),
            gpus: report.gpus.iter().copied().map(GpuIndex).collect(),
            allocation: report.allocation.parse()?,
            placed: report.placed,
            setup: Setup { position, ..own.setup.clone() },
        };
        Ok(Self { number: report.local_rank, pid: report.pid, observation, ..Self::default() })
    }

    fn holding(&self) -> Holding {
        let Observation { cpus, gpus, threads, .. } = &self.observation;
        Holding { cpus: cpus.clone(), gpus: gpus.clone(), threads: *threads }
    }

    fn setup(&self) -> &Setup {
        &self.observation.setup
    }
}

/// The findings on `ranks`, in the order of their kinds. What was seen to happen replaces a note that it could.
fn findings(machine: &Machine<'_>, ranks: &[AuditedRank], gaps: &[Gap], standard: Standard) -> Vec<Finding> {
    let launches = ranks.iter().into_group_map_by(|rank| rank.launch).into_iter().sorted_by_key(|(launch, _)| *launch);
    let allowed = launches.flat_map(|(_, ranks)| allowed::findings(machine, &ranks, standard));
    let happened = happened::findings(machine, ranks, gaps, standard);
    let is_repeated = |finding: &Finding| {
        let is_outcome =
            |seen: &Finding| finding.kind == Fault::TooManyThreads && seen.kind == Fault::Oversubscribed && seen.fault;
        happened.iter().any(|seen| seen.kind == finding.kind || is_outcome(seen) && !finding.fault)
    };
    let allowed: Vec<Finding> = allowed.filter(|finding| !is_repeated(finding)).unique_by(|found| found.kind).collect();
    allowed.into_iter().chain(happened).sorted_by_key(|finding| finding.kind).collect()
}

/// The report of `launch check` on ranks that have met.
pub fn check(machine: &Machine<'_>, ranks: &[AuditedRank]) -> Report {
    Report::new(ranks, findings(machine, ranks, &[], Standard::Allowed))
}

impl History {
    pub fn report(&self, machine: &Machine<'_>, booked: &Booked, standard: Standard) -> Report {
        let ranks = self.ranks(machine.node);
        let report = Report::new(&ranks, findings(machine, &ranks, &self.gaps(), standard));
        if standard == Standard::Allowed {
            return report;
        }
        let seconds = Some(((self.elapsed_ms() + 50) / 100) as f64 / 10.0);
        let mut report = Report { seconds, timeline: Some(self.timeline()), ..report };
        verdict::add_to(&mut report, self, &ranks, machine.node, booked);
        report
    }
}
