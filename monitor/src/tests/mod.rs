//! Samples that are written down, and the reports that they give.

mod advice;
mod allowed;
mod causes;
mod memory;
mod request;
mod service;
mod spent;
mod times;
mod verdict;
mod waiting;

use cpu_config::faults::Fault;
use cpu_config::node::{GpuIndex, Node};
use cpu_config::site::Site;
use cpu_config::testing::{self, cpus};
use cpu_config::watched::Ending;
use itertools::Itertools;

use crate::conclusion;
use crate::evidence::AuditedRank;
use crate::findings::Machine;
use crate::history::History;
use crate::observation::{LauncherTraits, Observation, Position, Recorded, Setup};
use crate::report::{
    Change, Finding, JobName, Needs, NodeAllocation, NodeReport, RankReport, Used, WithheldReason, has_fault,
};
use crate::sample::{
    CgroupMemory, GpuReading, GpuSample, Pages, ProcessSample, Quota, Reaper, Resources, Role, Sample, State,
    ThreadSample,
};
use crate::slurm::{Script, SlurmContext};
use crate::verdict::JobVerdict;
use crate::verdict::next::{NextRequest, Occasion};

/// The watcher is process 1, and its command process 2.
const WATCHER: u32 = 1;
const COMMAND: u32 = 2;
const INTERVAL_MS: u64 = 500;

/// A job that a test plays out, one interval after another.
struct Run {
    node: Node,
    history: History,
    slurm: SlurmContext,
    now: Sample,
    /// For each process, the percentage of the time that each of its threads runs and waits.
    paces: Vec<(u32, [u64; 2])>,
}

fn given(mask: &str) -> Observation {
    Observation { cpus: cpus(mask), allocation: cpus(mask), memory: "default".into(), ..Observation::default() }
}

impl Observation {
    fn rank(mut self, rank: usize, size: usize) -> Self {
        self.setup.position = Some(Position { rank, size });
        self.setup.launcher = LauncherTraits { name: Some("mpirun"), advice: "use launch", ..self.setup.launcher };
        self
    }

    fn srun(mut self) -> Self {
        self.setup.step_flags = Some(Vec::new());
        self
    }

    fn placed(mut self, options: &str) -> Self {
        let (cpus, site_options) = (self.cpus.clone(), Default::default());
        self.setup.placement = Some(Recorded { cpus, site_options, ..Recorded::default() });
        self.setup.position.get_or_insert(Position { rank: 0, size: 1 });
        (self.setup.options, self.setup.launcher.name) = (Site::default().option_string(options).ok(), None);
        Self { placed: true, ..self }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.setup.variables.insert(name.into(), value.into());
        self.setup.pins_threads = Setup::is_pinning(|name| self.setup.variables.get(name).cloned());
        self
    }
}

impl Run {
    /// A script on a node of two sockets with 32 cores and a GPU each.
    fn of(start: Observation) -> Self {
        let node = testing::Machine::new(2, 1, 1, 32).nvidia(&[0, 1]).node();
        let mut run = Self {
            node,
            history: History::default(),
            slurm: SlurmContext::default(),
            now: Sample::default(),
            paces: Vec::new(),
        };
        run.start(WATCHER, 0, "launch", &start, 1).process(WATCHER).role =
            Role::Reaper(Reaper { command: COMMAND, ..Reaper::default() });
        run.start(COMMAND, WATCHER, "script", &start, 1).pass(0);
        run
    }

    fn start(&mut self, pid: u32, parent: u32, name: &str, observation: &Observation, threads: u32) -> &mut Self {
        let mask = &observation.cpus;
        let thread = |number: u32| ThreadSample {
            id: pid + number * 1000,
            running_ms: 0,
            kernel_ms: 0,
            waiting_ms: 0,
            timeslices: 0,
            mask: mask.clone(),
            state: State::Running,
            hits: None,
            last_cpu: mask.iter().nth((number + pid) as usize % mask.len()).unwrap(),
        };
        self.now.processes.push(ProcessSample {
            pid,
            parent,
            started_ms: self.now.at_ms as i64,
            name: name.into(),
            threads: (0..threads).map(thread).collect(),
            observation: Some(observation.clone()),
            ..ProcessSample::default()
        });
        self
    }

