//! `launch tune` with real processes. The programs print their own figures, so that a busy machine changes no answer.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::running::eventually;
use super::*;

/// Prints a cost of 10, or of 5 on one thread. It notes each run, with the variable that the run had.
const APP: &str = r#"echo $CPU_CONFIG >>runs; [ "$OMP_NUM_THREADS" = 1 ] && echo cost 5 || echo cost 10"#;
const TUNE: &str = "launch tune --metric 'cost (.*)' --vary threads=1/2";
/// Starts a process in a session of its own, notes both, and waits.
const HANGS: &str = "setsid sleep 600 & echo $! $$ >>pids; wait";

fn with_app(script: &str) -> Scratch {
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("text"), format!("#!/bin/sh\n{script}\n")).unwrap();
    // A file that this process had open for writing could be busy for a child of another test's.
    scratch.run("install text app").ok();
    scratch
}

fn row<'a>(report: &'a Value, options: &str) -> &'a Value {
    report["candidates"].as_array().unwrap().iter().find(|row| row["options"] == options).unwrap()
}

fn survivors(scratch: &Scratch) -> usize {
    let pids = scratch.read("pids");
    assert!(!pids.is_empty());
    pids.split_whitespace().filter(|pid| Path::new("/proc").join(pid).exists()).count()
}

#[track_caller]
fn assert_refused(outcome: &Outcome, words: &str) {
    assert!(outcome.status == 125 && outcome.stderr.contains(words) && outcome.stdout.is_empty(), "{outcome:#?}");
}

#[test]
fn the_line_to_paste_runs_the_best_candidate_and_no_word_meets_a_shell() {
    let scratch = with_app(&format!("{APP}; printf '%s|' \"$@\" >words"));
    let report = scratch.run(&format!("{TUNE} --format json -- ./app '$(touch x)' 'a b' '*'")).json();
    let best = &report["best"];
    assert_eq!((&best["options"], &report["baseline"]["median"]), (&json!("auto,threads=1"), &json!(10.0)));
    let ratios = [&best["ratio"], &best["interval"][0], &best["interval"][1]];
    assert!(ratios.iter().all(|ratio| (ratio.as_f64().unwrap() - 0.5).abs() < 1e-9), "{best}");
    assert_eq!(scratch.run(best["command"].as_str().unwrap()).ok().stdout, "cost 5\n");
    assert_eq!(scratch.run("cat words; ls x").stdout, "$(touch x)|a b|*|");
}

#[test]
fn the_table_and_the_picture_say_the_same() {
    let scratch = with_app(&format!("[ $CPU_CONFIG = auto,threads=3 ] && echo '<b>\x1b[2J' && exit 7; {APP}"));
    let tune = format!("{TUNE}/3 --output kept");
    let table = scratch.run(&format!("{tune} -- ./app")).ok().stdout;
    for part in [
        "exited with status 7",
        "  | <b>\\u{1b}[2J\n",
        "0.500 times",
        "    CPU_CONFIG=auto,threads=1 launch -- ./app\n",
    ] {
        assert!(table.contains(part), "{part}\n{table}");
    }
    let picture = scratch.run(&format!("{tune} --format svg -- ./app")).ok().stdout;
    let picture = roxmltree::Document::parse(&picture).unwrap();
    let dots = picture.descendants().filter(|node| node.has_tag_name("circle")).count();
    // Neither the warm-up nor the failure has a dot.
    assert_eq!(dots, scratch.read("runs").lines().count() - 1);
    assert!(
        picture.descendants().any(|node| node.text().is_some_and(|text| text.starts_with("Best: auto,threads=1.")))
    );
}

#[test]
fn equal_candidates_are_no_difference_and_fewer_cores_are_named() {
    let scratch = with_app("echo cost 3");
    let tune = "launch tune --metric 'cost (.*)' --vary cores=2/1";
    let report = scratch.run(&format!("{tune} --format json -- ./app")).json();
    assert_eq!(json!([report["best"], report["complete"], report["smallest"]["cores"]]), json!([null, true, 1]));
    assert!(scratch.run(&format!("{tune} -- ./app")).ok().stdout.contains("No difference"));
}

#[test]
fn a_trial_that_cannot_win_is_ended_with_all_its_processes() {
    let scratch = with_app(&format!("[ \"$OMP_NUM_THREADS\" = 2 ] || exit 0; {HANGS}"));
    let report = scratch.run("launch tune --vary threads=2 --prepare 'sleep 1' --format json -- ./app").json();
    let ended = row(&report, "auto,threads=2");
    assert!(ended["ended_after"].is_number() && ended["failed"] == false && report["best"].is_null(), "{report}");
    assert_eq!(survivors(&scratch), 0);
}

#[test]
fn the_budget_ends_even_the_warm_up_but_not_our_own_reader() {
    let scratch = with_app(HANGS);
    let outcome = scratch.run("exec launch tune --budget 3 -- ./app > >(cat)").ok();
    assert!(
        outcome.stderr.contains("3 s was too little to decide") && outcome.stdout.contains("Undecided"),
        "{outcome:#?}"
    );
    assert_eq!(survivors(&scratch), 0);
}

