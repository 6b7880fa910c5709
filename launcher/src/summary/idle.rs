//! The CPU, memory and GPU time that jobs held and left idle, by user, by program and by finding.

use std::collections::BTreeMap;

use cpu_config::faults::Fault;
use cpu_config_monitor::report::WithheldReason;
use itertools::Itertools;
use serde::Serialize;

use super::jobs::Job;
use crate::show::table::table;

/// A table has those that left the most idle of each of CPUs, memory and GPUs.
const MOST_OF_EACH: usize = 7;
const HOUR_MS: f64 = 3.6e6;
/// Only to choose among a user's findings: a core counts as 4 GiB, and a GPU as 16 cores.
const WEIGHTS: [f64; 3] = [1.0, 0.25, 16.0];

#[derive(Clone, Default, Serialize)]
pub struct Hours {
    jobs: usize,
    core_hours: f64,
    idle_core_hours: f64,
    gibibyte_hours: f64,
    idle_gibibyte_hours: f64,
    gpu_hours: f64,
    idle_gpu_hours: f64,
    /// Of the hours that were held, those whose use could not be read. They are not counted as idle.
    unknown_core_hours: f64,
    unknown_gpu_hours: f64,
    /// The weight of what was left idle by the jobs with each finding.
    #[serde(skip)]
    findings: BTreeMap<Fault, f64>,
}

#[derive(Default, Serialize)]
pub struct Idle {
    pub by_user: BTreeMap<String, Hours>,
    /// A job counts for its busiest program, and for its first fault or else its idle cores.
    by_program: BTreeMap<String, Hours>,
    pub by_finding: BTreeMap<String, Hours>,
}

impl Hours {
    pub fn of(Job { used, verdict, .. }: &Job) -> Self {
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
        match used.gpu_busy_ms.filter(|_| is_seen) {
            Some(busy_ms) => own.idle_gpu_hours = hours(used.gpu_ms.saturating_sub(busy_ms)),
            None => own.unknown_gpu_hours = own.gpu_hours,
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
        let mut causes = verdict.findings.iter().filter(|found| found.fault || found.kind == Fault::IdleCores);
        let weight: f64 = own.idle().iter().zip(WEIGHTS).map(|(hours, weight)| hours * weight).sum();
        own.findings
            .extend(causes.clone().find(|found| found.fault).or(causes.next()).map(|found| (found.kind, weight)));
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
        other.findings.iter().for_each(|(kind, weight)| *self.findings.entry(*kind).or_default() += weight);
    }

    /// Of cores, GiB and GPUs.
    pub fn idle(&self) -> [f64; 3] {
        [self.idle_core_hours, self.idle_gibibyte_hours, self.idle_gpu_hours]
    }

    /// The one that goes with the most waste.
    pub fn finding(&self) -> Option<String> {
        self.findings.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(kind, _)| kind.to_string())
    }
}

/// Those that lead in any of the three, in the order of their idle core-hours.
pub fn most_wasteful<T>(all: Vec<(T, Hours)>) -> Vec<(T, Hours)> {
    let leaders = |kind: usize| {
        let places = (0..all.len()).filter(|&place| kind == 0 || all[place].1.idle()[kind] > 0.0);
        places.k_largest_by(MOST_OF_EACH, |&a, &b| all[a].1.idle()[kind].total_cmp(&all[b].1.idle()[kind]))
    };
    let chosen = (0..3).flat_map(leaders).collect_vec();
    let chosen = all.into_iter().enumerate().filter(|(place, _)| chosen.contains(place)).map(|(_, entry)| entry);
    chosen.sorted_by(|a, b| b.1.idle_core_hours.total_cmp(&a.1.idle_core_hours)).collect()
}

impl Idle {
    pub fn of(jobs: &[Job]) -> Self {
        let mut idle = Self::default();
        for job in jobs {
            let (hours, program) = (Hours::of(job), job.verdict.programs.first().map(|program| program.name.as_str()));
            idle.by_user.entry(job.name.user.as_deref().unwrap_or("unknown").into()).or_default().add(&hours);
            idle.by_program.entry(program.unwrap_or("unknown").into()).or_default().add(&hours);
            idle.by_finding.entry(hours.finding().unwrap_or("none".into())).or_default().add(&hours);
        }
        idle
    }

    pub fn text(&self) -> String {
        let tables = [("USER", &self.by_user), ("FINDING", &self.by_finding), ("PROGRAM", &self.by_program)];
        format!("The hours that were left idle, of those that were held:\n{}", tables.map(most_idle).join("\n"))
    }
}

fn most_idle((name, all): (&str, &BTreeMap<String, Hours>)) -> String {
    let figure = |hours: f64| if hours < 10.0 { format!("{hours:.2}") } else { format!("{hours:.0}") };
    let cell = |idle: f64, held: f64, unknown: f64| match () {
        () if held == 0.0 => String::new(),
        () if unknown == held => format!("? of {}", figure(held)),
        () => format!("{}{} of {}", figure(idle), if unknown > 0.0 { "+" } else { "" }, figure(held)),
    };
    let row = |(key, hours): (&String, Hours)| {
        let cores = cell(hours.idle_core_hours, hours.core_hours, hours.unknown_core_hours);
        let memory = cell(hours.idle_gibibyte_hours, hours.gibibyte_hours, 0.0);
        let gpus = cell(hours.idle_gpu_hours, hours.gpu_hours, hours.unknown_gpu_hours);
        [
            key.clone(),
            hours.jobs.to_string(),
            cores,
            memory,
            gpus,
            hours.finding().filter(|_| name != "FINDING").unwrap_or_default(),
        ]
    };
    let worst = most_wasteful(all.iter().map(|(key, hours)| (key, hours.clone())).collect());
    table([name, "JOBS", "CORE-HOURS", "GIB-HOURS", "GPU-HOURS", "FINDING"], worst.into_iter().map(row))
}
