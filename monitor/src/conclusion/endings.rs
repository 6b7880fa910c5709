//! Why a job ended.

use cpu_config::faults::Fault;
use cpu_config::wording::size;

use crate::findings::advice::Advice;
use crate::history::{History, StepSize};
use crate::report::{Amount, FailedLaunch, Finding};
use crate::slurm::{self, SlurmContext};

/// The status that a shell gives for SIGKILL, with which the kernel ends a process for want of memory.
const KILLED: i32 = 128 + 9;
const TERMINATED: i32 = 128 + 15;
/// A job that is growing can go from this part of its memory to beyond the limit between two samples.
const NEARLY_FULL_PERCENT: u64 = 70;
/// Slurm counts in whole seconds.
const SLACK_SECONDS: u64 = 2;
/// Slurm looks at the time limits this often, and sends a warning at the last look before that is due.
const PERIOD_SECONDS: u64 = 30;

/// The time for which the job was watched, less that for which it was suspended.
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

/// The same, also where Slurm has not been asked. It ends a script with SIGTERM.
pub fn was_cancelled(history: &History, slurm: &SlurmContext) -> bool {
    let endings = &history.endings;
    was_ended(history, slurm) || endings.script.is_some() && endings.status() == Some(TERMINATED)
}

/// The launches in which ranks have failed, with their times since 1970.
pub fn failures(history: &History, slurm: &SlurmContext, node: &str) -> Vec<FailedLaunch> {
    let launches = history.failures.launches().filter(|launch| !super::needs::is_daemon(launch.program.as_deref()));
    let mut launches: Vec<FailedLaunch> = launches.cloned().collect();
    for launch in &mut launches {
        (launch.node, launch.limit_mib) = (node.into(), slurm.asked.mem_mib);
        let ends = launch.first.iter_mut().map(|end| &mut end.at_ms);
        for at_ms in ends.chain([&mut launch.started_ms, &mut launch.last_ms]) {
            *at_ms += slurm.started_ms;
        }
    }
    FailedLaunch::outermost(launches)
}

/// A cgroup that is not the job's own may have killed a neighbour, so there the command itself must have been killed.
pub fn out_of_memory(history: &History, slurm: &SlurmContext) -> Option<Finding> {
    let (endings, status) = (&history.endings, history.endings.status());
    let twice = |memory: Amount| Amount { count: memory.count.saturating_mul(2), ..memory }.memory_flag();
    let more = slurm.record.as_ref().and_then(|record| record.request.memory).map(twice);
    let mut fix = more.map_or("ask for more memory".into(), |flag| format!("ask for more, such as {flag}"));
    let problem = if endings.has_oom_kill(|folder| slurm::is_jobs_cgroup(folder) || status == Some(KILLED)) {
        "the job ran out of memory, and the kernel killed a process of it".into()
    } else {
        let killed = over_memory_kill(history, slurm)?;
        let is_steps_own = slurm.asked.mem_mib.is_none_or(|limit| killed.limit_mib < limit);
        if is_steps_own {
            fix = format!("give its srun more, such as --mem={}M", killed.limit_mib.saturating_mul(2));
        }
        let (held, limit) = (size(killed.sizes_kib), size(killed.limit_mib.saturating_mul(1024)));
        let (who, surely) =
            (if is_steps_own { "a step" } else { "the job" }, if killed.percent() < 100 { " probably" } else { "" });
        let how = if slurm.adds_sizes { ", which counts a shared page in each process that has it" } else { "" };
        format!(
            "{who}{surely} ran out of memory, and Slurm killed it: it was last seen with {held} of its {limit} by the measure of OverMemoryKill{how}"
        )
    };
    Some(Advice::plain(fix).finding(Fault::OutOfMemory, true, problem))
}

/// The size of the job or of the step that Slurm has killed for it. Slurm does that with SIGKILL, and records no reason.
fn over_memory_kill(history: &History, slurm: &SlurmContext) -> Option<StepSize> {
    let (overheads, endings) = (&history.overheads, &history.endings);
    let sampled_kib = if slurm.adds_sizes { overheads.sizes_kib } else { 0 };
    let sizes_kib = sampled_kib.max(history.peak().0 + overheads.mapped_kib);
    let job = slurm.asked.mem_mib.map(|limit_mib| StepSize { sizes_kib, limit_mib });
    let step = overheads.fullest_step.map(|step| StepSize { sizes_kib: step.sizes_kib.min(sizes_kib), ..step });
    let fullest = step.into_iter().chain(job).max_by_key(|size| size.percent())?;
    let was_killed = endings.has_status(KILLED) && out_of_time(history, slurm).is_none();
    // A cancelled job gets SIGTERM first, so only a size over the limit speaks for memory then.
    let least_percent =
        if endings.was_terminated || endings.has_status(TERMINATED) { 100 } else { NEARLY_FULL_PERCENT };
    (slurm.kills_over_memory && was_killed && fullest.percent() >= least_percent).then_some(fullest)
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
