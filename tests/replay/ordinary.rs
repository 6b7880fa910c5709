//! The healthy jobs of tests/scripts/ordinary have no fault, and their CPU time is the kernel's.

use serde_json::Value;

use crate::recording::{Recording, faults};
use crate::running::assert_cpu_time;

/// Its report, and what it has left in the file `slots`.
#[track_caller]
fn healthy(job: &str) -> (Value, String) {
    let script = format!(
        "set -e; ordinary {job} prepare >log 2>&1; launch watch --output report -- ordinary {job} >log 2>&1
        touch slots; sort -u slots; echo times; cat times*"
    );
    let recording = Recording::of(&format!("ordinary-{job}"), "taskset -c 0,1", &script);
    let (reports, (slots, times)) = (recording.reports(), recording.output.split_once("times\n").unwrap());
    assert_eq!(faults(&reports), [], "{job}: {reports:?}");
    assert_cpu_time(&reports[0], times);
    (recording.report(), slots.to_owned())
}

fn column<'a>(report: &'a Value, field: &str) -> Vec<&'a Value> {
    report["ranks"].as_array().unwrap().iter().map(|rank| &rank[field]).collect()
}

#[test]
fn scripts_and_programs() {
    for job in
        ["make", "pipeline", "parallel", "tiny-commands", "daemon", "python-pool", "numpy", "mclapply", "gromacs"]
    {
        healthy(job);
    }
}

#[test]
fn xargs_leaves_no_core_idle() {
    let (report, _) = healthy("xargs");
    assert!(!report["findings"].to_string().contains("idle_cores"), "{report}");
}

#[test]
fn a_farms_ranks_are_its_slots() {
    let (report, slots) = healthy("farm");
    let placed = report["ranks"].as_array().unwrap().iter().filter(|rank| rank["placed"] == true);
    assert_eq!(placed.map(|rank| format!("{}\n", rank["local_rank"])).collect::<String>(), slots, "{report}");
}

#[test]
fn two_launches_in_turn_have_ranks_of_their_own() {
    assert_eq!(column(&healthy("mpirun-twice").0, "local_rank"), [0, 1, 0, 1]);
}

#[test]
fn a_data_loaders_workers_are_part_of_their_rank() {
    assert_eq!(column(&healthy("torchrun").0, "placed"), [true, true]);
}
