//! The plugin's log lines, counted in all, by user and by program. A step on several nodes counts once for each.

use std::collections::BTreeMap;

use cpu_config::step::LogLine;
use serde::Serialize;

type Counts = BTreeMap<String, usize>;

#[derive(Default, Serialize)]
pub struct Tally {
    pub count: usize,
    pub outcomes: Counts,
    /// The faults in Slurm's masks, and those of them that ours remove or would.
    pub findings: Counts,
    pub removed: Counts,
    /// The audited steps that switching on would change in any way.
    pub would_change: usize,
    /// What switching on would change in the audited steps: `cpus`, `memory`, `view`, or a variable.
    pub changes: Counts,
}

#[derive(Default, Serialize)]
pub struct Steps {
    #[serde(flatten)]
    pub all: Tally,
    pub by_user: BTreeMap<String, Tally>,
    pub by_program: BTreeMap<String, Tally>,
}

fn count<'a>(counts: &mut Counts, names: impl IntoIterator<Item = &'a String>) {
    for name in names {
        *counts.entry(name.clone()).or_default() += 1;
    }
}

impl Tally {
    fn add(&mut self, step: &LogLine) {
        self.count += 1;
        count(&mut self.outcomes, [&step.outcome]);
        count(&mut self.findings, &step.faults);
        count(&mut self.removed, &step.removes);
        if step.outcome == "audited" {
            self.would_change += usize::from(step.moves || !step.changes.is_empty());
            count(&mut self.changes, step.moves.then(|| "cpus".to_owned()).iter().chain(&step.changes));
        }
    }
}

impl Steps {
    pub fn add(&mut self, step: &LogLine) {
        self.all.add(step);
        self.by_user.entry(step.user.clone()).or_default().add(step);
        self.by_program.entry(step.program.clone()).or_default().add(step);
    }

    pub fn is_empty(&self) -> bool {
        self.all.count == 0
    }
}
