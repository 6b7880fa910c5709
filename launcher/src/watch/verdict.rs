//! The verdict for people: what was asked against what was used, and the lines for the next job script.

use cpu_config::wording::{duration, listed, size};
use cpu_config_monitor::live::now_ms;
use cpu_config_monitor::report::{Division, ProgramUsage, WithheldReason};
use cpu_config_monitor::verdict::{JobAllocation, JobVerdict, State};
use itertools::Itertools;

use crate::output::wrapped;
use crate::show::table::table;

const MOST_PROGRAMS: usize = 4;
/// Any program has about this much of its libraries mapped.
const LEAST_SHOWN_KIB: u64 = 32 << 10;

/// What ran, for how long, and how it ended.
pub fn title(whole @ JobVerdict { job, nodes, status, used, .. }: &JobVerdict) -> String {
    let subject = match job {
        Some(job) if job.is_batch || job.step.is_some() => {
            let name = job.title().map(|name| format!(" ({name})")).unwrap_or_default();
            format!("{} {}{name}", if job.step.is_some() { "step" } else { "job" }, job.slurm_id())
        }
        _ => "the command".into(),
    };
    let time = duration(used.elapsed_ms);
    let course = match (whole.state(now_ms()), status) {
        (State::Running, _) => format!("is running, and this covers its first {time}"),
        (State::Lost, _) => format!("fell silent after {time}, so it has been killed or suspended"),
        (State::Ended, Some(status)) => format!("ran for {time} and ended with status {status}"),
        (State::Ended, None) => format!("was watched for {time}"),
    };
    format!("On {}, {subject} {course}.", listed(nodes))
}

/// The table of what was asked and used, and the busiest programs.
pub fn usage(verdict: &JobVerdict) -> String {
    let JobVerdict { asked: JobAllocation { all_cpus, all_gpus, first_node: asked }, used, .. } = verdict;
    let mut cpus = format!("{:.1} on average", used.average_cpus());
    if !used.doubts.contains(&WithheldReason::TooShort) {
        cpus += &format!(", and {} in the busy phases", used.busy_cpus);
    }
    let about = if used.is_peak_estimated { "about " } else { "" };
    let mut memory = format!("{about}{} at the peak", size(used.peak_kibibytes));
    let mut limit = asked.mem_mib.map(|limit| size(limit.saturating_mul(1024)));
    if verdict.nodes.len() > 1 {
        memory += " of the fullest node";
        limit = limit.map(|limit| limit + " per node");
    }
    for (kibibytes, what) in [(used.mapped_kibibytes, "of mapped files"), (used.kernel_kibibytes, "in the kernel")] {
        if kibibytes >= LEAST_SHOWN_KIB {
            memory += &format!(", and {} {what}", size(kibibytes));
        }
    }
    let or_blank = |text: Option<String>| text.unwrap_or_default();
    let rows = [
        ["CPUs".into(), or_blank(all_cpus.map(|cpus| cpus.to_string())), cpus],
        ["memory".into(), or_blank(limit), memory],
        ["time".into(), or_blank(asked.minutes.map(minutes)), duration(used.elapsed_ms)],
    ];
    let gpus =
        (used.gpu_ms > 0).then(|| ["GPUs".into(), or_blank(all_gpus.map(|gpus| gpus.to_string())), gpus(verdict)]);
    let mut text = table(["", "ASKED", "USED"], rows.into_iter().chain(gpus));
    if used.spent.files_ms.is_some() && !used.doubts.contains(&WithheldReason::TooShort) {
        text += &wrapped("The cores' time: ", &format!("{}.", shares(&used.division())));
    }
    if used.may_spin && used.spent.mpi_ms.is_none() {
        text += &wrapped("", "Ranks that wait for each other may spin, so a busy CPU does not show useful work.");
    }
    text + &programs(&verdict.programs)
}

/// "61% computing, 37% in MPI, 2% idle".
fn shares(division: &Division) -> String {
    let shown = division.parts().filter(|(_, part)| *part >= 0.005);
    shown.map(|(activity, part)| format!("{:.0}% {}", part * 100.0, activity.name())).join(", ")
}

fn minutes(minutes: u64) -> String {
    if minutes < 100 { format!("{minutes} min") } else { duration(minutes.saturating_mul(60_000)) }
}

fn gpus(JobVerdict { used, all_used_gpus, .. }: &JobVerdict) -> String {
    let or_unknown = |text: Option<String>| text.unwrap_or_else(|| "unknown".into());
    let busy = used.gpu_busy_ms.map(|busy_ms| format!("{}%", busy_ms.saturating_mul(100) / used.gpu_ms.max(1)));
    let count = all_used_gpus.map_or("use unknown".into(), |gpus| format!("{gpus} in use"));
    format!("{count}, busy {}, memory {}", or_unknown(busy), or_unknown(used.gpu_peak_kibibytes.map(size)))
}

fn programs(programs: &[ProgramUsage]) -> String {
    let most_ms = programs.first().map_or(0, |busiest| busiest.running_ms);
    let shown = programs.iter().take(MOST_PROGRAMS).filter(|program| program.running_ms > (most_ms / 50).max(50));
    let row = |program: &ProgramUsage| {
        [program.name.clone(), duration(program.running_ms), program.peak_kibibytes.map(size).unwrap_or_default()]
    };
    let rows = table(["PROGRAM", "CPU TIME", "PEAK"], shown.map(row));
    if rows.is_empty() { rows } else { format!("\n{rows}") }
}

/// What to ask for next time, or why that cannot be said.
pub fn next_time(whole @ JobVerdict { job, due_ms, used, request, .. }: &JobVerdict) -> String {
    let lines = request.sbatch_lines();
    let unseen = job.as_ref().map_or(&[][..], |job| &job.unseen_nodes);
    let mut text = String::new();
    if !unseen.is_empty() {
        let why = if due_ms.is_some() {
            "No step has reported from there so far."
        } else if !job.as_ref().is_some_and(|job| job.is_batch) {
            "Give sbatch or srun the option watch, and a home folder or watch=FOLDER that all nodes share."
        } else if !whole.is_whole() {
            "A step that has not reported may have run there."
        } else if used.steps.has_remote_shell {
            "The script may have gone there with ssh or the like, which is not watched."
        } else {
            "No step ran there, but without Slurm's record the job's nodes are not certain."
        };
        text += &wrapped("", &format!("Not seen: {}. {why}", listed(unseen)));
    }
    if whole.state(now_ms()) == State::Running {
        text += "What to ask for next time follows when it has ended.\n";
    } else if let Some(doubt) = used.doubts.first() {
        let what = if request.mem_mib.is_none() {
            "what to ask for next time"
        } else {
            "how many CPUs or how much time to ask for"
        };
        text += &wrapped("", &format!("This run does not show {what}, because {}.", doubt.reason()));
    }
    if lines.is_empty() && request.mem_mib.is_some() {
        text +=
            &wrapped("", "There are no lines for next time, because Slurm's record of the job's own flags is missing.");
    }
    for edit in &request.edits {
        text += &wrapped("", edit);
    }
    if !lines.is_empty() {
        let is_job = job.as_ref().is_some_and(|job| job.is_batch);
        text += if is_job { "Next time, ask for:\n" } else { "For a job that does only this, ask for:\n" };
    }
    text + &lines
}
