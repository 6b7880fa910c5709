//! What to ask for next time, and when that cannot be said.

use super::*;
use crate::slurm::Answer;
use crate::summary::{Jobs, arrays};
use crate::verdict::condensed;

/// The batch script of a job with 16 CPUs, 8 GiB and an hour.
pub fn job() -> Run {
    let mut run = Run::of(given("0-15"));
    (run.history, run.now.processes[0].role) =
        (History::default(), Role::Reaper(Reaper { command: COMMAND, is_script: true, ..Reaper::default() }));
    for process in &mut run.now.processes {
        process.observation = Some(given("0-15"));
    }
    let job = JobName { id: 7, node: Some("n1".into()), is_batch: true, ..JobName::default() };
    let asked = NodeAllocation { cpus: Some(16), mem_mib: Some(8192), minutes: Some(60), ..NodeAllocation::default() };
    run.slurm = SlurmContext { job: Some(job), asked, ..SlurmContext::default() };
    run.pass(0).answer("RUNNING", 3000);
    run
}

fn figures(request: NextRequest) -> (Option<usize>, Option<u64>, Option<u64>) {
    (request.cpus_per_task, request.mem_mib, request.minutes)
}

impl Run {
    /// What Slurm says of the job, which has run for so many seconds.
    fn answer(&mut self, state: &str, seconds: u64) -> &mut Self {
        let request = "TimeLimit=01:00:00 NumNodes=1 NumCPUs=16 NumTasks=1 CPUs/Task=16 MinMemoryNode=8G";
        let answer = format!("JobId=7 JobState={state} RunTime={}:{} {request}", seconds / 60, seconds % 60);
        let answer = Answer { record: Some(answer), ..Answer::default() };
        self.slurm.learn(&answer, &testing::environ(&[("SLURM_JOB_ID", "7")]));
        self
    }

    /// A program that keeps so many threads busy for so long.
    fn phase(&mut self, threads: u32, seconds: u64) -> &mut Self {
        self.start(3, COMMAND, "app", &given("0-15"), threads)
            .holds(3, 1000, 0, 1000)
            .pace(3, 100, 0)
            .seconds(seconds)
            .end(3, 0)
    }
}

fn doubts(report: &NodeReport) -> &[WithheldReason] {
    &report.used.doubts
}

#[test]
fn a_request_has_headroom_and_goes_by_the_busy_phases() {
    let request = job().seconds(500).phase(6, 100).finish(0, 1000).request();
    assert_eq!(request.flags.join(" "), "--nodes=1 --ntasks=1 --cpus-per-task=6 --mem=1300M --time=0:17:00");
    assert_eq!(figures(request), (Some(6), Some(1300), Some(17)));
    assert_eq!(job().phase(1, 600).phase(16, 1).finish(0, 1000).request().cpus_per_task, Some(1));
    assert_eq!(job().phase(1, 100).phase(16, 100).finish(0, 1000).request().cpus_per_task, Some(16));
}

#[test]
fn a_thread_gets_a_whole_core_where_slurm_counts_hardware_threads() {
    let mut run = job();
    run.node = testing::Machine::new(1, 1, 1, 8).smt(2).node();
    assert_eq!(run.phase(3, 10).finish(0, 1000).request().cpus_per_task, Some(6));
}

#[test]
fn it_is_withheld_where_the_run_cannot_show_it() {
    for (seconds, status, doubt) in
        [(2, 0, WithheldReason::TooShort), (9, 1, WithheldReason::Failed), (9, 143, WithheldReason::Killed)]
    {
        let report = job().phase(1, seconds).finish(status, 1000);
        assert_eq!(
            (report.request(), doubts(&report), report.status),
            (NextRequest::default(), &[doubt][..], Some(status))
        );
    }
    assert_eq!(doubts(&job().phase(1, 9).pass(1).report()), [WithheldReason::Unfinished]);

    let mut starved = job();
    starved.start(3, COMMAND, "app", &given("0-15"), 16).holds(3, 1000, 0, 1000).pace(3, 25, 75).seconds(9).end(3, 0);
    assert_eq!(figures(starved.finish(0, 1000).request()), (None, Some(1300), None));
}

