//! `launch watch` under Slurm's signals, and its samples of real MPI ranks.

use crate::cluster::Cluster;

#[test]
fn slurms_signals_arrive_once() {
    assert_eq!(Cluster::new().run("slurm-signals launch watch --output report --").ok().stdout, "10\n10\n");
}

/// Rank 0 waits in MPI for a message that never comes.
#[test]
fn perf_events_find_a_rank_that_spins_in_mpi() {
    // Open MPI's mpirun sometimes hangs on SIGTERM.
    let job = r#"mpirun.openmpi -n 2 ranks-openmpi 1 0 & sampled "runtimes.:\[[1-9]"; sampled; kill -KILL $! $(pgrep -P $!); wait"#;
    let watch = "CPU_CONFIG_RECORDINGS=$PWD launch watch --interval 0.5 --output report --";
    let report = Cluster::new().run(&format!("{watch} bash -c '{job}' >/dev/null; cat report")).json();
    let rank = report["ranks"].as_array().unwrap().iter().find(|rank| rank["program"] == "ranks-openmpi").unwrap();
    assert!(rank["local_rank"] == 0 && rank["usage"]["mpi_ms"].as_u64() > Some(0), "{report}");
}
