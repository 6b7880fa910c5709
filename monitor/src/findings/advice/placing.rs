//! Advice on which cores, memory and devices a rank gets.

use cpu_config::ids::CpuSet;
use cpu_config::node::{Nic, Node};
use cpu_config::wording::count;
use itertools::Itertools;

use super::{Advice, listed, options_of, users_options};
use crate::evidence::AuditedRank;
use crate::observation::ADAPTER_VARIABLES;
use crate::report::Change;

/// The options that can keep a rank from its GPU, or from a GPU of its own.
const STEERING: [&str; 7] = ["cpus", "subset", "near", "order", "gpus", "visible", "spare"];
/// The options that leave cores unused on purpose.
const SIZING: [&str; 2] = ["cores", "roles"];

/// For a rank that our own plan would place better.
pub fn for_placing(rank: &AuditedRank) -> Advice {
    let (launcher, options) = (rank.setup().launcher, options_of(rank));
    let Some(placement) = &rank.setup().placement else {
        if launcher.advice.contains("--cpu-config") && users_options(rank).is_some() {
            return Advice::plain(
                "cpu-config was asked and left it unplaced; its note at the start of the step says why",
            );
        }
        let change = launcher.takes_options.then(|| Change::with_options(options.to_string()));
        return Advice { fix: launcher.advice.into(), change };
    };
    let given = options.among(&STEERING);
    match &placement.kept_for {
        Some(cause) => Advice::plain(format!("cpu-config kept the CPUs that came from {cause}; leave that out")),
        None if given.is_empty() => Advice::plain("ask for cores next to the GPUs, or for a whole node"),
        None => {
            let fix = format!("leave out {}, so that cpu-config can choose:", given.iter().join(" and "));
            Advice::by_options(&fix, options.without(&STEERING))
        }
    }
}

pub fn for_sharing(rank: &AuditedRank, ranks: usize, cores: usize) -> Advice {
    let is_ours = rank.setup().placement.as_ref().is_some_and(|placement| placement.kept_for.is_none());
    if ranks > cores {
        Advice::plain(format!("{ranks} ranks have only {}, so ask for more or start fewer ranks", count(cores, "core")))
    } else if is_ours {
        Advice::plain(
            "they were placed by separate commands; start them with one launch -n, or each with launch --slots",
        )
    } else if rank.setup().position.is_none() {
        Advice::plain("start them with one launch -n, or each with launch --slots")
    } else {
        for_placing(rank)
    }
}

/// For a rank with fewer cores than its like.
pub fn for_even_shares(rank: &AuditedRank) -> Advice {
    let (options, uneven) = (options_of(rank), ["spare", "roles"]);
    let given = options.among(&uneven);
    if rank.setup().placement.is_none() || given.is_empty() {
        return for_placing(rank);
    }
    let fix = format!("leave out {}, so that all get the same:", given.iter().join(" and "));
    Advice::by_options(&fix, options.without(&uneven))
}

/// For a rank on slower cores than its like.
pub fn for_one_kind(rank: &AuditedRank, node: &Node) -> Advice {
    let fast = node.core_kinds.first().map(|kind| kind.cpus.intersection(&rank.observation.allocation));
    let has_room = |fast: &CpuSet| rank.setup().position.is_some_and(|own| own.size <= node.cores_of(fast).count());
    let setting = fast.filter(has_room).map(|fast| format!("cpus={fast}"));
    let by_option =
        setting.and_then(|setting| Advice::by_adding("keep the ranks on the fast cores with", rank, &setting));
    by_option.unwrap_or_else(|| Advice::plain("start no more ranks than there are fast cores"))
}

pub fn for_spare_cores(rank: &AuditedRank) -> Advice {
    let options = options_of(rank);
    let given = options.among(&SIZING);
    match &rank.setup().placement {
        Some(_) if !given.is_empty() => Advice::plain(format!("that is what {} asks for", given.iter().join(" and "))),
        Some(placement) if placement.kept_for.is_none() => {
            Advice::plain("launch plan says why, and which option hands them out")
        }
        _ => for_placing(rank),
    }
}

pub fn for_memory(rank: &AuditedRank) -> Advice {
    let (options, policy) = (options_of(rank), &rank.observation.memory);
    let fix = if policy == "default" || !options.among(&["mem"]).is_empty() {
        "unless its own NUMA node is full, keep the memory there with".to_owned()
    } else {
        format!("it runs under the memory policy {policy}; drop the numactl or --mem-bind that sets it, and use")
    };
    Advice::by_adding(&fix, rank, "mem=bind").unwrap_or_else(|| {
        Advice::plain("something overrides its memory policy, such as a numactl or the program itself")
    })
}

pub fn for_unused_gpu(rank: &AuditedRank) -> Advice {
    let fix = "check that it is built for that GPU; if it needs none, ask for none";
    Advice::by_adding(&format!("{fix} and use"), rank, "gpus=none").unwrap_or_else(|| Advice::plain(fix))
}

pub fn for_adapter(rank: &AuditedRank, opened: &Nic) -> Advice {
    let setting = if opened.class == "slingshot" { "nic=libfabric" } else { "nic=ucx" };
    let users = rank.setup().among(&ADAPTER_VARIABLES);
    let lead = if users.is_empty() { String::new() } else { format!("unset {}, and ", listed(&users)) };
    let in_force = || match users[..] {
        [] => Advice::plain("the program chooses its adapter itself; have it use the one in CPU_CONFIG_NICS"),
        _ => Advice::by_variables(format!("unset {}", listed(&users)), rank, []),
    };
    let fix = format!("{lead}name the nearest adapter to the MPI library with");
    let mut advice = Advice::by_adding(&fix, rank, setting).unwrap_or_else(in_force);
    if let Some(change) = &mut advice.change {
        change.env = users.iter().map(|(name, _)| ((*name).to_owned(), None)).collect();
    }
    advice
}
