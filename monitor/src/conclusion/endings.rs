//! Why a job ended.

use cpu_config::faults::Fault;

use crate::findings::advice::Advice;
use crate::history::History;
use crate::report::{Amount, Finding};
use crate::slurm::{self, SlurmContext};

/// The status that a shell gives for SIGKILL, with which the kernel ends a process for want of memory.
const KILLED: i32 = 128 + 9;
/// Slurm counts in whole seconds.
const SLACK_SECONDS: u64 = 2;
/// It looks at the time limits this often, and sends a warning at the last look before that is due.
const PERIOD_SECONDS: u64 = 30;

/// The time for which it was watched, less that for which it was suspended.
pub fn run_ms(history: &History, slurm: &SlurmContext) -> u64 {
    let by_slurm = slurm.record.as_ref().and_then(|record| record.run_seconds);
    by_slurm
        .filter(|seconds| (seconds + SLACK_SECONDS) * 1000 < history.at_ms)
        .map_or(history.at_ms, |seconds| seconds * 1000)
}

/// Whether Slurm has ended the job. A SIGTERM alone may have been a warning.
pub fn was_ended(history: &History, slurm: &SlurmContext) -> bool {
    slurm.record.as_ref().map_or(history.endings.was_terminated, |record| !record.is_running)
}

/// A cgroup that is not the job's own may have killed a neighbour, so there the command itself must have been killed.
pub fn out_of_memory(history: &History, slurm: &SlurmContext) -> Option<Finding> {
    let (endings, status) = (&history.endings, history.endings.status());
    let is_over =
        slurm.adds_sizes && slurm.asked.mem_mib.is_some_and(|limit| history.overheads.sizes_kib >> 10 > limit);
    let killer = if endings.has_oom_kill(|folder| slurm::is_jobs_cgroup(folder) || status == Some(KILLED)) {
        "the kernel killed a process of it"
    } else if is_over && (status != Some(0) || endings.has_failed_step()) {
        "Slurm, which counts a shared page in each process that has it, killed it"
    } else {
        return None;
    };
    let twice = |memory: Amount| Amount { count: memory.count.saturating_mul(2), ..memory }.memory_flag();
    let more = slurm.record.as_ref().and_then(|record| record.request.memory).map(twice);
    let fix = more.map_or("ask for more memory".into(), |flag| format!("ask for more, such as {flag}"));
    Some(Advice::plain(fix).finding(Fault::OutOfMemory, true, format!("the job ran out of memory, and {killer}")))
}

pub fn out_of_time(history: &History, slurm: &SlurmContext) -> Option<Finding> {
    let (record, status) = (slurm.record.as_ref()?, history.endings.status());
    let minutes = record.request.minutes?;
    let (left, warning) = ((minutes * 60).saturating_sub(record.run_seconds?), record.request.warning_seconds);
    let is_cut_short = status.is_some_and(|status| status != 0) || !record.is_running;
    // A script that catches its warning may save its work and exit with 0. It then does so soon.
    let has_heeded = |warning: u64| is_cut_short || slurm.script.has_trap && left >= warning / 2;
    let was_warned =
        warning.is_some_and(|warning| left <= warning + PERIOD_SECONDS + SLACK_SECONDS && has_heeded(warning));
    (left <= SLACK_SECONDS && is_cut_short || was_warned).then(|| {
        let how = if left > SLACK_SECONDS { ", and ended on the warning of --signal" } else { "" };
        let fix = format!("ask for more, such as --time={}", minutes * 2);
        Advice::plain(fix).finding(Fault::OutOfTime, true, format!("the job ran out of time{how}"))
    })
}
