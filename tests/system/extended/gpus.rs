//! `launch check` and tests/gpu against stand-ins for the vendors' runtimes, and against the real ones without a device.

use serde_json::{Value, json};

use crate::cluster::{Cluster, programs};
use crate::running::repository;

const CHECK: &str = "launch check --format json";
const GPUS: [&str; 4] = ["0000:21:00.0", "0000:41:00.0", "0000:61:00.0", "0000:81:00.0"];

/// What puts the stand-in for the control program of MPS on `PATH`.
fn with_mps() -> String {
    format!("PATH={}:$PATH", repository().join("tests/programs/mps").display())
}

/// What the runtime shows each rank, and the findings on GPUs.
fn check(cluster: &Cluster, line: &str) -> (Value, Vec<String>) {
    let outcome = cluster.run(&format!("{line} {CHECK}"));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{line}: {outcome:?}"));
    let shown = report["ranks"].as_array().unwrap().iter().map(|rank| rank["runtime_gpus"].clone());
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.map(|found| format!("{}: {}", found["kind"].as_str().unwrap(), found["problem"]));
    (shown.collect(), findings.filter(|text| text.contains("_gpu:") || text.starts_with("unseen")).collect())
}

#[test]
fn each_runtime_shows_each_rank_what_was_planned() {
    let (cluster, [a, b, c, d]) = (Cluster::new(), GPUS);
    for (line, shown) in [
        ("nvidia launch -n 2 --", json!([[a, b], [c, d]])),
        ("nvidia env CUDA_VISIBLE_DEVICES=GPU-dddd,GPU-bbbb launch -n 2 --visible by-rank --", json!([[d, b], [d, b]])),
        ("nvidia env CUDA_VISIBLE_DEVICES=2,7,1", json!([[c]])),
        ("nvidia env CUDA_VISIBLE_DEVICES=1-3", json!([[b]])),
        ("nvidia env CUDA_VISIBLE_DEVICES=3,GPU-bbbb", json!([[d]])),
        ("nvidia env CUDA_VISIBLE_DEVICES=GPU-bbbb launch --gpus 1,2 --", json!([[b, c]])),
        ("nvidia launch --gpus none --", json!([null])),
        ("amd env ROCR_VISIBLE_DEVICES=3,1 CUDA_VISIBLE_DEVICES=3,1 launch -n 2 --", json!([[d], [b]])),
        ("amd env ROCR_VISIBLE_DEVICES=3,2,1 HIP_VISIBLE_DEVICES=2,0", json!([[b, d]])),
        ("intel launch -n 2 --gpus 1,2,3,7 --", json!([[a, b], [b, d]])),
        ("intel env ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE launch -n 2 --", json!([[a, b], [c, d]])),
    ] {
        assert_eq!(check(&cluster, &format!("gpu-node {line}")), (shown, Vec::new()), "{line}");
    }
    let table = cluster.run("gpu-node nvidia launch -n 2 --gpus 1,2 -- launch check").ok().stdout;
    assert!(table.contains("RUNTIME SEES") && table.contains(c), "{table}");
}

#[test]
fn a_runtime_that_disagrees_is_a_fault_and_has_the_last_word() {
    let cluster = Cluster::new();
    for vendor in ["nvidia", "amd", "intel"] {
        let (shown, findings) = check(&cluster, &format!("STAND_IN=reversed gpu-node {vendor} launch --gpus 0 --"));
        let fault = format!("shows {}, where the variables should give {}", GPUS[3], GPUS[0]);
        assert!(shown == json!([[GPUS[3]]]) && findings.len() == 1, "{shown} {findings:?}");
        assert!(findings[0].starts_with("wrong_gpu") && findings[0].contains(&fault), "{findings:?}");
    }
    // By their variables these two have a GPU each.
    let ranks =
        r#"launch -n 2 --gpus 0,3 -- sh -c '[ $CPU_CONFIG_LOCAL_RANK = 0 ] || export STAND_IN=reversed; exec "$@"' sh"#;
    let (_, findings) = check(&cluster, &format!("gpu-node nvidia {ranks}"));
    assert!(findings.len() == 2 && findings[1].starts_with("shared_gpu"), "{findings:?}");
}

