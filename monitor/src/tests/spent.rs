//! Where the time went, and the findings that follow from it.

use super::*;
use crate::sample::{Bytes, Hits, Linked};

const HIT_MS: f64 = 10.0;

impl Run {
    /// In each interval, its threads from the one with this number on are found so in every hundred hits.
    fn found(&mut self, pid: u32, from: usize, hits: impl Fn(&dyn Fn(u32) -> u32) -> Hits) -> &mut Self {
        let scaled = |percent: u32| (f64::from(percent) * INTERVAL_MS as f64 / HIT_MS / 100.0).round() as u32;
        self.process(pid).linked = Linked::MpiWithPmi;
        let running = self.paces.iter().find(|(other, _)| *other == pid).unwrap().1[0];
        let (hits, running_ms) = (hits(&scaled), running * INTERVAL_MS / 100);
        let kernel_ms = running_ms.saturating_sub(u64::from(hits.count()) * HIT_MS as u64);
        let hits = Hits { running_ms, kernel_ms: hits.kernel_ms.max(kernel_ms), ..hits };
        for thread in &mut self.process(pid).threads[from..] {
            thread.hits = Some(hits);
        }
        self
    }

    fn in_mpi(&mut self, pid: u32, percent: u32) -> &mut Self {
        self.found(pid, 0, |of| Hits { program: of(100 - percent), runtimes: [of(percent), 0, 0], ..Hits::default() })
    }

    /// A node's ranks of `world`, from `first` on. Each has a core, and spends its percentage in MPI.
    fn of_ranks(
        first: usize,
        world: usize,
        percents: &[u32],
        change: impl Fn(usize, Observation) -> Observation,
    ) -> Self {
        let mut run = Self::of(given("0-63"));
        run.slurm.job = Some(JobName { id: 7, node: Some(format!("n{first}")), ..JobName::default() });
        for (rank, &percent) in percents.iter().enumerate() {
            let mut start = given(&rank.to_string()).rank(rank, percents.len());
            start.setup.world = Some(Position { rank: first + rank, size: world });
            let pid = 10 + rank as u32;
            run.start(pid, COMMAND, "app", &change(rank, start), 1).pace(pid, 100, 0).in_mpi(pid, percent);
        }
        run
    }
}

fn node(first: usize, world: usize, percents: &[u32]) -> Run {
    Run::of_ranks(first, world, percents, |_, start| start)
}

fn of_job(nodes: &mut [Run], seconds: u64) -> Vec<Finding> {
    let reports = nodes.iter_mut().map(|run| run.seconds(seconds).report().without_details()).collect_vec();
    let findings = JobVerdict::of(&reports[0], &reports[1..]).findings;
    findings.into_iter().filter(|found| found.is_of_job).collect()
}

#[test]
fn the_slow_rank_of_all_nodes_is_named_with_what_it_costs() {
    let found = of_job(&mut [node(0, 32, &[80; 16]), node(16, 32, &[&[80; 5][..], &[0], &[80; 10]].concat())], 100);
    assert_eq!(kinds(&found), ["imbalance!"]);
    let parts = ["waited for rank 21 on n1, which worked for 100%", "save about 77.5 s, or 78%"];
    assert!(parts.iter().all(|part| found[0].problem().contains(part)), "{found:?}");
    assert_eq!(kinds(&of_job(&mut [node(0, 4, &[30, 25]), node(2, 4, &[20, 35])], 100)), [""; 0]);
}

#[test]
fn ranks_are_compared_only_with_their_like_and_within_their_launch() {
    let scripts = |rank: usize, mut start: Observation| {
        start.setup.script = Some(["io.py", "solve.py"][rank / 2].into());
        start
    };
    assert_eq!(kinds(&of_job(&mut [Run::of_ranks(0, 4, &[95, 95, 5, 5], scripts)], 10)), [""; 0]);
    let mut apart = [node(0, 2, &[45, 45]), node(0, 2, &[0, 0])];
    apart[1].slurm.job.as_mut().unwrap().node = Some("other".into());
    assert_eq!(kinds(&of_job(&mut apart, 10)), [""; 0]);
}

