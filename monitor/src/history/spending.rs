//! What a process spent one interval on: which runtimes its threads were in, and how long they waited for files.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::active::Active;
use crate::report::Span;
use crate::sample::{Bytes, Hits, Linked, ProcessSample, Role, Runtime, Sleep, State, ThreadSample};

/// A hit in a call such as `poll` explains up to so much time in the kernel. 30 ms were measured.
const KERNEL_MS_PER_POLL: f64 = 160.0;
/// Fewer hits say too little, unless they are all that so much CPU time has left.
const LEAST_HITS: u32 = 4;
const TELLING_MS: u64 = 200;
/// A thread that runs for less in an interval, or for less than one part in so many, may only have looked for work.
const LEAST_WORK_MS: u64 = 10;
const LEAST_WORK_PART: u64 = 50;
/// A process that moves less data may only be writing a log.
const LEAST_BYTES_PER_MS: u64 = 16;
/// An OpenMP thread counts in full if it works for one part in this many. Its work comes in bursts, in which the
/// others wait for it.
const BURST: f64 = 10.0;
/// A thread that is found running has spent its time off the CPU as it was last found to, if that was within this time.
const STATE_LASTS_MS: u64 = 5000;
/// A thread of unknown state was blocked if its process kept a disk so busy. A fast disk answers while the watcher is
/// looking, so a thread that shares the watcher's CPU is always found ready to run.
const BUSY_DISK_BYTES_PER_MS: u64 = 1024;

/// The parts of some CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    runtimes: [f64; 3],
    /// In the program's own code.
    program: f64,
    /// The part of OpenMP threads which did nothing but spin.
    spinning: f64,
}

impl Mix {
    const OWN: Self = Self { runtimes: [0.0; 3], program: 1.0, spinning: 0.0 };

    /// Adds each runtime's part of `running_ms` to `sums_ms`.
    pub fn add_to(&self, sums_ms: &mut [f64; 3], running_ms: u64) {
        for (sum_ms, part) in sums_ms.iter_mut().zip(self.runtimes) {
            *sum_ms += part * running_ms as f64;
        }
    }

    pub fn spinning_ms(&self, running_ms: u64) -> u64 {
        (running_ms as f64 * self.spinning) as u64
    }

    fn mean(parts: &[(Self, u64)]) -> Self {
        let total_ms = parts.iter().map(|(_, ms)| ms).sum::<u64>().max(1) as f64;
        let mean =
            |of: &dyn Fn(&Self) -> f64| parts.iter().map(|(mix, ms)| of(mix) * *ms as f64).sum::<f64>() / total_ms;
        Self {
            runtimes: [0, 1, 2].map(|at| mean(&|mix| mix.runtimes[at])),
            program: mean(&|mix| mix.program),
            spinning: mean(&|mix| mix.spinning),
        }
    }
}

#[derive(Default)]
pub struct Spending {
    /// The mix of the last interval in which the process ran, unless that is unknown.
    pub mix: Option<Mix>,
    /// The CPU time for which the mix has been unknown.
    unsampled_ms: u64,
    threads: BTreeMap<u32, Thread>,
    /// The process's counts at the last sample, and those of its ended children, which join them.
    bytes: Bytes,
    due_bytes: Bytes,
    /// How its main thread was last found asleep, and that thread's count of timeslices.
    sleep: Option<Sleep>,
    timeslices: u64,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    /// The mix of the thread's last turn, and the hits since, which are too few for the next.
    mix: Option<Mix>,
    hits: Hits,
    /// How much time in the kernel each runtime's latest polls can still explain.
    allowance_ms: [f64; 3],
    /// How it was last found off the CPU, and when.
    off_cpu: Option<(State, u64)>,
}

impl Thread {
    fn after(mut self, now: &ThreadSample, at_ms: u64) -> Self {
        self.off_cpu = match now.state {
            State::Running => self.off_cpu.filter(|(_, then_ms)| at_ms - then_ms < STATE_LASTS_MS),
            state => Some((state, at_ms)),
        };
        let Some(hits) = now.hits else { return self };
        self.hits = self.hits.and(hits);
        if self.hits.count() >= LEAST_HITS || self.hits.running_ms >= TELLING_MS {
            self.mix = Some(self.take_mix());
        }
        self
    }

