//! Findings that say why a job was slow or failed. They rest on its totals and its launches, so a node's report and a whole
//! job's verdict find them in the same way.

use cpu_config::faults::Fault;
use cpu_config::wording::duration;

use super::advice::Advice;
use super::failed::{self, Failure};
use super::launches::{Launch, launches};
use super::outcome::Outcome;
use super::stalls::{self, Stall};
use crate::evidence::pace::{LAST_WORDS_MS, LEAST_STALL_MS};
use crate::report::{Activity, FailedLaunch, Finding, SHORTEST_MS, Team, Used};

/// A shorter wait for files is only a note, since it may be no more than the loading of the program.
const LEAST_FAULTY_WAIT_MS: u64 = 5000;
/// A stall explains why a job ran out of time if it lasted this long, or for one part in so many of the run.
const TELLING_STALL_MS: u64 = 600_000;
const TELLING_STALL_PART: u64 = 10;

pub fn findings<'a>(
    used: &Used,
    teams: impl Iterator<Item = &'a Team>,
    failures: impl Iterator<Item = &'a FailedLaunch>,
    outcome: &Outcome,
) -> Vec<Finding> {
    let launches = launches(teams);
    let mut found = failure_or_stall(&launches, failed::first(failures, outcome), outcome);
    let has_broken = found.iter().any(|found| found.fault || found.kind == Fault::Stalled);
    let singletons = launches.iter().find_map(Launch::singletons);
    // A short run is mostly its start-up, and a broken one says nothing about speed.
    if used.elapsed_ms >= SHORTEST_MS && !has_broken {
        let imbalances = launches.iter().filter_map(|launch| launch.imbalance(used.elapsed_ms));
        let imbalance = imbalances.max_by_key(|(saved_ms, _)| *saved_ms).map(|(_, finding)| finding);
        let mut long = launches.iter().filter(|launch| launch.length_ms() >= used.elapsed_ms / 2);
        if singletons.is_none() {
            found.extend(imbalance.or_else(|| long.find_map(Launch::mostly_in_mpi)));
        }
        found.extend(waiting_for_files(used).or_else(|| asleep(used)).or_else(|| spinning(used)));
        found.extend(launches.iter().find_map(Launch::unknown));
    }
    found.extend(singletons);
    found
}

/// Whichever came first is the cause: ranks wait for one that has failed, and they fail once they have waited too long.
fn failure_or_stall(launches: &[Launch<'_>], failure: Option<Failure<'_>>, outcome: &Outcome) -> Vec<Finding> {
    let least_ms = TELLING_STALL_MS.min(outcome.end_ms.saturating_sub(outcome.started_ms) / TELLING_STALL_PART);
    let is_telling =
        |since_ms: u64, until_ms: u64| !outcome.is_out_of_time || since_ms.saturating_add(least_ms) <= until_ms;
    let stalls = launches.iter().filter_map(|launch| Stall::of(launch, outcome));
    let stall = stalls
        .filter(|stall| is_telling(stall.span_ms.start_ms, stall.span_ms.end_ms))
        .max_by_key(|stall| stall.span_ms.end_ms);
    let stalled = || stall.as_ref().and_then(|stall| stall.finding(outcome));
    let Some(failure) = failure else {
        let is_long = outcome.idle_since_ms.is_some_and(|since_ms| is_telling(since_ms, outcome.end_ms));
        return Vec::from_iter(stalled().or_else(|| if is_long { stalls::idle_job(outcome) } else { None }));
    };
    let is_before_failure =
        |stall: &Stall<'_>| stall.span_ms.start_ms + LEAST_STALL_MS <= failure.at_ms() + LAST_WORDS_MS;
    match &stall {
        Some(stall) if is_before_failure(stall) && stall.blames_a_rank() => Vec::from_iter(stalled()),
        Some(stall) if is_before_failure(stall) => {
            stalled().into_iter().chain([failure.finding(outcome, false)]).collect()
        }
        _ => vec![failure.finding(outcome, stall.is_some())],
    }
}

/// `others` with the findings of [`findings`] among them. Those outdate the advice to use more cores or more time.
pub fn joined(mut others: Vec<Finding>, found: Vec<Finding>) -> Vec<Finding> {
    let has = |kinds: &[Fault]| found.iter().any(|found| kinds.contains(&found.kind));
    if has(&[Fault::WaitingForFiles, Fault::IdleCores, Fault::Stalled, Fault::FailedRank, Fault::Imbalance]) {
        others.retain(|other| other.kind != Fault::IdleCores || other.fault || other.change.is_some());
    }
    let is_cause = |found: &Finding| found.fault && [Fault::Stalled, Fault::FailedRank].contains(&found.kind);
    if found.iter().any(is_cause) {
        for late in others.iter_mut().filter(|other| other.kind == Fault::OutOfTime) {
            late.fix = "a longer limit will not help while the fault below remains".into();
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
    let can_tell = !used.has_gaps() && (used.gpu_ms == 0 || used.gpus == Some(0));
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