#[test]
fn ranks_that_sleep_in_mpi_wait_too_and_one_that_sleeps_elsewhere_is_waited_for() {
    let mut finished = node(0, 2, &[0, 100]);
    finished.pace(11, 0, 0).process(11).threads[0].hits = None;
    assert!(of_job(&mut [finished], 10)[0].problem().contains("waited for rank 0 on n1,"));
    let mut late = node(0, 2, &[100, 0]);
    late.pace(11, 0, 0).process(11).threads[0].hits = None;
    let found = of_job(std::slice::from_mut(&mut late), 20);
    assert!(kinds(&found) == ["imbalance!"] && found[0].problem().contains("waited for rank 1 on n1,"), "{found:?}");
    assert!(found[0].problem().contains("rank 1 slept") && found[0].fix.contains("MPI_Finalize"), "{found:?}");
    let found = of_job(&mut [late], 40);
    assert!(kinds(&found) == ["stalled!"] && found[0].ranks == [1], "{found:?}");
}

#[test]
fn a_slow_ranks_handicap_is_the_cause() {
    let uneven = |rank: usize, start: Observation| {
        Observation { cpus: cpus(["0", "1-2"][rank]), allocation: cpus("0-2"), ..start }.placed("auto,spare=share")
    };
    let mut run = Run::of_ranks(0, 2, &[0, 50], uneven);
    let second = ThreadSample { id: 1011, last_cpu: cpus("1").first().unwrap(), ..run.process(11).threads[0].clone() };
    run.process(11).threads.push(second);
    let found = of_job(&mut [run], 10).remove(0);
    assert!(found.problem().contains("rank 0 has fewer cores than others"), "{found:?}");
    assert_eq!(found.change.unwrap().options.unwrap(), "auto");

    let mut run = Run::of_ranks(0, 2, &[50, 0], |rank, start| {
        Observation { cpus: cpus(["0", "40"][rank]), allocation: cpus("0-63"), ..start }.placed("auto")
    });
    run.node.core_kinds = cpu_config::node::name_kinds([cpus("0-7"), cpus("8-63")]);
    let found = of_job(&mut [run], 10).remove(0);
    assert!(found.problem().contains("rank 1 has slower cores"), "{found:?}");
    assert_eq!(found.change.unwrap().options.unwrap(), "auto,cpus=0-7");

    let mut crowded = node(0, 2, &[0, 50]);
    crowded.pace(10, 50, 50).found(10, 0, |of| Hits { program: of(50), ..Hits::default() });
    let found = of_job(&mut [crowded], 10);
    assert!(kinds(&found) == ["imbalance"] && found[0].problem().contains("a crowded node"), "{found:?}");
}

#[test]
fn a_stall_is_all_ranks_in_mpi_for_the_last_half_minute() {
    let stuck = || [node(0, 4, &[100, 100]), node(2, 4, &[100, 100])];
    assert_eq!(kinds(&of_job(&mut stuck(), 31)), ["stalled!"]);
    assert_eq!(kinds(&of_job(&mut stuck()[..1], 31)), [""; 0], "the other node may be at work");
    let mostly = of_job(&mut stuck(), 25);
    assert!(mostly[0].fix.ends_with("launch tune --ranks 4,2,1 -- mpirun -n {ranks} launch -- app ..."), "{mostly:?}");
    assert_eq!(kinds(&of_job(&mut [node(0, 2, &[100, 98])], 60)), ["idle_cores"], "a rank computes a little");

    let mut recovered = node(0, 2, &[100, 100]);
    assert_eq!(recovered.seconds(40).history.stalls.length_ms, 40_000);
    recovered.in_mpi(10, 10).in_mpi(11, 10);
    assert_eq!(kinds(&of_job(&mut [recovered], 60)), [""; 0]);
}

#[test]
fn time_in_the_kernel_is_a_runtimes_only_if_that_polls() {
    let mpi_percent = |polls: u32| {
        let mut run = node(0, 1, &[0]);
        run.found(10, 0, |of| Hits {
            program: of(20),
            runtimes: [of(6), 0, 0],
            polling: [of(polls), 0, 0],
            ..Hits::default()
        });
        run.seconds(10).report().used.spent.mpi_ms.unwrap() / 100
    };
    assert_eq!([mpi_percent(20), mpi_percent(0)], [80, 6]);
}