    /// The hits divide the thread's time outside the kernel. The time in the kernel is a runtime's as far as that is
    /// seen to poll.
    fn take_mix(&mut self) -> Mix {
        let hits = std::mem::take(&mut self.hits);
        let running_ms = hits.running_ms.max(1) as f64;
        let kernel_ms = running_ms.min(hits.kernel_ms as f64);
        let per_hit = (1.0 - kernel_ms / running_ms) / f64::from(hits.count().max(1));

        let allowed_ms = [0, 1, 2].map(|at| self.allowance_ms[at] + f64::from(hits.polling[at]) * KERNEL_MS_PER_POLL);
        let used = (kernel_ms / allowed_ms.iter().sum::<f64>().max(1.0)).min(1.0);
        self.allowance_ms = allowed_ms.map(|time_ms| (time_ms * (1.0 - used)).min(2.0 * KERNEL_MS_PER_POLL));
        let runtimes = [0, 1, 2]
            .map(|at| f64::from(hits.runtimes[at] + hits.polling[at]) * per_hit + allowed_ms[at] * used / running_ms);

        let outside = f64::from(hits.program + hits.language) * per_hit;
        let spinning = (runtimes[Runtime::Openmp as usize] - outside * (BURST - 1.0)).max(0.0);
        Mix { runtimes, program: f64::from(hits.program) * per_hit, spinning }
    }
}

/// What some threads did in an interval.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub files_ms: u64,
    pub bytes: Bytes,
    pub running_ms: u64,
    /// Each is the largest part of the interval that any one thread spent so. Waiting for a CPU counts too.
    pub wanting: f64,
    pub in_mpi: f64,
    pub in_gpu: f64,
    /// Neither in MPI nor in OpenMP, and for the second not in a GPU's runtime either.
    pub working: f64,
    pub own_work: f64,
    /// Whether any thread ran code of the program's own, or waited for a file, or whether much data was moved.
    pub has_computed: bool,
    pub has_threads: bool,
    pub calls_mpi: bool,
    pub hides_mpi: bool,
    pub lacks_pmi: bool,
    pub main: MainThread,
}

/// The main thread of the process that has run the longest.
#[derive(Clone, Copy, Default)]
pub struct MainThread {
    process_ms: u64,
    /// How it was last found asleep.
    pub sleep: Option<Sleep>,
    pub wakeups: u64,
}

impl Interval {
    pub fn and(self, other: Self) -> Self {
        let is_others_main = other.has_threads && (other.main.process_ms >= self.main.process_ms || !self.has_threads);
        Self {
            files_ms: self.files_ms + other.files_ms,
            bytes: self.bytes.and(other.bytes),
            running_ms: self.running_ms + other.running_ms,
            wanting: self.wanting.max(other.wanting),
            in_mpi: self.in_mpi.max(other.in_mpi),
            in_gpu: self.in_gpu.max(other.in_gpu),
            working: self.working.max(other.working),
            own_work: self.own_work.max(other.own_work),
            has_computed: self.has_computed || other.has_computed,
            has_threads: self.has_threads || other.has_threads,
            calls_mpi: self.calls_mpi || other.calls_mpi,
            hides_mpi: self.hides_mpi || other.hides_mpi,
            lacks_pmi: self.lacks_pmi || other.lacks_pmi,
            main: if is_others_main { other.main } else { self.main },
        }
    }
}

/// Whether so much CPU time in an interval is work.
pub fn is_work(running_ms: u64, span: Span) -> bool {
    running_ms >= LEAST_WORK_MS.max(span.length_ms() / LEAST_WORK_PART)
}

/// The C library serves a runtime too, so a hit there counts only in a thread that is hardly ever in one.
fn is_own_code(hits: Hits) -> bool {
    let in_runtimes = hits.count() - hits.program - hits.language;
    hits.program > 0 || hits.language >= LEAST_HITS * in_runtimes.max(1)
}

impl Spending {
    pub fn new(seen: &ProcessSample) -> Self {
        match seen.bytes {
            Some(bytes) if seen.role == Role::Attached => Self { bytes, ..Self::default() },
            _ => Self::default(),
        }
    }

    /// The kernel adds a child's bytes to those of the process that reaps it.
    pub fn inherit(&mut self, child: &Self) {
        self.due_bytes = self.due_bytes.and(child.bytes).and(child.due_bytes);
    }

