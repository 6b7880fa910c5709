//! What is known of a job on one node, and the reports that follow from it. Pure: it is given samples and answers.

use std::collections::BTreeMap;
use std::time::Duration;

use cpu_config::environ::Environ;
use cpu_config::launchers::slurm::surely_held;
use cpu_config::node::{Inventory, Nic, Node};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::cadence::ReportCadence;
use crate::evidence::AuditedRank;
use crate::findings::Machine;
use crate::findings::account::{self, Account};
use crate::history::History;
use crate::observation::Observation;
use crate::report::{Check, NodeReport, RankReport, SHORTEST_MS, WithheldReason};
use crate::sample::Sample;
use crate::slurm::{Answer, Script, SlurmContext};
use crate::{conclusion, slurm};

/// What is known before the first sample, besides the hardware.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    pub host: String,
    /// The job's variables, as far as they describe it.
    pub variables: BTreeMap<String, String>,
    /// When the watching began, in milliseconds since 1970.
    pub started_ms: u64,
    /// The longest pause between two samples.
    pub interval: Duration,
    /// The text of the batch script, where that is the command.
    pub script: Option<String>,
}

pub struct Watcher {
    context: Context,
    environ: Environ,
    node: Node,
    nics: Vec<Nic>,
    history: History,
    slurm: SlurmContext,
    reports: ReportCadence,
}

impl Watcher {
    pub fn new(Inventory { node, nics, .. }: Inventory, context: Context) -> Self {
        let environ: Environ = context.variables.iter().collect();
        let script = context.script.as_deref().map(Script::read).unwrap_or_default();
        Self {
            slurm: SlurmContext { script, ..slurm::context(&environ, context.started_ms) },
            history: History::new(node.isolated.clone()),
            reports: ReportCadence::default(),
            context,
            environ,
            node,
            nics,
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn position(&self) -> slurm::NodePosition {
        slurm::position(&self.environ)
    }

    /// Says that the processes belong to the job with these variables, and not to the watcher's own.
    pub fn belong_to(&mut self, environ: &Environ) {
        self.slurm = slurm::context(environ, self.context.started_ms);
    }

    /// Says that one of the commands is the job's batch script.
    pub fn cover_script(&mut self) {
        if let Some(job) = &mut self.slurm.job {
            job.is_batch = true;
        }
    }

    pub fn add(&mut self, sample: Sample) {
        self.history.add(sample);
    }

    /// Has `frames_of` say where some Python processes are, if a rank has newly stalled.
    pub fn take_frames(&mut self, frames_of: impl FnOnce(&[u32]) -> Vec<Option<String>>) {
        self.history.take_frames(frames_of);
    }

    /// Learns what `ask` can tell of Slurm. `ask` gets the arguments for scontrol, if it may run that.
    ///
    /// The controller serves the whole cluster. So only the watcher of a job's first rank asks, and only about a run that
    /// has failed or may be long enough for advice.
    pub fn ask_slurm(&mut self, ask: impl FnOnce(Option<[String; 4]>) -> Answer) {
        let (environ, endings) = (&self.environ, &self.history.endings);
        let is_long = self.history.at_ms >= SHORTEST_MS || slurm::has_other_nodes(environ);
        let is_telling = endings.script.is_some() || is_long || endings.status() != Some(0);
        let (true, Some(query)) = (is_telling, slurm::query(environ)) else { return };
        let is_first = |rank: &AuditedRank| rank.setup().position.is_none_or(|position| position.rank == 0);
        let has_first_rank = slurm::is_first_node(environ) && self.history.ranks(&self.node).iter().any(is_first);

        self.slurm.learn(&ask(has_first_rank.then_some(query)), environ);
    }

    fn node_name(&self) -> &str {
        self.slurm.job.as_ref().and_then(|job| job.node.as_deref()).unwrap_or(&self.context.host)
    }

    fn judged<T>(&self, judge: impl FnOnce(&Machine<'_>) -> T) -> T {
        let job_gpus = &surely_held(&self.node, &self.environ);
        judge(&Machine {
            host: &self.context.host,
            name: self.node_name(),
            node: &self.node,
            nics: &self.nics,
            job_gpus,
        })
    }

    /// What the processes have done so far.
    pub fn report(&self) -> NodeReport {
        self.judged(|machine| conclusion::report(machine, &self.history, &self.slurm))
    }

    /// The report of a job that is still running after `age`, if it is time for that or it is wanted `at_once`.
    pub fn interim_report(&mut self, age: Duration, at_once: bool) -> Option<NodeReport> {
        self.reports.hear(Duration::from_millis(self.history.stalls.length_ms), self.history.failures.count);
        if !at_once && age < self.reports.next {
            return None;
        }
        self.reports.after_report(age);
        let due_ms = self.context.started_ms + self.reports.latest(self.context.interval).as_millis() as u64;
        let mut report = NodeReport { due_ms: Some(due_ms), status: None, ..self.report() };
        report.used.doubts =
            report.used.doubts.into_iter().chain([WithheldReason::Unfinished]).sorted().dedup().collect();
        Some(report)
    }

    /// The watched processes, judged by what their masks and variables allow.
    pub fn check(&self) -> Check {
        self.judged(|machine| conclusion::check(machine, &self.history.ranks(machine.node), &self.history.gaps()))
    }

    /// Judges the accounts that a node's ranks have given of themselves. `own` is this process's.
    pub fn check_accounts(&self, accounts: Vec<Account>, own: &Observation) -> Result<Check, String> {
        let ranks = accounts.iter().map(|Account { report, gpus, .. }| {
            AuditedRank::from_report(&RankReport { gpus: gpus.clone(), ..report.clone() }, accounts.len(), own)
        });
        let ranks = ranks.collect::<Result<Vec<_>, _>>()?;
        let check = self.judged(|machine| conclusion::check(machine, &ranks, &[]));
        let findings = check
            .findings
            .into_iter()
            .chain(account::findings(&accounts, self.node_name()))
            .sorted_by_key(|found| found.kind);
        let (findings, ranks) = (findings.collect(), accounts.into_iter().map(|account| account.report).collect());
        Ok(Check { ranks, findings, ..check })
    }
}
