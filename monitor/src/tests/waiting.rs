//! Whose fault it is when threads wait, and which CPUs are a rank's.

use super::*;

fn two_ranks(masks: [&str; 2], threads: u32) -> Run {
    let mut run = Run::of(given("0-1"));
    run.start(3, COMMAND, "solver", &given(masks[0]).rank(0, 2), threads);
    run.start(4, COMMAND, "solver", &given(masks[1]).rank(1, 2), threads);
    run
}

#[test]
fn a_brief_binding_is_not_the_ranks_mask() {
    let mut run = two_ranks(["0", "1"], 1);
    run.bind(4, 0, "0").pace(3, 50, 50).pace(4, 50, 50).pass(80).pass(90).pass(90);
    run.bind(4, 0, "1").pace(3, 100, 0).pace(4, 100, 0).pass(100);
    assert_eq!((run.ranks(), run.findings()), (vec!["0 0 230".into(), "1 1 230".into()], vec![]));
}

#[test]
fn threads_that_stay_outside_have_escaped_and_change_nobodys_cpus() {
    let mut run = two_ranks(["0", "1"], 1);
    run.pace(3, 100, 0).pace(4, 100, 0).seconds(1).bind(4, 0, "0").pace(3, 50, 50).pace(4, 50, 50).seconds(4);
    assert_eq!(
        (run.ranks(), run.findings()),
        (vec!["0 0 3000".into(), "1 1 3000".into()], vec!["escaped_threads!".into()])
    );
    assert!(
        run.finding(Fault::EscapedThreads)
            .problem()
            .starts_with("rank 1 on n1: solver bound threads to CPUs 0, outside")
    );
}

#[test]
fn threads_that_a_program_pins_apart_have_not_escaped() {
    let mut run = Run::of(given("0-3"));
    run.start(3, COMMAND, "gmx", &given("0").rank(0, 2), 2).start(4, COMMAND, "gmx", &given("2").rank(1, 2), 2);
    run.bind(3, 1, "1").bind(4, 1, "3").pace(3, 100, 0).pace(4, 100, 0).seconds(2);
    assert_eq!((run.ranks(), run.findings()), (vec!["0 0-1 4000".into(), "1 2-3 4000".into()], vec![]));
}

#[test]
fn ranks_are_at_fault_only_for_what_they_cause_each_other() {
    let findings = |threads, running, waiting| {
        two_ranks(["0-1", "0-1"], threads).pace(3, running, waiting).pace(4, running, waiting).seconds(3).findings()
    };
    assert_eq!(findings(1, 100, 0), [""; 0]);
    assert_eq!(findings(1, 30, 70), ["oversubscribed"]);
    assert_eq!(findings(2, 50, 50), ["shared_cores!"]);
    assert_eq!(findings(2, 20, 80), ["shared_cores!"]);
}

#[test]
fn a_task_whose_fellows_are_out_of_sight_is_judged_as_if_they_were_like_it() {
    let findings = |threads| {
        let mut run = Run::of(given("0-1").rank(1, 2));
        run.start(3, COMMAND, "solver", &given("0-1").rank(1, 2), threads).pace(3, 50, 50).seconds(3).findings()
    };
    assert_eq!([findings(1), findings(2)], [["oversubscribed"], ["shared_cores!"]]);
}

#[test]
fn a_pipeline_and_a_loader_are_not_too_many() {
    let mut run = Run::of(given("0-1"));
    for (pid, name) in (3..).zip(["head", "gzip", "sort", "sha256sum"]) {
        run.start(pid, COMMAND, name, &given("0-1"), 1).pace(pid, 50, 45);
    }
    assert_eq!(run.seconds(3).findings(), [""; 0]);

    let mut run = Run::of(given("0"));
    run.start(3, COMMAND, "python", &given("0"), 1).start(4, 3, "python", &given("0"), 1);
    assert_eq!(run.pace(3, 60, 30).pace(4, 40, 25).seconds(3).findings(), [""; 0]);
}

#[test]
fn pipelines_side_by_side_are_too_many_only_if_they_outnumber_the_cpus() {
    let is_faulty = |pipelines: u32| {
        let mut run = Run::of(given("0-1"));
        for (pid, program) in (10..10 + 2 * pipelines).zip(["head", "sha512sum"].into_iter().cycle()) {
            run.start(pid, COMMAND, program, &given("0-1"), 1).pace(pid, 10, 85);
        }
        has_fault(&run.seconds(5).report().findings)
    };
    assert_eq!([2, 4].map(is_faulty), [false, true]);
}

