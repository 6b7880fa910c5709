//! `launch -- cmd`.

use super::*;

#[test]
fn every_launcher_is_understood() {
    for variables in [
        "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 OMP_NUM_THREADS=1",
        "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 LOCAL_RANK=0",
        "MVP_COMM_WORLD_LOCAL_RANK=1 MPI_LOCALNRANKS=2",
        "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2",
        "LOCAL_RANK=1 LOCAL_SIZE=2",
        "FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1",
        "PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=2",
        "JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_LOCAL_SIZE=2",
        "SLURM_STEP_ID=0 SLURM_LOCALID=1 SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE='4(x3),2'",
    ] {
        assert_eq!(sorted(run(&format!("{variables} launch -- {REPORT}"))), planned(2)[1..], "{variables}");
    }
    assert_eq!(sorted(run(&format!("FLUX_TASK_LOCAL_ID=1 launch --local-size 2 -- {REPORT}"))), planned(2)[1..]);
    assert_eq!(sorted(run(&format!("SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=32 launch -- {REPORT}"))), planned(1));
}

#[test]
fn half_an_identity_says_what_to_pass() {
    assert!(run("LOCAL_RANK=1 launch -- true").stderr.contains("pass --local-size"));
    assert!(run("launch --local-rank 1 -- true").stderr.contains("pass --local-size"));
    assert!(run("launch --local-size 2 -- true").ok().stderr.contains("pass --local-rank"));
}

#[test]
fn the_process_becomes_the_command() {
    let outcome = run("echo $$; exec launch -- sh -c 'echo $$; exit 7'");
    let pids: Vec<&str> = outcome.stdout.lines().collect();
    assert_eq!((outcome.status, pids[0]), (7, pids[1]));
}

#[test]
fn statuses_are_those_of_env() {
    let statuses = [
        "-- no-such-program",
        "-- /etc/passwd",
        "--smt sometimes -- true",
        "--bogus -- true",
        "true",
        "-n 0 -- true",
        "-n 65537 -- true",
        "--help",
    ];
    assert_eq!(statuses.map(|words| run(&format!("launch {words}")).status), [127, 126, 125, 125, 125, 125, 125, 0]);
}

