//! Ranks that share a GPU, on the node of gpu-node and against a stand-in for the control program of MPS.

use itertools::Itertools;

use super::*;

const GPU_B: &str = "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb";
const NO_MPS: &str = "running without MPS";

/// Runs `script` with four NVIDIA GPUs, and with its own slots and its own copy of the stand-in on `PATH`.
fn on_gpus(scratch: &Scratch, script: &str) -> Outcome {
    let setup = r#"cp -r "$PROGRAMS/mps" .; "$PROGRAMS/gpu-node" nvidia unshare --ipc env PATH="$PWD/mps:$PATH" bash -c "$SCRIPT""#;
    finish(scratch.command(setup).env("PROGRAMS", repository().join("tests/programs")).env("SCRIPT", script))
}

/// The same, and then nothing may be left of any daemon.
fn cleanly(scratch: &Scratch, script: &str) -> Outcome {
    let outcome = on_gpus(scratch, script);
    running::eventually(|| scratch.run("mps-is-gone").status == 0);
    outcome
}

/// How many ranks have printed each line.
fn tally(outcome: &Outcome) -> Vec<usize> {
    outcome.stdout.lines().counts().into_values().sorted().collect()
}

fn lines(scratch: &Scratch, file: &str) -> usize {
    scratch.read(file).lines().count()
}

/// For the end of a rank's line: it lasts until so many ranks have started.
fn until_started(ranks: usize) -> String {
    format!("soon '(($(wc -l <clients) >= {ranks}))'")
}

#[test]
fn ranks_that_start_at_once_get_one_daemon_for_each_gpu() {
    let scratch = Scratch::new();
    let launch = format!("MPS_STAND_IN=slow launch -n 32 --mps on --strict -- mps-client {}", until_started(32));
    let outcome = on_gpus(&scratch, &format!("{launch} && mps-is-gone")).ok();
    assert_eq!((tally(&outcome), lines(&scratch, "quits")), (vec![8; 4], 4), "{outcome:?}");
    let daemons = scratch.read("daemons");
    assert!(outcome.stdout.lines().all(|folder_and_gpu| daemons.contains(folder_and_gpu)), "{daemons}");
    assert!(daemons.lines().count() == 4 && daemons.contains(GPU_B), "{daemons}");
}

#[test]
fn only_a_shared_gpu_gets_a_daemon_and_only_its_user_can_enter_the_folder() {
    let rank = r#"sh -c 'echo $CUDA_VISIBLE_DEVICES $JAX_LOCAL_DEVICE_IDS $LOCAL_RANK $(stat -c %a ${CUDA_MPS_PIPE_DIRECTORY:-/})'"#;
    let outcome = cleanly(&Scratch::new(), &format!("launch -n 3 --gpus 1,2 --cpu-config pytorch,mps=on -- {rank}"));
    assert_eq!(sorted(outcome), ["2 0 0 755".into(), format!("{GPU_B} 0 0 700"), format!("{GPU_B} 0 0 700")]);
}

#[test]
fn two_launches_have_a_daemon_each_and_one_outlasts_the_other() {
    let (scratch, launch) = (Scratch::new(), "launch -n 2 --gpus 1 --mps on -- mps-client");
    let long = format!("{launch} sh -c 'soon test -e over; mps-client' >long &");
    let script = format!("{long} soon test -s long; {launch} {}; touch over; wait $!", until_started(4));
    let short = cleanly(&scratch, &script).ok();
    assert_eq!((tally(&short), lines(&scratch, "long"), lines(&scratch, "daemons")), (vec![2], 4, 2));
    assert!(!scratch.read("long").contains(short.stdout.lines().next().unwrap()));
}

#[test]
fn the_tasks_of_a_farm_come_and_go_under_one_daemon() {
    let (scratch, task) = (Scratch::new(), "launch --slots 2 --gpus 1 --mps on --strict -- mps-client");
    // The first task starts the daemon, and ends long before the last.
    let first = format!("{task} {} & soon test -s clients", until_started(2));
    let others =
        format!("{task} {} & soon '(($(wc -l <clients) == 2))'; for n in 1 2 3 4; do {task}; done", until_started(6));
    let outcome = cleanly(&scratch, &format!("{first}; {others}; wait; soon mps-is-gone; {task}")).ok();
    assert_eq!((tally(&outcome), lines(&scratch, "daemons")), (vec![7], 2), "{outcome:?}");
}

#[test]
fn a_farm_goes_on_without_a_daemon_that_has_died_and_then_starts_another() {
    let (scratch, task) = (Scratch::new(), "launch --slots 2 --gpus 1 --mps on -- mps-client");
    let kill = "read daemon _ folder _ <daemons; kill -9 $daemon; soon test -s $folder/failure";
    let script = format!(
        "{task} soon test -e over & soon test -s clients; {kill}; {task}; {task}; touch over; soon mps-is-gone; {task}"
    );
    let outcome = cleanly(&scratch, &script).ok();
    let are_clients = outcome.stdout.lines().map(|line| line != "none 1").collect_vec();
    assert_eq!(
        (are_clients, outcome.stderr.matches(NO_MPS).count()),
        (vec![true, false, false, true], 1),
        "{outcome:?}"
    );
}

