//! What is wrong with a node's ranks, and the advice that the evidence picks. Pure.

pub mod account;
pub mod advice;
mod allowed;
mod devices;
mod failed;
pub mod happened;
mod launches;
mod mps;
pub mod outcome;
mod reference;
mod stalls;
pub mod time;

use cpu_config::faults::Fault;
use cpu_config::node::{GpuIndex, Nic, Node};
use itertools::Itertools;

use crate::evidence::{AuditedRank, Gap};
use crate::report::Finding;

/// What makes a finding a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    /// The masks and variables allow the fault, as for `launch check`.
    Allowed,
    /// The fault was seen to happen, as for `launch watch`.
    Happened,
}

/// What the ranks are judged on.
pub struct Machine<'a> {
    pub host: &'a str,
    /// The scheduler's name for the node, or else the host's.
    pub name: &'a str,
    pub node: &'a Node,
    pub nics: &'a [Nic],
    /// The GPUs that the job is known to hold, whatever its ranks were shown.
    pub job_gpus: &'a [GpuIndex],
}

/// The findings on `ranks`, in the order of their kinds. What was seen to happen replaces a note that it could.
pub fn findings(machine: &Machine<'_>, ranks: &[AuditedRank], gaps: &[Gap], standard: Standard) -> Vec<Finding> {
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
