//! One rank over its span of time.

use std::collections::BTreeMap;
use std::rc::Rc;

use cpu_config::ids::CpuSet;
use cpu_config::node::{GpuIndex, Node};

use super::gpus::RanksGpus;
use super::masks::Masks;
use super::peak::Peak;
use super::process::Process;
use super::spending::{Interval, is_work};
use super::waiting::Waiting;
use crate::evidence::{AuditedRank, Crowd, Evidence};
use crate::observation::{Observation, Setup};
use crate::report::{Span, Spent, Usage};
use crate::sample::Bytes;
use crate::sample::Quota;

#[derive(Clone, Default)]
pub struct RankHistory {
    pub pid: u32,
    /// The number of a rank that has no position among others.
    pub number: usize,
    pub launch: usize,
    /// The rank in which this rank's launcher ran.
    pub around: Option<usize>,
    /// The observation of the first process, which gives the rank's position.
    pub first: Rc<Observation>,
    pub busiest: Busiest,
    /// All the CPUs that the rank can have been given.
    pub bound: CpuSet,
    pub masks: Masks,
    pub peak: Peak,
    pub gpus: RanksGpus,
    /// Its CPU time up to the last look at each process's open files.
    pub inspected_ms: u64,
    pub usage: Usage,
    pub evidence: Evidence,
    /// Each quota's counts when they were first read.
    pub quotas: BTreeMap<String, Quota>,
    /// The rank's CPU time in each runtime, and the CPU time that was not sampled.
    pub runtimes_ms: [f64; 3],
    pub unsampled_ms: u64,
    /// The time for which the rank's threads waited for files.
    pub files_ms: u64,
    pub bytes: Bytes,
    pub waiting: Waiting,
    /// Its CPU time up to the last interval.
    pub spent_ms: u64,
}

/// The process of a rank that has used the most CPU time.
#[derive(Clone, Default)]
pub struct Busiest {
    pub running_ms: u64,
    pub program: Option<Rc<str>>,
    pub observation: Rc<Observation>,
}

impl RankHistory {
    pub fn begin_with(&mut self, first: Rc<Observation>) {
        self.bound = first.setup.placement.as_ref().map_or(&self.evidence.bound, |placement| &placement.cpus).clone();
        self.busiest = Busiest { observation: first.clone(), ..Busiest::default() };
        self.first = first;
    }

    /// Adds an interval in which the rank had a process.
    pub fn extend_to(&mut self, span: Span) {
        if self.usage.watched_ms == 0 {
            self.evidence.span_ms.start_ms = span.start_ms;
        }
        self.evidence.span_ms.end_ms = span.end_ms;
        self.usage.watched_ms += span.length_ms();
        self.evidence.load.pass(span.length_ms());
    }

    pub fn spend(&mut self, interval: &Interval, span: Span) {
        self.files_ms += interval.files_ms;
        self.bytes = self.bytes.and(interval.bytes);
        let running_ms = self.usage.running_ms - std::mem::replace(&mut self.spent_ms, self.usage.running_ms);
        let has_other_work = self.gpus.is_busy || is_work(running_ms.saturating_sub(interval.running_ms), span);
        self.waiting.add(interval, has_other_work, span, self.usage.watched_ms);
    }

    /// Its busiest program, with its script if that is an interpreter.
    pub fn program(&self) -> Option<String> {
        let Busiest { program, observation: busiest, .. } = &self.busiest;
        program.as_deref().map(|program| busiest.setup.with_script(program))
    }

    /// Puts what the rank has spent into its usage.
    pub fn settle(&mut self, lacks_hits: bool) {
        let usage = &mut self.usage;
        let is_known = !lacks_hits && Spent::is_known(self.unsampled_ms, usage.running_ms);
        let runtimes_ms = self.runtimes_ms.map(|time_ms| is_known.then_some((time_ms as u64).min(usage.own_ms())));
        [usage.mpi_ms, usage.openmp_ms, usage.gpu_ms] = runtimes_ms;
        usage.files_ms = Some(self.files_ms);
        usage.read_bytes = Some(self.bytes.read);
        usage.written_bytes = Some(self.bytes.written);
    }

    /// Counts a process that has ended, or that is running at the end.
    pub fn close(&mut self, process: &Process) {
        self.masks.close(process);
        self.inspected_ms += process.inspected_ms;
    }

    /// Whether a launcher that was watched too, or that is unknown, chose its CPUs. Only its masks then show them.
    fn is_bound_by_launcher(&self) -> bool {
        !self.evidence.is_root && self.first.setup.placement.is_none()
    }

