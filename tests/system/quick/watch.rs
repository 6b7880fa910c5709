//! `launch watch` under Slurm's signals, and its samples of real MPI ranks.

use crate::cluster::Cluster;

#[test]
fn slurms_signals_arrive_once() {
    assert_eq!(Cluster::new().run("slurm-signals launch watch --output report --").ok().stdout, "10\n10\n");
}

/// Rank 0 waits in MPI for a message that never comes.
#[test]
fn perf_events_find_a_rank_that_spins_in_mpi() {
    let job = r#"mpirun.openmpi -n 2 ranks-openmpi 1 0 & sampled "runtimes.:\[[1-9]"; sampled; kill $!; wait"#;
    let watch = "CPU_CONFIG_RECORDINGS=$PWD launch watch --interval 0.5 --output report --";
    let report = Cluster::new().run(&format!("{watch} bash -c '{job}' >/dev/null; cat report")).json();
    assert!(report["ranks"][0]["usage"]["mpi_ms"].as_u64() > Some(0), "{report}");
}
