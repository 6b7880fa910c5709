//! When to take samples. They come as often as their cost allows, since short processes are seen only by chance.

use std::time::{Duration, Instant};

use cpu_config::node::Inventory;
use cpu_config::watcher::Watcher;
use nix::sys::resource::{Usage, UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::nvml::Nvidia;

/// A pause is at least this many times as long as the sample before it took, which costs 0.25% of a core.
const PAUSE_PER_COST: u32 = 400;
/// The same for reading a sample's resources, and its GPUs.
const RESOURCE_PAUSE_PER_COST: u32 = 600;
const GPU_PAUSE_PER_COST: u32 = 500;
/// Until then the pauses are shorter than that, so that a short run has samples too.
const SETTLING: Duration = Duration::from_secs(4);

pub struct Sampling {
    pub watcher: Watcher,
    interval: Duration,
    start: Instant,
    next_sample: Instant,
    next_resources: Instant,
    /// Set if the node has GPUs.
    gpus: Option<(Instant, Nvidia)>,
}

pub fn cpu_time(usage: &Usage) -> Duration {
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

/// The CPU time that `work` takes. Its wall time says more about the machine's load.
fn cost_of(work: impl FnOnce()) -> Duration {
    let used = || getrusage(UsageWho::RUSAGE_SELF).map_or(Duration::ZERO, |usage| cpu_time(&usage));
    let before = used();
    work();
    used().saturating_sub(before)
}

impl Sampling {
    pub fn new(node: &Inventory, interval: Duration, start: Instant) -> Self {
        Self {
            watcher: Watcher::new(node, start.elapsed()),
            interval,
            start,
            next_sample: start,
            next_resources: start,
            gpus: (!node.node.gpus.is_empty()).then(|| (start, Nvidia::default())),
        }
    }

    /// With a first sample, from which on the processes count.
    pub fn attached(pids: &[u32], node: &Inventory, interval: Duration) -> Self {
        let mut sampling = Self::new(node, interval, Instant::now());
        pids.iter().for_each(|&pid| sampling.watcher.attach(pid));
        sampling.sample();
        sampling
    }

    /// The time until the next sample is due.
    pub fn pause(&self) -> Duration {
        self.next_sample.saturating_duration_since(Instant::now())
    }

    /// False once all the processes have ended.
    pub fn sample(&mut self) -> bool {
        let (now, mut is_running) = (Instant::now(), false);
        let age = now - self.start;
        let pause_after =
            |cost: Duration, factor: u32| (cost * factor).mul_f64(age.div_duration_f64(SETTLING).clamp(0.02, 1.0));

        let mut cost = cost_of(|| is_running = self.watcher.read_threads(age));
        if now >= self.next_resources {
            let pause = pause_after(cost_of(|| self.watcher.read_resources()), RESOURCE_PAUSE_PER_COST);
            // A GPU counts as unused only if the open files were read in the second half of the run, whenever that ends.
            self.next_resources = now + if self.gpus.is_some() { pause.min(age / 2) } else { pause };
        }
        if let Some((next, nvidia)) = self.gpus.as_mut().filter(|(next, _)| now >= *next) {
            let was_loaded = nvidia.is_loaded();
            let cost = cost_of(|| self.watcher.read_gpus(|gpus| nvidia.read(gpus)));
            // Loading NVML takes long, but only once.
            if nvidia.is_loaded() == was_loaded {
                *next = now + pause_after(cost, GPU_PAUSE_PER_COST).min(self.interval * 5);
            }
        }
        cost += cost_of(|| self.watcher.fold());
        // However cheap it is, a long run gains little from being woken many times a second.
        let least = (age / 50).clamp(self.interval / 40, self.interval / 4);
        self.next_sample = now + pause_after(cost, PAUSE_PER_COST).max(least).min(self.interval);
        is_running
    }
}
