//! Findings that say why a job was slow. They rest on its totals and its teams, so a node's report and a whole job's
//! verdict find them in the same way.

use cpu_config::faults::Fault;
use cpu_config::wording::duration;

use super::advice::Advice;
use super::launches::{Launch, launches};
use crate::report::{Activity, Finding, SHORTEST_MS, Team, Used, WithheldReason};

/// A shorter wait for files is only a note, since it may be no more than the loading of the program.
const LEAST_FAULTY_WAIT_MS: u64 = 5000;

/// None is found in a run that is mostly its start-up.
pub fn findings<'a>(used: &Used, teams: impl Iterator<Item = &'a Team>) -> Vec<Finding> {
    if used.elapsed_ms < SHORTEST_MS {
        return Vec::new();
    }
    let launches = launches(teams);
    let imbalance = || {
        let all = launches.iter().filter_map(|launch| launch.imbalance(used.elapsed_ms));
        all.max_by_key(|(saved_ms, _)| *saved_ms).map(|(_, finding)| finding)
    };
    let mostly_in_mpi = || {
        let mut long = launches.iter().filter(|launch| launch.length_ms() >= used.elapsed_ms / 2);
        long.find_map(Launch::mostly_in_mpi)
    };
    let of_ranks = launches.iter().find_map(Launch::stalled).or_else(imbalance).or_else(mostly_in_mpi);
    let of_threads = waiting_for_files(used).or_else(|| asleep(used)).or_else(|| spinning(used));
    [of_ranks, of_threads, launches.iter().find_map(Launch::unknown)].into_iter().flatten().collect()
}

/// `others` with the findings of [`findings`] among them. Those outdate the advice to use more cores or more time.
pub fn joined(mut others: Vec<Finding>, found: Vec<Finding>) -> Vec<Finding> {
    if found.iter().any(|found| [Fault::WaitingForFiles, Fault::IdleCores].contains(&found.kind)) {
        others.retain(|other| other.kind != Fault::IdleCores || other.fault || other.change.is_some());
    }
    if found.iter().any(|found| found.kind == Fault::Stalled) {
        for late in others.iter_mut().filter(|other| other.kind == Fault::OutOfTime) {
            late.fix = "more time will not help, since it had stalled".into();
        }
    }
    others.extend(found.into_iter().map(|found| Finding { is_of_job: true, ..found }));
    others.sort_by_key(|found| found.kind);
    others
}

fn percent(part_ms: u64, whole_ms: u64) -> u64 {
    part_ms.saturating_mul(100) / whole_ms.max(1)
}

fn waiting_for_files(used: &Used) -> Option<Finding> {
    let division = used.division();
    let files_ms = division.of(Activity::Files);
    let work_ms = [Activity::Busy, Activity::Computing, Activity::Gpu].map(|activity| division.of(activity));
    let share = percent(files_ms, work_ms.into_iter().fold(files_ms, u64::saturating_add));
    let [read, written] = [used.spent.read_bytes, used.spent.written_bytes].map(|bytes| bytes.unwrap_or(0) >> 20);
    let problem = format!(
        "threads waited for files for {}, which is {share}% of the time in which they had work, and read {read} MiB and \
        wrote {written} MiB",
        duration(files_ms)
    );
    let fix = "more CPUs will not help, so use a faster file system such as the node's own disk, or fewer and larger \
        reads and writes";
    let fault = files_ms >= LEAST_FAULTY_WAIT_MS.max(used.elapsed_ms / 2);
    (share >= 33 && files_ms >= used.elapsed_ms / 4)
        .then(|| Advice::plain(fix).finding(Fault::WaitingForFiles, fault, problem))
}

/// A job may be waiting for its GPUs, or for tasks that were not seen.
fn asleep(used: &Used) -> Option<Finding> {
    let gaps = [
        WithheldReason::UnseenNodes,
        WithheldReason::UnseenSteps,
        WithheldReason::UnseenTasks,
        WithheldReason::UnseenTime,
        WithheldReason::UnseenWaiting,
    ];
    let can_tell = !used.doubts.iter().any(|doubt| gaps.contains(doubt)) && (used.gpu_ms == 0 || used.gpus == Some(0));
    let awake_ms = used.running_ms.saturating_add(used.starved_ms).saturating_add(used.spent.files_ms?);
    let share = 100_u64.saturating_sub(percent(awake_ms, used.elapsed_ms));
    let problem = format!("the job slept for {share}% of its time");
    let fix = "it may wait for a timer, a lock, the network or its input, so more CPUs will not help";
    (can_tell && share >= 70).then(|| Advice::plain(fix).finding(Fault::IdleCores, false, problem))
}

fn spinning(used: &Used) -> Option<Finding> {
    let share = percent(used.spent.openmp_ms?, used.running_ms);
    let problem = format!("OpenMP threads waited for each other for {share}% of the CPU time");
    let fix =
        "fewer threads may be nearly as fast, and if the script fixes their count, lower that along with the CPUs";
    (share >= 33 && used.running_ms >= used.elapsed_ms)
        .then(|| Advice::plain(fix).finding(Fault::IdleCores, false, problem))
}
