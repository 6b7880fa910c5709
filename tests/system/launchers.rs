//! The wrapper under real launchers, and the recipes of the guide.

use crate::cluster::{Cluster, NODE, assert_placed};
use crate::report::column;
use crate::running::{examples, repository};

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
fn torchrun_inside_a_placed_step() {
    let torchrun = "torchrun --nproc_per_node 2 --no_python";
    let cluster = Cluster::new();
    assert_placed(&cluster.reports(&format!("{torchrun} launch --quiet -- report")), 2);
    let ranks = cluster.reports(&format!(
        "salloc -N1 --exclusive --gpus-per-node=2 srun -n1 --cpu-config=auto {torchrun} launch -- report"
    ));
    assert_placed(&ranks, 2);
    assert_eq!(column(&ranks, "CUDA_VISIBLE_DEVICES"), ["0,1", "0,1"]);
}

#[test]
fn the_recipes_of_the_guide_run() {
    let cluster = Cluster::new();
    let stand_ins = "ln -s $(command -v report-libgomp) app; echo 'import os; os.execvp(\"report\", [\"report\"])' | tee train.py >analyse.py";
    cluster.run(&format!("{stand_ins}; cp {}/tests/programs/CTestTestfile.cmake .", repository().display())).ok();
    let recipes = examples("docs/guide.md", "sh");
    assert!(recipes.len() >= 8);
    for recipe in recipes {
        std::fs::write(cluster.scratch.path().join("recipe"), &recipe).unwrap();
        if recipe.starts_with("#!") {
            // The flags cut a whole batch script's request down to this cluster.
            let output = cluster.run("sbatch --quiet --wait --array=1 -c2 -o out recipe && cat out").ok().stdout;
            assert!(output.contains("OMP_NUM_THREADS=1"), "{recipe}\n{output}");
            continue;
        }
        let output = cluster.batch("-N1 -n2 --exclusive --gpus-per-node=2", "bash -e recipe").ok().stdout;
        assert!(
            ["CPU_CONFIG_LOCAL_RANK=", "No faults.", "100% tests passed", "new affinity list"]
                .iter()
                .any(|sign| output.contains(sign)),
            "{recipe}\n{output}"
        );
    }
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