#[test]
fn a_runtime_that_fails_leaves_the_answer_unknown() {
    let cluster = Cluster::new();
    let real = format!("LD_LIBRARY_PATH={}/../cuda/cuda-compat", programs().display());
    for (before, vendor, why) in [
        ("STAND_IN=absent", "nvidia", "CUDA found no device"),
        ("ulimit -c unlimited; STAND_IN=crash", "amd", "HIP crashed"),
        ("STAND_IN=hang", "intel", "Level Zero did not answer"),
        ("LD_LIBRARY_PATH=/", "nvidia", "CUDA could not be loaded"),
        (&real, "nvidia", "CUDA found no device (cuInit"),
        (&real, "amd", "HIP found no device (hip"),
        (&real, "intel", "Level Zero found no device (zeInit"),
    ] {
        let (shown, findings) = check(&cluster, &format!("{before} gpu-node {vendor}"));
        assert!(shown == json!([null]) && matches!(&findings[..], [note] if note.contains(why)), "{why}: {findings:?}");
    }
    assert_eq!(cluster.run("ls | grep core").stdout, "");
}

#[test]
fn check_says_whether_ranks_that_share_a_gpu_are_clients_of_mps() {
    let cluster = Cluster::new();
    for (before, line, are_clients, said) in [
        ("", "--mps on --", true, "shared through MPS"),
        ("STAND_IN=old", "--mps on --", true, "shared through MPS"),
        ("", "--mps on -- env CUDA_MPS_PIPE_DIRECTORY=/", false, "see that a daemon still runs"),
        ("STAND_IN=old MPS_STAND_IN=fail", "--mps on --", false, "add strict"),
        ("", "--", false, "with mps=on"),
    ] {
        let outcome =
            cluster.run(&format!("{before} {} gpu-node nvidia launch -n 2 --gpus 2 {line} {CHECK}", with_mps()));
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{line}: {outcome:?}"));
        let ranks = report["ranks"].as_array().unwrap();
        assert!(
            ranks.iter().all(|rank| rank["mps"] == are_clients && rank["runtime_gpus"] == json!([GPUS[2]])),
            "{report}"
        );
        assert!(report["findings"].to_string().contains(said), "{before} {line}: {report}");
        assert_eq!(outcome.status, i32::from(!are_clients && line != "--"), "{outcome:?}");
    }
}

#[test]
fn a_view_that_rocm_would_read_beyond_is_withheld() {
    let run =
        |cpu: u32| Cluster::new().run(&format!("gpu-node amd launch --cpus {cpu} --view share -- nproc --all")).ok();
    assert!(!run(0).stderr.contains("withheld") && run(1).stderr.contains("withheld, since ROCm"));
}

#[test]
fn the_trial_for_a_real_gpu_passes_on_the_stand_ins_and_fails_where_it_should() {
    let (cluster, trial) = (Cluster::new(), repository().join("tests/gpu").display().to_string());
    let table = cluster.run(&format!("{} gpu-node nvidia {trial} launch", with_mps())).ok().stdout;
    assert!(table.contains("27 of 27 hold, and 4 were not run") && table.contains("s in its runtime"), "{table}");
    assert!(cluster.run("launch info --topology gpu-node.tar; cat gpu-node.txt").ok().stdout.contains("CASE"));

    // This driver and our plan count the GPUs in different orders.
    let wrong = cluster.run(&format!("STAND_IN=reversed gpu-node nvidia {trial} launch"));
    let rows: Vec<&str> = wrong.stdout.lines().collect();
    assert!(wrong.status == 1 && rows[2].contains("FAILED") && rows[20].contains("timing"), "{wrong:?}");
    let without = cluster.run(&format!("{trial} launch"));
    assert!(without.status == 1 && without.stderr.starts_with("this needs an NVIDIA GPU"), "{without:?}");

    let kernel = format!("import runpy; print(runpy.run_path('{trial}')['KERNEL'].decode())");
    let ptxas = format!("{}/../cuda/bin/ptxas -arch sm_90 kernel.ptx", programs().display());
    cluster.run(&format!("python3 -c \"{kernel}\" >kernel.ptx && {ptxas}")).ok();
}
