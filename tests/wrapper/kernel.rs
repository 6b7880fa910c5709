//! One live test for each figure that the watcher reads from the kernel. Each job waits until it has been sampled, so
//! load changes no result. The emulated nodes have those that need cgroups, NUMA nodes or devices.

use serde_json::Value;

use super::running::assert_cpu_time;
use super::*;

/// The report, and what the script has printed.
fn watched(script: &str) -> (Value, String) {
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("job"), script).unwrap();
    let outcome = scratch.run(&format!("{RECORDED}; launch watch --interval 0.2 --output report -- bash job")).ok();
    (scratch.run("cat report").json(), outcome.stdout)
}

fn used_mib(script: &str, field: &str) -> u64 {
    watched(script).0["used"][field].as_u64().unwrap() >> 10
}

#[test]
fn cpu_time_of_processes_that_ended_between_two_samples() {
    let (report, times) = watched("for n in {1..4}; do perl -e '1 while (times)[0] < 0.2'; done; times");
    assert_cpu_time(&report, &times);
}

#[test]
fn the_time_for_which_threads_waited_for_a_cpu() {
    let spin = "taskset -c $cpu perl -e '1 while 1' &";
    let first_cpu = "cpu=$(taskset -cp $$ | grep -oP ': \\K[0-9]+')";
    let (report, _) = watched(&format!("{first_cpu}; {spin} {spin} sampled; sleep 0.5; sampled; kill $(jobs -p)"));
    assert!(report["ranks"][0]["usage"]["waiting_ms"].as_u64() > Some(300), "{report}");
}

#[test]
fn a_threads_new_mask_and_the_cpus_idle_time() {
    let first_cpu = "cpu=$(taskset -cp $$ | grep -oP ': \\K[0-9]+')";
    let thread = r#"\"id\":$$,[^}]*\"mask\":\"$cpu\",\"last_cpu\":$cpu,.*\"idle_ms\":\{\"[0-9]+\":[1-9]"#;
    watched(&format!("{first_cpu}; sampled; taskset -cp $cpu $$; sampled \"{thread}\""));
}

#[test]
fn a_thread_that_waits_for_a_disk() {
    // The scratch folder may be in memory.
    let file = format!("{}/synced", env!("CARGO_TARGET_TMPDIR"));
    let write = format!("while dd if=/dev/zero of={file} bs=4k count=500 oflag=dsync status=none; do :; done");
    let (report, _) = watched(&format!("{write} & sampled Blocked; sampled Blocked; kill $!"));
    assert!(report["ranks"][0]["usage"]["files_ms"].as_u64() > Some(0), "{report}");
}

#[test]
fn bytes_count_once_whoever_moves_them() {
    let copy = "dd if=/dev/zero of=file bs=1M count=30 status=none";
    let (report, _) = watched(&format!("{copy}; ({copy}; sleep 1; {copy}); sleep 0.5; {copy}"));
    let mebibytes = ["read_bytes", "written_bytes"].map(|way| report["used"]["spent"][way].as_u64().unwrap() >> 20);
    assert_eq!(mebibytes, [120; 2], "{report}");
}

#[test]
fn the_peak_of_a_process_that_no_sample_need_see() {
    let peak_mib = used_mib("dd if=/dev/zero of=/dev/null bs=120M count=1 status=none", "peak_kibibytes");
    assert!((115..150).contains(&peak_mib), "{peak_mib}");
}

#[test]
fn resident_pages_add_up_and_shared_ones_count_once() {
    // Each of two processes has a table of 60 MiB, which it shares with a child.
    let family = r#"vec($table, 60 << 20, 8) = 1; $table =~ tr/\0/x/; open F, ">$ARGV[0]" if fork; sleep 600"#;
    let script = format!(
        "set -m; perl -e '{family}' a & perl -e '{family}' b & soon test -e a -a -e b
        sampled 'proportional_kib.:[0-9]'; for job in $(jobs -p); do kill -- -$job; done"
    );
    let peak_mib = used_mib(&script, "peak_kibibytes");
    assert!((118..170).contains(&peak_mib), "{peak_mib}");
}

#[test]
fn mapped_files() {
    assert!(used_mib("mapping 200 sampled 'resources.:\\{'", "mapped_kibibytes") >= 200);
}
