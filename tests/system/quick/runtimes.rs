//! OpenMP does what the variables are meant to make it do, and hwloc sees the node that we see.

use cpu_config::ids::CpuSet;

use crate::cluster::{Cluster, NODE};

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
