//! `launch watch` stays out of its command's way. tests/replay has its findings.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::running::eventually;
use super::*;

fn first_cpu() -> String {
    run("taskset -cp $$ | grep -oP ': \\K[0-9]+'").ok().stdout.trim().to_owned()
}

#[test]
fn status_streams_and_signals_pass_unchanged() {
    let outcome = run("echo in | launch watch -- sh -c 'cat; echo err >&2; sleep 0.3; exit 7'");
    assert!(outcome.status == 7 && outcome.stdout == "in\n" && outcome.stderr.starts_with("err\nOn "), "{outcome:?}");
    assert_eq!(run("launch watch -- missing").status, 127);
    let masks = "grep -E 'Sig(Blk|Ign)|Cpus_allowed' /proc/self/status";
    assert_eq!(run(&format!("launch watch -- {masks}")).stdout, run(masks).stdout);

    let scratch = Scratch::new();
    let mut watch =
        scratch.command("exec launch watch --output out -- sh -c 'echo >ready; exec sleep 600'").spawn().unwrap();
    eventually(|| !scratch.read("ready").is_empty());
    kill(Pid::from_raw(watch.id() as i32), Signal::SIGUSR1).unwrap();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&watch.wait().unwrap()), Some(Signal::SIGUSR1 as i32));
}

#[test]
fn a_report_that_cannot_be_saved_harms_nothing_and_is_not_lost() {
    let outcome = run("launch watch --output /proc/none/report -- sleep 0.3").ok();
    assert!(outcome.stderr.contains("cannot write /proc/none/report") && outcome.stderr.contains("\"findings\""));
}

#[test]
fn ranks_are_found_below_a_launcher_while_short_processes_come_and_go() {
    let busy = "sh -c 'for round in $(seq 40); do sleep 0.02; done; sampled'";
    let report = run(&format!(
        "{RECORDED}; launch watch --interval 0.01 --output out/ -- launch -n 2 -- {busy}; cat out/*.json"
    ))
    .json();
    let cpus = |rank: usize| format!("{rank} {}", report["ranks"][rank]["cpus"].as_str().unwrap());
    assert!(planned(2).iter().enumerate().all(|(rank, line)| line.starts_with(&cpus(rank))), "{report}");
}

#[test]
fn it_attaches_until_the_process_ends_with_a_live_view_on_a_terminal() {
    let process = "soon grep -qs Ctrl-C.ends terminal";
    let watch = "launch watch --pid $! --format json --output report";
    let report = run(&format!("{process} & script -fqec \"{watch}\" terminal >/dev/null; cat report")).json();
    assert_eq!(report["ranks"].as_array().unwrap().len(), 1);
    assert!(run("launch watch --job 4000000000").stderr.contains("no process of yours"));
}

#[test]
fn a_command_that_ends_at_once_is_reported_with_what_it_was_given() {
    let first = first_cpu();
    let watch = format!("OMP_NUM_THREADS=1 taskset -c {first} launch watch --format json -- true 2>&1");
    let output = run(&format!("for round in $(seq 300); do {watch}; done")).ok().stdout;
    assert_eq!(output.lines().count(), 300);
    for line in output.lines() {
        let report: serde_json::Value = serde_json::from_str(line).expect(line);
        let [rank] = &report["ranks"].as_array().unwrap()[..] else { panic!("{line}") };
        assert!(rank["cpus"] == first && rank["threads"] == 1, "{line}");
    }
}

#[test]
fn a_process_that_is_caught_in_an_exec_keeps_its_variables() {
    let chain = "env nice -n0 ".repeat(10);
    let watch = format!("OMP_NUM_THREADS=1 launch watch --interval 0.01 --format json -- {chain} true 2>&1");
    let output = run(&format!("for round in $(seq 100); do {watch}; done")).ok().stdout;
    assert_eq!(output.lines().count(), 100);
    for line in output.lines() {
        assert!(line.contains("\"threads\":1,"), "{line}");
    }
}

#[test]
fn placement_sees_the_program_behind_watch() {
    let gmx = r"printf '#!/bin/sh\nprintenv OMP_NUM_THREAD$1 || echo none\n' >gmx; chmod +x gmx";
    let lines = ["", "launch watch --output r --", "env A=1 launch watch --interval 1 --output r --"]
        .map(|watch| run(&format!("{gmx}; launch -- {watch} ./gmx S mdrun -ntomp 1")).ok().stdout);
    assert_eq!(lines, ["none\n"; 3]);
}

