//! Every signal reaches a supervised command exactly once.

use super::*;

/// See tests/scripts/signalled.
fn log_of(start: &str, script: &str) -> String {
    run(&shlex::try_join(["signalled", start, script]).unwrap()).ok().stdout.trim().to_owned()
}

const WATCHED: &str = "launch watch --output report -- logger";

#[test]
fn one_for_the_watcher_alone_is_passed_on() {
    let script = "n=0; for number in 1 2 10 14 15 27 35; do kill -$number $job; logged $((++n)); done";
    assert_eq!(log_of(WATCHED, script), "3 1 2 10 14 15 27 35");
}

#[test]
fn one_for_the_group_is_not() {
    let script = "n=0; for number in 10 15 35 10; do kill -$number -- -$job; logged $((++n)); done";
    assert_eq!(log_of(WATCHED, script), "3 10 15 35 10");
}

#[test]
fn nor_is_one_for_each_process_in_turn_as_slurm_sends_it() {
    assert_eq!(log_of(WATCHED, "kill -10 $job $(children); logged 1"), "3 10");
}

#[test]
fn a_command_that_leaves_the_group_still_gets_the_groups_signals() {
    let apart = "launch watch --output report -- setsid logger";
    assert_eq!(log_of(apart, "kill -10 -- -$job; logged 1; kill -15 -- -$job; logged 2"), "3 10 15");
}

#[test]
fn the_watcher_stops_with_the_job_but_not_with_the_command_alone() {
    let with_job = "kill -TSTP -- -$job; is_stopped $job; kill -CONT -- -$job; kill -10 $job; logged 1";
    let alone = "kill -STOP $(<ready); is_stopped $(<ready); kill -CONT $(<ready); kill -15 $job; logged 2";
    assert_eq!(log_of(WATCHED, &format!("{with_job}; {alone}; bg >/dev/null 2>&1 || true; set +m")), "3 10 15");
}

#[test]
fn nohup_holds_and_the_report_is_written() {
    let command = "sh -c 'echo >ready; soon test -e sent; sleep 0.5; exit 4'";
    let script = format!(
        "set -m; nohup launch watch --output report -- {command} & soon '[[ -s ready ]]'; kill -HUP $! -$!; touch sent; wait $!; echo $?; cat report"
    );
    assert!(run(&script).stdout.starts_with("4\n{\"schema\""));
}

#[test]
fn the_watcher_ends_by_the_commands_signal() {
    for number in [libc::SIGPROF, libc::SIGRTMIN() + 2, libc::SIGKILL] {
        let scratch = Scratch::new();
        let status =
            scratch.command(&format!("exec launch watch --output report -- bash -c 'kill -{number} $$'")).status();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status.unwrap()), Some(number));
        assert!(scratch.read("report").starts_with("{\"schema\""));
    }
}

#[test]
fn a_signal_for_the_parent_reaches_the_parent() {
    let script =
        "trap 'touch told' USR2; launch watch -- bash -c 'kill -USR2 $PPID; soon test -e told' & wait $!; wait $!";
    run(script).ok();
}

#[test]
fn the_death_of_its_helpers_costs_only_the_report() {
    assert_eq!(log_of(WATCHED, "kill -KILL $(children '^(launch|cpu-config-idle)$'); kill -10 $job; logged 1"), "3 10");
}

#[test]
fn the_ranks_of_launch_get_each_signal_once_too() {
    for ranks in ["launch -n 1 -- logger", "launch -n 1 -- setsid logger"] {
        let script = "sleep 1; kill -10 -- -$job; logged 1; kill -35 $job; logged 2; kill -14 -- -$job; logged 3";
        assert_eq!(log_of(ranks, script), "3 10 35 14", "{ranks}");
    }
}
