//! The core-hours and GPU-hours that jobs held and left idle, by user and by program.

use std::collections::BTreeMap;

use cpu_config_monitor::report::Doubt;
use itertools::Itertools;
use serde::Serialize;

use super::jobs::Job;
use crate::show::table::table;

const MOST_ROWS: usize = 10;
const HOUR_MS: f64 = 3.6e6;

#[derive(Default, Serialize)]
struct Hours {
    jobs: usize,
    core_hours: f64,
    idle_core_hours: f64,
    gpu_hours: f64,
    idle_gpu_hours: f64,
    /// Of the hours that were held, those whose use could not be read. They are not counted as idle.
    unknown_core_hours: f64,
    unknown_gpu_hours: f64,
}

#[derive(Default, Serialize)]
pub struct Idle {
    by_user: BTreeMap<String, Hours>,
    /// A job counts for its busiest program.
    by_program: BTreeMap<String, Hours>,
}

impl Hours {
    fn add(&mut self, Job { used, .. }: &Job) {
        let hours = |time_ms: u64| time_ms as f64 / HOUR_MS;
        let is_seen = used.unseen_steps == 0;
        self.jobs += 1;
        self.core_hours += hours(used.core_ms);
        self.gpu_hours += hours(used.gpu_ms);
        if is_seen && !used.doubts.contains(&Doubt::UnseenTime) {
            self.idle_core_hours += hours(used.core_ms.saturating_sub(used.running_ms));
        } else {
            self.unknown_core_hours += hours(used.core_ms);
        }
        match used.gpu_busy_ms.filter(|_| is_seen) {
            Some(busy_ms) => self.idle_gpu_hours += hours(used.gpu_ms.saturating_sub(busy_ms)),
            None => self.unknown_gpu_hours += hours(used.gpu_ms),
        }
    }
}

impl Idle {
    pub fn of(jobs: &[Job]) -> Self {
        let mut idle = Self::default();
        for job in jobs {
            let program = job.verdict.programs.first().map(|program| program.name.as_str());
            idle.by_user.entry(job.name.user.as_deref().unwrap_or("unknown").into()).or_default().add(job);
            idle.by_program.entry(program.unwrap_or("unknown").into()).or_default().add(job);
        }
        idle
    }

    pub fn text(&self) -> String {
        format!("{}\n{}", most_idle("USER", &self.by_user), most_idle("PROGRAM", &self.by_program))
    }
}

fn most_idle(name: &str, all: &BTreeMap<String, Hours>) -> String {
    let idle = |held: f64, idle: f64, unknown: f64| match () {
        () if held == 0.0 => [String::new(), String::new()],
        () if unknown == held => [format!("{held:.2}"), "unknown".into()],
        () => [format!("{held:.2}"), format!("{}{idle:.2}", if unknown > 0.0 { "at least " } else { "" })],
    };
    let row = |(name, hours): (&String, &Hours)| {
        let [cores, idle_cores] = idle(hours.core_hours, hours.idle_core_hours, hours.unknown_core_hours);
        let [gpus, idle_gpus] = idle(hours.gpu_hours, hours.idle_gpu_hours, hours.unknown_gpu_hours);
        [name.clone(), hours.jobs.to_string(), cores, idle_cores, gpus, idle_gpus]
    };
    let worst = all.iter().sorted_by(|(_, a), (_, b)| b.idle_core_hours.total_cmp(&a.idle_core_hours));
    table([name, "JOBS", "CORE-HOURS", "IDLE", "GPU-HOURS", "IDLE"], worst.take(MOST_ROWS).map(row))
}