#[test]
fn nothing_is_left_whichever_process_is_killed() {
    let parent = |pid: &str| format!("$(ps -o ppid= -p {pid})");
    let victims = [
        "$rank".into(),
        parent("$rank"),
        "$!".into(),
        "$daemon".into(),
        "$server".into(),
        parent("$daemon"),
        parent(&parent("$daemon")),
    ];
    for victim in victims {
        let start = "launch -n 2 --gpus 0 --mps on -- mps-client soon test -e over & soon '(($(wc -l <clients) == 2))'";
        let script =
            format!("{start}; read rank <clients; read daemon server _ <daemons; kill -9 {victim} && echo killed");
        let outcome = cleanly(&Scratch::new(), &format!("{script}; touch over; wait"));
        assert!(outcome.stdout.ends_with("killed\n"), "{victim}: {outcome:?}");
    }
}

#[test]
fn a_daemon_serves_what_a_rank_has_left_behind_and_ignores_signals_for_the_ranks() {
    let scratch = Scratch::new();
    let rank =
        "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 launch --gpus 0 --mps on -- sh -c '(soon test -e go; mps-client) &'";
    let signal = "read daemon _ <daemons; kill -USR1 $daemon; for name in TERM USR1; do kill -$name $(ps -o ppid= -p $daemon); done";
    let outcome = cleanly(&scratch, &format!("{rank}; {signal}; sleep 0.3; touch go")).ok();
    assert!(outcome.stdout.starts_with("/tmp/") && lines(&scratch, "quits") == 1, "{outcome:?}");
}

#[test]
fn the_next_launch_removes_what_is_left_once_all_processes_were_killed() {
    let start = "launch -n 2 --gpus 0 --mps on -- mps-client sleep 600 & soon '(($(wc -l <clients) == 2))'";
    let keepers = "read daemon _ <daemons; keeper=$(ps -o ppid= -p $daemon); kill -9 $(ps -o ppid= -p $keeper) $keeper";
    let script = format!("{start}; {keepers}; kill -9 $(cat clients); wait; launch --mps on -- true");
    let scratch = Scratch::new();
    cleanly(&scratch, &script).ok();
    assert_eq!(lines(&scratch, "daemons"), 1);
}

#[test]
fn the_ranks_run_without_a_daemon_that_hangs() {
    let launch = format!("MPS_STAND_IN=hang launch -n 8 --mps on -- mps-client {}", until_started(8));
    let outcome = cleanly(&Scratch::new(), &launch).ok();
    assert_eq!((outcome.stdout.matches("none").count(), outcome.stderr.matches("did not answer").count()), (8, 1));
}

#[test]
fn a_daemon_that_does_not_quit_is_killed() {
    let scratch = Scratch::new();
    on_gpus(&scratch, "MPS_STAND_IN=deaf launch -n 2 --gpus 0 --mps on --strict -- mps-client && mps-is-gone").ok();
    assert_eq!(lines(&scratch, "quits"), 0);
}

