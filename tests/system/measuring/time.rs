//! The time in MPI and OpenMP, held to the programs' own clocks.

use serde_json::Value;

use crate::cluster::Cluster;
use crate::jobs::{output, reports};

fn part(usage: &Value, field: &str) -> f64 {
    let number = |name: &str| usage[name].as_f64().unwrap_or_else(|| panic!("{usage}"));
    number(field) / (number("running_ms") - number("launcher_ms"))
}

/// Rank 1 has four times the work of rank 0.
fn holds_to_the_programs_clock(nodes: usize, launcher: &str, program: &str) {
    let cluster = Cluster::new();
    let flags = format!("-N{nodes} -n2 --cpu-config=watch=reports/");
    let text = output(&cluster, &flags, &format!("{launcher} -n 2 own-cpu {program} 6 1 4"), ":");
    let mut reports = reports(&cluster, "reports/*");
    reports.sort_by_key(|report| report["job"]["node"].to_string());
    let ranks = reports.iter().flat_map(|report| report["ranks"].as_array().unwrap());
    let usages = ranks.map(|rank| &rank["usage"]).filter(|usage| usage["running_ms"].as_u64() > Some(2000));
    let usages: Vec<&Value> = usages.collect();
    assert_eq!(usages.len(), 2, "{text} {reports:?}");
    for (rank, usage) in usages.into_iter().enumerate() {
        let own = text.lines().find_map(|line| line.strip_prefix(&format!("waited {rank} "))).expect(&text);
        println!("rank {rank} on {nodes} nodes: {own} by its own clock, and {:.3} by ours", part(usage, "mpi_ms"));
        assert!((part(usage, "mpi_ms") - own.parse::<f64>().unwrap()).abs() < 0.1, "{text} {usage}");
    }
}

#[test]
fn open_mpi() {
    holds_to_the_programs_clock(1, "mpirun.openmpi", "ranks-openmpi");
    holds_to_the_programs_clock(2, "mpirun.openmpi", "python-ranks libmpi.so.40");
}

/// Over TCP, MPICH sometimes hangs in `MPI_Finalize`. So only tests/replay has it on two nodes.
#[test]
fn mpich() {
    holds_to_the_programs_clock(1, "mpirun.mpich", "ranks-mpich");
    holds_to_the_programs_clock(1, "mpirun.mpich", "python-ranks libmpi.so.12");
}

#[test]
fn a_static_mpi_under_srun() {
    holds_to_the_programs_clock(1, "srun --mpi=pmi2", "ranks-static");
}

#[test]
fn more_threads_than_buffers_take_turns_and_leave_perf_its_memory() {
    let cluster = Cluster::new();
    let before = format!("chmod 777 .; ulimit -l 64; OMP_NUM_THREADS=12 {}", cluster.ordinary_user());
    let count = "pgrep -u $(id -u) -x launch | xargs -I @ cat /proc/@/maps 2>/dev/null | grep -c perf_event";
    let job = format!("sh -c 'work 10 & sleep 3; {count}; perf record -q -o perf.data true && wait'");
    let printed = cluster.run(&format!("{before} launch watch --output report -- {job}")).ok().stdout;
    let report = &reports(&cluster, "report")[0];
    assert!(printed == "4\n" && part(&report["ranks"][0]["usage"], "openmp_ms") < 0.5, "{printed} {report}");
}