    /// The CPUs that the rank's threads could use, had they not been bound more narrowly. They have been seen in
    /// `masks`.
    pub fn room<'a>(&self, masks: impl Iterator<Item = &'a CpuSet>) -> CpuSet {
        if self.is_bound_by_launcher() { masks.collect() } else { self.bound.clone() }
    }

    /// `wanted_ms` is the time for which its threads ran or were ready.
    pub fn add_crowd(&mut self, crowd: &Crowd, wanted_ms: u64, oversubscribed_ms: u64, piled_ms: u64) {
        self.usage.oversubscribed_ms += oversubscribed_ms;
        self.usage.piled_ms += piled_ms;
        let Evidence { oversubscribed, piled, widest, .. } = &mut self.evidence;
        for (worst, lost_ms) in [(oversubscribed, oversubscribed_ms), (piled, piled_ms), (widest, wanted_ms)] {
            *worst = match worst.take() {
                earlier if lost_ms == 0 => earlier,
                Some(earlier) if earlier.program == crowd.program => {
                    let lost_ms = earlier.lost_ms + lost_ms;
                    Some(Crowd { lost_ms, ..if earlier.size() > crowd.size() { earlier } else { crowd.clone() } })
                }
                // Two programs wear each other's claim down, so the one that lost the most is left.
                Some(earlier) if earlier.lost_ms >= lost_ms => {
                    Some(Crowd { lost_ms: earlier.lost_ms - lost_ms, ..earlier })
                }
                _ => Some(Crowd { lost_ms, ..crowd.clone() }),
            };
        }
    }

    /// The CPUs that the rank's programs were given.
    pub fn given(&self) -> CpuSet {
        let masks = self.masks.given();
        let masks = if self.is_bound_by_launcher() { masks } else { masks.intersection(&self.bound) };
        if self.first.setup.placement.is_some() || masks.is_empty() { self.bound.clone() } else { masks }
    }

    /// A program may pin its threads apart before it is first seen, so the CPUs that they stayed on are its own too,
    /// unless it cannot have been given them or its `fellows` have.
    pub fn audited(&self, mut cpus: CpuSet, fellows: &CpuSet, node: &Node) -> AuditedRank {
        let possible = if self.is_bound_by_launcher() { self.bound.without(fellows) } else { self.bound.clone() };
        let possible: CpuSet = [&possible, &cpus].into_iter().collect();
        let (inside, escaped): (Vec<&Crowd>, Vec<&Crowd>) =
            self.masks.stays().partition(|stay| stay.cpus.is_subset(&possible));
        let has_mattered = |stay: &&Crowd| stay.lost_ms * 100 >= self.usage.running_ms / self.bound.len().max(1) as u64;
        cpus.add(&inside.into_iter().filter(has_mattered).map(|stay| &stay.cpus).collect());

        let outside = escaped.iter().map(|stay| &stay.cpus).collect::<CpuSet>().without(&cpus);
        let worst = escaped.iter().max_by_key(|stay| stay.lost_ms).map(|&stay| Crowd { cpus: outside, ..stay.clone() });
        let Busiest { program, observation: busiest, .. } = &self.busiest;
        let setup = Setup {
            position: self.first.setup.position,
            world: self.first.setup.world,
            launcher: self.first.setup.launcher,
            placement: self.first.setup.placement.clone(),
            options: self.first.setup.options.clone(),
            ..busiest.setup.clone()
        };
        let allocation =
            if self.is_bound_by_launcher() { &self.evidence.bound } else { &self.first.allocation }.clone();
        let has_file = |gpu: &GpuIndex| node.gpus.get(gpu.0).is_some_and(|gpu| gpu.device_file.is_some());
        let were_devices_seen = busiest.gpus.iter().all(has_file) && self.inspected_ms * 2 >= self.usage.own_ms();
        let holds = if setup.lists_gpus { &busiest.gpus[..] } else { &[] };
        AuditedRank {
            local_rank: setup
                .position
                .filter(|position| position.size > 1)
                .map_or(self.number, |position| position.rank),
            pid: self.pid,
            program: program.clone(),
            launch: self.launch,
            observation: Observation { cpus, allocation, placed: self.first.placed, setup, ..(**busiest).clone() },
            usage: Some(Usage {
                escaped_ms: escaped.iter().map(|stay| stay.lost_ms).sum(),
                peak_kibibytes: Some(self.peak.kibibytes()),
                gpus: self.gpus.usages(holds),
                ..self.usage.clone()
            }),
            evidence: Evidence {
                escaped: worst,
                gpus_in_use: self.gpus.in_use(),
                mps: self.gpus.mps,
                were_devices_seen,
                pace: self.waiting.settled(),
                ..self.evidence.clone()
            },
        }
    }
}
