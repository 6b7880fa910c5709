//! The text on the plugin's log lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cpu_config::faults::Fault;
use cpu_config_monitor::summary::steps::{Steps, Tally};
use itertools::Itertools;

use crate::output::wrapped;
use crate::show::table::table;

const MOST_ROWS: usize = 10;
const KINDS: [Fault; 4] = [Fault::SharedCores, Fault::FarGpu, Fault::SpansNuma, Fault::IdleCores];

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

pub fn text(steps: &Steps) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let Tally { count, outcomes, findings, removed, would_change, changes } = &steps.all;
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
        [wrapped("", &total), faults, changes, worst("USER", &steps.by_user), worst("PROGRAM", &steps.by_program)];
    parts.iter().filter(|part| !part.is_empty()).join("\n")
}