#[test]
fn a_worker_that_has_just_started_does_not_explain_the_waiting_before_it() {
    let mut run = Run::of(given("0"));
    run.start(3, COMMAND, "python", &given("0"), 1).pace(3, 30, 70).seconds(2);
    run.start(4, 3, "python", &given("0"), 1).process(4).started_ms += 1900;
    let worker = &mut run.process(4).threads[0];
    (worker.running_ms, worker.waiting_ms) = (20, 80);
    let report = run.pass(2000).report();
    assert_eq!(kinds(&report.findings), ["oversubscribed"]);
    assert!(report.ranks[0].usage.as_ref().unwrap().oversubscribed_ms <= 200);
}

#[test]
fn others_are_blamed_only_for_time_in_which_they_had_the_cpus() {
    let blamed = |idle_percent: u64| {
        let mut run = Run::of(given("0-1"));
        run.start(3, COMMAND, "server", &given("0-1"), 6).pace(3, 15, 25);
        for interval in 0..10 {
            run.now.idle_ms =
                cpus("0-1").iter().map(|cpu| (cpu, interval * INTERVAL_MS * idle_percent / 100)).collect();
            run.pass(if interval == 0 { 0 } else { INTERVAL_MS });
        }
        let report = run.finish(0, 0);
        (report.ranks[0].usage.as_ref().unwrap().others_ms, report.used.doubts)
    };
    assert_eq!([blamed(55), blamed(0)], [(0, vec![]), (4950, vec![WithheldReason::Starved])]);
}

#[test]
fn the_time_of_threads_that_have_ended_is_the_jobs_own() {
    let mut run = Run::of(given("0-1"));
    run.pace(COMMAND, 60, 40);
    for _ in 0..8 {
        run.process(COMMAND).running_ms += 700;
        run.pass(INTERVAL_MS);
    }
    assert_eq!(run.findings(), [""; 0]);
}

#[test]
fn piled_threads_are_told_from_too_many() {
    let report = |threads, mask, running| {
        let mut run = Run::of(given("0-1"));
        run.start(3, COMMAND, "solver", &given(mask), threads).pace(3, running, 100 - running).seconds(10).report()
    };
    assert_eq!(kinds(&report(2, "0", 50).findings), ["piled_threads!", "idle_cores"]);
    let crowded = report(4, "0-1", 50);
    assert_eq!(
        crowded.findings[0].problem(),
        "rank 0 on n1: 4 busy threads of solver shared 2 CPUs, and lost 50% of their time waiting"
    );
}

#[test]
fn an_open_device_file_is_use_only_if_the_list_shows_it() {
    let findings = |visible: usize, opened: &[usize]| {
        let mut start = Observation { gpus: vec![GpuIndex(visible)], ..given("0") };
        start.setup.lists_gpus = true;
        let mut run = Run::of(start);
        let opened_gpus = Some(opened.iter().copied().map(GpuIndex).collect());
        let resources = Resources { opened_gpus, visible_gpus: vec![GpuIndex(visible)], ..Resources::default() };
        run.pace(COMMAND, 100, 0).process(COMMAND).resources = Some(resources);
        run.seconds(2).findings()
    };
    assert_eq!(findings(0, &[0, 1]), [""; 0]);
    assert_eq!(findings(1, &[0, 1]), ["far_gpu!"]);
    assert_eq!(findings(0, &[1]), ["unused_gpu!"]);
}

#[test]
fn a_quota_that_others_use_up_is_no_fault() {
    let findings = |running, waiting| {
        let mut run = Run::of(given("0"));
        run.pace(COMMAND, running, waiting);
        for periods in [0, 10, 20] {
            let quota = Quota { thousandths_of_a_cpu: 500, periods, throttled: periods };
            run.process(COMMAND).resources =
                Some(Resources { quotas: [("a".into(), quota)].into(), ..Resources::default() });
            run.seconds(1);
        }
        has_fault(&run.report().findings)
    };
    assert_eq!([findings(50, 50), findings(5, 5)], [true, false]);
}
