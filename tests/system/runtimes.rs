//! Real runtimes do what the variables are meant to make them do.

use cpu_config::ids::CpuSet;

use crate::cluster::{Cluster, NODE};
use crate::report::column;
use crate::running::repository;

/// The last line that a Python program prints under `launch`.
fn python(cluster: &Cluster, launch: &str, program: &str) -> String {
    std::fs::write(cluster.scratch.path().join("program.py"), program).unwrap();
    cluster.run(&format!("{launch} -- python program.py")).ok().stdout.lines().last().unwrap().to_owned()
}

#[test]
fn libgomp_and_libomp_run_a_pinned_thread_on_each_core() {
    let cluster = Cluster::new();
    for program in ["report-libgomp", "report-libomp"] {
        let alone = cluster.reports(&format!("launch -- {program}")).remove(0);
        let mut masks = alone.masks();
        masks.sort();
        assert_eq!((masks, alone.get("places")), (NODE.cores.clone(), &*NODE.cores.len().to_string()), "{program}");
        for rank in cluster.reports(&format!("launch -n 2 -- {program}")) {
            assert_eq!([rank.get("threads"), rank.get("places")], [rank.get("CPU_CONFIG_CORES"); 2]);
            assert_eq!(rank.cpus(), rank.get("CPU_CONFIG_CPUS").parse::<CpuSet>().unwrap());
        }
    }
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
fn hwloc_reads_this_machine_as_we_do() {
    let cluster = Cluster::new();
    let of = |script: &str| {
        let info = cluster.run(&format!("{script} --format json")).json();
        ["cpus", "cores", "packages", "caches", "core_kinds"].map(|field| info[field].clone())
    };
    for flags in ["", "--export-xml-flags v1"] {
        assert_eq!(
            of(&format!("lstopo-no-graphics -f --disallowed {flags} node.xml; launch info --topology node.xml")),
            of("launch info")
        );
    }
    let gathered = "hwloc-gather-topology --no-cpuid $PWD/here >&2; launch info --topology here.tar.bz2";
    assert_eq!(of(gathered), of("launch info"));
    assert_eq!(of("hwloc-gather-cpuid dump >&2; launch info --topology dump"), of("launch info --source cpuid"));
}
