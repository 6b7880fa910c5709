//! Why threads waited in one interval. Only as much of it is put down to the job as its own threads explain: they must
//! have wanted more time than the CPUs that they were confined to have.

use std::collections::{BTreeMap, BTreeSet};

use cpu_config::ids::{Cpu, CpuSet};
use itertools::Itertools;

use super::active::Active;
use super::process::Process;
use super::ranks::Ranks;
use crate::evidence::Crowd;

/// A thread is busy if it wants a CPU for more than this part of the time, and steady if for more than the next.
const BUSY: f64 = 0.5;
const STEADY: f64 = 0.85;
/// Threads that take turns, such as a trainer and its loader, overlap a little without being too many. So threads that
/// are not steady must want this many times what there is.
const CLEAR_EXCESS: f64 = 1.75;
/// With less of its CPUs' time than this, the job has company. Waiting for that makes any thread look busy.
const UNDISTURBED: f64 = 0.8;

/// The part of their waiting that `threads` cause each other on `cpus`. `all` are the job's threads.
fn self_inflicted(threads: &[&Active], cpus: &CpuSet, all: &[Active]) -> f64 {
    let capacity = cpus.len() as f64;
    let excess = |least: f64, factor: f64| {
        let counted = || threads.iter().filter(|thread| thread.wanting > least);
        let wanting: f64 = counted().map(|thread| thread.wanting).sum();
        if wanting > capacity * factor { wanting - capacity } else { 0.0 }
    };
    let held: f64 = all.iter().filter(|thread| cpus.contains(thread.last_cpu)).map(|thread| thread.running).sum();
    let loose = if held >= capacity * UNDISTURBED { excess(BUSY, CLEAR_EXCESS) } else { 0.0 };
    let waiting: f64 = threads.iter().map(|thread| thread.wanting - thread.running).sum();
    if waiting > 0.0 { (excess(STEADY, 1.0).max(loose) / waiting).min(1.0) } else { 0.0 }
}

/// The milliseconds that each of `threads` lost to the others, on the most crowded of `domains` that confines it.
fn losses<'a>(threads: &[&Active], domains: impl IntoIterator<Item = &'a CpuSet>, all: &[Active]) -> Vec<u64> {
    let mut lost = vec![0; threads.len()];
    for cpus in domains.into_iter().filter(|cpus| cpus.len() < threads.len()) {
        let inside: Vec<usize> = threads.iter().positions(|thread| thread.reach.is_subset(cpus)).collect();
        if inside.len() > cpus.len() {
            let part = self_inflicted(&inside.iter().map(|&index| threads[index]).collect::<Vec<_>>(), cpus, all);
            let wanted_ms = |index: usize| threads[index].running_ms + threads[index].waiting_ms;
            let all_wanted_ms: u64 = inside.iter().copied().map(wanted_ms).sum();
            for index in inside {
                // The others may have started late, and can have filled the CPUs for no longer than this.
                let most_ms = (all_wanted_ms - wanted_ms(index)) / cpus.len().max(1) as u64;
                lost[index] = lost[index].max(((threads[index].waiting_ms as f64 * part) as u64).min(most_ms));
            }
        }
    }
    lost
}

/// The [`losses`] wherever the threads crowd: in any one thread's reach, or in all of theirs together.
fn losses_anywhere(threads: &[&Active], all: &[Active]) -> Vec<u64> {
    let reaches: BTreeSet<&CpuSet> = threads.iter().map(|thread| &thread.reach).collect();
    let whole: CpuSet = reaches.iter().copied().collect();
    losses(threads, reaches.into_iter().chain([&whole]), all)
}

