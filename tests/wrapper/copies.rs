//! `launch -n N -- cmd`.

use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::running::eventually;
use super::*;

/// Starts a grandchild in a session of its own, notes both, and waits.
const FAMILY: &str = r#"setsid sleep 600 & echo $! $$ >>pids; soon "[ \$(wc -l <pids) = 2 ]""#;

fn survivors(scratch: &Scratch) -> usize {
    let pids = scratch.read("pids");
    assert_eq!(pids.split_whitespace().count(), 4);
    pids.split_whitespace().filter(|pid| Path::new("/proc").join(pid).exists()).count()
}

#[test]
fn each_copy_gets_its_share() {
    assert_eq!(sorted(run(&format!("launch -n 2 -- {REPORT}"))), planned(2));
    assert_eq!(run("echo once | launch -n 3 --quiet -- cat").ok().stdout, "once\n");
}

#[test]
fn a_failing_rank_ends_all_others_and_gives_the_status() {
    let scratch = Scratch::new();
    let outcome =
        scratch.run(&format!("launch -n 2 -- sh -c '{FAMILY}; [ $CPU_CONFIG_LOCAL_RANK = 1 ] && exit 9; wait'"));
    assert_eq!((outcome.status, survivors(&scratch)), (9, 0));
    assert_eq!(run("launch -n 2 -- sh -c 'kill -SEGV $$'").status, 139);
}

#[test]
fn a_signal_ends_even_ranks_that_ignore_it() {
    let scratch = Scratch::new();
    let mut launch = scratch
        .command(&format!("exec launch -n 2 --grace 1 -- sh -c 'trap \"\" TERM; {FAMILY}; wait'"))
        .spawn()
        .unwrap();
    eventually(|| scratch.read("pids").lines().count() == 2);
    kill(Pid::from_raw(launch.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!((launch.wait().unwrap().code(), survivors(&scratch)), (Some(143), 0));
}

#[test]
fn user_signals_are_passed_on_and_stragglers_do_not_outlive_success() {
    let scratch = Scratch::new();
    let mut launch =
        scratch.command(&format!("exec launch -n 2 -- sh -c 'trap \"exit 0\" USR1; {FAMILY}; wait'")).spawn().unwrap();
    eventually(|| scratch.read("pids").lines().count() == 2);
    kill(Pid::from_raw(launch.id() as i32), Signal::SIGUSR1).unwrap();
    assert_eq!((launch.wait().unwrap().code(), survivors(&scratch)), (Some(0), 0));
}

#[test]
fn nothing_outlives_a_launch_that_is_killed() {
    let scratch = Scratch::new();
    let mut launch = scratch.command(&format!("exec launch -n 2 -- sh -c '{FAMILY}; wait'")).spawn().unwrap();
    eventually(|| scratch.read("pids").lines().count() == 2);
    launch.kill().unwrap();
    launch.wait().unwrap();
    eventually(|| survivors(&scratch) == 0);
}

#[test]
fn an_interrupt_stops_the_shells_loop() {
    let scratch = Scratch::new();
    let script = "for round in 1 2; do launch -n 1 -- sh -c 'echo started >>rounds; exec sleep 30'; done";
    let mut shell = scratch.command(script).process_group(0).spawn().unwrap();
    eventually(|| !scratch.read("rounds").is_empty());
    kill(Pid::from_raw(-(shell.id() as i32)), Signal::SIGINT).unwrap();
    assert_eq!((shell.wait().unwrap().code(), scratch.read("rounds")), (None, "started\n".into()));
}

#[test]
fn grace_is_how_long_a_checkpoint_may_take() {
    let rank = "trap \"sleep $0; echo saved; exit\" TERM; [ $CPU_CONFIG_LOCAL_RANK = 1 ] && touch ready && while :; do sleep 0.05; done; soon test -e ready; exit 3";
    let of = |grace: u32, saving: f64| run(&format!("launch -n 2 --grace {grace} -- sh -c '{rank}' {saving}")).stdout;
    assert_eq!([of(600, 0.2), of(0, 60.0)], ["saved\n", ""]);
}

#[test]
fn verbose_folds_the_ranks_of_a_large_job() {
    let lines = run("launch -n 17 --verbose --quiet -- true").ok().stderr;
    assert!(lines.lines().count() == 1 && lines.contains(" ranks 0-16: "), "{lines}");
}