    fn process(&mut self, pid: u32) -> &mut ProcessSample {
        self.now.processes.iter_mut().find(|process| process.pid == pid).unwrap()
    }

    fn pace(&mut self, pid: u32, running: u64, waiting: u64) -> &mut Self {
        self.paces.retain(|(other, _)| *other != pid);
        self.paces.push((pid, [running, waiting]));
        self
    }

    /// Binds the threads of a process from the one with this number on.
    fn bind(&mut self, pid: u32, from: usize, mask: &str) -> &mut Self {
        for thread in &mut self.process(pid).threads[from..] {
            (thread.mask, thread.last_cpu) = (cpus(mask), cpus(mask).first().unwrap());
        }
        self
    }

    /// Lets time go by, and takes a sample.
    fn pass(&mut self, length_ms: u64) -> &mut Self {
        self.now.at_ms += length_ms;
        for (pid, [running, waiting]) in self.paces.clone() {
            let process = self.process(pid);
            for thread in &mut process.threads {
                thread.running_ms += length_ms * running / 100;
                thread.waiting_ms += length_ms * waiting / 100;
                process.running_ms += length_ms * running / 100;
            }
        }
        self.history.add(self.now.clone());
        for process in &mut self.now.processes {
            process.observation = None;
        }
        self
    }

    fn seconds(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds * 1000 / INTERVAL_MS {
            self.pass(INTERVAL_MS);
        }
        self
    }

    /// The process runs for `tail_ms` more and is reaped, as the kernel would account for it.
    fn end(&mut self, pid: u32, tail_ms: u64) -> &mut Self {
        let ProcessSample { parent, running_ms, reaped_ms, .. } = *self.process(pid);
        self.process(parent).reaped_ms += running_ms + reaped_ms + tail_ms;
        self.now.processes.retain(|process| process.pid != pid);
        self.paces.retain(|(other, _)| *other != pid);
        for orphan in self.now.processes.iter_mut().filter(|orphan| orphan.parent == pid) {
            orphan.parent = WATCHER;
        }
        self
    }

    /// The command ends with `status`, and its largest process had so many MiB.
    fn finish(&mut self, status: i32, largest_mib: u64) -> NodeReport {
        let watcher = self.end(COMMAND, 0).process(WATCHER);
        let ending =
            Ending { status, reaped_ms: watcher.reaped_ms, largest_kib: largest_mib << 10, ..Ending::default() };
        if let Role::Reaper(Reaper { ending: none, .. }) = &mut watcher.role {
            *none = Some(ending);
        }
        self.pass(1).report()
    }

    fn report(&self) -> NodeReport {
        conclusion::report(
            &Machine { host: "n1", name: "n1", node: &self.node, nics: &[], job_gpus: &[] },
            &self.history,
            &self.slurm,
        )
    }

    /// Each rank's number, CPUs and CPU time.
    fn ranks(&self) -> Vec<String> {
        let row = |rank: &RankReport| {
            format!("{} {} {}", rank.local_rank, rank.cpus, rank.usage.as_ref().unwrap().running_ms)
        };
        self.report().ranks.iter().map(row).collect()
    }

    fn findings(&self) -> Vec<String> {
        kinds(&self.report().findings)
    }

    fn finding(&self, kind: Fault) -> Finding {
        let report = self.report();
        report.findings.iter().find(|finding| finding.kind == kind).unwrap_or_else(|| panic!("{report:#?}")).clone()
    }
}

impl NodeReport {
    fn request(&self) -> NextRequest {
        JobVerdict::of(self, &[]).request
    }
}

/// A fault ends in "!".
fn kinds(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(|finding| format!("{}{}", finding.kind, if finding.fault { "!" } else { "" })).collect()
}