#[test]
fn a_job_that_ran_out_of_memory_or_time_is_told_to_ask_for_more() {
    let mut run = job();
    run.now.oom_kills = [("slurm/job_7".into(), 3)].into();
    run.phase(1, 9).now.oom_kills = [("slurm/job_7".into(), 4)].into();
    assert_eq!(run.finish(0, 1000).request(), NextRequest::default());
    assert_eq!(run.finding(Fault::OutOfMemory).fix, "ask for more, such as --mem=16384M");

    let mut run = job();
    assert_eq!(
        doubts(&run.phase(1, 9).answer("COMPLETING", 3610).finish(143, 1000)),
        [WithheldReason::OutOfTime, WithheldReason::Killed]
    );
    assert_eq!(run.finding(Fault::OutOfTime).fix, "ask for more, such as --time=120");
    assert_eq!(doubts(&job().phase(1, 9).answer("RUNNING", 3610).finish(0, 1000)), []);
}

#[test]
fn a_neighbours_kill_for_memory_is_not_the_jobs() {
    let mut run = job();
    run.now.oom_kills = [("system.slice/slurmd.service".into(), 3)].into();
    run.phase(1, 9).now.oom_kills = [("system.slice/slurmd.service".into(), 4)].into();
    assert_eq!(doubts(&run.finish(0, 1000)), []);
}

#[test]
fn suspended_time_is_no_run_time_and_a_warning_is_the_end_of_the_time() {
    let suspended = job().phase(1, 3610).answer("RUNNING", 600).finish(0, 1000);
    assert_eq!((suspended.used.elapsed_ms, suspended.request().minutes), (600_000, Some(16)));

    let warned = |script: &str, seconds: u64, status: i32| {
        let mut run = job();
        run.slurm.script = Script::read(&format!("#SBATCH --signal=B:USR2@600\n{script}"));
        run.phase(1, 9).answer("RUNNING", seconds).finish(status, 1000)
    };
    assert_eq!(doubts(&warned("", 2990, 140))[0], WithheldReason::OutOfTime);
    assert_eq!(doubts(&warned("trap save USR2", 3010, 0)), [WithheldReason::OutOfTime]);
    assert_eq!(doubts(&warned("", 100, 1)), [WithheldReason::Failed]);
    assert_eq!(warned("", 100, 0).request().minutes, Some(13));
}

#[test]
fn without_slurms_record_there_are_figures_and_no_flags() {
    let mut run = job();
    run.slurm.record = None;
    let request = run.phase(2, 9).finish(0, 1000).request();
    assert!(request.flags.is_empty() && request.cpus_per_task == Some(2), "{request:?}");
}

#[test]
fn a_program_that_leaves_one_of_its_cpus_free_in_a_view_keeps_them() {
    let cpus = |options: &str, workers: u32| {
        let start = given("0-3").placed(options);
        let mut run = Run::of(start.clone());
        run.start(3, COMMAND, "R", &start, workers).pace(3, 100, 0).seconds(9).end(3, 0);
        run.finish(0, 0).request().cpus_per_task.unwrap()
    };
    assert_eq!([cpus("fit", 3), cpus("auto", 3), cpus("fit", 1)], [4, 3, 1]);
}

#[test]
fn a_scripts_steps_are_its_ranks_and_one_that_was_not_seen_is_a_gap() {
    let mut run = job();
    run.slurm.asked.tasks = Some(2);
    run.start(3, COMMAND, "srun", &given("0-15").srun(), 1);
    let task = |mask: &str, rank: usize| Observation {
        setup: Setup { step: Some((0, 2)), ..given(mask).rank(rank, 2).setup },
        ..given(mask)
    };
    run.start(11, 10, "solver", &task("0-7", 0), 2).start(12, 10, "solver", &task("8-15", 1), 5);
    run.pace(11, 100, 0).pace(12, 100, 0).seconds(9).end(3, 0);
    run.now.processes.retain(|process| process.parent != 10);
    run.paces.clear();
    assert_eq!(run.pass(10).ranks(), ["0 0-7 18000", "1 8-15 45000"]);
    assert_eq!((run.report().used.cpus_per_task, run.history.gaps()), (5, vec![]));
    run.start(4, COMMAND, "srun", &given("0-15").srun(), 1);
    assert_eq!(doubts(&run.seconds(1).end(4, 0).finish(0, 0)), [WithheldReason::UnseenSteps]);
}