/// Adds each rank's waiting, and the part of it that matches time in which something else had those threads' CPUs.
/// `total_ms` is all that the job ran. Threads and processes that are gone have run their part of it somewhere.
pub fn account_waiting(
    active: &[Active],
    length_ms: u64,
    total_ms: u64,
    idle_ms: impl Fn(Cpu) -> Option<u64>,
    ranks: &mut Ranks,
) {
    let on_cpu = active.iter().map(|thread| (thread.last_cpu, thread.running_ms)).into_grouping_map().sum();
    let unseen_ms = total_ms.saturating_sub(on_cpu.values().sum());
    for (rank, waiting) in active.iter().filter(|thread| thread.waiting_ms > 0).into_group_map_by(|thread| thread.rank)
    {
        let cpus: CpuSet = waiting.iter().map(|thread| &thread.mask).collect();
        let held_ms: u64 = on_cpu.iter().filter(|(cpu, _)| cpus.contains(**cpu)).map(|(_, time)| time).sum();
        let waiting_ms: u64 = waiting.iter().map(|thread| thread.waiting_ms).sum();
        let usage = &mut ranks.get_mut(rank).usage;
        usage.waiting_ms += waiting_ms;
        // Threads that work in bursts wait for each other and still leave CPUs idle. Only a quota withholds an idle CPU.
        let free_ms: u64 = if usage.throttled_percent == 0 { cpus.iter().filter_map(&idle_ms).sum() } else { 0 };
        usage.others_ms +=
            waiting_ms.min((cpus.len() as u64 * length_ms).saturating_sub(held_ms + unseen_ms + free_ms));
    }
}

/// Adds the part of the waiting that the job's own threads caused.
pub fn account(active: &[Active], processes: &BTreeMap<u32, Process>, ranks: &mut Ranks) {
    let busy: Vec<&Active> = active.iter().filter(|thread| thread.wanting > BUSY).collect();
    let among_ranks =
        busy.iter().map(|thread| thread.rank).zip(losses_anywhere(&busy, active)).into_grouping_map().sum();

    for (index, own) in busy.iter().copied().into_group_map_by(|thread| thread.rank) {
        let rank = ranks.get_mut(index);
        rank.usage.busy_threads = rank.usage.busy_threads.max(own.len());
        rank.usage.shared_ms += among_ranks[&index].saturating_sub(losses_anywhere(&own, active).iter().sum());

        // The stages of a pipeline are as many as they must be. Only a program's own count can be too high.
        let mut programs = own.into_iter().into_group_map_by(|thread| processes[&thread.pid].name.clone());
        // A crowd of sruns causes no waiting: each starts a step, and then waits.
        programs.retain(|_, threads| threads.len() > 1 && !processes[&threads[0].pid].hands_off_tasks());
        let Some(largest) = programs.iter().max_by_key(|(name, threads)| (threads.len(), *name)) else { continue };
        let crowd = crowd(largest.1, processes);
        let pooled: Vec<&Active> = programs.values().flatten().copied().collect();

        let given = pooled.iter().filter_map(|thread| processes[&thread.pid].given.as_ref());
        let room = rank.room(pooled.iter().map(|thread| &thread.reach).chain(given));
        let inside: Vec<&Active> = pooled.into_iter().filter(|thread| thread.reach.is_subset(&room)).collect();
        let oversubscribed_ms: u64 = losses(&inside, [&room], active).iter().sum();
        let piled_ms = losses_anywhere(&inside, active).iter().sum::<u64>().saturating_sub(oversubscribed_ms);
        // Pipelines side by side have several processes of each stage, but no count to lower while each stage fits.
        let has_excess = crowd.threads > 1 || crowd.processes > room.len();
        let wanted_ms = largest.1.iter().map(|thread| thread.running_ms + thread.waiting_ms).sum();
        rank.add_crowd(&crowd, wanted_ms, if has_excess { oversubscribed_ms } else { 0 }, piled_ms);
    }
}

/// `threads` are those of one program, and there are some.
fn crowd(threads: &[&Active], processes: &BTreeMap<u32, Process>) -> Crowd {
    let in_each = threads.iter().counts_by(|thread| thread.pid);
    let first = &processes[&threads[0].pid];
    let alike = || processes.values().filter(|other| other.rank == first.rank && other.name == first.name).count();
    Crowd {
        workers: if in_each.len() > 1 { alike() } else { first.threads.len() },
        processes: in_each.len(),
        threads: in_each.values().copied().max().unwrap_or(1),
        cpus: threads.iter().map(|thread| &thread.reach).collect(),
        ..first.crowd()
    }
}