#[test]
fn the_hits_that_a_busy_hypervisor_adds_take_nothing_from_the_time_in_the_kernel() {
    let mut run = node(0, 1, &[0]);
    run.found(10, 0, |of| Hits {
        program: of(40),
        polling: [of(40), 0, 0],
        kernel_ms: INTERVAL_MS * 6 / 10,
        ..Hits::default()
    });
    assert_eq!((run.seconds(10).report().used.spent.mpi_ms.unwrap() + 50) / 100, 80);
}

#[test]
fn only_openmp_threads_with_next_to_no_work_need_no_cpu() {
    let cpus_for = |work: u32| {
        let mut run = Run::of(given("0-15"));
        run.start(3, COMMAND, "app", &given("0-15"), 8).pace(3, 100, 0).process(3).linked = Linked::OtherRuntime;
        // It is not sampled until it has been seen.
        run.pass(INTERVAL_MS).found(3, 0, |of| Hits { program: of(100), ..Hits::default() });
        run.found(3, 1, |of| Hits { program: of(work), runtimes: [0, of(100 - work), 0], ..Hits::default() });
        run.seconds(5).report().used.cpus_per_task
    };
    assert_eq!([cpus_for(0), cpus_for(12)], [1, 8]);
}

#[test]
fn without_sampling_the_runtimes_are_unknown_and_the_rest_is_the_same() {
    let [sampled, refused] = [false, true].map(|lacks_hits| {
        let mut run = node(0, 2, &[20, 20]);
        run.now.lacks_hits = lacks_hits;
        if lacks_hits {
            for pid in [10, 11] {
                run.process(pid).threads[0].hits = None;
            }
        }
        run.seconds(10).report()
    });
    assert_eq!([sampled.used.spent.mpi_ms.map(|ms| ms / 1000), refused.used.spent.mpi_ms], [Some(4), None]);
    assert_eq!(Used { spent: sampled.used.spent, ..refused.used }, sampled.used);
    assert_eq!(kinds(&refused.findings), [kinds(&sampled.findings), vec!["unseen".into()]].concat());
}

#[test]
fn a_thread_that_is_off_its_cpu_waits_for_files_or_sleeps() {
    let findings = |state: State| {
        let mut run = Run::of(given("0-3"));
        run.start(3, COMMAND, "dd", &given("0-3"), 1).pace(3, 10, 0).process(3).threads[0].state = state;
        run.seconds(20).report().findings.into_iter().map(|found| (found.fault, found.problem())).collect_vec()
    };
    let waited = "threads waited for files for 18.0 s, which is 90% of the time in which they had work, and read 0 MiB and wrote 0 MiB";
    assert_eq!(findings(State::Blocked), [(true, waited.into())]);
    assert_eq!(findings(State::Asleep), [(false, "the job slept for 90% of its time".into())]);
}

#[test]
fn a_childs_bytes_count_once_though_its_parent_ends_before_it_is_read_again() {
    let mut run = Run::of(given("0-3"));
    run.start(3, COMMAND, "dd", &given("0-3"), 1).process(3).bytes = Some(Bytes { read: 0, written: 500, on_disks: 0 });
    run.seconds(1).end(3, 0).seconds(1).process(WATCHER).bytes = Some(Bytes { read: 0, written: 700, on_disks: 0 });
    assert_eq!(run.finish(0, 1).used.spent.written_bytes, Some(700));
}

#[test]
fn a_thread_that_is_always_found_running_waits_for_a_disk_that_it_keeps_busy() {
    let files_ms = |bytes: u64| {
        let mut run = Run::of(given("0"));
        run.start(3, COMMAND, "dd", &given("0"), 1).pace(3, 20, 0).process(3).bytes =
            Some(Bytes { read: 0, written: bytes, on_disks: bytes });
        run.pass(1000).report().used.spent.files_ms
    };
    assert_eq!([10 << 20, 10 << 10].map(files_ms), [Some(800), Some(0)]);
}
