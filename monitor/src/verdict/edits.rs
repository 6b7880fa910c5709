//! The sentences above the `#SBATCH` lines: why a resource is kept, and what would need more or another shape.

use cpu_config::wording::count;
use itertools::Itertools;

use super::sizing::{PastJob, Reason, Resource, Sizing, saves_little};
use crate::report::{Amount, Per, time_flag};

pub fn of(job: &PastJob<'_>, sizing: &Sizing) -> Vec<String> {
    let (had, needs, next) = (job.had, job.needs, sizing.fullest_node);
    let mut edits = Vec::from_iter(kept(job, "nodes", &sizing.nodes, |count| Some(format!("--nodes={count}"))));
    edits.extend(kept(job, "tasks", &sizing.tasks, |count| Some(format!("--ntasks={count}"))));
    edits.extend(kept(job, "CPUs", &sizing.cpus, |count| Some(Amount { count, ..had.cpus }.cpus_flag())));
    edits.extend(kept(job, "memory", &sizing.memory, |count| {
        Some(Amount { count, per: had.memory_per() }.memory_flag())
    }));
    edits.extend(kept(job, "GPUs", &sizing.gpus, |count| had.gpus_flag(count)));
    edits.extend(kept(job, "time", &sizing.time, |count| Some(time_flag(count))));

    let (cpus, is_timed) = (job.working_cpus(next.tasks), job.demand.doubts.is_empty());
    if had.is_exclusive && is_timed && job.working_cpus(1).saturating_mul(2) <= next.cpus {
        // Slurm's record looks the same where the partition gives every job whole nodes.
        let how = if had.gives_exclusive { "Without --exclusive" } else { "On a node that other jobs share," };
        let cpus = job.working_cpus(1);
        edits.push(format!(
            "The job held whole nodes, and needed {cpus} of a node's CPUs. {how} it could ask for those."
        ));
    }
    if is_timed && job.cpus_for_workers() > job.demand.cpus_per_task.max(1) as u64 && !had.is_exclusive {
        let why = "If the program starts one for each CPU, it would run out of time on fewer CPUs than those below";
        edits.push(format!("Up to {} workers mostly waited. {why}.", needs.workers));
    }
    if is_timed && !had.is_exclusive && saves_little(job.needed_cpus(next.tasks).min(next.cpus), cpus).is_none() {
        edits.push(carried("CPU", cpus, "memory"));
    }
    let gpus = job.working_gpus(next.tasks);
    if job.demand.gpus == Some(0) && had.gpus.is_some() {
        let own = had.in_own_words(Vec::from_iter(had.gpus_flag(had.gpu_amount().count)));
        let others = needs.step_flags.iter().cloned().chain([had.cpus.cpus_flag()]);
        let others = others.chain(had.memory.map(Amount::memory_flag)).filter(|flag| flag.contains("gpu"));
        let flags = own.into_iter().chain(others).unique().join(" and ");
        edits.push(format!("No GPU was used. If the job needs none, take out {flags}."));
    } else if job.needed_gpus(next.tasks).min(next.gpus) > gpus {
        edits.push(carried("GPU", gpus, "CPUs or memory"));
    }
    if needs.java_kibibytes > 0 && needs.java_kibibytes / 2 * 3 >= needs.node_kibibytes {
        let why = "Java's heap grows towards its limit, which is -Xmx or else a quarter of the job's memory, so the peak \
            may merely follow that. The memory below leaves Java its heap. To ask for less, give java a lower -Xmx first.";
        edits.push(why.into());
    }
    edits
}

fn carried(unit: &str, enough: u64, what: &str) -> String {
    let enough = count(enough as usize, unit);
    let advice = format!("If the site allows more {what} for each {unit}, the job could ask for fewer {unit}s");
    format!("The job needs only {enough} on a node, and keeps the others for the {what} that they bring. {advice}.")
}

/// Why the job keeps a resource of which another amount would be better. `flag` asks for an amount.
fn kept(job: &PastJob<'_>, name: &str, resource: &Resource, flag: impl Fn(u64) -> Option<String>) -> Option<String> {
    let better = job.had.in_own_words(vec![flag(resource.enough)?]).concat();
    let (cpus, is_timed) = (job.needed_cpus(1), job.demand.doubts.is_empty());
    let condition = match resource.kept_because.as_ref()? {
        Reason::CloseToLimit if resource.enough > resource.had => {
            return Some(format!(
                "The job came close to its limit of {name}. If the site allows it, ask for {better}."
            ));
        }
        Reason::FeedsGpu => return Some(format!("The job keeps its {name}, so that more workers can feed its GPU.")),
        Reason::StepAsks(step) => format!(
            "An srun of the script asks for {step} itself, so the job keeps its {name}. If all its steps still fit"
        ),
        Reason::NamedNodes => "The job or one of its steps picks nodes. Without --nodelist and --relative".into(),
        Reason::Uneven if job.had.cpus.per == Per::Task && job.had.memory_per() == Per::Node => {
            "With the same --ntasks-per-node on all nodes, or with --mem-per-cpu".into()
        }
        // The job's tasks may also be what brings its GPUs.
        Reason::CountsTasks if is_timed && !job.had.is_exclusive && job.had.gpu_amount().per != Per::Task => {
            let own_cpus = job.had.in_own_words(vec![Amount { count: cpus, per: Per::Task }.cpus_flag()]).concat();
            let how = if cpus > job.had.share(1).cpus { format!(" and gives {own_cpus}") } else { String::new() };
            format!("The script starts no ranks. If it does not count its workers by SLURM_NTASKS{how}")
        }
        Reason::BringsCpus if is_timed => {
            format!("Slurm gave the job more CPUs for its memory, and it used them. If it asks for {cpus} CPUs itself")
        }
        _ => return None,
    };
    Some(format!("{condition}, the job could ask for {better}."))
}
