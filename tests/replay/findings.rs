//! `launch watch` finds what a real program suffers from, and no longer does once its change is applied.

use cpu_config::ids::CpuSet;
use serde_json::Value;

use crate::recording::{CLUSTER, Recording, faults, finding};

/// The programs are short, and a debug build would otherwise sample them too seldom.
const WATCH: &str = "launch watch --format json --interval 0.5 --";
const PLACED: &str = "launch --cpu-config $OPTIONS --";

/// tests/programs/mended ran `line` under `around`, applied the change of the finding, and ran it again.
#[track_caller]
fn mends(name: &str, around: &str, line: &str, kind: &str, advice: &str) {
    let recording = Recording::of(name, around, &format!("mended {kind} '{}'", line.replace("WATCH", WATCH)));
    let reports = recording.reports();
    let (before, after) = reports.split_at(reports.len() / 2);
    assert!(faults(before).iter().any(|&(found, fix)| found == kind && fix.contains(advice)), "{before:?}");

    let live = recording.output.lines().take(before.len()).map(|line| serde_json::from_str(line).unwrap());
    let change = |reports: &[Value]| finding(reports, kind).unwrap()["change"].clone();
    assert_eq!(change(before), change(&live.collect::<Vec<_>>()), "the second run tried another change");

    assert_eq!(faults(after), [], "{after:?}");
    let ranks: Vec<&Value> = after.iter().flat_map(|report| report["ranks"].as_array().unwrap()).collect();
    let masks: Vec<CpuSet> = ranks.iter().map(|rank| rank["cpus"].as_str().unwrap().parse().unwrap()).collect();
    let busy: Vec<u64> = ranks.iter().map(|rank| rank["usage"]["busy_threads"].as_u64().unwrap()).collect();
    assert!(
        !busy.contains(&0) && busy.iter().sum::<u64>() <= masks.iter().collect::<CpuSet>().len() as u64,
        "{after:?}"
    );
}

#[test]
fn too_many_threads() {
    let (line, kind) = (format!("{PLACED} WATCH work 1.5"), "oversubscribed");
    mends("threads-by-variable", "OMP_NUM_THREADS=6 taskset -c 0,1", &line, kind, "follows OMP_NUM_THREADS=6");
    mends("threads-by-option", "OPTIONS=auto,threads=6 taskset -c 0,1", &line, kind, "threads=6");
}

#[test]
fn a_launchers_binding() {
    let line = "WATCH mpirun.openmpi -n 1 work 3";
    mends("launchers-binding", "OMP_NUM_THREADS=2", line, "oversubscribed", "--bind-to none");
}

#[test]
fn piled_and_escaped_threads() {
    mends("piled", "OMP_PROC_BIND=master", "WATCH work 3", "piled_threads", "unset OMP_PROC_BIND=master");
    let line = "taskset -c 0 WATCH env LD_PRELOAD=libomp.so.5 work 3";
    mends("escaped", "KMP_AFFINITY=norespect,explicit,proclist=[1]", line, "escaped_threads", "unset KMP_AFFINITY");
}

#[test]
fn shared_cores() {
    let step = "srun -N1 -n2 --cpu-config=$OPTIONS $([ $OPTIONS = off ] && echo --cpu-bind=none) WATCH work 2";
    mends("shared-in-step", CLUSTER, step, "shared_cores", "--cpu-config=auto");
    mends("shared-under-mpirun", "", "WATCH mpirun.mpich -n 2 work 2", "shared_cores", "or set OMP_NUM_THREADS=");
}

#[test]
fn a_pool_that_counts_the_node() {
    // Python's own start must not count among the busy threads.
    let workers = r#"[os.spawnlp(os.P_NOWAIT, \"work\", \"work\", \"4\") for _ in range(os.cpu_count())]"#;
    let line = format!("{PLACED} WATCH python -c \"import os, time; time.sleep(2); [os.wait() for _ in {workers}]\"");
    mends("pool", "shared-node 16", &line, "oversubscribed", "--cpu-config=pool");
}

#[test]
fn a_programs_own_binding_is_named_and_a_gap_gives_no_advice() {
    let script = ["work 3 pile", "sleep 1", "srun -n1 work 1"].map(|command| format!("{WATCH} {command}")).join("\n");
    let reports = Recording::of("own-binding", CLUSTER, &script).reports();
    let [piled, idle, unseen] = [0, 1, 2].map(|run| &reports[run..=run]);
    assert!(matches!(faults(piled)[..], [("piled_threads", fix)] if fix.contains("work's own binding")), "{piled:?}");
    assert!(faults(idle).is_empty() && finding(idle, "idle_cores").is_some(), "{idle:?}");
    let problem = finding(unseen, "unseen").unwrap()["problem"].as_str().unwrap();
    assert!(problem.contains("the tasks that srun started were not seen"), "{unseen:?}");
    assert!(finding(unseen, "idle_cores").is_none(), "{unseen:?}");
}

#[test]
fn a_mask_that_changes_after_the_start_is_followed() {
    let script = format!("{WATCH} sh -c 'sleep 0.1; taskset -cp 1 $$ >/dev/null; sleep 2; true'");
    assert_eq!(Recording::of("late-mask", "", &script).report()["ranks"][0]["cpus"], "1");
}
