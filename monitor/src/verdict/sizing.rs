//! The CPUs, memory, GPUs and time of the next job. Each is worked out for the fullest node, and then given in the unit
//! in which the job asked, since Slurm refuses or misreads two units for one thing.

use itertools::Itertools;

use super::layout::Layout;
use crate::report::{Amount, JobRequest, Needs, Per, Used};

/// Beside its processes, a job's memory holds Slurm's own and the files that are being read.
const OVERHEAD_MIB: u64 = 64;
/// Less than these gains nothing in the queue, and they cover what no sample can see.
const LEAST_MIB: u64 = 512;
const LEAST_MINUTES: u64 = 10;

pub struct Sizing<'a> {
    used: &'a Used,
    needs: &'a Needs,
    had: &'a JobRequest,
    layout: Layout,
}

/// Up to two leading digits and then zeros, as a person would write it.
fn rounded_up(number: u64) -> u64 {
    let unit = 10_u64.pow(number.max(1).ilog10().saturating_sub(1));
    number.div_ceil(unit).saturating_mul(unit)
}

/// A fifth more than was needed.
pub fn roomy_mib(kibibytes: u64) -> u64 {
    kibibytes.div_ceil(1024) / 5 * 6 + OVERHEAD_MIB
}

/// A line keeps its value unless that left under a tenth to spare, or a fifth or more can be saved.
fn settled(needed: u64, advised: u64, had: Option<u64>) -> u64 {
    had.filter(|&had| had >= needed.saturating_add(needed / 10) && advised.saturating_mul(5) > had.saturating_mul(4))
        .unwrap_or(advised)
}

impl<'a> Sizing<'a> {
    pub fn new(used: &'a Used, had: &'a JobRequest, is_script: bool) -> Self {
        Self { used, needs: &used.needs, had, layout: Layout::new(&used.needs, had, is_script) }
    }

    /// The flag of one of the script's steps that starts with one of these. The job must keep what that asks for.
    fn of_step(&self, starts: &[&str]) -> Option<&String> {
        self.needs.step_flags.iter().find(|flag| starts.iter().any(|start| flag.starts_with(start)))
    }

    fn steps_cpus(&self) -> Option<&String> {
        self.of_step(&["--cpus-", "--tres-"])
    }

    fn steps_gpus(&self) -> Option<&String> {
        self.of_step(&["--gpus", "--gres", "--tres-"])
    }

    /// The count in the job's flag for GPUs, and the GPUs of a node in this job and in the next.
    fn gpus(&self) -> (Option<u64>, [u64; 2]) {
        let Layout { nodes, node_tasks: [tasks_before, tasks], has_own_count, .. } = self.layout;
        let held = self.had.node_gpus as u64;
        let Some(Amount { count, per }) = self.had.gpus.as_ref().map(|gpus| gpus.amount) else {
            return (None, [held; 2]);
        };
        let before = match per {
            Per::Task => count.saturating_mul(tasks_before),
            Per::Job => count.div_ceil(self.had.nodes.max(1) as u64).max(held.min(count)),
            _ => count,
        };
        let is_kept = self.had.is_exclusive || self.had.tasks_per_gpu.is_some() || self.steps_gpus().is_some();
        // Such a launcher may start a rank for each GPU.
        let ranks = if has_own_count { self.needs.node_ranks } else { 0 };
        let in_use = self.used.gpus.filter(|&gpus| gpus > 0 && !is_kept).map_or(before, |gpus| gpus.max(ranks) as u64);
        let after = in_use.clamp(1, before.max(1));
        let count = match per {
            Per::Task if self.used.gpus == Some(0) => count,
            Per::Task => after.div_ceil(tasks).max(count.min(self.needs.rank_gpus as u64)),
            Per::Job => count.min(after.saturating_mul(nodes)),
            _ => after,
        };
        (Some(count), [before, if per == Per::Task { count.saturating_mul(tasks) } else { after }])
    }

    /// Whether Slurm may deal the tasks or the GPUs out otherwise next time.
    fn is_loose(&self) -> bool {
        let is_per_job = self.had.gpus.as_ref().is_none_or(|gpus| gpus.amount.per == Per::Job);
        !self.layout.is_even || self.layout.nodes > 1 && is_per_job && self.had.node_gpus > 0
    }

