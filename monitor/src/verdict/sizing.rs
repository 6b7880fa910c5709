//! The size of the next job. A resource is kept or lowered, and never raised, since only what Slurm has granted is known
//! to be within the site's limits. It is counted as in the job's own flag, since two flags for one thing clash.

use super::next::Demand;
use crate::report::{JobRequest, Needs, NodeShare, Per};

/// CPUs, memory and time are lowered only if that saves one part in this many.
const LEAST_SAVING: u64 = 5;
/// A job that used this much of a limit came close to it.
pub const CLOSE_PERCENT: u64 = 90;
const MEMORY_PERCENT: u64 = 120;
const TIME_PERCENT: u64 = 150;
/// Fewer CPUs may make even a job that has no time to spare this much slower.
const TOLERATED_SLOWING_PERCENT: u64 = 5;
/// Beside its processes, a job's memory holds Slurm's own and the files that are being read.
const OVERHEAD_MIB: u64 = 64;
/// Less than these gains nothing in the queue, and they cover what no sample can see.
const LEAST_MIB: u64 = 512;
const LEAST_MINUTES: u64 = 10;

/// One resource of the next job. What the run shows to be `enough` can be more than the job `had`.
pub struct Resource {
    pub had: u64,
    pub enough: u64,
    /// `None` lowers it to `enough`.
    pub kept_because: Option<Reason>,
}

#[derive(Clone, PartialEq)]
pub enum Reason {
    Needed,
    CloseToLimit,
    NotMeasured,
    WholeNodes,
    /// An srun of the script has this flag, and would fail in a smaller job.
    StepAsks(String),
    NamedNodes,
    TasksPerGpu,
    /// Slurm may spread the tasks or the GPUs over the nodes in another way next time.
    Uneven,
    /// The script starts no ranks, but may count its workers by its tasks.
    CountsTasks,
    /// Under `MaxMemPerCPU` the memory brought CPUs with it, and the job used them.
    BringsCpus,
    /// A GPU waited, and more workers could feed it.
    FeedsGpu,
}

impl Resource {
    /// The job keeps it for the first of the `reasons` that holds.
    fn new<const N: usize>(had: u64, enough: u64, reasons: [Option<Reason>; N]) -> Self {
        let kept_because = if enough >= had { Some(Reason::Needed) } else { reasons.into_iter().flatten().next() };
        Self { had, enough, kept_because }
    }

    pub fn next(&self) -> u64 {
        if self.kept_because.is_some() { self.had } else { self.enough }
    }
}

pub fn saves_little(had: u64, enough: u64) -> Option<Reason> {
    (had.saturating_sub(enough) < had.div_ceil(LEAST_SAVING)).then_some(Reason::Needed)
}

pub fn percent(amount: u64, percent: u64) -> u64 {
    amount.saturating_mul(percent) / 100
}

pub fn with_headroom_mib(kibibytes: u64) -> u64 {
    percent(kibibytes.div_ceil(1024), MEMORY_PERCENT) + OVERHEAD_MIB
}

/// Up to two leading digits and then zeros, as a person would write it.
fn rounded_up(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10().saturating_sub(1));
    number.div_ceil(unit).saturating_mul(unit)
}

/// The next job. Its GPUs, CPUs and memory are counted as in the job's flags.
pub struct Sizing {
    pub nodes: Resource,
    pub tasks: Resource,
    pub gpus: Resource,
    pub cpus: Resource,
    pub memory: Resource,
    pub time: Resource,
    pub fullest_node: NodeShare,
    /// Whether every node is known to get the same count of tasks.
    pub is_even: bool,
}

/// A job that has run. Wherever a method takes `tasks` or `next`, those are of the fullest node of the next job.
pub struct PastJob<'a> {
    pub demand: &'a Demand,
    pub needs: &'a Needs,
    pub had: &'a JobRequest,
    /// Whether the whole batch script was watched, and not only a step or a command.
    pub is_script: bool,
}

