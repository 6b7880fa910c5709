//! `launch check`, as far as one NUMA node without GPUs can show it. The emulated node shows the rest.

use super::running::eventually;
use super::*;

fn faults(outcome: &Outcome) -> Vec<String> {
    let verdict: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    let findings = verdict["findings"].as_array().unwrap().iter().filter(|finding| finding["fault"] == true);
    findings.map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn placed_ranks_pass() {
    assert!(run("launch -n 2 -- launch check").ok().stdout.ends_with("No faults.\n"));
}

#[test]
fn unbound_ranks_of_another_launcher_fail_together() {
    let ranks =
        "for rank in 0 1; do MPI_LOCALRANKID=$rank MPI_LOCALNRANKS=2 launch check --format json & pids+=($!); done";
    let outcome = run(&format!("{ranks}; wait ${{pids[1]}}"));
    assert_eq!((outcome.status, faults(&outcome)[0].as_str()), (1, "shared_cores"));
}

#[test]
fn running_processes_can_be_judged() {
    let scratch = Scratch::new();
    let mut sleeper =
        scratch.command("OMP_NUM_THREADS=4 exec launch --cores 1 --smt off --quiet -- sleep 600").spawn().unwrap();
    eventually(|| std::fs::read_to_string(format!("/proc/{}/comm", sleeper.id())).unwrap() == "sleep\n");
    let outcome = scratch.run(&format!("launch check --pid {} --format json", sleeper.id()));
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
    assert_eq!((outcome.status, faults(&outcome)), (1, vec!["too_many_threads".into()]));
    assert_eq!(scratch.run(&format!("launch check --pid {}", sleeper.id())).status, 125);
}

#[test]
fn checks_of_the_same_ranks_can_run_at_once() {
    let outcome = run("launch -n 2 -- sh -c 'for round in 1 2 3 4; do launch check --format json & done; wait'").ok();
    assert_eq!((outcome.stdout.lines().count(), outcome.stderr.as_str()), (4, ""));
    for line in outcome.stdout.lines() {
        let ranks = serde_json::from_str::<serde_json::Value>(line).unwrap()["ranks"].clone();
        assert_eq!([&ranks[0]["local_rank"], &ranks[1]["local_rank"]], [0, 1]);
    }
}
