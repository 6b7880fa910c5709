//! `--topology` and `launch capture`.

use super::*;

#[test]
fn a_capture_of_this_machine_reads_back_packed_or_not() {
    let scratch = Scratch::new();
    scratch.run("launch capture node.tar && mkdir node && tar -xf node.tar -C node").ok();
    let allowed = scratch.run("launch info --format json").json()["allowed_cpus"].clone();
    let of = |topology: &str| {
        scratch.run(&format!("launch plan -n 2 --cpus {allowed} --ports 5000 {topology} --format json")).json()
    };
    assert_eq!([of("--topology node.tar"), of("--topology node")], [of(""), of("")]);
    assert!(scratch.run("launch capture node.tar").stderr.contains("exists"));
}

#[test]
fn a_capture_of_format_1_still_opens() {
    let plan = run("launch plan -n 4 --mem hbm --topology $MACHINES/capture-1.tar").ok().stdout;
    assert_eq!(
        plan.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(),
        ["0", "0-3", "2", "hbm", "4", "0", "mlx5_0"]
    );
}

#[test]
fn a_capture_holds_nothing_that_identifies_the_machine() {
    let scratch = Scratch::new();
    let secrets = r"echo 'Serial : SECRET' >>proc/cpuinfo; sed -i 's/GPU-/GPU-SECRET/; $a Host: SECRET' proc/driver/nvidia/gpus/*/information";
    let capture =
        scratch.run(&format!("tar -xf $MACHINES/capture-1.tar; {secrets}; launch capture --topology .")).ok().stdout;
    assert!(capture.contains("Device Minor") && !capture.contains("SECRET"));
}

#[test]
fn files_that_are_no_topology_say_why() {
    for (make, reason) in [
        ("truncate -s 33M node", "limit of 32 MiB"),
        ("head -c 20480 $MACHINES/capture-1.tar >node", "damaged"),
        ("head -c 270M /dev/zero | gzip -1 >node", "limit of 256 MiB"),
        ("mkdir node", "neither sys/"),
        ("true", "no file and no built-in node; use one of frontier,"),
        ("mkdir node; touch node/hwloc-cpuid-info; echo 1 2 >node/pu0", "line 1 is not a CPUID leaf"),
    ] {
        let outcome = run(&format!("{make}; launch info --topology node"));
        assert!(outcome.status == 125 && outcome.stderr.contains(reason), "{outcome:?}");
    }
    assert!(run("truncate -s 2M site; CPU_CONFIG_FILE=site launch plan").stderr.contains("limit of 1 MiB"));
}

#[test]
fn a_compressed_topology_gives_the_same_plan() {
    let scratch = Scratch::new();
    scratch.run("gzip <$NODE >node.gz; mkdir n1; tar -C n1 -xf $MACHINES/capture-1.tar; tar -czf n1.tar.gz n1").ok();
    let of = |topology: &str| scratch.run(&format!("launch plan -n 3 --topology {topology}")).ok().stdout;
    assert_eq!([of("node.gz"), of("n1.tar.gz")], [of("$NODE"), of("n1")]);
    assert!(scratch.run("head -c 200 node.gz >cut; launch info --topology cut").stderr.contains("copy it again"));
}

#[test]
fn a_quota_anywhere_up_the_tree_limits_the_threads() {
    let v2 = "echo 0::/a/b >proc/self/cgroup; mkdir -p $G/a/b; echo 450000 100000 >$G/a/cpu.max; echo max 100000 >$G/a/b/cpu.max";
    let v1 = "echo 3:cpu,cpuacct:/docker/7 >proc/self/cgroup; G=$G/cpu,cpuacct; mkdir -p $G; echo 50000 >$G/cpu.cfs_quota_us; echo 100000 >$G/cpu.cfs_period_us";
    for (groups, threads) in [(v2, 2), (v1, 1)] {
        let tree = "tar -xf $MACHINES/capture-1.tar; mkdir -p proc/self; G=sys/fs/cgroup";
        let plan = run(&format!("{tree}; {groups}; launch plan -n 2 --topology . --format json")).json();
        assert!(plan["ranks"][1]["threads"] == threads && plan["notes"].to_string().contains("quota"), "{plan}");
    }
}

#[test]
fn gpus_whose_device_files_are_not_yet_made_are_dealt_with_a_note() {
    let plan = run("tar -xf $MACHINES/capture-1.tar; rm dev/nvidia*; launch plan -n 4 --topology .").ok().stdout;
    assert!(plan.contains("CUDA_VISIBLE_DEVICES=0") && plan.contains("/dev/nvidia"), "{plan}");
}

#[test]
fn built_in_nodes_have_their_first_gpu_and_adapter_where_the_guides_say() {
    for (name, ranks, row) in [
        ("frontier", 8, "48-55 8 local 3 0 cxi0"),
        ("LUMI-G", 8, "48-55 8 local 3 0 cxi0"),
        ("lumi-c", 8, "0-15 16 local 0 cxi0"),
        ("perlmutter", 4, "48-63 16 local 3 0 cxi0"),
        ("juwels-booster --cores 6", 4, "18-23 6 local 3 0 mlx5_0"),
        ("dgx-a100 --near strict", 8, "48-55 8 local 3 0 mlx5_0"),
        ("dgx-h100", 8, "0-13 14 local 0 0 mlx5_0"),
        ("alps-gh200", 4, "0-71 72 local 0 0 cxi0"),
        ("aurora --mem hbm", 12, "0-7 8 hbm 2 0 cxi0"),
    ] {
        let plan =
            run(&format!("launch plan -n {ranks} --smt off --topology {name} | sed -n 2p | tr -s ' '")).ok().stdout;
        assert_eq!(plan, format!("0 {row}\n"), "{name}");
    }
}
