//! Time limits, warnings and suspensions under a real Slurm.

use crate::recording::{CLUSTER, Recording};

fn batch(name: &str, flags: &str, script: &str, meanwhile: &str) -> Recording {
    Recording::of_batch(name, CLUSTER, &format!("--cpu-config=auto,watch {flags}"), script, meanwhile)
}

#[test]
fn a_job_that_ran_out_of_time_is_told_so_even_if_it_ignores_that() {
    let verdict = batch(
        "out-of-time",
        "--time=1",
        "trap '' TERM; while :; do head -c 100M /dev/zero | cksum >/dev/null; sleep 0.2; done",
        ":",
    )
    .verdict();
    assert!(verdict.contains("fault: the job ran out of time; ask for more, such as --time=2"), "{verdict}");
}

#[test]
fn a_job_that_exits_on_its_warning_ran_out_of_time() {
    let verdict =
        batch("warned", "--time=1 --signal B:USR2@50", "trap 'exit 140' USR2; sleep 600 & wait", ":").verdict();
    assert!(verdict.contains("ran out of time, and ended on the warning"), "{verdict}");
}

#[test]
fn a_job_that_was_suspended_and_extended_has_its_own_times() {
    let pause = "soon test -e started; scontrol update job $job timelimit=9; scontrol suspend $job; sleep 20; \
        scontrol resume $job; touch resumed";
    let report = batch("suspended", "--time=5", "touch started; soon test -e resumed; sleep 3", pause).report();
    let suspended = report["seconds"].as_f64().unwrap() - report["used"]["elapsed_ms"].as_f64().unwrap() / 1e3;
    assert!(report["asked"]["minutes"] == 9 && suspended > 15.0, "{report}");
}

#[test]
fn a_script_that_survives_sigterm_is_watched_to_its_end() {
    let warn = "soon test -e started; sleep 2; scancel --full -s TERM $job";
    let recording = batch("survived", "", "trap '' TERM; touch started; sleep 30", warn);
    let verdict = recording.verdict();
    assert!(verdict.contains("ended with status 0") && verdict.contains("#SBATCH --time=0:10:00"), "{verdict}");

    // Had SIGKILL come, the last report that was stored would be overdue by now.
    let lost = recording.summary("", recording.replays[0].interim.last().into_iter());
    assert!(lost.contains("fell silent") && !lost.contains("#SBATCH"), "{lost}");
}
