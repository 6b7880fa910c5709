//! Ranks that differ, task farms and AI workers, under their real launchers.

use crate::cluster::{Cluster, NODE, assert_placed, programs};
use crate::report::column;
use crate::running::{finish, shell};

#[test]
fn the_parts_of_an_mpmd_line_make_one_plan() {
    let cluster = Cluster::new();
    let parts = "-n 1 launch --role ocean -- report : -n 1 launch --role io --cores 1 --gpus none -- report";
    let ranks = cluster.reports(&format!("CUDA_VISIBLE_DEVICES=4,5 mpirun.openmpi {parts}"));
    assert_placed(&ranks, 2);
    assert_eq!(
        [column(&ranks, "CPU_CONFIG_ROLE"), column(&ranks, "CUDA_VISIBLE_DEVICES")],
        [["ocean", "io"], ["4,5", ""]]
    );
    assert_eq!(ranks[0].cpus(), NODE.cpus.without(&ranks[1].cpus()));

    let greedy = "-n 1 launch --role a --cores 9999 -- true : -n 1 launch --role b -- true";
    assert!(cluster.run(&format!("mpirun.openmpi {greedy}")).stderr.contains("needs 10000 cores"));
    let files = "printf '0 report\\n1 report\\n' >programs";
    let tasks =
        cluster.reports(&format!("{files}; srun $TWO --cpu-config=auto,roles=a:1x1c+b:rest --multi-prog programs"));
    assert_placed(&tasks, 2);
    assert_eq!(column(&tasks, "CPU_CONFIG_ROLE"), ["a", "b"]);
}

#[test]
fn a_rank_that_never_arrives_is_an_error() {
    let scratch = tempfile::tempdir().unwrap();
    let outcome =
        finish(&mut shell(&[programs()], scratch.path(), "launch --role a --local-rank 0 --local-size 2 -- true"));
    assert!(outcome.status == 125 && outcome.stderr.contains("ranks 1 did not arrive within 60 s"), "{outcome:?}");
}
