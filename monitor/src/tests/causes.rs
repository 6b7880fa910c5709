//! Causes that a job's own figures hide: Slurm's kill for memory, a GPU that waits, and an end during the start-up.

use super::verdict::{job, on_gpu};
use super::*;
use crate::observation::StepMemory;

/// A job of 8 GiB with four processes, each of which has so many MiB resident, mostly shared with the others.
fn forks(mebibytes: u64, start: &Observation) -> Run {
    let mut run = job();
    (run.slurm.kills_over_memory, run.slurm.adds_sizes) = (true, true);
    for pid in 3..7 {
        run.start(pid, COMMAND, "python3", start, 1).holds(pid, mebibytes, 0, mebibytes);
        run.process(pid).is_fork = pid > 3;
        run.process(pid).parent = if pid > 3 { 3 } else { COMMAND };
    }
    run.seconds(9);
    run
}

fn out_of_memory(run: &mut Run, status: i32) -> Option<String> {
    let found = run.finish(status, 0).findings.into_iter().find(|found| found.kind == Fault::OutOfMemory)?;
    Some(format!("{}; {}", found.problem(), found.fix))
}

#[test]
fn slurms_kill_for_memory_needs_sigkill_a_full_job_and_a_site_that_does_that() {
    let told = |mebibytes: u64, status: i32| out_of_memory(&mut forks(mebibytes, &given("0-15")), status);
    let over = told(2560, 137).unwrap();
    assert!(over.starts_with("the job ran out") && over.contains("10.0 GiB of its 8.0 GiB"), "{over}");
    assert!(told(1800, 137).unwrap().starts_with("the job probably ran out"));
    assert_eq!([told(1000, 137), told(2560, 1), told(2560, 0)], [None, None, None]);
    let mut elsewhere = forks(2560, &given("0-15"));
    elsewhere.slurm.kills_over_memory = false;
    assert_eq!(out_of_memory(&mut elsewhere, 137), None);
}

#[test]
fn a_step_is_held_to_its_own_limit() {
    let mut start = given("0-15");
    (start.setup.step_cpus, start.setup.step_memory) = (Some(2), Some(StepMemory::PerNode(8192)));
    let (mut run, mut srun) = (forks(300, &start), given("0-15").srun());
    srun.setup.step_memory = crate::slurm::step_memory(&testing::environ(&[]), Some(&["--mem-per-cpu=500mb".into()]));
    let told = out_of_memory(run.start(9, COMMAND, "srun", &srun, 1).seconds(1), 137).unwrap();
    assert!(told.starts_with("a step ran out") && told.ends_with("give its srun more, such as --mem=2000M"), "{told}");
}

#[test]
fn a_gpu_that_waits_for_one_thread_keeps_the_cpus_for_more_workers() {
    let mut waiting = on_gpu(1, Some(31), &[0, 1]);
    assert_eq!(waiting.finish(0, 0).used.cpus_per_task, 1);
    let finding = waiting.finding(Fault::IdleGpu);
    assert!(!finding.fault && finding.fix.contains("more workers"), "{finding:?}");
    let in_job = |run: &mut Run| {
        run.slurm = job().slurm;
        run.report().request().cpus_per_task
    };
    let mut fed = on_gpu(1, Some(90), &[0, 1]);
    fed.finish(0, 0);
    assert_eq!([in_job(&mut waiting), in_job(&mut fed)], [Some(16), Some(1)]);
}

#[test]
fn a_job_that_failed_in_its_first_minute_is_not_blamed_for_its_gpu() {
    let is_blamed = |seconds: u64, status: i32| {
        let mut start = Observation { gpus: vec![GpuIndex(0)], ..given("0-3") };
        start.setup.lists_gpus = true;
        let mut run = Run::of(start.clone());
        let resources = Resources { opened_gpus: Some(Vec::new()), ..Resources::default() };
        run.start(3, COMMAND, "train", &start, 1).pace(3, 100, 0).process(3).resources = Some(resources);
        kinds(&run.seconds(seconds).end(3, 0).finish(status, 0).findings).contains(&"unused_gpu!".into())
    };
    assert_eq!([is_blamed(2, 1), is_blamed(20, 0), is_blamed(90, 1)], [false, true, true]);
}
