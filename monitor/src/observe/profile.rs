//! Where threads are while they run. The kernel's software clock interrupts a thread and notes its address in a buffer.
//! The thread gets no signal, and nothing is loaded into it.

use std::collections::BTreeMap;
use std::io;

use cpu_config::host::Host;
use cpu_config::programs::{Kind, Known};
use cpu_config::sys::page_kib;
use itertools::Itertools;
use nix::errno::Errno;
use perf_event_open::config::{Cpu, Opts, Proc, SampleOn};
use perf_event_open::count::Counter;
use perf_event_open::event::sw::Software;
use perf_event_open::sample::Sampler;
use perf_event_open::sample::record::Record;

use super::code::{Code, CodeReader, runtime_of};
use crate::sample::{Hits, Linked, ProcessSample, Role, Runtime};

/// More threads than this take turns.
const MOST_THREADS: usize = 64;
/// A buffer is a page for the kernel's counts, and one for the hits.
const BUFFER_PAGES: u64 = 2;
/// A thread is interrupted after so much CPU time. Any one period would keep step with some programs, so the next takes
/// over after a while.
const PERIODS_US: [u64; 5] = [10_300, 8_900, 11_900, 9_500, 12_700];
const PERIOD_LASTS_MS: u64 = 250;
const POLLING_HITS: u32 = 200;
/// A process that has neither run nor lived for so long is not worth a look at its libraries.
const LEAST_MS: u64 = 30;
const LEAST_LIFE_MS: i64 = 1000;

pub struct Profiler {
    reader: CodeReader,
    pub is_refused: bool,
    /// How many buffers there may be.
    room: usize,
    processes: BTreeMap<u32, Process>,
}

struct Process {
    started_ms: i64,
    /// The size of the process's libraries when its code was read.
    library_kib: u64,
    code: Option<Code>,
    linked: Linked,
    threads: BTreeMap<u32, Thread>,
}

#[derive(Default)]
struct Thread {
    buffer: Option<Buffer>,
    running_ms: u64,
    kernel_ms: u64,
    /// The thread's CPU time in the last interval, and that which was not sampled since its last turn.
    recent_ms: u64,
    missed_ms: u64,
    /// The runtime in which the thread was last seen.
    runtime: Option<Runtime>,
    /// Whether the thread's last hit was in that runtime.
    is_in_runtime: bool,
    has_been_in_mpi: bool,
    /// For how many more hits the thread is taken to poll, since it was found in a call that does.
    polls_for: u32,
}

struct Buffer {
    sampler: Sampler,
    /// The period's place in [`PERIODS_US`], and the CPU time since that was set.
    period: usize,
    running_ms: u64,
}

impl Buffer {
    fn open(thread: u32) -> io::Result<Self> {
        let period = thread as usize % PERIODS_US.len();
        let mut options =
            Opts { enable: true, sample_on: SampleOn::Count(PERIODS_US[period] * 1000), ..Opts::default() };
        (options.exclude.kernel, options.exclude.hv, options.sample_format.code_addr) = (true, true, true);
        let sampler = Counter::new(Software::TaskClock, (Proc(thread), Cpu::ALL), options)?.sampler(0)?;
        Ok(Self { sampler, period, running_ms: 0 })
    }

    /// The addresses since the buffer was last emptied, which is `running_ms` of CPU time ago.
    fn empty(&mut self, running_ms: u64) -> Vec<u64> {
        self.running_ms += running_ms;
        let next = (self.period + 1) % PERIODS_US.len();
        if self.running_ms >= PERIOD_LASTS_MS && self.sampler.sample_on(PERIODS_US[next] * 1000).is_ok() {
            (self.period, self.running_ms) = (next, 0);
        }
        let address = |(_, record)| if let Record::Sample(sample) = record { Some(sample.code_addr?.0) } else { None };
        self.sampler.iter().into_iter().flatten().filter_map(address).collect()
    }
}

/// Whether the kernel lets this user sample threads. It checks that before it looks for the thread.
pub fn is_allowed() -> bool {
    Buffer::open(i32::MAX as u32).is_err_and(|error| error.raw_os_error() == Some(Errno::ESRCH as i32))
}

/// How many buffers there may be, if a process has a limit of locked memory. Its own `perf` would take all of the user's
/// `perf_event_mlock_kb`, and so as much of that limit as we hold.
fn room_beside(host: &Host, pid: u32) -> Option<usize> {
    let limits = host.files.text(&format!("proc/{pid}/limits"))?;
    let bytes: u64 = limits.split_once("Max locked memory")?.1.split_whitespace().next()?.parse().ok()?;
    Some((bytes / 2 / 1024 / (BUFFER_PAGES * page_kib())) as usize)
}

impl Profiler {
    pub fn new(table: Vec<Known>) -> Self {
        Self {
            reader: CodeReader::new(table),
            is_refused: !is_allowed(),
            room: MOST_THREADS,
            processes: BTreeMap::new(),
        }
    }