    /// The count in the job's flag for CPUs, and the CPUs of a node in this job and in the next.
    fn cpus(&self, may_lower: bool) -> (u64, [u64; 2]) {
        let (had, layout) = (self.had, &self.layout);
        let units = if had.cpus.per == Per::Gpu { self.gpus().1 } else { layout.node_tasks }.map(|count| count.max(1));
        // A script without ranks had whatever part of the job was on its own node.
        let own = if self.needs.job_ranks == 0 && layout.tasks < had.tasks as u64 { had.node_cpus as u64 } else { 0 };
        let before = had.cpus.count.saturating_mul(units[0]).max(own);
        if had.is_exclusive {
            return (had.cpus.count, [(had.job_cpus / had.nodes.max(1)) as u64; 2]);
        }
        let ranks = if self.needs.job_ranks == 0 { 0 } else { layout.node_tasks[1].max(self.needs.node_ranks as u64) };
        let needed = ranks
            .saturating_mul(self.used.cpus_per_task as u64)
            .max(self.needs.node_cpus as u64)
            .max(layout.node_tasks[1]);
        let most = (before / units[1]).max(had.cpus.count);
        let count =
            if may_lower { settled(0, needed.div_ceil(units[1]).clamp(1, most.max(1)), Some(most)) } else { most };
        (count, [before, count.saturating_mul(units[1])])
    }

    /// With smaller tasks, Slurm might pack more of them under the same memory of a node.
    fn may_lower_cpus(&self) -> bool {
        let may_repack = !self.layout.is_even && self.had.memory.is_some_and(|memory| memory.per != Per::Cpu);
        let follows_gpus = self.had.cpus.per == Per::Gpu && self.is_loose();
        self.used.doubts.is_empty() && self.steps_cpus().is_none() && !may_repack && !follows_gpus
    }

    pub fn cpus_per_task(&self) -> usize {
        (self.cpus(self.may_lower_cpus()).1[1] / self.layout.node_tasks[1]).max(1) as usize
    }

    /// The memory in the job's own unit, and that of a node. `keeps` leaves the job at least what it had.
    fn memory(&self, keeps: bool) -> (Amount, u64) {
        let (needs, layout) = (self.needs, &self.layout);
        let (cpus, gpus) = (self.cpus(self.may_lower_cpus()).1, self.gpus().1);
        let unit = Amount { count: 1, per: self.had.memory.map_or(Per::Node, |memory| memory.per) };
        let [units_before, units] = [0, 1].map(|job| unit.memory_on(cpus[job], gpus[job]).max(1));
        let before = self.had.memory.map(|memory| memory.count.saturating_mul(units_before));

        // The most that could be needed is never a reason to ask for more than has been enough.
        let of_tasks = |tasks: u64| roomy_mib(needs.rank_kibibytes.saturating_mul(tasks));
        let repacked = match unit.per {
            Per::Cpu if needs.job_ranks > 0 && !layout.has_own_count => {
                of_tasks(1).saturating_mul(layout.node_tasks[1])
            }
            Per::Gpu if self.is_loose() => u64::MAX,
            Per::Node if !layout.is_even => of_tasks(layout.tasks.saturating_sub(layout.nodes - 1)),
            _ => 0,
        };
        let java = if needs.java_kibibytes > 0 { roomy_mib(needs.java_kibibytes) } else { 0 };
        let wanted = LEAST_MIB
            .max(rounded_up(repacked.max(java).div_ceil(units)).saturating_mul(units))
            .max(before.filter(|_| keeps).unwrap_or(0));
        let floor = wanted.min(before.unwrap_or(u64::MAX));
        let pressed = before.unwrap_or(0).saturating_mul(needs.pressed_percent) / 100;

        let seen = rounded_up(roomy_mib(needs.node_kibibytes).max(pressed).div_ceil(units));
        let needed = needs.node_kibibytes.div_ceil(1024).max(pressed).div_ceil(units);
        let had = self.had.memory.map(|memory| memory.count).filter(|had| had.saturating_mul(units) >= floor);
        let count = settled(needed, seen.max(floor.div_ceil(units)), had);
        (Amount { count, ..unit }, count.saturating_mul(units))
    }

    fn keeps_memory(&self) -> bool {
        self.had.is_exclusive || self.of_step(&["--mem"]).is_some()
    }

    pub fn node_mib(&self) -> u64 {
        self.memory(self.keeps_memory()).1
    }

    /// Half as much time again, and all of it before the warning of `--signal`.
    pub fn minutes(&self) -> u64 {
        let warning_ms = self.had.warning_seconds.map_or(0, |seconds| seconds.saturating_add(60).saturating_mul(1000));
        let minutes = |run_ms: u64| run_ms.saturating_add(warning_ms).div_ceil(60_000);
        let floor = LEAST_MINUTES.min(self.had.minutes.unwrap_or(u64::MAX)).max(self.had.least_minutes);
        let advised = rounded_up(minutes((self.used.elapsed_ms / 2).saturating_mul(3)) + 1).max(floor);
        settled(minutes(self.used.elapsed_ms), advised, self.had.minutes)
    }

