//! Advice on how many threads and workers a rank runs, and on how they are bound.

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use cpu_config::wording::count;
use itertools::Itertools;

use super::{Advice, listed, options_of};
use crate::evidence::{AuditedRank, Crowd};
use crate::observation::{BINDING_VARIABLES, COUNT_VARIABLES};

/// Programs that are known to count their mask.
const FOLLOW_THEIR_MASK: [&str; 1] = ["java"];

/// Advice that shows the program only its own CPUs, unless it sees only those already or a view was refused.
fn by_view(fix: &str, rank: &AuditedRank, crowd: &Crowd, preset: &str) -> Option<Advice> {
    let has_view = crowd.observation.setup.has_view;
    let is_refused = !has_view && Advice::by_adding("", rank, "view=share").is_none();
    if is_refused || preset == "fit" && has_view { None } else { Advice::by_adding(fix, rank, preset) }
}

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
    let (lowered, fix) =
        (options.without(&["threads"]), format!("the option threads={threads} asks for too many, so use"));
    match lowered.value("threads") {
        Some(_) => Advice::by_adding(&fix, rank, "threads=auto"),
        None => Some(Advice::by_options(&fix, lowered)),
    }
}

/// For an `OMP_NUM_THREADS` that is more than the rank's CPUs.
pub fn for_thread_count(rank: &AuditedRank) -> Advice {
    let (cpus, users) = (rank.observation.cpus.len(), rank.setup().among(&["OMP_NUM_THREADS"]));
    match without_threads_option(rank, cpus) {
        Some(advice) => advice,
        None if users.is_empty() => Advice::by_adding("use", rank, "threads=auto")
            .unwrap_or_else(|| lowering(rank, String::new(), &[("OMP_NUM_THREADS", "")], cpus)),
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
        && !crowd.observation.setup.has_view
        && !FOLLOW_THEIR_MASK.contains(&&**program)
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
    let own = if *processes == 1 { "threads" } else { "workers" };
    let by_preset = if counts_node && (*processes == 1 || *threads == 1) {
        let size = crowd.workers.max(crowd.size());
        let fix = format!(
            "{program} has {size} {own}, about one for each of the node's CPUs; if it counts those, show it only its own with"
        );
        by_view(&fix, rank, crowd, "fit")
    } else if *processes > 1 && (counts_node || *processes == cpus && follows_mask) {
        let fix =
            format!("{program} starts workers that each start threads; give each core one worker of one thread with");
        by_view(&fix, rank, crowd, "pool").map(|advice| unsetting(advice, &causes))
    } else {
        None
    };
    by_preset.unwrap_or_else(|| match *processes {
        1 => Advice::plain(format!("no variable asks for so many; lower {program}'s own count of threads to {cpus}")),
        _ if *processes <= cpus && follows_mask && crowd.observation.threads != Some(each) => {
            lowering(rank, format!("each {program} starts a thread on every core; "), &[("OMP_NUM_THREADS", "")], each)
        }
        _ => Advice::plain(for_fewer_workers(crowd, cpus, &causes)),
    })
}

fn unsetting(mut advice: Advice, variables: &[(&str, &str)]) -> Advice {
    if let Some(change) = &mut advice.change
        && !variables.is_empty()
    {
        change.env = variables.iter().map(|(name, _)| ((*name).to_owned(), None)).collect();
        advice.fix += &format!(", and unset {}", variables.iter().map(|(name, _)| name).join(" and "));
    }
    advice
}

/// `causes` are the variables that give each of the crowd's processes its threads.
fn for_fewer_workers(Crowd { program, workers, threads, .. }: &Crowd, cpus: usize, causes: &[(&str, &str)]) -> String {
    let how = match &**program {
        "pt_data_worker" => ", which is the DataLoader's num_workers",
        name if name.starts_with("python") => ", such as the size of its pool or a DataLoader's num_workers",
        _ => "",
    };
    match causes {
        _ if *threads == 1 => format!("{program} runs {workers} processes at a time; lower that to {cpus}{how}"),
        [] => format!("run the {workers} processes of {program} with at most {} in all", count(cpus, "thread")),
        _ => format!("run at most {cpus} of {program} at a time{how}, with 1 thread in place of {}", listed(causes)),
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
    if cpus.len() >= all.len() || threads > all.len() {
        return None;
    }
    let (flag, variables) = launcher.unbinding?;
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
        return Advice::by_adding(&fix, rank, "pin=off");
    }
    let fix = format!("unset {}, which bind{} them", listed(&users), if users.len() == 1 { "s" } else { "" });
    Some(Advice::by_variables(fix, rank, users.iter().map(|(name, _)| (*name, None))))
}

pub fn for_pile(rank: &AuditedRank, crowd: &Crowd, isolated: &CpuSet) -> Advice {
    if crowd.cpus.intersects(isolated) && !crowd.observation.setup.pins_threads {
        let fix = "the kernel does not spread threads over isolated CPUs; keep off those, or pin each thread with";
        let otherwise = || Advice::plain("the kernel does not spread threads over isolated CPUs; keep off those");
        return Advice::by_adding(fix, rank, "pin=on").unwrap_or_else(otherwise);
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
    let has_variables = !crowd.observation.setup.among(&BINDING_VARIABLES).is_empty();
    let by_variables = if has_variables { without_pinning(rank, crowd) } else { None };
    // A pool that pins its workers, as ONNX Runtime's does, takes their CPUs from the node's list.
    let fix =
        format!("{program} picks CPUs from the whole node; switch off its own binding, or show it only its own with");
    by_variables
        .or_else(|| if crowd.threads > 1 { by_view(&fix, rank, crowd, "fit") } else { None })
        .unwrap_or_else(|| Advice::plain(format!("switch off {program}'s own binding, or that of a taskset before it")))
}