/// A rank of four cores and two GPUs, of which it uses the first.
pub fn on_gpu(threads: u32, busy_percent: Option<u64>, readable: &[usize]) -> Run {
    let mut start = Observation { gpus: vec![GpuIndex(0), GpuIndex(1)], ..given("0-3") };
    start.setup.lists_gpus = true;
    let mut run = Run::of(start.clone());
    let resources =
        Resources { opened_gpus: Some(start.gpus.clone()), visible_gpus: start.gpus.clone(), ..Resources::default() };
    run.start(3, COMMAND, "train", &start, threads).pace(3, 100, 0).process(3).resources = Some(resources);
    let reading = GpuReading { pid: 3, gpu: GpuIndex(0), busy_percent, kibibytes: Some(4 << 20), mps: None };
    let readings = readable.first().map(|_| reading).into_iter().collect();
    run.now.gpus = Some(GpuSample { readable: readable.iter().copied().map(GpuIndex).collect(), readings });
    // The drivers are not asked again in the last ten seconds.
    run.seconds(90).now.gpus = None;
    run.seconds(10).end(3, 0);
    run
}

#[test]
fn the_drivers_word_beats_an_open_file_and_silence_is_unknown() {
    let report = on_gpu(4, Some(80), &[0, 1]).finish(0, 0);
    let figures = |report: &NodeReport| {
        let gpus = &report.ranks[0].usage.as_ref().unwrap().gpus;
        gpus.iter().map(|gpu| (gpu.busy_percent, gpu.peak_kibibytes)).collect_vec()
    };
    assert_eq!(figures(&report), [(Some(80), Some(4 << 20)), (Some(0), Some(0))]);
    assert_eq!(
        (report.request().gpus, kinds(&report.findings)),
        (Some(1), vec!["far_gpu".into(), "unused_gpu!".into()])
    );

    assert_eq!(figures(&on_gpu(4, None, &[0, 1]).finish(0, 0))[0], (None, Some(4 << 20)));
    let unread = on_gpu(4, None, &[]).finish(0, 0);
    assert_eq!((figures(&unread), unread.request().gpus), (vec![(None, None); 2], Some(2)));
    assert!(!has_fault(&unread.findings) && unread.used.gpu_busy_ms.is_none());
}

#[test]
fn an_idle_gpu_beside_full_cpus_is_to_be_fed() {
    let mut run = on_gpu(4, Some(5), &[0, 1]);
    assert_eq!(run.finish(0, 0).request().cpus_per_task, Some(4));
    let finding = run.finding(Fault::IdleGpu);
    assert!(finding.fault && finding.fix.contains("feed the GPU: ask for more CPUs"), "{finding:?}");
}

#[test]
fn the_reports_of_other_nodes_complete_a_job() {
    let mut script = job();
    script.slurm.job.as_mut().unwrap().unseen_nodes = vec!["n2".into()];
    let mut script = script.phase(2, 20).finish(0, 1000);
    assert_eq!(kinds(&JobVerdict::of(&script, &[]).findings)[0], "idle_node!");
    script.used.steps.launched = 2;
    assert_eq!(JobVerdict::of(&script, &[]).request, NextRequest::default());

    let step = |step: u32, started_ms: u64| {
        let mut run = job();
        let job = JobName { id: 7, step: Some(step), node: Some("n2".into()), ..JobName::default() };
        run.slurm = SlurmContext { job: Some(job), started_ms, ..run.slurm.clone() };
        let mut report = run.phase(4, 5).finish(0, 1000);
        report.used.steps.seen = 1.0;
        report
    };
    let request = |second_ms: u64| JobVerdict::of(&step(0, 1000), &[script.clone(), step(1, second_ms)]).request;
    assert_eq!(figures(request(9000)), (Some(4), Some(1300), Some(10)));
    assert_eq!(request(2000).mem_mib, Some(2500));
}

