//! Real runtimes do what the variables are meant to make them do.

use crate::cluster::{Cluster, NODE};
use crate::report::column;
use crate::running::repository;

/// The last line that a Python program prints under `launch`.
fn python(cluster: &Cluster, launch: &str, program: &str) -> String {
    std::fs::write(cluster.scratch.path().join("program.py"), program).unwrap();
    cluster.run(&format!("{launch} -- python program.py")).ok().stdout.lines().last().unwrap().to_owned()
}

#[test]
fn only_plain_openmp_programs_are_pinned_and_none_is_run_to_find_out() {
    let cluster = Cluster::new();
    let programs = ["report-libgomp", "report", "report-openblas", "env report-libgomp"];
    assert_eq!(
        programs.map(|program| cluster.reports(&format!("launch -- {program}"))[0].get("OMP_PLACES").to_owned()),
        ["cores", "-", "-", "-"]
    );
    // Every copy of such a job would take the first core.
    assert_eq!(cluster.reports("OMP_NUM_THREADS=1 launch -- report-libgomp")[0].cpus(), NODE.cpus);
    cluster.run("printf '#!/bin/sh\ntouch ran' >script; chmod +x script; launch plan -- ./script; test ! -e ran").ok();
}

#[test]
fn python_with_numpy_and_multiprocessing_keeps_the_whole_mask() {
    let program = "import ctypes, multiprocessing, os, numpy, threadpoolctl
ctypes.CDLL('libgomp.so.1')
numpy.ones((300, 300)) @ numpy.ones((300, 300))
with multiprocessing.get_context('fork').Pool(1) as pool:
    print(len(pool.apply(os.sched_getaffinity, (0,))), max(pool['num_threads'] for pool in threadpoolctl.threadpool_info()))";
    let cluster = Cluster::new();
    assert_eq!(python(&cluster, "launch", program), format!("{} {}", NODE.cpus.len(), NODE.cores.len()));
    assert_eq!(python(&cluster, "launch --cores 1 --smt off", program), "1 1");
    assert_eq!(python(&cluster, "launch --threads 70", "import numexpr\nprint(numexpr.get_num_threads())"), "70");
}

#[test]
fn jax_shows_the_planned_devices() {
    let cluster = Cluster::new();
    let devices = |launch: &str| {
        python(&cluster, &format!("CPU_CONFIG=jax,gpus=none {launch}"), "import jax\nprint(jax.device_count())")
    };
    assert_eq!(devices("launch"), NODE.cores.len().to_string());
    assert_eq!(devices("XLA_FLAGS='--xla_cpu_enable_fast_math=false stray' launch --cores 2"), "2");
    assert_eq!(devices("XLA_FLAGS=--xla_force_host_platform_device_count=5 launch"), "5");
    assert_eq!(devices("launch --xla off"), "1");
}

#[test]
fn kokkos_starts_the_planned_threads() {
    let cluster = Cluster::new();
    let program = "import os, re
from pennylane_lightning.lightning_kokkos_ops import StateVectorC128, InitializationSettings, print_configuration
state = StateVectorC128(4, InitializationSettings())
print(re.search(r'thread_pool_topology\\[ 1 x (\\d+)', str(print_configuration()))[1], len(os.sched_getaffinity(0)))";
    let one_core = NODE.cores[0].len();
    assert_eq!(python(&cluster, "CPU_CONFIG=kokkos launch --cores 2", program), format!("2 {one_core}"));
    assert_eq!(python(&cluster, "CPU_CONFIG=kokkos launch --cores 1", program), format!("1 {one_core}"));
}

#[test]
fn ctest_hands_each_rank_its_gpu() {
    let cluster = Cluster::new();
    let tests = format!("cp {}/tests/programs/CTestTestfile.cmake .", repository().display());
    let script = format!(
        "{tests}; export CUDA_VISIBLE_DEVICES=5,7,6; launch info --format ctest >node.json; ctest -V --resource-spec-file node.json"
    );
    let ranks = cluster.reports(&script);
    let mut gpus = column(&ranks, "CUDA_VISIBLE_DEVICES");
    gpus.dedup();
    assert!(gpus.len() == 2 && gpus.iter().all(|gpu| ["5", "6", "7"].contains(gpu)), "{gpus:?}");
    assert_eq!(column(&ranks, "KOKKOS_DEVICE_ID"), ["0", "0"]);
}

#[test]
fn pinning_leaves_other_threads_the_whole_mask() {
    let cluster = Cluster::new();
    let whole = NODE.cpus.to_string();
    for pin in ["auto", "workers"] {
        assert_eq!(column(&cluster.reports(&format!("launch --pin {pin} -- report-pthread")), "pthread"), [&whole]);
    }
    let masks = |line: &str| cluster.reports(&format!("launch {line}")).remove(0).masks();
    for line in ["-- report-mpi", "--pin workers -- report-pthread"] {
        assert_eq!(masks(line), [std::slice::from_ref(&NODE.cpus), &NODE.cores[1..]].concat(), "{line}");
    }
    for line in ["-- report-lapack", "-- report-libomp-mpi", "--pin workers -- report-libomp"] {
        assert!(masks(line).iter().all(|mask| *mask == NODE.cpus), "{line}");
    }
    assert!(cluster.run("launch --pin workers -- report-libomp").stderr.contains("only libgomp"));
}
