//! Watching where the kernel or the program hides something, and through Slurm's long wait before SIGKILL.

use serde_json::Value;

use crate::cluster::Cluster;
use crate::jobs::output;

fn problem<'a>(report: &'a Value, kind: &str) -> Option<&'a str> {
    let found = report["findings"].as_array().unwrap().iter().find(|found| found["kind"] == kind);
    found?["problem"].as_str()
}

#[test]
fn what_cannot_be_sampled_is_unknown_and_one_note_says_why() {
    let cluster = Cluster::new();
    for (before, program, why) in
        [("unsampled", "ranks-mpich", "does not allow sampling"), ("", "ranks-stripped", "statically")]
    {
        let line = format!("{before} launch watch --output report -- mpirun.mpich -n 2 {program} 3 1 4");
        let report = cluster.run(&format!("rm -f report; {line} >/dev/null; cat report")).json();
        let usage = &report["ranks"][0]["usage"];
        assert!(usage["mpi_ms"].is_null() && usage["openmp_ms"].is_null() && usage["files_ms"].is_u64(), "{report}");
        assert!(problem(&report, "unseen").is_some_and(|note| note.contains(why)), "{report}");
        assert!(problem(&report, "imbalance").is_none() && report["used"]["needs"]["job_ranks"] == 2, "{report}");
    }
    assert!(cluster.run("unsampled launch doctor").stdout.contains("perf_event_open is refused"));
}

#[test]
fn a_script_that_ignores_its_cancellation_gets_its_verdict_before_sigkill() {
    let (script, cancel) = ("trap '' TERM; touch started; sleep 600", "soon test -e started; scancel $job");
    let text = output(&Cluster::new(), "--cpu-config=watch", script, cancel);
    assert!(text.matches("ASKED").count() == 1 && !text.contains("#SBATCH"), "{text}");
}
