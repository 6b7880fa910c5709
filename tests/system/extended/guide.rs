//! The recipes of the guide.

use crate::cluster::{Cluster, assert_placed};
use crate::running::{examples, repository};

#[test]
fn the_recipes_of_the_guide_run() {
    let cluster = Cluster::new();
    let stand_ins = "ln -s $(command -v report-libgomp) app; echo 'import os; os.execvp(\"report\", [\"report\"])' | tee train.py >analyse.py";
    cluster.run(&format!("{stand_ins}; cp {}/tests/programs/CTestTestfile.cmake .", repository().display())).ok();
    let recipes =
        ["guide", "shared-nodes", "mpi", "training", "watch"].map(|page| examples(&format!("docs/{page}.md"), "sh"));
    assert!(recipes.iter().all(|of_page| !of_page.is_empty()) && recipes.concat().len() >= 20);
    for recipe in recipes.concat() {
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
fn the_batch_script_for_mpi_places_a_rank_for_each_gpu() {
    let cluster = Cluster::new();
    std::fs::write(cluster.scratch.path().join("job"), &examples("docs/mpi.md", "bash")[0]).unwrap();
    // The flags cut the request down to this cluster.
    let flags = "--nodes=1 --ntasks-per-node=2 --gpus-per-node=2";
    let submit = format!("ln -s $(command -v report) app; sbatch --quiet --wait {flags} -o out job && cat out");
    assert_placed(&cluster.reports(&submit), 2);
}
