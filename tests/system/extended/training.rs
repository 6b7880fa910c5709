//! Real training on two nodes, with current releases of the frameworks and no exports.

use std::sync::atomic::{AtomicU16, Ordering};

use crate::cluster::{Cluster, programs};
use crate::running::{examples, repository};

/// Its scratch folder has the programs of tests/programs/training.
fn cluster() -> Cluster {
    // The clusters share a network, and each has a job 1.
    static NEXT_PORT: AtomicU16 = AtomicU16::new(5000);
    let (cluster, port) = (Cluster::new(), NEXT_PORT.fetch_add(100, Ordering::Relaxed));
    cluster.site(&format!("ports = '{port}-{}'", port + 99));
    cluster.run(&format!("cp {}/tests/programs/training/*.py .", repository().display())).ok();
    cluster
}

/// What a line prints with PyTorch's own environment first on its path.
fn with_torch(cluster: &Cluster, line: &str) -> String {
    let outcome = cluster.run(&format!("PATH={}/../training/bin:$PATH; {line}", programs().display())).ok();
    assert!(!outcome.stderr.contains("cpu-config: "), "{outcome:?}");
    outcome.stdout
}

/// Each of so many ranks has counted them all, and has the same weight.
#[track_caller]
fn assert_trained(output: &str, ranks: usize) {
    let results: Vec<&str> = output.lines().filter_map(|line| Some(line.split_once("trained ")?.1)).collect();
    assert_eq!(results.len(), ranks, "{output}");
    assert!(results.iter().all(|result| *result == results[0] && result.starts_with(&format!("{ranks} "))), "{output}");
}

const STEP: &str = "srun -N2 -n2 --ntasks-per-node=1 --cpu-config=pytorch";

#[test]
fn the_guides_two_scripts_are_whole() {
    let cluster = cluster();
    for script in
        &examples("docs/training.md", "bash").into_iter().filter(|script| script.starts_with("#!")).collect::<Vec<_>>()
            [..2]
    {
        std::fs::write(cluster.scratch.path().join("job"), script).unwrap();
        // The flags cut the request down to this cluster, whose GPUs are only names.
        let (tasks, ranks) =
            if script.contains("torchrun") { ("--ntasks-per-node=1 -c2", 4) } else { ("--ntasks-per-node=1", 2) };
        let flags = format!("--nodes=2 {tasks} --gpus-per-node={}", ranks / 2);
        assert_trained(
            &with_torch(&cluster, &format!("cp plain.py train.py; sbatch -Q -o out {flags} job; drained; cat out")),
            ranks,
        );
    }
}

#[test]
fn two_steps_train_at_once() {
    let cluster = cluster();
    let steps = "for step in a b; do srun --overlap python plain.py >$step & done; wait";
    with_torch(&cluster, &format!("salloc -Q -N2 -n2 --cpu-config=pytorch bash -c '{steps}'"));
    for step in ["a", "b"] {
        assert_trained(&cluster.run(&format!("cat {step}")).stdout, 2);
    }
}

#[test]
fn accelerate_trainer_and_lightning() {
    let cluster = cluster();
    for program in ["with_accelerate.py", "with_trainer.py", "with_lightning.py"] {
        assert_trained(&with_torch(&cluster, &format!("{STEP} python {program}")), 2);
    }
}

#[test]
fn jax() {
    assert_trained(&cluster().run("srun -N2 -n2 --cpu-config=jax python with_jax.py").ok().stdout, 2);
}

#[test]
fn a_lone_task_trains_as_it_would_without_us() {
    let cluster = cluster();
    assert_trained(&with_torch(&cluster, "srun -n1 --cpu-config=pytorch python with_trainer.py"), 1);
    assert_trained(&with_torch(&cluster, "launch --cpu-config=pytorch -- python with_lightning.py 2"), 2);
}

#[test]
fn workers_are_placed_however_torchrun_is_started() {
    let cluster = cluster();
    let files = r#"echo 'import os; os.execvp("report", ["report"])' >train.py
        printf '#!/bin/sh\nexec $(echo torchrun) "$@"\n' >sites-own; chmod +x sites-own"#;
    cluster.run(files).ok();
    let (step, flags) = ("srun -n1 -c2 --cpu-config=pytorch", "--nproc_per_node 2 train.py");
    for line in [
        format!("{step},workers=on bash -c 'CMD=\"torchrun {flags}\"; $CMD'"),
        format!("{step} ./sites-own --standalone {flags}"),
        format!("sbatch -Q -o out --exclusive --cpu-config=pytorch --wrap 'torchrun {flags}'; drained; cat out"),
    ] {
        crate::cluster::assert_placed(&crate::report::reports(&with_torch(&cluster, &line)), 2);
    }
}
