//! The line that the plugin writes to slurmd's log for a step, and that `launch summary` reads.

use serde::{Deserialize, Serialize};

use super::Step;
use crate::decide::Decision;
use crate::error::Error;
use crate::ids::CpuSet;
use crate::launchers::slurm;
use crate::programs::Command;

/// A line stays short however many ranks there are, and whatever a user has written.
const MOST_MASKS: usize = 16;
const MOST_CHANGES: usize = 32;
const LONGEST_TEXT: usize = 200;

/// Fields may be added; those that are here keep their meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogLine {
    pub schema: u32,
    pub job: u32,
    pub step: u32,
    pub node: String,
    pub user: String,
    /// The program's name, without its folder or its arguments.
    pub program: String,
    pub tasks: u32,
    /// `placed`, `skipped`, `failed` or `audited`.
    pub outcome: String,
    pub why: String,
    /// The first tasks' CPUs, from Slurm and from us.
    pub given: Vec<String>,
    pub planned: Vec<String>,
    /// Whether ours differ.
    pub moves: bool,
    /// What else differs in the first task: `memory`, `view`, `watch`, and variables by their names.
    pub changes: Vec<String>,
    /// The kinds of fault in Slurm's masks, and those that ours remove.
    pub faults: Vec<String>,
    pub removes: Vec<String>,
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

fn lists<'a>(masks: impl IntoIterator<Item = &'a CpuSet>) -> Vec<String> {
    masks.into_iter().take(MOST_MASKS).map(|mask| shortened(&mask.to_string())).collect()
}

impl LogLine {
    /// The JSON follows this.
    pub const MARKER: &str = "cpu-config: step ";
    /// The target of the `log` crate's record, which has the level `Debug`.
    pub const TARGET: &str = "slurmd";

    /// What is known of a step before it is decided.
    pub(super) fn of(step: &Step) -> Self {
        let name =
            |id: u32| nix::unistd::User::from_uid(id.into()).ok().flatten().map_or(id.to_string(), |user| user.name);
        let command = Command::new(&step.command);
        let program = command.0.first().and_then(|program| std::path::Path::new(program).file_name());
        Self {
            schema: 1,
            job: step.job_id,
            step: step.step_id,
            node: slurm::node_name().unwrap_or_default(),
            user: step.user_id.map(name).unwrap_or_default(),
            program: shortened(&program.unwrap_or_default().to_string_lossy()),
            tasks: step.tasks,
            ..Self::default()
        }
    }

    pub(super) fn with(self, outcome: &str, why: &str) -> Self {
        Self { outcome: outcome.into(), why: shortened(why), ..self }
    }

    /// The message about a variable or an argument quotes its value, so only its kind is given.
    pub(super) fn failed(self, error: &Error) -> Self {
        match error {
            Error::Variable { name, .. } if name.starts_with('-') => self.with("failed", "a Kokkos argument is wrong"),
            Error::Variable { name, .. } => self.with("failed", &format!("{name} is wrong")),
            _ => self.with("failed", &error.to_string()),
        }
    }

    pub(super) fn decided(self, decision: &Decision, changes: Vec<String>, is_audit: bool) -> Self {
        let ours = || decision.plan().shares.iter().map(|share| &share.cpus);
        let changes = changes.iter().take(MOST_CHANGES).map(|name| shortened(name)).collect();
        let line = Self { planned: lists(ours()), changes, ..self };
        let outcome = if is_audit { "audited" } else { "placed" };
        let Some(comparison) = decision.comparison() else {
            let why = if decision.job().asked { "the user asked" } else { "the site has switched placement on" };
            return line.with(outcome, why);
        };
        let moves = !ours().eq(comparison.given);
        let why = match (moves, comparison.faults.is_empty()) {
            (true, _) => "our masks are better, or the site's choice",
            (false, true) => "Slurm's masks have no fault",
            (false, false) => "the user chose Slurm's masks, or changing them would do more harm than good",
        };
        let outcome = if is_audit || moves || !line.changes.is_empty() { outcome } else { "skipped" };
        let removed = comparison.faults.iter().filter(|kind| !comparison.remaining.contains(kind));
        Self {
            given: lists(comparison.given),
            moves,
            removes: removed.map(ToString::to_string).collect(),
            faults: comparison.faults.iter().map(ToString::to_string).collect(),
            ..line.with(outcome, why)
        }
    }

    pub(super) fn write(&self) {
        log::debug!(target: Self::TARGET, "{}{}", Self::MARKER, serde_json::to_string(self).unwrap_or_default());
    }
}
