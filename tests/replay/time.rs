//! Where the time went, and why a job was slow.

use cpu_config_monitor::report::NodeReport;
use cpu_config_monitor::verdict::{JobVerdict, State};
use serde_json::Value;

use crate::recording::{CLUSTER, Recording, finding};

fn part(usage: &Value, field: &str) -> f64 {
    let number = |name: &str| usage[name].as_f64().unwrap_or_else(|| panic!("{usage}"));
    number(field) / (number("running_ms") - number("launcher_ms"))
}

#[test]
fn a_rank_with_four_times_the_work_is_named_and_the_others_wait_is_measured() {
    for (name, nodes, command, slow) in [
        ("open-mpi", 2, "mpirun.openmpi -n 2 ranks-openmpi", "rank 1 on n2"),
        ("mpich", 2, "UCX_TLS=tcp,self mpirun.mpich -n 2 ranks-mpich", "rank 1 on n2"),
        ("static", 1, "srun --mpi=pmi2 ranks-static", "rank 1 on n1"),
        ("open-mpi-python", 1, "mpirun.openmpi -n 2 python-ranks libmpi.so.40", "rank 1 on n1"),
        ("mpich-python", 2, "UCX_TLS=tcp,self mpirun.mpich -n 2 python-ranks libmpi.so.12", "rank 1 on n2"),
    ] {
        // Both nodes stand for one machine, so each rank takes a CPU of that for itself.
        let command = command.replacen("-n 2 ", "-n 2 own-cpu ", 1);
        let (flags, script) = (format!("-N{nodes} -n2 --exclusive --cpu-config=watch"), format!("{command} 7 1 4"));
        let recording = Recording::of_batch(&format!("imbalance-{name}"), CLUSTER, &flags, &script, ":");
        let verdict = recording.verdict();
        assert!(verdict.contains(&format!("waited for {slow}, which")), "{verdict}");
        assert!(verdict.contains("% in MPI") && !verdict.contains("may spin"), "{verdict}");

        let reports = recording.reports();
        let usages = reports.iter().flat_map(|report| report["ranks"].as_array().unwrap()).map(|rank| &rank["usage"]);
        let usages: Vec<&Value> = usages.filter(|usage| usage["running_ms"].as_u64() > Some(2000)).collect();
        assert_eq!(usages.len(), 2, "{reports:?}");
        for (rank, usage) in usages.into_iter().enumerate() {
            let own = recording.output.lines().find_map(|line| line.strip_prefix(&format!("waited {rank} "))).unwrap();
            assert!((part(usage, "mpi_ms") - own.parse::<f64>().unwrap()).abs() < 0.1, "{name}: {own} and {usage}");
        }
    }
}

#[test]
fn a_deadlock_on_two_nodes_shows_while_the_job_runs_and_at_its_end() {
    let script = "mpirun.openmpi -n 2 own-cpu ranks-openmpi 1 0";
    let meanwhile = "soon \"sleep 1; launch summary --job $job 2>&1 | grep -q deadlock\"; scancel $job";
    let recording =
        Recording::of_batch("deadlock", CLUSTER, "-N2 -n2 --exclusive --cpu-config=watch", script, meanwhile);
    let stalled = "all 2 ranks of ranks-openmpi waited in MPI and none computed";
    assert!(recording.verdict().contains(stalled), "{}", recording.verdict());

    let [first, second] = [0, 1].map(|node| {
        let has_stall = |report: &&NodeReport| {
            report.teams.iter().flat_map(|team| &team.groups).any(|group| group.stall_ms.is_some())
        };
        recording.replays[node].interim.iter().find(has_stall).unwrap()
    });
    let running = JobVerdict::of(first, std::slice::from_ref(second));
    assert!(running.findings.iter().any(|found| found.fault && found.problem().contains(stalled)), "{running:?}");
    assert_eq!(running.state(first.used.started_ms + first.used.elapsed_ms), State::Running);
    // It shows once it has lasted long enough, and not only in the report that is due after 50 s anyway.
    assert!(first.used.elapsed_ms < 45_000, "{first:?}");
}

#[test]
fn threads_that_only_spin_need_no_cpu() {
    let script = "OMP_WAIT_POLICY=active OMP_NUM_THREADS=2 launch watch -- serial";
    let report = Recording::of("spinning", "", script).report();
    assert!(part(&report["ranks"][0]["usage"], "openmp_ms") > 0.3 && report["used"]["cpus_per_task"] == 1, "{report}");
}

#[test]
fn a_job_that_waits_for_its_disk_is_told_so() {
    // The scratch folder may be in memory.
    let write = "dd if=/dev/zero of=$TEST_PROGRAMS/synced bs=4k oflag=dsync status=none";
    // In the second, short processes share their CPU with the watcher.
    let short = format!("sh -c \"while :; do {write} count=150; done\"");
    for (name, around, job) in [("disk", "", write), ("disk-short-processes", "taskset -c 0", &short)] {
        let script = format!("launch watch -- sh -c 'timeout 6 {job}; rm $TEST_PROGRAMS/synced'");
        let reports = Recording::of(name, around, &script).reports();
        let (usage, length_ms) = (&reports[0]["ranks"][0]["usage"], reports[0]["used"]["elapsed_ms"].as_f64().unwrap());
        let [files_ms, running_ms] = ["files_ms", "running_ms"].map(|name| usage[name].as_f64().unwrap());
        assert!(files_ms > running_ms / 2.0 && files_ms + running_ms < length_ms * 1.2, "{reports:?}");
        assert!(finding(&reports, "waiting_for_files").is_some(), "{reports:?}");
    }
}