    /// A process is sampled only once it has been seen. Returns the time before that, when its first mix is known.
    pub fn catch_up(&mut self, running_ms: u64) -> Option<(Mix, u64)> {
        let Some(mix) = self.mix else {
            self.unsampled_ms += running_ms;
            return None;
        };
        (self.unsampled_ms > 0).then(|| (mix, std::mem::take(&mut self.unsampled_ms)))
    }

    fn new_bytes(&mut self, now: Bytes) -> Bytes {
        let grown = now.beyond(self.bytes);
        let new = grown.beyond(self.due_bytes);
        self.bytes = self.bytes.and(grown);
        self.due_bytes = self.due_bytes.beyond(grown);
        new
    }

    /// `active` are the process's threads that wanted a CPU during `span`.
    pub fn follow(&mut self, seen: &ProcessSample, active: &[Active], span: Span) -> Interval {
        let bytes = seen.bytes.map(|now| self.new_bytes(now)).unwrap_or_default();
        let main = seen.threads.iter().find(|thread| thread.id == seen.pid && !matches!(seen.role, Role::Reaper(_)));
        let timeslices = main.map_or(self.timeslices, |main| main.timeslices);
        let wakeups = timeslices.saturating_sub(std::mem::replace(&mut self.timeslices, timeslices));
        self.sleep = seen.sleep.or(self.sleep);
        let mut whole = Interval {
            bytes,
            has_computed: bytes.read + bytes.written > LEAST_BYTES_PER_MS * span.length_ms().max(1000),
            has_threads: main.is_some(),
            calls_mpi: matches!(seen.linked, Linked::MpiWithPmi | Linked::MpiWithoutPmi | Linked::HiddenMpi),
            hides_mpi: seen.linked == Linked::HiddenMpi,
            lacks_pmi: seen.linked == Linked::MpiWithoutPmi,
            main: MainThread { process_ms: seen.running_ms, sleep: self.sleep, wakeups },
            ..Interval::default()
        };
        let lived_ms = span.length_since_ms(seen.started_ms);
        let disk_ms = (whole.bytes.on_disks / BUSY_DISK_BYTES_PER_MS) as f64;
        let (earlier, mut mixes) = (std::mem::take(&mut self.threads), Vec::new());
        let threads = if matches!(seen.role, Role::Reaper(_)) { &[] } else { &seen.threads[..] };
        for now in threads {
            let active = active.binary_search_by_key(&now.id, |thread| thread.id).ok().map(|index| &active[index]);
            let (running_ms, wanting) = active.map_or((0, 0.0), |thread| (thread.running_ms, thread.wanting));
            let thread = earlier.get(&now.id).copied().unwrap_or_default().after(now, span.end_ms);
            self.threads.insert(now.id, thread);

            // A new process stands for all of the interval, and so for those that came and went unseen.
            let has_busy_disk = disk_ms > lived_ms as f64 * (1.0 - wanting);
            let is_blocked = thread.off_cpu.map_or(has_busy_disk, |(state, _)| state == State::Blocked);
            let blocked = if is_blocked { 1.0 - wanting } else { 0.0 };
            let mix = if seen.linked == Linked::NoRuntime { Some(Mix::OWN) } else { thread.mix };
            mixes.push((mix, running_ms));
            let [mpi, openmp, gpu] = mix.unwrap_or_default().runtimes;
            let is_own = now.hits.map_or(mix.is_none_or(|mix| mix.program > 0.0), is_own_code);
            whole = whole.and(Interval {
                files_ms: (blocked * span.length_ms() as f64) as u64,
                running_ms,
                wanting,
                in_mpi: wanting * mpi,
                in_gpu: wanting * gpu,
                own_work: wanting * (1.0 - mpi - openmp - gpu) + blocked,
                working: wanting * (1.0 - mpi - openmp) + blocked,
                has_computed: is_own && is_work(running_ms, span) || now.state == State::Blocked,
                ..Interval::default()
            });
        }
        let running_ms: u64 = mixes.iter().map(|(_, ms)| ms).sum();
        let known = mixes.into_iter().filter_map(|(mix, ms)| Some((mix?, ms))).collect_vec();
        if seen.linked == Linked::NoRuntime {
            self.mix = Some(Mix::OWN);
        } else if running_ms > 0 {
            // Threads that have not had their turn yet are taken to be like those that have.
            self.mix = known.iter().any(|(_, ms)| *ms > 0).then(|| Mix::mean(&known));
        }
        whole
    }
}