    /// The flags, and what to change in the script.
    pub fn advice(&self) -> (Vec<String>, Vec<String>) {
        let (had, is_timed) = (self.had, self.used.doubts.is_empty());
        let cpus = Amount { count: self.cpus(self.may_lower_cpus()).0, ..had.cpus };
        let is_reshaped = self.layout.tasks != had.tasks as u64 || self.gpus().1[0] != self.gpus().1[1];
        // A job that had all of its nodes' memory keeps that, where it is unknown how much one of them will need.
        let has_all = had.memory.is_none() && (had.is_exclusive || !self.layout.is_even || self.keeps_memory());
        let is_unused =
            |count: u64| self.used.gpus == Some(0) && had.gpus.as_ref().is_some_and(|gpus| gpus.amount.count == count);
        let gpus = had.gpus.as_ref().zip(self.gpus().0.filter(|&count| !is_unused(count)));
        let sizes = [
            (!had.is_exclusive && (is_timed || is_reshaped)).then(|| cpus.cpus_flag()),
            (!has_all).then(|| self.memory(self.keeps_memory()).0.memory_flag()),
            gpus.map(|(gpus, count)| format!("{}{count}", gpus.flag)),
            is_timed.then(|| format!("--time={}:{:02}:00", self.minutes() / 60, self.minutes() % 60)),
        ];
        (self.layout.flags(self.needs, had).into_iter().chain(sizes.into_iter().flatten()).collect(), self.edits())
    }

    fn edits(&self) -> Vec<String> {
        let (had, needs, is_timed) = (self.had, self.needs, self.used.doubts.is_empty());
        let instead = |step: &String, less: String| {
            format!("An srun of the script asks for {step}. Lower that or take it out, and the job can ask for {less}.")
        };
        let fewer_cpus = Some(self.cpus(true).0).filter(|&count| is_timed && count < self.cpus(false).0);
        let fewer_cpus = fewer_cpus.map(|count| Amount { count, ..had.cpus }.cpus_flag());
        let less_memory = Some(self.memory(false).0).filter(|less| less.count < self.memory(true).0.count);
        let fewer_gpus = self.used.gpus.filter(|&gpus| gpus > 0 && gpus < had.node_gpus);
        let for_gpus =
            [had.gpus.as_ref().map(|gpus| format!("{}{}", gpus.flag, gpus.amount.count)), self.steps_gpus().cloned()];
        let per_gpu = [Some(had.cpus.cpus_flag()), had.memory.map(Amount::memory_flag)];
        let per_gpu = per_gpu.into_iter().flatten().filter(|flag| flag.contains("-per-gpu"));
        let busy = needs.node_cpus.max(needs.node_ranks);
        let edits = [
            self.steps_cpus().zip(fewer_cpus.clone()).map(|(step, less)| instead(step, less)),
            self.of_step(&["--mem"]).zip(less_memory).map(|(step, less)| instead(step, less.memory_flag())),
            self.steps_gpus().zip(fewer_gpus).map(|(step, gpus)| instead(step, format!("{gpus} of its GPUs"))),
            fewer_cpus.filter(|_| !self.layout.is_even && !self.may_lower_cpus() && self.steps_cpus().is_none()).map(|less| {
                format!("With the same --ntasks-per-node on all nodes, or with --mem-per-cpu, the job could ask for {less}.")
            }),
            (self.used.gpus == Some(0) && for_gpus.iter().any(Option::is_some)).then(|| {
                let flags = for_gpus.iter().flatten().cloned().chain(per_gpu).join(" and ");
                format!("No GPU was used. If the job needs none, take out {flags}.")
            }),
            (had.is_exclusive && is_timed && busy.saturating_mul(2).saturating_mul(had.nodes) <= had.job_cpus).then(|| {
                format!("The job held whole nodes, and needed {busy} of a node's CPUs. Without --exclusive it could ask for those.")
            }),
            self.layout.counts_tasks.then(|| {
                "The script starts no ranks, and counts its CPUs by its tasks. Let it read SLURM_CPUS_PER_TASK, and ask \
                for them with --ntasks=1 and --cpus-per-task, which keeps them on one node.".into()
            }),
            (needs.nodes < self.layout.nodes as usize && had.names_nodes)
                .then(|| "Take out --nodelist, and the job can ask for fewer nodes.".into()),
            (needs.java_kibibytes / 2 * 3 >= needs.node_kibibytes && needs.java_kibibytes > 0).then(|| {
                "Java's heap grows towards its limit, which is -Xmx or else a quarter of the job's memory, so the peak may \
                merely follow that. The memory below leaves Java its heap. To ask for less, give java a lower -Xmx first.".into()
            }),
        ];
        edits.into_iter().flatten().collect()
    }
}