#[test]
fn one_note_says_why_ranks_have_no_daemon_and_strict_fails_them() {
    for (before, flags, clients, reason) in [
        ("MPS_STAND_IN=fail", "-n 8", 0, r#"has ended (exit status: 1), saying "Failed to initialize CUDA""#),
        ("MPS_STAND_IN=fail MPS_STAND_IN_GPU=GPU-c", "-n 8", 6, "has ended"),
        ("rm mps/*;", "-n 8", 0, "nvidia-cuda-mps-control is not on PATH"),
        ("rm mps/*;", "-n 8 --roles 1x0g,rest", 0, "is not on PATH"),
        ("", "-n 8 --visible keep", 0, "a rank sees 4 GPUs"),
        ("CUDA_MPS_PIPE_DIRECTORY=$PWD", "-n 8", 0, "no daemon answers"),
    ] {
        let rank = format!("sh -c 'echo $CUDA_VISIBLE_DEVICES; echo >>clients; exec \"$@\"' sh {}", until_started(8));
        let outcome = cleanly(&Scratch::new(), &format!("{before} launch {flags} --mps on -- {rank}")).ok();
        let notes = outcome.stderr.lines().filter(|line| line.contains(NO_MPS)).collect_vec();
        assert!(matches!(notes[..], [note] if note.contains(reason)), "{reason}: {outcome:?}");
        assert_eq!(outcome.stdout.matches("GPU-").count(), clients, "{outcome:?}");
        let strict = cleanly(&Scratch::new(), &format!("{before} launch {flags} --mps on --strict -- true"));
        assert!(strict.status == 125 && strict.stderr.contains(reason), "{strict:?}");
    }
}

#[test]
fn the_users_own_daemon_is_used_as_it_is_and_so_is_that_of_an_outer_launch() {
    let scratch = Scratch::new();
    let own = "mkdir own; export CUDA_MPS_PIPE_DIRECTORY=$PWD/own; nvidia-cuda-mps-control -f & soon test -s own/*.pid";
    let script = format!("{own}; launch -n 8 --mps on --strict -- mps-client && nvidia-cuda-mps-control <<<quit; wait");
    let outcome = on_gpus(&scratch, &script).ok();
    assert_eq!((outcome.stdout.matches("/own unset").count(), lines(&scratch, "daemons")), (8, 1), "{outcome:?}");

    let scratch = Scratch::new();
    let inner = format!("launch -- launch -n 2 --mps on --strict -- mps-client {}", until_started(4));
    let nested = cleanly(&scratch, &format!("launch -n 2 --gpus 1 --mps on -- {inner}")).ok();
    assert_eq!((tally(&nested), lines(&scratch, "daemons")), (vec![4], 1), "{nested:?}");
}

#[test]
fn the_sites_daemon_in_the_default_place_is_used_as_it_is() {
    // The scratch folder and the programs may be in the /tmp that this covers.
    let private = "cp $(which launch soon) mps; mount --bind . /tmp && cd /tmp || exit; PATH=/tmp/mps:$PATH";
    let daemon = "mkdir nvidia-mps; nvidia-cuda-mps-control -f & soon test -s nvidia-mps/*.pid";
    let ranks = "launch -n 8 --mps on --strict -- sh -c 'echo ${CUDA_MPS_PIPE_DIRECTORY-unset}'";
    let scratch = Scratch::new();
    let outcome =
        on_gpus(&scratch, &format!("{private}; {daemon}; {ranks} && nvidia-cuda-mps-control <<<quit; wait")).ok();
    assert_eq!((outcome.stdout, lines(&scratch, "daemons")), ("unset\n".repeat(8), 1));
}

#[test]
fn a_folder_that_others_could_enter_is_neither_used_nor_removed() {
    let task = "launch --slots 2 --gpus 1 --mps on -- mps-client";
    let planted = "read _ _ folder _ <daemons; mkdir -m 777 $folder; touch $folder/theirs";
    let script = format!("{task} >/dev/null; soon mps-is-gone; {planted}; {task}; rm $folder/theirs && rmdir $folder");
    let outcome = cleanly(&Scratch::new(), &script).ok();
    assert!(outcome.stdout == "none 1\n" && outcome.stderr.contains("it must be yours alone"), "{outcome:?}");
}

#[test]
fn a_watcher_does_not_take_a_daemon_for_a_rank() {
    let scratch = Scratch::new();
    let ranks = "launch -n 2 --gpus 1 --mps on -- sh -c 'sampled; true'";
    let script = format!("{RECORDED}; launch watch --format json --output report -- {ranks} && cat report");
    let report = cleanly(&scratch, &script).json();
    assert_eq!(report["ranks"].as_array().unwrap().len(), 2, "{report}");
    let daemon = format!("\"pid\":{},", scratch.read("daemons").split(' ').next().unwrap());
    assert!(!scratch.run("cat *.jsonl").ok().stdout.contains(&daemon));
}

#[test]
fn jax_leaves_memory_also_in_a_nested_launch() {
    let rank = "launch -- printenv XLA_PYTHON_CLIENT_PREALLOCATE";
    assert_eq!(on_gpus(&Scratch::new(), &format!("launch -n 2 --gpus 1 -- {rank}")).ok().stdout, "false\nfalse\n");
}

#[test]
fn cray_mpich_hears_of_the_gpu_only_where_the_program_links_the_transport() {
    let scratch = Scratch::new();
    let library =
        "for name in libmpi_cray.so libmpi_gtl_cuda.so.0; do cc -shared -xc /dev/null -o $name -Wl,-soname,$name; done";
    let link = "echo 'int main() {}' >app.c; link() { cc app.c -o $1 -Wl,--no-as-needed ./libmpi_cray.so $2; }";
    let scripts = r#"echo 'exec "$@"' >select; printf './with\n./without\n' >both"#;
    scratch.run(&format!("set -e; {library}; {link}; link with ./libmpi_gtl_cuda.so.0; link without; {scripts}")).ok();
    for (before, line, value) in [
        ("", "-- ./with", "\"1\""),
        ("", "-- env A=1 sh select ./with", "\"1\""),
        ("", "-- ./without", "null"),
        ("", "-- sh both", "null"),
        ("", "--gpus none -- ./with", "null"),
        ("MPICH_GPU_SUPPORT_ENABLED=0", "-- ./with", "null"),
    ] {
        let plan = scratch.run(&format!("{before} launch plan -n 4 --topology $NODE --format json {line}")).json();
        assert_eq!(plan["ranks"][0]["env"]["MPICH_GPU_SUPPORT_ENABLED"].to_string(), value, "{before} {line}");
    }
}
