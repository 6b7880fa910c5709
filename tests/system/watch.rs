//! `launch watch` finds what a real program suffers from, and no longer does once its change is applied.

use cpu_config::ids::CpuSet;
use serde_json::Value;

use crate::cluster::{Cluster, NODE};

/// The faults in the reports among some output, as their kinds and fixes.
pub fn faults(output: &str) -> Vec<(String, String)> {
    let reports = output
        .lines()
        .filter(|line| line.starts_with("{\"schema"))
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let reports: Vec<Value> = reports.collect();
    assert!(!reports.is_empty(), "{output}");
    let findings = reports.iter().flat_map(|report| report["findings"].as_array().unwrap());
    let text = |finding: &Value, name: &str| finding[name].as_str().unwrap().to_owned();
    findings
        .filter(|finding| finding["fault"] == true)
        .map(|finding| (text(finding, "kind"), text(finding, "fix")))
        .collect()
}

/// The output of tests/programs/mended: the fault, with `advice` in its fix, and then none once its change is applied.
#[track_caller]
pub fn assert_mended(output: &str, kind: &str, advice: &str) {
    let (before, after) = output.split_once("\nafter\n").unwrap_or_else(|| panic!("no change for {kind} in {output}"));
    assert!(faults(before).iter().any(|(found, fix)| found == kind && fix.contains(advice)), "{before}");
    assert_eq!(faults(after), [], "{output}");
}

/// The programs are short, and a debug build would otherwise sample them too seldom.
const WATCH: &str = "launch watch --format json --interval 0.5";

fn watched(cluster: &Cluster, line: &str) -> String {
    let outcome = cluster.run(&line.replace("WATCH", WATCH));
    outcome.stdout + &outcome.stderr
}

/// `before` comes before the whole of it, and `line` has WATCH where the watching starts.
#[track_caller]
fn mends(kind: &str, advice: &str, before: &str, line: &str) {
    let line = line.replace("WATCH", &format!("{WATCH} --"));
    let output = Cluster::new().run(&format!("{before} mended {kind} '{line}'")).stdout;
    assert_mended(&output, kind, advice);

    // On a busy machine a fault can hide behind other processes. These figures show that it is gone on any machine.
    let after = output
        .lines()
        .skip_while(|line| *line != "after")
        .skip(1)
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let ranks = after.flat_map(|report| report["ranks"].as_array().unwrap().clone()).collect::<Vec<_>>();
    let masks: Vec<CpuSet> = ranks.iter().map(|rank| rank["cpus"].as_str().unwrap().parse().unwrap()).collect();
    let busy: Vec<u64> = ranks.iter().map(|rank| rank["usage"]["busy_threads"].as_u64().unwrap_or(1)).collect();
    assert!(
        !busy.contains(&0) && busy.iter().sum::<u64>() <= masks.iter().collect::<CpuSet>().len() as u64,
        "{output}"
    );
}

const PLACED: &str = "launch --cpu-config $OPTIONS --";

#[test]
fn too_many_threads_go_with_their_change() {
    let (many, line) = (NODE.cpus.len() * 3, format!("{PLACED} WATCH work 1.5"));
    mends("oversubscribed", &format!("follows OMP_NUM_THREADS={many}"), &format!("OMP_NUM_THREADS={many}"), &line);
    mends("oversubscribed", &format!("threads={many}"), &format!("OPTIONS=auto,threads={many}"), &line);
    mends("too_many_threads", "set OMP_NUM_THREADS=", "OMP_NUM_THREADS=999", "launch check --format json");
}

#[test]
fn a_launchers_binding_goes_with_its_change() {
    mends("oversubscribed", "--bind-to none", "OMP_NUM_THREADS=2", "WATCH mpirun.openmpi -n 1 work 3");
}

#[test]
fn piled_and_escaped_threads_go_with_their_change() {
    let [first, second] = [0, 1].map(|core| NODE.cores[core].first().unwrap());
    mends("piled_threads", "unset OMP_PROC_BIND=master", "OMP_PROC_BIND=master", "WATCH work 3");
    let line = format!("taskset -c {first} WATCH env LD_PRELOAD=libomp.so.5 work 3");
    mends(
        "escaped_threads",
        "unset KMP_AFFINITY",
        &format!("KMP_AFFINITY=norespect,explicit,proclist=[{second}]"),
        &line,
    );
}

#[test]
fn shared_cores_go_with_their_change() {
    let step = "srun $TWO --cpu-config=$OPTIONS $([ $OPTIONS = off ] && echo --cpu-bind=none)";
    mends("shared_cores", "--cpu-config=auto", "", &format!("{step} WATCH work 2"));
    mends("shared_cores", "or set OMP_NUM_THREADS=", "", "WATCH mpirun.mpich -n 2 work 2");
}

#[test]
fn a_pool_that_counts_the_node_goes_with_its_preset() {
    // Python's own start must not count among the busy threads, and on a busy machine its workers start slowly.
    let pool = "import os, time; time.sleep(2); [os.wait() for _ in [os.spawnlp(os.P_NOWAIT, \\\"work\\\", \\\"work\\\", \\\"4\\\") for _ in range(os.cpu_count())]]";
    mends("oversubscribed", "--cpu-config=pool", "shared-node 16", &format!("{PLACED} WATCH python -c \"{pool}\""));
}

#[test]
fn a_programs_own_binding_is_named_and_a_gap_gives_no_advice() {
    let cluster = Cluster::new();
    let piled = faults(&watched(&cluster, "WATCH -- work 3 pile"));
    assert!(piled[0].0 == "piled_threads" && piled[0].1.contains("work's own binding"), "{piled:?}");
    let idle = watched(&cluster, "WATCH -- sleep 1");
    assert!(faults(&idle).is_empty() && idle.contains("idle_cores"), "{idle}");
    let unseen = watched(&cluster, "WATCH -- srun -n1 work 1");
    assert!(unseen.contains("the tasks that srun started were not seen") && !unseen.contains("idle_cores"), "{unseen}");
}

#[test]
fn slurms_signals_arrive_once() {
    assert_eq!(Cluster::new().run("slurm-signals launch watch --output report --").ok().stdout, "10\n10\n");
}

#[test]
fn check_and_watch_look_at_what_is_running() {
    let cluster = Cluster::alone();
    // On a busy machine the threads may take a while to start.
    let check = "soon \"! launch check --format json --pid $! >checked\"";
    let checked = watched(&cluster, &format!("work 30 pile & {check}; kill $!; cat checked"));
    assert_eq!(faults(&checked)[0].0, "piled_threads");
    let job = "job=$(sbatch --parsable -o /dev/null $TWO --wrap 'srun --cpu-bind=none sh -c \"touch on\\$SLURM_PROCID; exec work 3\"')";
    let attached = watched(&cluster, &format!("{job}; soon test -e on0 -a -e on1; WATCH --job $job"));
    assert!(faults(&attached)[0].0 == "shared_cores" && attached.contains("ranks 0-1"), "{attached}");
}