#[test]
fn bytes_that_are_not_utf8_pass_unchanged() {
    for launch in ["launch", "launch -n 1"] {
        let script = format!(r#"V=$'\xff\xfe' {launch} -- sh -c 'printf %s "$V$0"' $'\xfd' | od -An -tx1"#);
        assert_eq!(run(&script).ok().stdout.trim(), "ff fe fd");
    }
}

#[test]
fn signals_and_descriptors_are_left_as_they_were() {
    for before in ["", "trap '' PIPE HUP CHLD;"] {
        let of =
            |launch: &str| run(&format!("{before} exec {launch} grep -E 'Sig(Ign|Blk)' /proc/self/status")).ok().stdout;
        assert_eq!([of("launch --"), of("launch -n 1 --")], [of("env"), of("env")]);
    }
    run("launch -- sh -c 'test ! -e /proc/self/fd/0' <&-").ok();
}

#[test]
fn off_changes_nothing() {
    run("export CPU_CONFIG=off; diff <(launch -- env | grep -v ^_=) <(env | grep -v ^_=)").ok();
}

#[test]
fn a_broken_site_file_costs_one_message_unless_strict() {
    let of = |flags: &str| {
        run(&format!(
            "echo 'smtt = 1' >site; CPU_CONFIG_FILE=site launch -n 2 {flags} -- sh -c 'echo ran$OMP_NUM_THREADS'"
        ))
    };
    let outcome = of("").ok();
    assert_eq!(outcome.stdout, "ran\nran\n");
    assert_eq!(
        outcome.stderr,
        "cpu-config: running unplaced: site: line 1: \"smtt\" is not an option; did you mean \"smt\"?\n"
    );
    assert_eq!((of("--strict").status, of("--strict").stdout.as_str()), (125, ""));
}

#[test]
fn a_placed_task_is_not_divided_again() {
    let script = format!("MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 launch -- launch -- {REPORT}");
    assert_eq!(sorted(run(&script)), planned(2)[1..]);
    assert_eq!(
        run("launch --threads 1 --xla off -- launch -- sh -c 'echo $OMP_NUM_THREADS$XLA_FLAGS'").ok().stdout,
        "1\n"
    );
}

#[test]
fn a_nested_launch_recomputes_ours_and_keeps_the_users() {
    assert_eq!(sorted(run(&format!("launch --threads 9 --quiet -- launch -n 2 -- {REPORT}"))), planned(2));
    let script = r#"XLA_FLAGS=--a launch --pin on -- sh -c 'OMP_NUM_THREADS=5 XLA_FLAGS="$XLA_FLAGS --b" launch -n 1 --cores 1 -- env'"#;
    let variables = sorted(run(script));
    let ours: Vec<&String> =
        variables.iter().filter(|line| line.starts_with("OMP_") || line.starts_with("XLA_")).collect();
    assert_eq!(ours, ["OMP_NUM_THREADS=5", "XLA_FLAGS=--xla_force_host_platform_device_count=1 --a --b"]);
}

#[test]
fn a_preset_chooses_among_a_placed_tasks_cpus_as_flags_do() {
    let of = |inner: &str| {
        let site = "printf '[preset.one]\ncores = 1' >site; export CPU_CONFIG_FILE=site";
        sorted(run(&format!("{site}; launch -- launch {inner} -- {REPORT}")))
    };
    assert_eq!(of("--cpu-config one"), of("--cores 1"));
    assert_ne!(of("--cpu-config one"), of(""));
}

#[test]
fn a_memory_policy_reaches_the_kernel() {
    for (option, policy) in
        [("local", "default"), ("bind", "bind:"), ("preferred", "prefer"), ("interleave", "interleave:")]
    {
        let maps = run(&format!("launch --mem {option} -- head -1 /proc/self/numa_maps")).ok().stdout;
        assert!(maps.split(' ').nth(1).unwrap().starts_with(policy), "{maps}");
    }
}

#[test]
fn a_new_users_mistakes_get_the_right_spelling() {
    for (line, meant) in [
        ("-np 4 -- true", "write -n 4"),
        ("-n 4 --topology x", "write launch plan -n 4 --topology x"),
        ("-n 4 plan", "write launch plan -n 4"),
        ("-n 4", "write launch plan"),
        ("check --quiet", "write launch --quiet -- launch check"),
        ("plan --topology $NODE --gpus 4", "write 0-3"),
    ] {
        let outcome = run(&format!("launch {line}"));
        assert!(outcome.status == 125 && outcome.stderr.contains(meant), "{outcome:?}");
    }
    let notes =
        |flags: &str| run(&format!("launch plan --topology $NODE --format json {flags}")).json()["notes"].to_string();
    assert!(notes("-n 2 --gpus 2").contains("gpus=0-1") && notes("--reserve 8").contains("8@socket"));
    assert!(!notes("--gpus 2").contains("index") && !notes("--reserve 8-8").contains("count"));
}

#[test]
fn parts_whose_options_make_their_plans_overlap_are_refused() {
    let first = planned(2)[0].split(' ').nth(1).unwrap().to_owned();
    let part =
        |rank: usize, flags: &str| format!("MPI_LOCALRANKID={rank} MPI_LOCALNRANKS=2 launch --role r {flags} -- true");
    run(&format!("{} & {} && wait $!", part(0, ""), part(1, "--cores 1"))).ok();
    let outcome = run(&format!("{} & {}; wait $!", part(0, ""), part(1, &format!("--cpus {first}"))));
    assert!(outcome.status == 125 && outcome.stderr.contains("give all parts the same"), "{outcome:?}");
}

#[test]
fn a_role_that_is_off_or_mistyped_waits_for_nobody() {
    let role = |flags: &str| format!("timeout 50 launch --local-rank 0 --local-size 2 {flags} -- printenv CPU_CONFIG");
    assert_eq!(run(&format!("CPU_CONFIG=off {}", role("--role a --cores 9999"))).ok().stdout, "off\n");
    for (flags, problem) in [
        ("--role a --cores abc", "cores: \"abc\" is not a whole number"),
        ("--role a --helpers 1,2", "helpers: \"1,2\" is not a whole number"),
        ("--role a:1x,b", "--role \"a:1x,b\": a name has"),
    ] {
        let outcome = run(&role(flags));
        assert!(outcome.status == 125 && outcome.stderr.contains(problem), "{outcome:?}");
    }
}

#[test]
fn deepspeed_may_put_the_rank_before_our_arguments() {
    let deepspeed = "LOCAL_RANK=1 LOCAL_SIZE=2 launch --local_rank=1";
    for rest in ["--", "", "--quiet --"] {
        assert_eq!(sorted(run(&format!("{deepspeed} {rest} {REPORT}"))), [planned(2).remove(1)], "{rest}");
    }
    assert_eq!(run(&format!("{deepspeed} plan --format json")).json()["local_rank"], 1);
}