#[test]
fn an_arrays_request_fits_its_largest_task_unless_one_ran_out() {
    let request = |tasks: &[(u64, &[WithheldReason])]| {
        let mut jobs = Jobs::default();
        for &(peak_mib, doubts) in tasks {
            let mut report = job().phase(1, 9).finish(0, 1000);
            (report.used.needs.node_kibibytes, report.used.doubts) = (peak_mib << 10, doubts.into());
            report.job.as_mut().unwrap().array_id = Some(7);
            jobs.add(JobVerdict::of(&report, &[]), 0);
        }
        let common = arrays::of(&jobs.all, |_| true)[0].request();
        (common.request.mem_mib, common.withheld)
    };
    use WithheldReason::{Failed, Killed, OutOfMemory};
    assert_eq!(request(&[(100, &[]), (2000, &[Failed])]), (Some(2500), None));
    assert_eq!(request(&[(100, &[]), (2000, &[OutOfMemory, Killed])]), (None, Some(OutOfMemory)));
    assert_eq!(request(&[(100, &[Failed])]), (None, Some(Failed)));
}

#[test]
fn a_requeued_job_needs_the_memory_and_the_time_of_all_its_runs() {
    let first = job().phase(4, 600).finish(143, 1000);
    let mut second = job().seconds(600).finish(0, 0);
    second.used.started_ms = 700_000;
    let request = |second: &NodeReport| {
        let folded = condensed(&[first.clone(), second.clone()]);
        figures(JobVerdict::of(&folded[0], &folded[1..]).request)
    };
    assert_eq!(request(&second), (Some(1), Some(512), Some(17)), "the id was only used again");
    second.job.as_mut().unwrap().restarts = 1;
    assert_eq!(request(&second), (Some(4), Some(1300), Some(32)));
}

#[test]
fn workers_that_wait_are_counted_and_an_unused_pool_of_threads_is_not() {
    let workers = |run: &mut Run| run.seconds(20).report().used.needs.workers;
    let mut processes = job();
    for pid in 3..7 {
        processes.start(pid, COMMAND, "curl", &given("0-15"), 1);
    }
    assert_eq!(workers(&mut processes), 4);
    assert_eq!(workers(job().start(3, COMMAND, "python3", &given("0-15"), 9)), 8);
    assert_eq!(workers(job().start(3, COMMAND, "python3", &given("0-15"), 8).pace(3, 10, 0)), 8);
    let mut serial = job();
    serial.start(3, COMMAND, "numpy", &given("0-15"), 16).start(4, COMMAND, "gzip", &given("0-15"), 1);
    assert_eq!(workers(serial.pace(4, 100, 0)), 0);
}

#[test]
fn gpu_memory_adds_up_only_over_processes_at_one_time() {
    let peak_gib = |second_seconds: u64| {
        let mut run = on_gpu(1, Some(80), &[0]);
        let readings = [4, 5].map(|pid| GpuReading {
            pid,
            gpu: GpuIndex(0),
            busy_percent: None,
            kibibytes: Some(4 << 20),
            mps: None,
        });
        run.now.gpus = Some(GpuSample { readable: [GpuIndex(0)].into(), readings: readings.into() });
        run.start(4, COMMAND, "train", &given("0-1").rank(0, 2), 1).seconds(5);
        run.start(5, COMMAND, "train", &given("2-3").rank(1, 2), 1).seconds(second_seconds).end(4, 0).seconds(5);
        run.report().used.gpu_peak_kibibytes.unwrap() >> 20
    };
    assert_eq!([peak_gib(0), peak_gib(5)], [4, 8]);
}
