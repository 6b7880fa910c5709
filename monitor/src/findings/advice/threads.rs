//! Advice on how many threads and workers a rank runs, and on how they are bound.

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use cpu_config::wording::count;
use itertools::Itertools;

use super::{Advice, listed, options_of, options_with};
use crate::evidence::{AuditedRank, Crowd};
use crate::observation::{BINDING_VARIABLES, COUNT_VARIABLES};

/// The count in the value of a variable such as `OMP_NUM_THREADS`.
fn count_in(value: &str) -> Option<usize> {
    value.split(',').next()?.trim().parse().ok()
}

/// Sets each of the user's `variables` to `threads`.
fn lowering(rank: &AuditedRank, lead: String, variables: &[(&'static str, &str)], threads: usize) -> Advice {
    let fix = format!("{lead}set {}", variables.iter().map(|(name, _)| format!("{name}={threads}")).join(" and "));
    Advice::by_variables(fix, rank, variables.iter().map(|(name, _)| (*name, Some(threads.to_string()))))
}

/// For a count of threads that comes from the option `threads`, and is more than `most`.
fn without_threads_option(rank: &AuditedRank, most: usize) -> Option<Advice> {
    let options = options_of(rank);
    let threads = count_in(options.value("threads")?).filter(|&threads| threads > most)?;
    let lowered = options.without(&["threads"]);
    let lowered = if lowered.value("threads").is_some() { options_with(rank, "threads=auto") } else { lowered };
    Some(Advice::by_options(&format!("the option threads={threads} asks for too many, so use"), lowered))
}

/// For an `OMP_NUM_THREADS` that is more than the rank's CPUs.
pub fn for_thread_count(rank: &AuditedRank) -> Advice {
    let (cpus, users) = (rank.observation.cpus.len(), rank.setup().among(&["OMP_NUM_THREADS"]));
    match without_threads_option(rank, cpus) {
        Some(advice) => advice,
        None if users.is_empty() => Advice::by_options("use", options_with(rank, "threads=auto")),
        None => lowering(rank, format!("{} is set; ", listed(&users)), &users, cpus),
    }
}

/// For a program whose busy threads are more than `cpus`.
pub fn for_fewer_threads(rank: &AuditedRank, crowd: &Crowd, cpus: usize, node: &Node) -> Advice {
    let Crowd { program, processes, threads, .. } = crowd;
    let each = (cpus / processes).max(1);
    // A variable is the cause only if it asks for as many threads as were seen, give or take the main thread.
    let mut causes = crowd.observation.setup.among(&COUNT_VARIABLES);
    causes.retain(|(_, value)| count_in(value).is_some_and(|asked| asked > each && asked + 1 >= *threads));
    // Not all of a pool's workers need be busy at once, and a program has a few threads besides its pool.
    let is_near = |all: usize| {
        (all - all / 8..=all + all / 8 + 1).any(|near| [crowd.workers, *processes, *threads].contains(&near))
    };
    let counts_node = node.cpus.len() > cpus
        && processes.max(threads) > &cpus
        && (is_near(node.cores.len()) || is_near(node.cpus.len()));

    if *threads > 1 && *processes <= cpus {
        if let Some(advice) = without_threads_option(rank, cpus) {
            return advice;
        }
        if !causes.is_empty() {
            return lowering(rank, format!("{program} follows {}; ", listed(&causes)), &causes, each);
        }
    }
    // Libraries that count the mask start a thread for each of its cores or CPUs.
    let follows_mask = *threads > 1 && *threads <= cpus + 1;
    match (*processes, counts_node) {
        (1, true) => {
            let fix = format!("{program} counts the node's CPUs and not its own; show it only those with");
            Advice::by_options(&fix, options_with(rank, "fit"))
        }
        (1, _) => {
            Advice::plain(format!("no variable asks for so many; lower {program}'s own count of threads to {cpus}"))
        }
        (_, true) if *threads == 1 => {
            let fix = format!("{program} starts a worker for each of the node's CPUs; show it only its own with");
            Advice::by_options(&fix, options_with(rank, "fit"))
        }
        _ if counts_node || *processes == cpus && follows_mask => {
            let fix = format!(
                "{program} starts workers that each start threads; give each core one worker of one thread with"
            );
            let mut advice = Advice::by_options(&fix, options_with(rank, "pool"));
            if let Some(change) = advice.change.as_mut().filter(|_| !causes.is_empty()) {
                change.env = causes.iter().map(|(name, _)| ((*name).to_owned(), None)).collect();
                advice.fix += &format!(", and unset {}", causes.iter().map(|(name, _)| name).join(" and "));
            }
            advice
        }
        _ if *processes < cpus && follows_mask => {
            lowering(rank, format!("each {program} starts a thread on every core; "), &[("OMP_NUM_THREADS", "")], each)
        }
        _ if *threads == 1 => Advice::plain(format!("run at most {cpus} of {program} at a time")),
        _ if causes.is_empty() => Advice::plain(format!("run {program} with at most {} in all", count(cpus, "thread"))),
        _ => Advice::plain(format!(
            "run at most {cpus} of {program} at a time, with 1 thread in place of {}",
            listed(&causes)
        )),
    }
}

/// For `sharers` ranks on the same CPUs, each of which starts a thread on every one.
pub fn for_even_counts(rank: &AuditedRank, sharers: usize, node: &Node) -> Option<Advice> {
    let cpus = rank.observation.cpus.len();
    within(rank, Some(cpus / sharers).filter(|&each| each > 0)?, cpus, node)
}

/// Advice that lowers the rank's widest program to `threads`, where it now takes its count from `cpus` or a variable.
fn within(rank: &AuditedRank, threads: usize, cpus: usize, node: &Node) -> Option<Advice> {
    let crowd = rank.evidence.widest.as_ref().filter(|crowd| crowd.size() > threads)?;
    let users = crowd.observation.setup.among(&COUNT_VARIABLES);
    if users.is_empty() && crowd.processes == 1 && crowd.threads <= cpus {
        return Some(lowering(rank, String::new(), &[("OMP_NUM_THREADS", "")], threads));
    }
    Some(for_fewer_threads(rank, crowd, threads, node))
}

/// `threads` is how many the quota can keep running for this rank.
pub fn for_quota(rank: &AuditedRank, threads: usize, node: &Node) -> Advice {
    let fewer = (threads > 0).then(|| within(rank, threads, rank.observation.cpus.len(), node));
    Advice::plain("raise the quota").or_else(fewer.flatten())
}

/// For ranks that their launcher has bound to too few CPUs, though there are enough for all their `threads`.
pub fn for_launchers_binding(rank: &AuditedRank, threads: usize) -> Option<Advice> {
    let (launcher, cpus, all) = (rank.setup().launcher, &rank.observation.cpus, &rank.observation.allocation);
    let (flag, variables) = launcher.unbinding.filter(|_| cpus.len() < all.len() && threads <= all.len())?;
    let fix = format!(
        "the launcher bound the rank to {} of the job's {} CPUs; give it {flag}, or {}",
        cpus.len(),
        all.len(),
        launcher.advice
    );
    Some(Advice::by_variables(fix, rank, variables.iter().map(|(name, value)| (*name, Some((*value).to_owned())))))
}

/// For threads that OpenMP has bound where they should not be, if it has.
fn without_pinning(rank: &AuditedRank, crowd: &Crowd) -> Option<Advice> {
    let setup = Some(&crowd.observation.setup).filter(|setup| setup.pins_threads)?;
    let users = setup.among(&BINDING_VARIABLES);
    if users.is_empty() {
        let fix = format!("cpu-config had OpenMP pin {}'s threads; switch that off with", crowd.program);
        return Some(Advice::by_options(&fix, options_with(rank, "pin=off")));
    }
    let fix = format!("unset {}, which bind{} them", listed(&users), if users.len() == 1 { "s" } else { "" });
    Some(Advice::by_variables(fix, rank, users.iter().map(|(name, _)| (*name, None))))
}

pub fn for_pile(rank: &AuditedRank, crowd: &Crowd, isolated: &CpuSet) -> Advice {
    if crowd.cpus.intersects(isolated) && !crowd.observation.setup.pins_threads {
        let fix = "the kernel does not spread threads over isolated CPUs; keep off those, or pin each thread with";
        return Advice::by_options(fix, options_with(rank, "pin=on"));
    }
    without_pinning(rank, crowd).unwrap_or_else(|| {
        let program = &crowd.program;
        Advice::plain(format!(
            "no variable binds them; switch off {program}'s own binding, or that of a taskset before it"
        ))
    })
}

pub fn for_escape(rank: &AuditedRank, crowd: &Crowd) -> Advice {
    let program = &crowd.program;
    match without_pinning(rank, crowd).filter(|_| !crowd.observation.setup.among(&BINDING_VARIABLES).is_empty()) {
        Some(advice) => advice,
        // A pool that pins its workers, as ONNX Runtime's does, takes their CPUs from the node's list.
        None if crowd.threads > 1 => {
            let fix = format!(
                "{program} picks CPUs from the whole node; switch off its own binding, or show it only its own with"
            );
            Advice::by_options(&fix, options_with(rank, "fit"))
        }
        None => Advice::plain(format!("switch off {program}'s own binding, or that of a taskset before it")),
    }
}
