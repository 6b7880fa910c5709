//! Running watched jobs, and reading their reports.

use serde_json::Value;

use crate::cluster::Cluster;

pub const STORE: &str = ".local/state/cpu-config/jobs";
/// With this flag of sbatch, a job can wait until it has been sampled, with tests/scripts/sampled.
pub const RECORDED: &str = "--export=ALL,CPU_CONFIG_RECORDINGS=$PWD";

pub fn reports(cluster: &Cluster, files: &str) -> Vec<Value> {
    cluster.run(&format!("cat {files}")).ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The whole output of a batch job, once it has left the queue.
pub fn output(cluster: &Cluster, flags: &str, script: &str, meanwhile: &str) -> String {
    std::fs::write(cluster.scratch.path().join("job"), format!("#!/bin/bash\n{script}\n")).unwrap();
    let submit = format!("job=$(sbatch --parsable -o out {flags} job)");
    cluster.run(&format!("set -e; {submit}; {meanwhile}; drained; cat out")).ok().stdout
}

/// The summary's row for the last job in the user's store.
pub fn latest(cluster: &Cluster) -> Value {
    cluster.run("launch summary --format json").json()["jobs"].as_array().unwrap().last().unwrap().clone()
}

/// The faults in the reports among some output, as their kinds and fixes.
pub fn faults(output: &str) -> Vec<(String, String)> {
    let reports = output
        .lines()
        .filter(|line| line.starts_with("{\"schema"))
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let reports: Vec<Value> = reports.collect();
    assert!(!reports.is_empty(), "{output}");
    let findings = reports.iter().flat_map(|report| report["findings"].as_array().unwrap());
    let text = |finding: &Value, name: &str| finding[name].as_str().unwrap().to_owned();
    findings
        .filter(|finding| finding["fault"] == true)
        .map(|finding| (text(finding, "kind"), text(finding, "fix")))
        .collect()
}

/// The output of tests/programs/mended: the fault, with `advice` in its fix, and then none once its change is applied.
#[track_caller]
pub fn assert_mended(output: &str, kind: &str, advice: &str) {
    let (before, after) = output.split_once("\nafter\n").unwrap_or_else(|| panic!("no change for {kind} in {output}"));
    assert!(faults(before).iter().any(|(found, fix)| found == kind && fix.contains(advice)), "{before}");
    assert_eq!(faults(after), [], "{output}");
}
