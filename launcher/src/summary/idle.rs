//! The tables of the hours that jobs held and left idle.

use std::collections::BTreeMap;

use cpu_config_monitor::summary::Job;
use cpu_config_monitor::summary::idle::{Hours, Idle, UNITS, Waste, most_wasteful};
use itertools::Itertools;

use crate::output::the_rest;
use crate::show::table::table;

/// A table has so many of those that left the most idle, for each of CPUs, memory and GPUs.
const MOST_OF_EACH: usize = 7;

pub fn finding(waste: Waste) -> String {
    waste.finding.map(|kind| kind.to_string()).unwrap_or_default()
}

pub fn text(idle: &Idle) -> String {
    let tables = [("USER", &idle.by_user), ("FINDING", &idle.by_finding), ("PROGRAM", &idle.by_program)];
    format!("The hours that were left idle, of those that were held:\n{}", tables.map(most_idle).join("\n"))
}

fn most_idle((name, all): (&str, &BTreeMap<String, Hours>)) -> String {
    let figure = |hours: f64| if hours < 10.0 { format!("{hours:.2}") } else { format!("{hours:.0}") };
    let cell = |idle: f64, held: f64, unknown: f64| {
        if held == 0.0 {
            String::new()
        } else if unknown == held {
            format!("? of {}", figure(held))
        } else {
            format!("{}{} of {}", figure(idle), if unknown > 0.0 { "+" } else { "" }, figure(held))
        }
    };
    let row = |&(key, hours): &(&String, &Hours)| {
        let cores = cell(hours.idle_core_hours, hours.core_hours, hours.unknown_core_hours);
        let memory = cell(hours.idle_gibibyte_hours, hours.gibibyte_hours, 0.0);
        let gpus = cell(hours.idle_gpu_hours, hours.gpu_hours, hours.unknown_gpu_hours);
        let finding = if name == "FINDING" { String::new() } else { finding(hours.waste()) };
        [key.clone(), hours.jobs.to_string(), cores, memory, gpus, finding]
    };
    let all = all.iter().collect_vec();
    let worst = most_wasteful(&all, MOST_OF_EACH, |(_, hours)| hours.waste());
    table([name, "JOBS", "CORE-HOURS", "GIB-HOURS", "GPU-HOURS", "FINDING"], worst.into_iter().map(row))
}

pub fn worst_jobs(jobs: &[Job]) -> String {
    let row = |Job { name, waste, .. }: &Job| {
        let figure = |hours: f64| if hours > 0.0 { format!("{hours:.2}") } else { String::new() };
        let [cores, memory, gpus] = UNITS.map(|unit| figure(waste.hours(unit)));
        let (user, title) = (name.user.clone().unwrap_or_default(), name.title().unwrap_or_default().into());
        [name.slurm_id(), user, title, cores, memory, gpus, finding(*waste)]
    };
    let worst = most_wasteful(jobs, MOST_OF_EACH, |job| job.waste);
    let rest = the_rest(jobs.len(), worst.len(), "jobs");
    let names = ["JOB", "USER", "NAME", "CORE-HOURS", "GIB-HOURS", "GPU-HOURS", "FINDING"];
    format!("The jobs that left the most idle:\n{}{rest}", table(names, worst.into_iter().map(row)))
}
