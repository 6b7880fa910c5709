//! The recipes of the guide.

use crate::cluster::Cluster;
use crate::running::{examples, repository};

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