impl PastJob<'_> {
    pub fn sizing(&self) -> Sizing {
        let (had, nodes) = (self.had, self.nodes());
        let (node_count, tasks) = (nodes.next(), self.tasks(nodes.next()));
        let ranks = if self.has_own_count() { 0 } else { self.needs.node_ranks as u64 };
        let mut next = had.share(tasks.next().div_ceil(node_count).max(ranks.min(tasks.next())));
        let is_even =
            node_count == 1 || had.tasks_per_gpu.is_none() && next.tasks.saturating_mul(node_count) == tasks.next();
        // `--gpus` fixes only the total.
        let has_even_gpus = is_even && (node_count == 1 || had.gpu_amount().per != Per::Job);
        let uneven = |per: Per| {
            let is_uneven = if per == Per::Gpu { !has_even_gpus } else { per == Per::Node && !is_even };
            is_uneven.then_some(Reason::Uneven)
        };

        let gpus = self.gpus(node_count, next.tasks);
        if gpus.kept_because.is_none() {
            next.gpus = next.gpus.saturating_mul(gpus.enough).div_ceil(gpus.had);
        }
        // With smaller tasks, Slurm might pack more of them under the same memory of a node.
        let cpus = self.cpus(next, uneven(had.cpus.per).or(had.memory.and_then(|memory| uneven(memory.per))));
        if !had.is_exclusive {
            next.cpus = cpus.next().saturating_mul(next.count(had.cpus.per)).max(1);
        }
        let most_tasks = if is_even { 0 } else { tasks.next().saturating_sub(node_count - 1) };
        // `--mem` can be sized for the fullest packing.
        let has_mem_flag = had.memory.is_some_and(|memory| memory.per == Per::Node);
        let memory = self.memory(next, most_tasks, if has_mem_flag { None } else { uneven(had.memory_per()) });
        Sizing { time: self.time(node_count, next), nodes, tasks, gpus, cpus, memory, fullest_node: next, is_even }
    }

    fn nodes(&self) -> Resource {
        let is_named = self.is_script && (self.had.names_nodes || self.step_asks(&["--relative="]).is_some());
        let reasons = [self.tasks_per_gpu(), is_named.then_some(Reason::NamedNodes)];
        Resource::new(self.had.nodes.max(1) as u64, self.needs.nodes.max(1) as u64, reasons)
    }

    /// The count falls with the idle nodes that are given back, and otherwise only where it cannot matter.
    fn tasks(&self, nodes: u64) -> Resource {
        let (had, ranks) = (self.had.tasks.max(1) as u64, self.needs.job_ranks as u64);
        let is_fixed = self.fixed_cpus().is_some_and(|reason| reason != Reason::WholeNodes) || self.needs.counts_tasks;
        let one_task = self.had.share(1);
        let fits_one_task = self.needed_cpus(1) <= one_task.cpus && self.needed_gpus(1) <= one_task.gpus.max(1);
        let (enough, reason) = if !self.has_launcher() && !is_fixed && self.working_cpus(1) == 1 && fits_one_task {
            (nodes, None)
        } else if !self.has_launcher() && nodes >= self.had.nodes as u64 {
            (nodes, Some(Reason::CountsTasks))
        } else if !self.is_script && (1..=had).contains(&ranks) {
            (ranks.max(nodes), None)
        } else {
            (self.had.tasks_on(nodes).max(if nodes == 1 || self.has_own_count() { 0 } else { ranks }), None)
        };
        Resource::new(had, enough, [self.tasks_per_gpu(), reason])
    }

    fn gpus(&self, nodes: u64, tasks: u64) -> Resource {
        let (asked, on_node) = (self.had.gpu_amount(), self.needed_gpus(tasks));
        let (granted, enough) = match asked.per {
            // The GPUs of an idle node go with it.
            Per::Job => {
                (asked.count.min(self.had.fullest_node().gpus.saturating_mul(nodes)), on_node.saturating_mul(nodes))
            }
            Per::Task => (asked.count, on_node.div_ceil(tasks).max(self.needs.rank_gpus as u64)),
            _ => (asked.count, on_node),
        };
        let is_unused = (self.demand.gpus == Some(0) || self.had.gpus.is_none()).then_some(Reason::NotMeasured);
        let step = self.step_asks(&["--gpus", "--gres", "--tres-"]);
        let for_cpus = if self.had.cpus.per == Per::Gpu { self.fixed_cpus() } else { None };
        let reasons =
            [self.whole_nodes(), self.tasks_per_gpu(), is_unused, step, for_cpus, self.fixed_by_memory(Per::Gpu)];
        Resource::new(granted, enough, reasons)
    }

    fn cpus(&self, next: NodeShare, uneven: Option<Reason>) -> Resource {
        let (had, enough) = (self.had.cpus.count, self.needed_cpus(next.tasks).div_ceil(next.count(self.had.cpus.per)));
        Resource::new(had, enough, [saves_little(had, enough), self.fixed_cpus(), uneven])
    }

    /// In MiB. Where the tasks are spread unevenly, Slurm may pack `most_tasks` on one node.
    fn memory(&self, next: NodeShare, most_tasks: u64, uneven: Option<Reason>) -> Resource {
        let had = self.had.memory.map(|memory| memory.count).or(self.had.node_mib).unwrap_or(u64::MAX);
        if self.needs.pressed_percent > 0 && had < u64::MAX {
            let enough = rounded_up(percent(had, self.needs.pressed_percent));
            return Resource { had, enough, kept_because: Some(Reason::CloseToLimit) };
        }
        let packed = if self.had.memory_per() == Per::Node { most_tasks } else { 0 };
        let on_node =
            self.needed_mib(next.tasks).max(with_headroom_mib(self.needs.rank_kibibytes.saturating_mul(packed)));
        let units = next.count(self.had.memory_per());
        let enough = rounded_up(on_node.div_ceil(units)).max(LEAST_MIB.div_ceil(units));
        let has_added_cpus = self.had.least_node_cpus as u64 > self.had.fullest_node().cpus;
        let uses_them = !self.demand.doubts.is_empty() || self.working_cpus(next.tasks) > next.cpus;
        let brings_cpus = (has_added_cpus && uses_them).then_some(Reason::BringsCpus);
        let step = self.step_asks(&["--mem"]);
        Resource::new(had, enough, [saves_little(had, enough), self.whole_nodes(), step, brings_cpus, uneven])
    }

    /// In minutes. Workers that follow the CPUs of the job or of a task take more turns on fewer.
    fn time(&self, nodes: u64, next: NodeShare) -> Resource {
        let fewer_cpus = self.had.job_cpus as f64 / next.cpus.saturating_mul(nodes) as f64;
        let turns = fewer_cpus.min(self.needs.workers as f64 / (next.cpus / next.tasks).max(1) as f64).ceil().max(1.0);
        let run_ms = self.demand.elapsed_ms.saturating_add((self.needs.workers_ms as f64 * (turns - 1.0)) as u64);
        // Slurm may send the warning of `--signal` a minute early.
        let warning_minutes = self.had.warning_seconds.map_or(0, |seconds| seconds.div_ceil(60) + 1);
        let enough = rounded_up(percent(run_ms, TIME_PERCENT).div_ceil(60_000) + 1 + warning_minutes);
        let (had, enough) =
            (self.had.minutes.unwrap_or(u64::MAX), enough.max(LEAST_MINUTES).max(self.had.least_minutes));
        if self.demand.elapsed_ms >= percent(self.had.usable_ms(), CLOSE_PERCENT) {
            return Resource { had, enough, kept_because: Some(Reason::CloseToLimit) };
        }
        Resource::new(had, enough, [saves_little(had, enough)])
    }

    /// The CPUs with which a task ends in time, if it starts a worker for each and those mostly wait.
    pub fn cpus_for_workers(&self) -> u64 {
        let spare_ms = (self.had.usable_ms() / TIME_PERCENT * 100).saturating_sub(self.demand.elapsed_ms);
        let spare_ms = spare_ms.max(percent(self.demand.elapsed_ms, TOLERATED_SLOWING_PERCENT));
        let turns = (spare_ms / self.needs.workers_ms.max(1)).saturating_add(1);
        (self.needs.workers.min(self.had.job_cpus) as u64).div_ceil(turns)
    }

    /// Every task gets as many CPUs as the busiest needs.
    pub fn working_cpus(&self, tasks: u64) -> u64 {
        let task_cpus = self.cpus_for_workers().max(self.demand.cpus_per_task as u64).max(1);
        task_cpus.saturating_mul(tasks.max(self.needs.node_ranks as u64)).max(self.needs.node_cpus as u64)
    }

    pub fn working_gpus(&self, tasks: u64) -> u64 {
        match (self.demand.gpus.map(|used| used.max(1) as u64), self.needs.node_ranks as u64) {
            (None, _) => self.had.fullest_node().gpus.max(self.had.share(tasks).gpus),
            (Some(used), 0) => used,
            // Such a launcher may start a rank for each GPU.
            (Some(used), ranks) if self.has_own_count() => used.max(ranks),
            // A task that did not run would need what the others did.
            (Some(used), ranks) => used.saturating_mul(tasks.max(ranks)).div_ceil(ranks),
        }
    }

    pub fn needed_cpus(&self, tasks: u64) -> u64 {
        self.working_cpus(tasks).max(self.needed_for_memory(Per::Cpu, tasks))
    }

    pub fn needed_gpus(&self, tasks: u64) -> u64 {
        let for_cpus = if self.had.cpus.per == Per::Gpu { self.needed_cpus(tasks) } else { 0 };
        let for_cpus = for_cpus.div_ceil(self.had.cpus.count.max(1));
        self.working_gpus(tasks).max(for_cpus).max(self.needed_for_memory(Per::Gpu, tasks))
    }

    fn needed_mib(&self, tasks: u64) -> u64 {
        // A step gets only the memory of its own CPUs, so each task needs room for the largest rank.
        let is_by_task = self.had.memory_per() == Per::Cpu && self.needs.job_ranks > 0 && !self.has_own_count();
        let of_tasks = if is_by_task { with_headroom_mib(self.needs.rank_kibibytes).saturating_mul(tasks) } else { 0 };
        with_headroom_mib(self.needs.node_kibibytes.max(self.needs.java_kibibytes)).max(of_tasks)
    }

    /// How many CPUs or GPUs a node needs if the job gives its memory for each of those.
    fn needed_for_memory(&self, per: Per, tasks: u64) -> u64 {
        let each = self.had.memory.filter(|memory| memory.per == per);
        each.map_or(0, |each| self.needed_mib(tasks).div_ceil(each.count.max(1)))
    }

    fn fixed_by_memory(&self, per: Per) -> Option<Reason> {
        let is_pressed = (self.needs.pressed_percent > 0).then_some(Reason::Needed);
        if self.had.memory_per() == per { is_pressed.or(self.step_asks(&["--mem"])) } else { None }
    }

    fn fixed_cpus(&self) -> Option<Reason> {
        let is_unknown = (!self.demand.doubts.is_empty()).then_some(Reason::NotMeasured);
        let feeds_gpu = self.demand.has_idle_gpu.then_some(Reason::FeedsGpu);
        is_unknown
            .or(self.whole_nodes())
            .or(feeds_gpu)
            .or(self.step_asks(&["--cpus-", "--tres-"]))
            .or(self.fixed_by_memory(Per::Cpu))
    }

    fn step_asks(&self, starts: &[&str]) -> Option<Reason> {
        let flag = self.needs.step_flags.iter().find(|flag| starts.iter().any(|start| flag.starts_with(start)));
        flag.cloned().map(Reason::StepAsks)
    }

    fn whole_nodes(&self) -> Option<Reason> {
        self.had.is_exclusive.then_some(Reason::WholeNodes)
    }

    fn tasks_per_gpu(&self) -> Option<Reason> {
        self.had.tasks_per_gpu.map(|_| Reason::TasksPerGpu)
    }

    pub fn has_launcher(&self) -> bool {
        self.needs.job_ranks > 0 || self.needs.names_launcher
    }

    /// Whether a launcher chose the count of ranks itself, as torchrun does, and mpirun in a job without a task count.
    pub fn has_own_count(&self) -> bool {
        self.needs.job_ranks > self.had.tasks.max(1)
    }
}
