//! The CPU, memory and GPU time that jobs held and left idle, by user, by program and by finding.

use std::collections::BTreeMap;

use cpu_config::faults::Fault;
use itertools::Itertools;
use serde::Serialize;

use crate::report::WithheldReason;
use crate::verdict::JobVerdict;

const HOUR_MS: f64 = 3.6e6;
/// Only to choose among a user's findings, a core counts as so many GiB, and a GPU as so many cores.
const GIB_OF_A_CORE: f64 = 4.0;
const CORES_OF_A_GPU: f64 = 16.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Cores,
    Gibibytes,
    Gpus,
}

pub const UNITS: [Unit; 3] = [Unit::Cores, Unit::Gibibytes, Unit::Gpus];

/// The hours that were left idle, and the finding that goes with most of them.
#[derive(Clone, Copy)]
pub struct Waste {
    cores: f64,
    gibibytes: f64,
    gpus: f64,
    pub finding: Option<Fault>,
}

impl Waste {
    pub fn hours(&self, unit: Unit) -> f64 {
        match unit {
            Unit::Cores => self.cores,
            Unit::Gibibytes => self.gibibytes,
            Unit::Gpus => self.gpus,
        }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Hours {
    pub jobs: usize,
    pub core_hours: f64,
    pub idle_core_hours: f64,
    pub gibibyte_hours: f64,
    pub idle_gibibyte_hours: f64,
    pub gpu_hours: f64,
    pub idle_gpu_hours: f64,
    /// Of the hours that were held, those whose use could not be read. They are not counted as idle.
    pub unknown_core_hours: f64,
    pub unknown_gpu_hours: f64,
    /// The weight of what was left idle by the jobs with each finding.
    #[serde(skip)]
    findings: BTreeMap<Fault, f64>,
}

#[derive(Default, Serialize)]
pub struct Idle {
    pub by_user: BTreeMap<String, Hours>,
    /// A job counts for its busiest program, and for its first fault or else its idle cores.
    pub by_program: BTreeMap<String, Hours>,
    pub by_finding: BTreeMap<String, Hours>,
}

impl Hours {
    pub fn of(verdict @ JobVerdict { used, .. }: &JobVerdict) -> Self {
        let hours = |time_ms: u64| time_ms as f64 / HOUR_MS;
        let is_seen = used.unseen_steps == 0 && !used.doubts.contains(&WithheldReason::UnseenNodes);
        let mut own =
            Self { jobs: 1, core_hours: hours(used.core_ms), gpu_hours: hours(used.gpu_ms), ..Self::default() };
        if is_seen && !used.doubts.contains(&WithheldReason::UnseenTime) {
            // Time that was lost to neighbours is not this user's waste.
            own.idle_core_hours = hours(used.core_ms.saturating_sub(used.running_ms).saturating_sub(used.starved_ms));
        } else {
            own.unknown_core_hours = own.core_hours;
        }
        match used.gpu_busy_ms {
            Some(busy_ms) if is_seen => own.idle_gpu_hours = hours(used.gpu_ms.saturating_sub(busy_ms)),
            _ => own.unknown_gpu_hours = own.gpu_hours,
        }
        let node_hours = |nodes: usize, kibibytes: u64| {
            hours(used.elapsed_ms) * nodes as f64 * kibibytes as f64 / f64::from(1 << 20)
        };
        let nodes = verdict.nodes.iter().chain(&verdict.idle_nodes).unique().count();
        own.gibibyte_hours = node_hours(nodes, verdict.asked.first_node.mem_mib.unwrap_or(0).saturating_mul(1024));
        if is_seen {
            own.idle_gibibyte_hours =
                (own.gibibyte_hours - node_hours(used.needs.nodes, used.needs.node_kibibytes)).max(0.0);
        }
        let first_fault = verdict.findings.iter().find(|found| found.fault);
        if let Some(cause) = first_fault.or(verdict.findings.iter().find(|found| found.kind == Fault::IdleCores)) {
            let others = own.idle_gibibyte_hours / GIB_OF_A_CORE + own.idle_gpu_hours * CORES_OF_A_GPU;
            own.findings.insert(cause.kind, own.idle_core_hours + others);
        }
        own
    }

    fn add(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.core_hours += other.core_hours;
        self.idle_core_hours += other.idle_core_hours;
        self.gibibyte_hours += other.gibibyte_hours;
        self.idle_gibibyte_hours += other.idle_gibibyte_hours;
        self.gpu_hours += other.gpu_hours;
        self.idle_gpu_hours += other.idle_gpu_hours;
        self.unknown_core_hours += other.unknown_core_hours;
        self.unknown_gpu_hours += other.unknown_gpu_hours;
        for (kind, weight) in &other.findings {
            *self.findings.entry(*kind).or_default() += weight;
        }
    }

    pub fn waste(&self) -> Waste {
        let finding = self.findings.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(kind, _)| *kind);
        Waste { cores: self.idle_core_hours, gibibytes: self.idle_gibibyte_hours, gpus: self.idle_gpu_hours, finding }
    }
}

/// The `most` that lead in each unit, in the order of their idle core-hours.
pub fn most_wasteful<T>(all: &[T], most: usize, waste: impl Fn(&T) -> Waste) -> Vec<&T> {
    let hours = |place: usize, unit: Unit| waste(&all[place]).hours(unit);
    let leaders = |unit: Unit| {
        let places = (0..all.len()).filter(|&place| unit == Unit::Cores || hours(place, unit) > 0.0);
        places.k_largest_by(most, |&a, &b| hours(a, unit).total_cmp(&hours(b, unit)))
    };
    let chosen = UNITS.into_iter().flat_map(leaders).sorted().dedup();
    let chosen = chosen.sorted_by(|&a, &b| hours(b, Unit::Cores).total_cmp(&hours(a, Unit::Cores)));
    chosen.map(|place| &all[place]).collect()
}

impl Idle {
    pub(super) fn add(&mut self, verdict: &JobVerdict, hours: &Hours) {
        let user = verdict.job.as_ref().and_then(|job| job.user.as_deref());
        let program = verdict.programs.first().map(|program| program.name.as_str());
        let finding = hours.waste().finding.map(|kind| kind.to_string());
        self.by_user.entry(user.unwrap_or("unknown").into()).or_default().add(hours);
        self.by_program.entry(program.unwrap_or("unknown").into()).or_default().add(hours);
        self.by_finding.entry(finding.unwrap_or("none".into())).or_default().add(hours);
    }
}
