//! `launch watch` finds what a real program suffers from, and no longer does once its fix is applied.

use serde_json::Value;

use crate::cluster::{Cluster, NODE, programs};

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

/// `before` has the fault, whose fix holds `advice`, and `after` has none.
#[track_caller]
pub fn assert_mended([before, after]: [&str; 2], kind: &str, advice: &str) {
    assert!(faults(before).iter().any(|(found, fix)| found == kind && fix.contains(advice)), "{before}");
    assert_eq!(faults(after), [], "{after}");
}

fn watched(cluster: &Cluster, line: &str) -> String {
    let outcome = cluster.run(&line.replace("WATCH", "launch watch --format json --interval 0.5"));
    outcome.stdout + &outcome.stderr
}

#[test]
fn each_fault_of_threads_goes_with_its_fix() {
    let cluster = Cluster::alone();
    let torchrun = "torchrun --nproc_per_node 2 --no_python";
    let many = format!("OMP_NUM_THREADS={}", NODE.cpus.len());
    for (before, kind, advice, after) in [
        ("WATCH -- work 2 pile", "piled_threads", "program's own binding", "WATCH -- launch --pin workers -- work 2"),
        (
            "OMP_PROC_BIND=master WATCH -- work 2",
            "piled_threads",
            "unset OMP_PLACES and OMP_PROC_BIND",
            "WATCH -- work 2",
        ),
        (
            "OMP_NUM_THREADS=99 WATCH -- launch -- work 2",
            "oversubscribed",
            "unset OMP_NUM_THREADS",
            "WATCH -- launch -- work 2 sleepers",
        ),
        (
            "srun $TWO --cpu-bind=none WATCH -- work 2",
            "shared_cores",
            "--cpu-config=auto",
            "srun $TWO --cpu-config=auto WATCH -- work 2",
        ),
        (
            &format!("{many} WATCH -- {torchrun} work 3"),
            "shared_cores",
            "with --no-python before the program",
            &format!("WATCH -- {torchrun} launch -- work 3"),
        ),
    ] {
        assert_mended([&watched(&cluster, before), &watched(&cluster, after)], kind, advice);
    }
    let idle = watched(&cluster, "WATCH -- sleep 1");
    assert!(faults(&idle).is_empty() && idle.contains("idle_cores"), "{idle}");
}

#[test]
fn check_and_watch_look_at_what_is_running() {
    let cluster = Cluster::alone();
    let checked = watched(&cluster, "work 5 pile & sleep 1; launch check --format json --pid $!; kill $!");
    assert_eq!(faults(&checked)[0].0, "piled_threads");
    let job = "job=$(sbatch --parsable -o /dev/null $TWO --wrap 'srun --cpu-bind=none sh -c \"touch on\\$SLURM_PROCID; exec work 3\"')";
    let attached =
        watched(&cluster, &format!("{job}; until [ -e on0 -a -e on1 ]; do sleep 0.1; done; WATCH --job $job"));
    assert!(faults(&attached)[0].0 == "shared_cores" && attached.contains("ranks 0-1"), "{attached}");
}

#[test]
fn well_placed_programs_have_no_fault() {
    let cluster = Cluster::alone();
    cluster.run("water").ok();
    for line in [
        "mpirun.openmpi -n 2 launch -- gmx_mpi -nobackup mdrun -nsteps 200 -s water.tpr".to_owned(),
        "launch -n 2 -- python -c 'import numpy; a = numpy.ones((900, 900)); [a @ a for _ in range(40)]'".to_owned(),
        format!("launch -- torchrun --nproc_per_node 2 {}/train.py 40", programs().display()),
    ] {
        let output = watched(&cluster, &format!("WATCH -- {line}"));
        assert_eq!(faults(&output), [], "{output}");
    }
}
