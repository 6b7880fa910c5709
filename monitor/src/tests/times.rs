//! Every millisecond that the kernel counts reaches one rank, and ranks exist over a span of time.

use super::*;

#[test]
fn processes_that_no_sample_saw_count() {
    let mut run = Run::of(given("0-1"));
    for _ in 0..8 {
        run.process(COMMAND).reaped_ms += 990;
        run.pass(500);
    }
    run.end(COMMAND, 30).pass(10);
    assert_eq!((run.ranks(), run.findings()), (vec!["0 0-1 7950".into()], vec![]));
}

#[test]
fn the_last_moments_of_a_rank_are_its_own_and_the_launchers_are_shared() {
    let mut run = Run::of(given("0-1"));
    run.start(3, COMMAND, "mpirun", &given("0-1"), 1).pace(3, 60, 0).pass(500).pace(3, 0, 0);
    run.start(4, 3, "solver", &given("0").rank(0, 2), 1).start(5, 3, "solver", &given("1").rank(1, 2), 1);
    run.pace(4, 100, 0)
        .pace(5, 100, 0)
        .seconds(2)
        .end(4, 400)
        .pass(500)
        .end(5, 100)
        .end(3, 0)
        .end(COMMAND, 0)
        .pass(200);
    assert_eq!(run.ranks(), ["0 0 2550", "1 1 2750"]);
    assert_eq!(run.report().ranks[0].usage.as_ref().unwrap().launcher_ms, 150);
}

#[test]
fn an_orphan_counts_once_whoever_seems_to_reap_it() {
    let mut run = Run::of(given("0-1"));
    run.start(3, COMMAND, "sh", &given("0-1"), 1).start(4, 3, "daemon", &given("0-1"), 1).pace(4, 100, 0).seconds(2);
    run.end(3, 0).end(4, 100).pass(500).end(COMMAND, 0).pass(10);
    assert_eq!(run.ranks(), ["0 0-1 2100"]);
}

#[test]
fn a_child_that_is_reaped_just_after_its_parent_was_read_counts_once() {
    let mut run = Run::of(given("0-1"));
    run.start(3, COMMAND, "cc", &given("0-1"), 1).pace(3, 100, 0).seconds(1).end(3, 200);
    let reaped_ms = std::mem::take(&mut run.process(COMMAND).reaped_ms);
    run.pass(500).process(COMMAND).reaped_ms = reaped_ms;
    assert_eq!(run.pass(500).ranks(), ["0 0-1 1200"]);
}

#[test]
fn a_process_id_that_comes_again_is_another_process() {
    let mut run = Run::of(given("0-1"));
    run.start(3, COMMAND, "a", &given("0-1"), 1).pace(3, 100, 0).seconds(2).end(3, 0);
    run.start(3, COMMAND, "b", &given("0-1"), 1).pace(3, 100, 0).seconds(1);
    assert_eq!(run.ranks(), ["0 0-1 3000"]);
}

#[test]
fn launches_in_turn_are_neither_dropped_nor_merged() {
    let mut run = Run::of(given("0-1"));
    for [first, second] in [[3, 4], [5, 6]] {
        run.start(first, COMMAND, "a", &given("0").rank(0, 2), 1).start(
            second,
            COMMAND,
            "a",
            &given("1").rank(1, 2),
            1,
        );
        run.pace(first, 100, 0).pace(second, 100, 0).seconds(u64::from(first)).end(first, 0).end(second, 0);
    }
    run.start(7, COMMAND, "gzip", &given("0-1"), 1).pace(7, 100, 0).seconds(2);
    assert_eq!(run.ranks(), ["0 0-1 2000", "0 0 3000", "1 1 3000", "0 0 5000", "1 1 5000"]);
    assert_eq!(run.findings(), [""; 0]);
}

#[test]
fn a_farms_slot_is_one_rank() {
    let mut run = Run::of(given("0-1"));
    for task in 10..2010 {
        let mut slot = given(&(task % 2).to_string()).rank(task as usize % 2, 2).placed("auto");
        slot.setup.placement.as_mut().unwrap().is_slot = true;
        run.start(task, COMMAND, "task", &Observation { allocation: cpus("0-1"), ..slot }, 1).pace(task, 100, 0);
        if task % 2 == 1 {
            run.pass(500).end(task, 0).end(task - 1, 0);
        }
    }
    assert_eq!((run.ranks(), run.findings()), (vec!["0 0 500000".into(), "1 1 500000".into()], vec![]));
}

#[test]
fn an_endless_loop_of_launches_makes_a_report_of_bounded_size() {
    let mut run = Run::of(given("0-1"));
    for pid in 10..2010 {
        run.start(pid, COMMAND, "step", &given("0").rank(0, 1), 1).pace(pid, 100, 0).pass(100).end(pid, 0);
    }
    let ranks = run.pass(1).report().ranks;
    assert!(ranks.len() <= 512, "{}", ranks.len());
    assert_eq!(ranks.iter().map(|rank| rank.usage.as_ref().unwrap().running_ms).sum::<u64>(), 200_000);
}

#[test]
fn only_the_future_of_an_attached_process_counts_and_it_keeps_its_number() {
    let mut run = Run::of(given("0-1"));
    (run.history, run.now) = Default::default();
    let attached = run.start(9, 8, "solver", &given("1").rank(1, 2), 1).process(9);
    (attached.role, attached.running_ms, attached.reaped_ms) = (Role::Attached, 70_000, 5000);
    run.pass(0).pace(9, 100, 0).seconds(1);
    assert_eq!(run.ranks(), ["1 1 1000"]);
    let checked = conclusion::check(
        &Machine { host: "n1", name: "n1", node: &run.node, nics: &[], job_gpus: &[] },
        &run.history.ranks(&run.node),
        &[],
    );
    assert_eq!((checked.ranks[0].local_rank, kinds(&checked.findings)), (1, vec![]));
}

#[test]
fn a_gap_is_named_and_gives_no_advice() {
    let mut run = Run::of(given("0-3"));
    assert_eq!(run.seconds(3).findings(), ["idle_cores"]);
    run.start(3, COMMAND, "srun", &given("0-3").srun(), 1);
    assert_eq!(run.seconds(1).findings(), ["unseen"]);

    let mut run = Run::of(given("0-3"));
    run.now.lacks_waiting = true;
    assert_eq!(run.pace(COMMAND, 100, 0).seconds(3).findings(), ["unseen"]);
    assert_eq!(run.ranks(), ["0 0-3 3000"]);
}

#[test]
fn short_children_of_a_parent_that_ignores_sigchld_are_a_gap() {
    let outcome = |children: u32, life_ms: u64| {
        let mut run = Run::of(given("0-3"));
        run.process(COMMAND).ignores_sigchld = true;
        for pid in 3..3 + children {
            run.start(pid, COMMAND, "worker", &given("0-3"), 1).pace(pid, 100, 0).pass(life_ms).end(pid, 0);
            run.process(COMMAND).reaped_ms = 0;
            run.pass(INTERVAL_MS);
        }
        let report = run.finish(0, 0);
        (kinds(&report.findings), report.request().cpus_per_task)
    };
    assert_eq!(outcome(8, 500), (vec!["unseen".into()], None));
    assert_eq!(outcome(2, 60_000), (vec!["idle_cores".into()], Some(1)));
}
