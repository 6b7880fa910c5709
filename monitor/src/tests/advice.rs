//! Advice names what is really at fault.

use super::*;

/// The fix and the change for so many processes of so many threads on four of the node's 64 CPUs.
fn crowded(start: Observation, processes: u32, threads: u32) -> (String, String) {
    let mut run = Run::of(start.clone());
    let running = u64::from(400 / (processes * threads));
    for pid in 3..3 + processes {
        run.start(pid, COMMAND, "app", &start, threads).pace(pid, running, 100 - running);
    }
    said(run.seconds(3).finding(Fault::Oversubscribed))
}

fn said(finding: Finding) -> (String, String) {
    let words = |Change { options, env }| {
        let variables =
            env.into_iter().map(|(name, value): (_, Option<_>)| format!("{name}={}", value.unwrap_or_default()));
        options.into_iter().chain(variables).join(" ")
    };
    (finding.fix, finding.change.map_or("none".into(), words))
}

#[test]
fn the_variable_that_asks_for_the_threads_is_named() {
    let (fix, change) = crowded(given("0-3").with("OMP_NUM_THREADS", "1").with("OPENBLAS_NUM_THREADS", "8"), 1, 8);
    assert_eq!(
        (&*fix, &*change),
        ("app follows OPENBLAS_NUM_THREADS=8; set OPENBLAS_NUM_THREADS=4", "OPENBLAS_NUM_THREADS=4")
    );
    assert_eq!(
        crowded(given("0-3").placed("auto,smt=off").with("OMP_NUM_THREADS", "4"), 2, 4).1,
        "auto,smt=off OMP_NUM_THREADS=2"
    );
    assert_eq!(crowded(given("0-3").placed("auto,threads=9,mem=bind"), 1, 9).1, "auto,mem=bind");
}

#[test]
fn what_is_not_set_or_is_not_the_cause_is_not_named() {
    for (start, processes, threads) in [(given("0-3"), 8, 1), (given("0-3").with("OMP_NUM_THREADS", "6"), 1, 12)] {
        let (fix, change) = crowded(start, processes, threads);
        assert!(fix.contains("app") && !fix.contains("OMP") && change == "none", "{fix}");
    }
}

#[test]
fn a_program_that_counts_the_node_gets_a_preset() {
    assert_eq!(crowded(given("0-3"), 1, 64).1, "fit");
    assert_eq!(crowded(given("0-3"), 64, 1).1, "fit");
    assert_eq!(crowded(given("0-3"), 64, 4).1, "pool");
    assert_eq!(crowded(given("0-3"), 32, 1).1, "none");
    assert_eq!(crowded(given("0-3").placed("auto,watch=on"), 4, 4).1, "pool,watch");
    assert_eq!(crowded(given("0-3").placed("jax"), 64, 1).1, "jax,view=share");
}

#[test]
fn a_launchers_binding_beside_idle_cores_is_the_cause() {
    let mut rank = given("0").rank(0, 1).with("OMP_NUM_THREADS", "2");
    rank.setup.launcher.unbinding = Some(("--bind-to none", &[("BINDING", "none")]));
    let mut run = Run::of(given("0-1"));
    let (fix, change) =
        said(run.start(3, COMMAND, "app", &rank, 2).pace(3, 50, 50).seconds(3).finding(Fault::Oversubscribed));
    assert!(fix.contains("1 of the job's 2 CPUs; give it --bind-to none") && change == "BINDING=none", "{fix}");
}

#[test]
fn whoever_pinned_the_threads_is_named() {
    let piled = |start: Observation| {
        let mut run = Run::of(start.clone());
        run.start(3, COMMAND, "app", &start, 2).bind(3, 0, "0").pace(3, 50, 50).seconds(4);
        said(run.finding(Fault::PiledThreads)).1
    };
    let mut ours = given("0-1").placed("openmp");
    ours.setup.pins_threads = true;
    assert_eq!(piled(given("0-1").with("OMP_PROC_BIND", "master")), "OMP_PROC_BIND=");
    assert_eq!(piled(ours), "openmp,pin=off");
    assert_eq!(piled(given("0-1").with("OMP_PROC_BIND", "false")), "none");
}

#[test]
fn a_cause_needs_evidence() {
    let mut viewed = given("0-3").placed("fit");
    viewed.setup.has_view = true;
    assert_eq!([crowded(viewed, 1, 64).1, crowded(given("0-3").placed("pool"), 64, 1).1], ["none"; 2]);

    let fix = |program: &str, processes: u32, threads: u32, is_srun: bool| {
        let mut run = Run::of(given("0-3"));
        for pid in 3..3 + processes {
            let start = if is_srun { given("0-3").srun() } else { given("0-3") };
            run.start(pid, COMMAND, program, &start, threads).pace(pid, 6, 94);
        }
        let findings = run.seconds(3).report().findings;
        findings.into_iter().find(|finding| finding.fault).map(|finding| finding.fix).unwrap_or_default()
    };
    assert!(fix("java", 1, 64, false).ends_with("lower java's own count of threads to 4"));
    assert!(
        fix("pt_data_worker", 48, 1, false)
            .contains("48 processes at a time; lower that to 4, which is the DataLoader's")
    );
    assert_eq!(fix("srun", 48, 1, true), "");
}

/// Every finding of a run that has all the faults at once, under each option string.
#[test]
fn no_fix_names_what_is_in_force_or_was_refused() {
    let strings =
        ["auto", "fit", "pool", "openmp", "auto,pin=off", "auto,mem=bind", "auto,gpus=none", "jax,threads=auto"];
    let shapes = [(1, 64), (64, 1), (64, 4), (4, 4), (2, 4), (1, 9), (1, 2)];
    let mut changes = 0;
    for (text, (processes, threads), has_view, pins, mask) in
        itertools::iproduct!(strings, shapes, [false, true], [false, true], ["0-3", "0", "8"])
    {
        let mut start = Observation { gpus: vec![GpuIndex(1)], threads: Some(9), ..given("0-3").placed(text) };
        (start.setup.has_view, start.setup.pins_threads, start.setup.lists_gpus) = (has_view, pins, true);
        let mut run = Run::of(start.clone());
        let far = Resources { kibibytes: [(1, 1 << 20)].into(), opened_gpus: Some(Vec::new()), ..Resources::default() };
        for pid in 3..3 + processes {
            run.start(pid, COMMAND, "app", &start, threads).bind(pid, 0, mask).pace(pid, 30, 70);
            run.process(pid).resources = Some(far.clone());
        }
        let in_force = start.setup.options.as_ref().unwrap();
        for Finding { fix, change, .. } in run.seconds(3).report().findings {
            let Some(Change { options, env }) = change else { continue };
            let advised = Site::default().option_string(&options.unwrap()).unwrap();
            let is_new = |name: &str| advised.value(name) != in_force.value(name);
            let differs = cpu_config::options::OPTIONS.iter().any(|option| is_new(option.name));
            assert!(differs || !fix.contains("--cpu-config") && !env.is_empty(), "{text}: {fix}");
            let is_refused = in_force.value("view") == Some("share") && !has_view;
            assert!(!(is_refused && (fix.contains("one worker") || fix.contains("only its own"))), "{text}: {fix}");
            assert!(!(has_view && fix.contains("only its own")), "{text}: {fix}");
            changes += 1;
        }
    }
    assert!(changes > 500, "{changes}");
}