#[test]
fn a_descriptor_closes_when_the_command_closes_it() {
    // The command ends only once the reader has seen the end of the pipe.
    for (descriptor, redirection) in [(1, ""), (2, "2>&1 >/dev/null"), (7, "7>&1 >/dev/null")] {
        let command = format!("bash -c 'exec {descriptor}>&-; soon test -e closed'");
        run(&format!("set -o pipefail; launch watch --output r -- {command} {redirection} | {{ cat; touch closed; }}"))
            .ok();
    }
    let listing = "ls /proc/self/fd 5</dev/null <&-";
    assert_eq!(run(&format!("launch watch -- {listing}")).stdout, run(listing).stdout);
}

#[test]
fn a_report_goes_to_any_descriptor_and_its_failure_costs_nothing() {
    assert_eq!(run("launch watch --output /dev/stdout -- true | cat").json()["schema"], 1);
    assert_eq!(run("launch watch --output >(cat) -- true; wait $!").json()["schema"], 1);
    let outcome = run("launch watch --output /dev/stdout -- echo first >out; cat out").ok();
    assert!(outcome.stdout.starts_with("first\n{\"schema"), "{outcome:?}");
    for before in ["mkfifo r", "ulimit -f 0", "ln -s /dev/full r"] {
        let outcome = run(&format!("{before}; launch watch --output r -- sh -c 'exit 7'"));
        assert!(outcome.status == 7 && outcome.stderr.contains("here is the report"), "{outcome:?}");
    }
    assert_eq!(run("ulimit -n 5; launch watch -- sh -c 'exit 7'").status, 7);
    assert_eq!(run("launch watch -- sh -c 'exit 7' <&- >&- 2>&-").status, 7);
}

#[test]
fn check_and_watch_agree_about_a_process() {
    let rank = "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 launch -- sh -c 'echo >ready; exec sleep 600' & soon test -e ready";
    // A watcher that catches SIGCHLD has blocked SIGTERM, and takes that only after it has attached. The kernel hides the
    // blocking itself while the watcher waits.
    let is_ready = "grep -qx launch /proc/$!/comm && grep -q '^SigCgt.*1....$' /proc/$!/status";
    let watch = format!("launch watch --format json --pid $rank 2>&1 & soon \"{is_ready}\"; kill $!");
    let output = run(&format!("{rank}; rank=$!; launch check --format json --pid $rank; {watch}; wait $!; kill $rank"))
        .ok()
        .stdout;
    let reports: Vec<serde_json::Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!([&reports[0]["ranks"][0]["local_rank"], &reports[1]["ranks"][0]["local_rank"]], [1, 1]);
    assert_eq!(reports[0]["ranks"][0]["cpus"], reports[1]["ranks"][0]["cpus"]);
}

#[test]
fn a_process_that_holds_the_ranks_name_with_a_full_queue_delays_no_rank() {
    let scratch = Scratch::new();
    let rank = "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 launch --watch=report --";
    // The name is the same for each launch from one parent, and free again once that launch has ended.
    let names = "soon \"grep -o 'cpu-config-watch/.*/$' /proc/net/unix | grep -vxFf before >names\"";
    let before = "grep -o 'cpu-config-watch/.*/$' /proc/net/unix >before";
    let script = format!("{before}; {rank} {names}; touch named; soon test -e held; {rank} echo ran; cat report");
    std::thread::scope(|scope| {
        let launches = scope.spawn(|| scratch.run(&script));
        running::eventually(|| scratch.0.path().join("named").exists());
        let hold = |name: &str| {
            let listener = cpu_config::sys::socket::listen(name).ok()?;
            nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::new(0).unwrap()).unwrap();
            Some((
                cpu_config::sys::socket::connect(name, nix::unistd::geteuid().as_raw(), std::time::Duration::ZERO),
                listener,
            ))
        };
        let held: Vec<_> = scratch.read("names").lines().filter_map(hold).collect();
        scratch.run("touch held");
        let output = launches.join().unwrap().ok().stdout;
        assert!(!held.is_empty() && output.starts_with("ran\n") && output.lines().count() == 3, "{output}");
    });
}
