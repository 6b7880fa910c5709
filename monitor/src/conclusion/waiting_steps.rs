//! Steps that were started together and ran in turn, because each took all of something that its node had.

use cpu_config::faults::Fault;
use cpu_config::wording::{count, duration};
use itertools::Itertools;

use crate::findings::advice::Advice;
use crate::history::History;
use crate::report::{Amount, Finding, JobRequest, Per, SHORTEST_MS, Used};
use crate::slurm::SlurmContext;

/// The steps must have waited for one part in this many of the run.
const LEAST_PART: u64 = 10;

/// The flags of the sruns that waited, and of those that they waited for.
struct Lines<'a>(Vec<&'a [String]>);

impl Lines<'_> {
    /// Whether some srun has no flag that starts with one of these.
    fn lack(&self, starts: &[&str]) -> bool {
        self.0.iter().any(|line| !line.iter().any(|flag| starts.iter().any(|start| flag.starts_with(start))))
    }

    fn most(&self, start: &str) -> Option<usize> {
        self.0.iter().copied().flatten().filter_map(|flag| flag.strip_prefix(start)?.parse().ok()).max()
    }
}

/// Steps that queue because the job's CPUs or its only GPU are in use do as they were meant to, and are no finding.
pub fn finding(history: &History, used: &Used, slurm: &SlurmContext) -> Option<Finding> {
    let (sruns, record) = (&history.sruns, slurm.record.as_ref()?);
    let (had, lines) = (&record.request, Lines(sruns.lines.iter().map(Vec::as_slice).collect()));
    let job_cpus_per_task = if had.cpus.per == Per::Task { had.cpus.count as usize } else { 1 };
    let step_cpus = used.needs.node_ranks.max(1) * lines.most("--cpus-per-task=").unwrap_or(job_cpus_per_task);
    let mut at_once = (had.node_cpus / step_cpus.max(1)).min(sruns.most_started.div_ceil(had.nodes.max(1)));
    let uses_gpus = had.node_gpus > 0 && used.gpus != Some(0);
    if uses_gpus {
        let step_gpus = used.needs.node_ranks.max(1) * lines.most("--gpus-per-task=").unwrap_or(1);
        at_once = at_once.min(had.node_gpus / step_gpus.max(1));
    }
    let has_waited = sruns.waiting_ms >= SHORTEST_MS.max(used.elapsed_ms / LEAST_PART);
    if !has_waited || sruns.most_running > had.nodes || at_once < 2 {
        return None;
    }

    let (mut taken, mut flags) = (Vec::new(), Vec::new());
    if inherits_gpus(had, &lines) {
        taken.push("GPUs");
        flags.extend(if uses_gpus {
            had.gpus_flag((had.node_gpus / at_once) as u64)
        } else {
            Some("--gres=none".into())
        });
    }
    if record.holds_memory && had.memory_per() == Per::Node && lines.lack(&["--mem"]) {
        let node_mib = had.memory.map(|memory| memory.count).or(had.node_mib)?;
        taken.push("memory");
        flags.push(Amount { count: node_mib / at_once as u64, per: Per::Node }.memory_flag());
    }
    if lines.lack(&["--exact", "--exclusive", "--overlap", "--cpus-per-task"]) {
        taken.push("CPUs");
        flags.push("--exact".into());
    }
    let problem = format!(
        "{} were started together but ran in turn for {}, since each took all of a node's {}",
        count(sruns.most_started, "step"),
        duration(sruns.waiting_ms),
        taken.iter().join(" and ")
    );
    let fix = format!("give each srun {}", flags.join(" "));
    (!taken.is_empty()).then(|| Advice::plain(fix).finding(Fault::WaitingSteps, true, problem))
}

/// `--gpus` and `--gpus-per-node` reach srun as variables, which only the same flag replaces. Any flag for GPUs replaces
/// the job's `--gres`.
fn inherits_gpus(had: &JobRequest, lines: &Lines<'_>) -> bool {
    match had.gpus.as_ref().and_then(|gpus| gpus.flag.split_inclusive('=').next()) {
        Some("--gres=") => lines.lack(&["--gres", "--gpus", "--tres-"]),
        Some(flag @ ("--gpus=" | "--gpus-per-node=")) => lines.lack(&[flag, "--gres=none"]),
        _ => false,
    }
}