#[test]
fn a_signal_prints_what_is_known_and_a_second_run_goes_on() {
    let scratch = with_app(&format!("{APP}; [ $(wc -l <runs) = 5 ] || exit 0; {HANGS}"));
    let line = format!("{TUNE} --output kept --format json -- ./app");
    let mut first = scratch.command(&format!("exec {line} >known 2>/dev/null")).spawn().unwrap();
    eventually(|| !scratch.read("pids").is_empty());
    kill(Pid::from_raw(first.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!((first.wait().unwrap().code(), survivors(&scratch)), (None, 0));
    let known: Value = serde_json::from_str(&scratch.read("known")).unwrap();
    assert!(known["best"].is_null() && row(&known, "auto,threads=1")["median"] == 5.0, "{known}");

    let second = scratch.run(&line).json();
    let trials = second["trials"].as_array().unwrap();
    assert_eq!(second["best"]["options"], "auto,threads=1");
    // Each run had a warm-up, and one trial was interrupted.
    assert_eq!(scratch.read("runs").lines().count(), trials.len() + 3);

    let before = scratch.read("kept");
    let other = scratch.run(&format!("{line} another")).json();
    assert_eq!((scratch.read("kept.1"), other["trials"].as_array().unwrap().len()), (before, trials.len()));
}

#[test]
fn the_first_format_of_the_output_file_is_read() {
    let scratch = with_app(APP);
    scratch.run(&format!("{TUNE} --output own -- ./app && rm runs")).ok();
    let [own, mut first]: [Value; 2] = [scratch.read("own"), scratch.run("cat $MACHINES/tune-1.json").stdout]
        .map(|text| serde_json::from_str(&text).unwrap());
    for key in ["host", "cores", "gpus"] {
        first["conditions"][key] = own["conditions"][key].clone();
    }
    std::fs::write(scratch.0.path().join("first"), first.to_string()).unwrap();
    let report = scratch.run(&format!("{TUNE}/3/4 --output first --format json -- ./app")).json();
    assert_eq!((&report["best"]["command"], scratch.read("runs")), (&first["best"]["command"], String::new()));
    assert!(
        row(&report, "auto,threads=3")["failed"] == true && row(&report, "auto,threads=4")["ended_after"].is_number()
    );
}

#[test]
fn no_candidate_takes_more_than_the_scheduler_has_booked() {
    let scratch = with_app("echo $1 $OMP_NUM_THREADS >>counts; echo cost 1");
    scratch.run("JOB_ID=7 NSLOTS=1 launch tune --metric 'cost (.*)' -- ./app {ranks}x{cores}").ok();
    assert_eq!(scratch.run("sort -u counts").stdout, "1x1\n1x1 1\n");
}

#[test]
fn each_trial_is_prepared_and_reads_the_whole_input() {
    let scratch = with_app(&format!("rm prepared && [ \"$(cat)\" = input ] || exit 1; {APP}"));
    let report =
        scratch.run(&format!("echo input >in; {TUNE} --prepare ': >prepared' --format json -- ./app <in")).json();
    assert_eq!(report["best"]["options"], "auto,threads=1");
}

#[test]
fn what_makes_tuning_senseless_is_refused_after_one_run() {
    for (line, words) in [
        (
            "--metric 'speed (.*)' -- ./app",
            "printed no line that matches --metric 'speed (.*)'. Its output ended with:\n  | cost 10",
        ),
        ("--metric '(cost)' -- ./app", "which is no number"),
        ("--metric 'cost 1(0)' -- ./app", "only figures above zero"),
        ("-- sh -c './app; exit 3'", "but it exited with status 3"),
        ("--metric speed -- launch -n 1 -- ./app", "printed no line that matches"),
        ("-- launch --cpu-config=off -- ./app", "no rank reported a placement"),
    ] {
        let scratch = with_app(APP);
        assert_refused(&scratch.run(&format!("launch tune {line}")), words);
        assert_eq!(scratch.read("runs").lines().count(), 1, "{line}");
    }
}

#[test]
fn bad_arguments_are_refused_before_any_run() {
    let scratch = with_app(APP);
    for (line, words) in [
        ("--metric '([0-9]' -- ./app", "not a regular expression"),
        ("--metric '(a)(b)' -- ./app", "one pair of parentheses"),
        ("--higher -- ./app", "--metric"),
        ("--vary thraeds=1/2 -- ./app", "did you mean \"threads\""),
        ("--vary threads=1,2 -- ./app", "write / between"),
        ("--vary threads -- ./app", "as in threads=1/2/4"),
        ("--vary pin=on --vary pin=off -- ./app", "names pin twice"),
        ("--vary preset=nothing -- ./app", "nothing"),
        ("--vary cores=60000 -- ./app", "auto,cores=60000 cannot be tried"),
        ("--vary threads=$(seq -s/ 20) --vary xla=$(seq -s/ 20) -- ./app", "400 candidates, and the limit is 256"),
        ("--ranks 1,2 -- ./app", "--ranks needs {ranks}"),
        ("--budget 0 -- ./app", "a number of seconds"),
        ("--prepare false -- ./app", "--prepare exited with status 1"),
        ("--output text -- ./app", "text holds no trials that"),
        ("--output missing/kept -- ./app", "cannot write missing/kept"),
        ("--output plot.svg -- ./app", "--format svg >plot.svg"),
        ("-- sbatch job.sh", "inside one job"),
        ("-- ./missing", "cannot run \"./missing\""),
        ("./app", "A program to run goes after --"),
    ] {
        assert_refused(&scratch.run(&format!("launch tune {line}")), words);
    }
    assert_eq!((scratch.read("runs"), scratch.read("text")), (String::new(), scratch.read("app")));
}
