//! What the next job must have room for on this node.

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use cpu_config::programs::{BUILT_IN, Command, Kind};

use crate::evidence::AuditedRank;
use crate::history::History;
use crate::report::Needs;
use crate::slurm::SlurmContext;

/// How much of its files a job that has thrashed would hold is unknown, so it is told to try twice what it had.
const THRASHED_PERCENT: u64 = 200;

/// Whether a program is the daemon of an MPI launcher.
pub fn is_daemon(program: Option<&str>) -> bool {
    Command(program.iter().map(Into::into).collect()).kind(BUILT_IN) == Some(Kind::Daemon)
}

/// Also returns the CPUs that the busiest rank needs, or all of them if there are no ranks. `held` are the job's.
pub fn of(history: &History, all: &[AuditedRank], node: &Node, slurm: &SlurmContext, held: &CpuSet) -> (Needs, usize) {
    // The size of a rank's launch, if a launcher has started it.
    let size = |rank: &AuditedRank| {
        let position = rank.setup().position?;
        let is_launched = position.size > 1 || rank.setup().launcher.name.is_some();
        (is_launched && !rank.setup().is_slot()).then_some(position.size)
    };
    let is_step = history.endings.has_steps() || slurm.job.as_ref().is_some_and(|job| job.step.is_some());
    // An MPI launcher starts its daemon on every node, also where it has no ranks.
    let is_daemon = |rank: &&AuditedRank| is_daemon(rank.program.as_deref());
    let least = usize::from(is_step && !all.iter().all(|rank| is_daemon(&rank)));
    let node_ranks = all.iter().filter(|rank| !is_daemon(rank)).filter_map(size).max().unwrap_or(least);
    let ranks = || all.iter().filter(|rank| node_ranks > 0 && rank.setup().position.is_some());

    // A thread should have a core, and the scheduler may count each hardware thread as a CPU.
    let per_core = slurm.asked.cpus.map_or(1, |cpus| (cpus / node.cores_of(held).count().max(1)).max(1));
    let cpus = |threads: usize| if threads == 1 { 1 } else { threads * per_core };
    let threads = all.iter().map(|rank| threads_of(rank, node)).max().unwrap_or(1);
    let rank_cpus =
        cpus(ranks().map(|rank| threads_of(rank, node)).max().unwrap_or(threads.max(history.cpus_needed())));

    let overheads = &history.overheads;
    let besides_kib = overheads.mapped_kib + overheads.kernel_kib;
    let node_kibibytes = (history.peak().0 + besides_kib).max(if slurm.adds_sizes { overheads.sizes_kib } else { 0 });
    let largest_kib = ranks().filter_map(|rank| rank.usage.as_ref()?.peak_kibibytes).max().unwrap_or(0);
    let needs = Needs {
        nodes: 1,
        job_ranks: node_ranks,
        node_ranks,
        node_cpus: cpus(history.cpus_needed()).max(rank_cpus),
        rank_gpus: ranks().map(|rank| rank.evidence.gpus_in_use.len()).max().unwrap_or(0),
        node_kibibytes,
        rank_kibibytes: (largest_kib + besides_kib).max(node_kibibytes / node_ranks.max(1) as u64),
        java_kibibytes: overheads.java_kib,
        pressed_percent: if overheads.has_thrashed { THRASHED_PERCENT } else { 0 },
        workers: history.workers.most,
        workers_ms: history.workers.several_ms,
        step_flags: slurm.fixed_flags(&history.endings.step_flags),
        names_launcher: slurm.script.names_launcher,
        counts_tasks: slurm.script.counts_tasks,
    };
    (needs, rank_cpus)
}

/// A program that sees only its own CPUs may leave one of them free, as R's `detectCores() - 1` does. It would do so
/// again with fewer, and so needs them all.
fn threads_of(rank: &AuditedRank, node: &Node) -> usize {
    let (needed, cpus) = (rank.evidence.load.cpus_needed(), &rank.observation.cpus);
    let workers = rank.usage.as_ref().map_or(0, |usage| usage.busy_threads);
    // A job that holds the whole node has no view, and the next would.
    let asks_for_view = rank.setup().options.as_ref().is_some_and(|options| options.value("view") == Some("share"));
    if !rank.setup().has_view && !asks_for_view {
        return needed;
    }
    let counts = [cpus.len(), node.cores_of(cpus).count()].into_iter();
    counts.filter(|count| [needed + 1, workers + 1].contains(count)).max().unwrap_or(needed)
}
