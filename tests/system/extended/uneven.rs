//! Ranks that meet, task farms and AI workers, under their real launchers.

use crate::cluster::{Cluster, NODE, assert_placed, programs};
use crate::report::column;
use crate::running::{finish, shell};

#[test]
fn a_rank_that_never_arrives_is_an_error() {
    let scratch = tempfile::tempdir().unwrap();
    let outcome =
        finish(&mut shell(&[programs()], scratch.path(), "launch --role a --local-rank 0 --local-size 2 -- true"));
    assert!(outcome.status == 125 && outcome.stderr.contains("rank 1 did not arrive within 60 s"), "{outcome:?}");
}

#[test]
fn a_thousand_tasks_of_two_farms_never_share_a_core_though_some_are_killed() {
    let cluster = Cluster::new();
    let farm = "seq 1000 | parallel -j6 launch --slots '{= $_ = $_ % 10 ? 2 : 1 =}' -- marking-task {}";
    let output = cluster.run(&format!("{farm} | sort | uniq -c | tr -s ' '")).ok().stdout;
    let counts: Vec<usize> = output.lines().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum()), (2, 1000usize), "{output}");
}

#[test]
fn torchruns_workers_are_placed_with_no_change_to_the_line() {
    let cluster = Cluster::new();
    cluster.run("echo 'import os; os.execvp(\"report\", [\"report\"])' >train.py").ok();
    let (inside, torchrun) = ("salloc -N1 --exclusive --gpus-per-node=2", "torchrun --nproc_per_node 2 train.py");
    for (placing, python) in [("srun -n1 --cpu-config=pytorch", "-"), ("env PYTHON_EXEC=python launch --", "python")] {
        let workers = cluster.reports(&format!("{inside} {placing} {torchrun}"));
        assert_placed(&workers, 2);
        assert_eq!([column(&workers, "LOCAL_RANK"), column(&workers, "PYTHON_EXEC")], [["0", "1"], [python; 2]]);
    }
    let unplaced = cluster.reports(&format!("launch --workers off -- {torchrun}"));
    assert!(unplaced.len() == 2 && unplaced.iter().all(|worker| worker.cpus() == NODE.cpus));
}

#[test]
fn the_wheel_works_in_a_fresh_environment() {
    let (cluster, programs) = (Cluster::new(), programs());
    let install = format!(
        "python -m venv --without-pip fresh && pip --python fresh/bin/python install -q --no-index {}/wheel/*.whl",
        programs.display()
    );
    cluster.run(&format!("{install} && cp {}/workers.py .", programs.display())).ok();
    assert_placed(&cluster.reports("fresh/bin/launch -n 2 -- report"), 2);
    assert_eq!(
        cluster.run("PATH=/nowhere fresh/bin/python workers.py").ok().stdout,
        "pool True\nfrontier 48\nrefused cores=9999\nlate 4,5 True\n"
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
