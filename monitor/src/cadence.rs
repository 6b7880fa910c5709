//! When to read what. Samples come as often as their cost allows, since short processes are seen only by chance.

use std::time::Duration;

/// A pause is at least this many times as long as the sample before it took, which costs 0.25% of a core.
const PAUSE_PER_COST: u32 = 400;
/// The pauses between readings of resources, and of GPUs, are these multiples of their cost.
const RESOURCE_PAUSE_PER_COST: u32 = 600;
const GPU_PAUSE_PER_COST: u32 = 500;
/// Up to this age the pauses are shorter than their cost calls for, so that a short run has samples too.
const SETTLING: Duration = Duration::from_secs(4);

/// A running job's report is stored after this, then after half the job's age, and in the end this often.
const FIRST_REPORT: Duration = Duration::from_secs(5);
const RAREST_REPORTS: Duration = Duration::from_secs(300);
const PAUSE_PER_NEWS: Duration = Duration::from_secs(2);
/// A watcher that is later than this with its report has fallen silent.
const GRACE: Duration = Duration::from_secs(20);

/// Each `next` is a time since the watching began.
#[derive(Default)]
pub struct Cadence {
    /// The longest pause between two samples.
    pub interval: Duration,
    pub next_sample: Duration,
    pub next_resources: Duration,
    pub next_gpus: Duration,
}

fn pause(age: Duration, cost: Duration, factor: u32) -> Duration {
    (cost * factor).mul_f64(age.div_duration_f64(SETTLING).clamp(0.02, 1.0))
}

impl Cadence {
    pub fn after_sample(&mut self, age: Duration, cost: Duration) {
        // However cheap a sample is, a long run gains little from being woken many times a second.
        let least = (age / 50).clamp(self.interval / 40, self.interval / 4);
        self.next_sample = age + pause(age, cost, PAUSE_PER_COST).max(least).min(self.interval);
    }

    pub fn after_resources(&mut self, age: Duration, cost: Duration, has_gpus: bool) {
        // A GPU counts as unused only if the open files were read in the second half of the run, whenever that ends.
        let longest = if has_gpus { age / 2 } else { Duration::MAX };
        self.next_resources = age + pause(age, cost, RESOURCE_PAUSE_PER_COST).min(longest);
    }

    pub fn after_gpus(&mut self, age: Duration, cost: Duration) {
        self.next_gpus = age + pause(age, cost, GPU_PAUSE_PER_COST).min(self.interval * 5);
    }
}

/// When to store the report of a job that is still running.
pub struct ReportCadence {
    pub next: Duration,
    last: Duration,
    /// How long the ranks' present stall was, and how many launches had failed, when that last called for a report.
    stall: Duration,
    failures: usize,
    /// How often news has called for one.
    news: u32,
}

impl Default for ReportCadence {
    fn default() -> Self {
        Self { next: FIRST_REPORT, last: Duration::ZERO, stall: Duration::ZERO, failures: 0, news: 0 }
    }
}

impl ReportCadence {
    pub fn after_report(&mut self, age: Duration) {
        self.last = age;
        self.next = age + (age / 2).clamp(FIRST_REPORT, RAREST_REPORTS);
    }

    /// When the next report will have come at the latest, if samples are at most `interval` apart.
    pub fn latest(&self, interval: Duration) -> Duration {
        self.next + interval + GRACE
    }

    /// A failure is reported at once. So is a stall when it begins, when it ends, and again as it grows, since it counts
    /// only as far as all nodes have reported it. A job that has such news all the time reports it ever later.
    pub fn hear(&mut self, stall: Duration, failures: usize) {
        if stall > self.stall * 3 / 2 || stall < self.stall || failures > self.failures {
            self.next = self.next.min(self.last + PAUSE_PER_NEWS * self.news).max(FIRST_REPORT);
            (self.stall, self.failures, self.news) = (stall, failures, self.news.saturating_add(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_writes_22_reports_in_its_first_hour_and_12_in_each_later_one() {
        let mut cadence = ReportCadence::default();
        let mut writes_until = |hours: u64| {
            let due = |cadence: &ReportCadence| Some(cadence.next).filter(|age| age.as_secs() < hours * 3600);
            std::iter::from_fn(|| due(&cadence).map(|age| cadence.after_report(age))).count()
        };
        assert_eq!([writes_until(1), writes_until(2)], [22, 12]);
    }
}
