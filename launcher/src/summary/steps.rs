//! The plugin's log lines, counted in all, by user and by program. A step on several nodes counts once for each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cpu_config::faults::Fault;
use cpu_config::step::LogLine;
use itertools::Itertools;
use serde::Serialize;

use crate::output::wrapped;
use crate::show::table::table;

const MOST_ROWS: usize = 10;
const KINDS: [Fault; 4] = [Fault::SharedCores, Fault::FarGpu, Fault::SpansNuma, Fault::IdleCores];

type Counts = BTreeMap<String, usize>;

#[derive(Default, Serialize)]
struct Tally {
    count: usize,
    outcomes: Counts,
    /// The faults in Slurm's masks, and those of them that ours remove or would.
    findings: Counts,
    removed: Counts,
    /// The audited steps that switching on would change in any way.
    would_change: usize,
    /// What it would change in them: `cpus`, `memory`, `view`, or a variable.
    changes: Counts,
}

#[derive(Default, Serialize)]
pub struct Steps {
    #[serde(flatten)]
    all: Tally,
    by_user: BTreeMap<String, Tally>,
    by_program: BTreeMap<String, Tally>,
}

fn count<'a>(counts: &mut Counts, names: impl IntoIterator<Item = &'a String>) {
    names.into_iter().for_each(|name| *counts.entry(name.clone()).or_default() += 1);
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

fn worst(name: &str, tallies: &BTreeMap<String, Tally>) -> String {
    let row = |(name, tally): (&String, &Tally)| {
        let [shared, far, spanning, idle] =
            KINDS.map(|kind| tally.findings.get(&kind.to_string()).unwrap_or(&0).to_string());
        [name.clone(), tally.count.to_string(), shared, far, spanning, idle, tally.would_change.to_string()]
    };
    let rows =
        tallies.iter().sorted_by_key(|(_, tally)| Reverse((tally.findings.values().sum::<usize>(), tally.count)));
    table([name, "STEPS", "SHARED", "FAR GPU", "SPANS", "IDLE", "WOULD CHANGE"], rows.take(MOST_ROWS).map(row))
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

    pub fn text(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let Tally { count, outcomes, findings, removed, would_change, changes } = &self.all;
        let outcomes = outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).join(", ");
        let total = format!(
            "{count} steps, counted on each of their nodes: {outcomes}. Switching on would change {would_change} of those audited."
        );
        let row = |(kind, count): (&String, &usize)| {
            [kind.clone(), count.to_string(), removed.get(kind).unwrap_or(&0).to_string()]
        };
        let faults = table(["FAULT", "UNDER SLURM ALONE", "REMOVED BY OUR MASKS"], findings.iter().map(row));
        let commonest = changes.iter().sorted_by_key(|(_, count)| Reverse(**count)).take(MOST_ROWS);
        let rows = commonest.map(|(what, count)| [what.clone(), count.to_string()]);
        let changes = table(["WOULD CHANGE", "STEPS"], rows);
        let parts =
            [wrapped("", &total), faults, changes, worst("USER", &self.by_user), worst("PROGRAM", &self.by_program)];
        parts.iter().filter(|part| !part.is_empty()).join("\n")
    }
}
