//! The wrapper under real launchers.

use crate::cluster::{Cluster, NODE, assert_placed};
use crate::report::column;

#[test]
fn open_mpi_and_hydra_whose_own_binding_is_not_the_allocation() {
    let cluster = Cluster::new();
    for mpirun in ["mpirun.openmpi --bind-to core", "mpirun.mpich -bind-to core"] {
        let ranks = cluster.reports(&format!("CUDA_VISIBLE_DEVICES=4,5 {mpirun} -n 2 launch -- report"));
        assert_placed(&ranks, 2);
        assert_eq!(column(&ranks, "CUDA_VISIBLE_DEVICES"), ["4", "5"]);
        let through_script = cluster.reports(&format!("{mpirun} -n 1 sh -c 'launch -- report; true'"));
        assert_eq!(through_script[0].cpus(), NODE.cpus);
    }
}

#[test]
fn mpiruns_daemons_are_left_the_whole_allocation() {
    let cluster = Cluster::new();
    let ranks = cluster.reports("salloc -N2 --exclusive --cpu-config=auto,cores=1 mpirun.mpich -n 2 -ppn 1 report");
    assert_eq!(
        ranks.iter().map(|rank| (rank.is_placed(), rank.cpus())).collect::<Vec<_>>(),
        vec![(false, NODE.cpus.clone()); 2]
    );
}

#[test]
fn mpiruns_cpu_set_is_the_allocation_and_copies_of_its_rank_change_nothing() {
    let cluster = Cluster::new();
    for core in 0..2 {
        assert_eq!(
            cluster.reports(&format!("mpirun.openmpi --cpu-set {core} -n 1 launch -- report"))[0].cpus(),
            NODE.cores[core]
        );
    }
    let copying = "sh -c 'LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK LOCAL_WORLD_SIZE=2 launch -- report; true'";
    let outcome = cluster.run(&format!("mpirun.openmpi --bind-to core -n 2 {copying}")).ok();
    assert_placed(&crate::report::reports(&outcome.stdout), 2);
    assert_eq!(outcome.stderr, "");
}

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