    /// Adds what each process links and the hits since the last sample, and chooses the threads for the next.
    pub fn add_to(&mut self, host: &Host, processes: &mut [ProcessSample], at_ms: u64) {
        let mut earlier = std::mem::take(&mut self.processes);
        for seen in processes.iter_mut().filter(|seen| !matches!(seen.role, Role::Reaper(_))) {
            let known = earlier.remove(&seen.pid);
            let known = known.filter(|known| known.started_ms == seen.started_ms && seen.observation.is_none());
            let is_worth_it = seen.running_ms >= LEAST_MS || at_ms as i64 - seen.started_ms >= LEAST_LIFE_MS;
            let Some(mut process) = (if is_worth_it { self.with_code(host, seen, known) } else { known }) else {
                continue;
            };
            seen.linked = process.linked;
            process.take_hits(seen);
            self.processes.insert(seen.pid, process);
        }
        drop(earlier);
        if !self.is_refused {
            self.take_turns();
        }
    }

    fn with_code(&mut self, host: &Host, seen: &ProcessSample, known: Option<Process>) -> Option<Process> {
        let Some(pages) = seen.pages else { return known };
        if known.as_ref().is_some_and(|known| known.library_kib == pages.library_kib) {
            return known;
        }
        let (code, linked) = self.reader.read(host, seen.pid).unzip();
        if code.is_none() && known.is_some() {
            return known;
        }
        if code.as_ref().is_some_and(Option::is_some) {
            self.room = self.room.min(room_beside(host, seen.pid).unwrap_or(usize::MAX));
        }
        Some(Process {
            started_ms: seen.started_ms,
            library_kib: pages.library_kib,
            code: code.flatten(),
            linked: linked.unwrap_or(Linked::Unknown),
            threads: known.map(|known| known.threads).unwrap_or_default(),
        })
    }

    /// The busiest threads get the buffers, and among those the ones that have gone without for longest.
    fn take_turns(&mut self) {
        let threads = self.processes.values_mut().flat_map(|process| &mut process.threads);
        let mut threads = threads.filter(|(_, thread)| thread.missed_ms > 0 || thread.buffer.is_some()).collect_vec();
        threads.sort_by_key(|(_, thread)| std::cmp::Reverse(thread.missed_ms + thread.recent_ms));
        // Buffers are given up before others are opened.
        for (place, (id, thread)) in threads.into_iter().enumerate().rev() {
            if place >= self.room {
                thread.buffer = None;
            } else if thread.buffer.is_none() {
                (thread.buffer, thread.missed_ms) = (Buffer::open(*id).ok(), 0);
            }
        }
    }
}

impl Process {
    fn take_hits(&mut self, seen: &mut ProcessSample) {
        let mut earlier = std::mem::take(&mut self.threads);
        let Some(code) = &self.code else { return };
        for sample in &mut seen.threads {
            let mut thread = earlier.remove(&sample.id).unwrap_or_default();
            thread.recent_ms = sample.running_ms.saturating_sub(thread.running_ms);
            sample.hits = thread.hits(code, sample.kernel_ms.saturating_sub(thread.kernel_ms));
            (thread.running_ms, thread.kernel_ms) = (sample.running_ms, sample.kernel_ms);
            thread.missed_ms += if sample.hits.is_none() { thread.recent_ms } else { 0 };
            self.threads.insert(sample.id, thread);
        }
    }
}

impl Thread {
    fn hits(&mut self, code: &Code, kernel_ms: u64) -> Option<Hits> {
        let addresses = self.buffer.as_mut()?.empty(self.recent_ms);
        let mut hits = Hits { running_ms: self.recent_ms, kernel_ms, ..Hits::default() };
        for (kind, is_return) in addresses.into_iter().map(|address| code.at(address)) {
            self.polls_for = if kind == Kind::Polling { POLLING_HITS } else { self.polls_for.saturating_sub(1) };
            let kind = if is_return && self.polls_for > 0 { Kind::Polling } else { kind };
            self.has_been_in_mpi |= kind == Kind::Mpi;
            let polling = if self.has_been_in_mpi { Some(Runtime::Mpi) } else { code.polls_transports };
            self.runtime = if kind == Kind::Transport { polling } else { runtime_of(kind).or(self.runtime) };
            match (kind, self.runtime) {
                (Kind::Unknown, _) => hits.program += 1,
                // A runtime copies with the C library too, and the last hit is the best guess at the caller.
                (Kind::Plain, Some(runtime)) if self.is_in_runtime => hits.runtimes[runtime as usize] += 1,
                (Kind::Plain, _) | (_, None) => hits.language += 1,
                (Kind::Polling, Some(runtime)) => hits.polling[runtime as usize] += 1,
                (_, Some(runtime)) => hits.runtimes[runtime as usize] += 1,
            }
            self.is_in_runtime = ![Kind::Unknown, Kind::Plain].contains(&kind);
        }
        Some(hits)
    }
}
