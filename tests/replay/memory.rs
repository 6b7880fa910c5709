//! The peak of memory and the lines that follow from it, held to the sizes that the commands were told to use.

use serde_json::Value;

use crate::recording::{CLUSTER, Recording};

/// Holds a buffer of so many MiB, until its output is read or closed.
fn holder(mebibytes: u32) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 status=none")
}

/// Four processes that share a table of so many MiB.
fn forks(mebibytes: u32) -> String {
    format!("perl -e 'vec($table, {mebibytes} << 20, 8) = 1; $table =~ tr/\\0/x/; fork; fork; sleep 4; wait; wait'")
}

fn watched(name: &str, script: &str) -> Value {
    let report = Recording::of(name, "", &format!("launch watch -- bash >/dev/null <<'END'\n{script}\nEND")).report();
    assert_eq!(report["ranks"][0]["usage"]["peak_kibibytes"], report["used"]["peak_kibibytes"]);
    report
}

fn peak_mib(report: &Value) -> u64 {
    report["used"]["peak_kibibytes"].as_u64().unwrap() >> 10
}

fn advised_mib(report: &Value) -> u64 {
    report["request"]["mem_mib"].as_u64().unwrap()
}

#[test]
fn a_spike_is_not_missed_and_the_page_cache_is_not_need() {
    let report = watched("spike", &format!("head -c 200M /dev/zero >big; cat big; sleep 3; {}", holder(120)));
    assert!((115..150).contains(&peak_mib(&report)) && advised_mib(&report) == 512, "{report}");
}

#[test]
fn processes_at_one_time_add_up_and_shared_pages_count_once() {
    let together = watched("together", &format!("{0} | sleep 3 & {0} | sleep 3; wait", holder(80)));
    assert!((158..200).contains(&peak_mib(&together)), "{together}");
    let shared = watched("shared-pages", &forks(100));
    assert!((98..150).contains(&peak_mib(&shared)), "{shared}");
}

#[test]
fn a_mapped_file_that_is_resident_is_needed() {
    let report = watched("mapped", "mapping 600 sleep 4");
    assert!(peak_mib(&report) < 20 && report["used"]["mapped_kibibytes"].as_u64().unwrap() >> 10 >= 600, "{report}");
    assert!((720..900).contains(&advised_mib(&report)), "{report}");
}

#[test]
fn the_tasks_of_a_step_add_up_and_the_lines_follow() {
    let script = format!("srun sh -c '{} | sleep 3'; srun -n1 work 2", holder(400));
    let flags = "-N1 -n2 --mem=8G --time=2:00:00 --cpu-config=auto,watch";
    let recording = Recording::of_batch("steps", &format!("RESOURCES=CR_Core_Memory {CLUSTER}"), flags, &script, ":");
    let (report, verdict) = (recording.report(), recording.verdict());
    assert!((800..860).contains(&peak_mib(&report)) && verdict.contains(" work "), "{verdict}");
    let lines =
        "#SBATCH --nodes=1 #SBATCH --ntasks=2 #SBATCH --cpus-per-task=1 #SBATCH --mem=1100M #SBATCH --time=0:10:00";
    assert!(verdict.ends_with(lines), "{verdict}");
}

#[test]
fn under_over_memory_kill_a_shared_page_counts_in_each_process() {
    let settings = r"SETTINGS=$'JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill'";
    let around = format!("{settings} RESOURCES=CR_Core_Memory {CLUSTER}");
    let report =
        Recording::of_batch("over-memory-kill", &around, "--mem=4G --cpu-config=watch", &forks(200), ":").report();
    assert!(peak_mib(&report) < 300 && (900..1200).contains(&advised_mib(&report)), "{report}");
}
