//! What MPS means for ranks that share a GPU: whether they are its clients, and whether they were meant to be.

use cpu_config::faults::Fault;
use cpu_config::job::gpus::MPS_PIPES;
use cpu_config::node::{Node, Vendor};
use itertools::Itertools;

use super::Machine;
use super::advice::Advice;
use crate::evidence::AuditedRank;
use crate::report::Finding;

/// The value of the option `mps` in force, if anybody has given one.
fn option(rank: &AuditedRank) -> Option<&str> {
    let setup = rank.setup();
    let sites = setup.placement.as_ref().map(|placement| &placement.site_options);
    setup.options.iter().chain(sites).find_map(|options| options.value("mps"))
}

fn names_daemon(rank: &AuditedRank) -> bool {
    rank.setup().variables.contains_key(MPS_PIPES)
}

fn has_nvidia_gpu(node: &Node, rank: &AuditedRank) -> bool {
    let mut gpus = rank.observation.gpus.iter().filter_map(|gpu| node.gpus.get(gpu.0));
    gpus.any(|gpu| gpu.vendor == Vendor::Nvidia)
}

/// For `sharers` that have no GPU of their own to go to. `None` if MPS has nothing to do with them.
pub(super) fn shared_gpu(machine: &Machine<'_>, sharers: &[&AuditedRank]) -> Option<Finding> {
    let first = sharers.first().filter(|rank| has_nvidia_gpu(machine.node, rank))?;
    let is_option = option(first).map(|value| cpu_config::options::switch(value) == Ok(true));
    let is_meant = is_option == Some(true) || sharers.iter().any(|rank| names_daemon(rank));
    let those = |is_client: Option<bool>| sharers.iter().filter(|rank| rank.evidence.mps == is_client).collect_vec();
    let (clients, others) = (those(Some(true)), those(Some(false)));

    let (ranks, what, fix) = if !others.is_empty() && (is_meant || !clients.is_empty()) {
        let fix = if others.iter().any(|rank| names_daemon(rank)) {
            format!("see that a daemon still runs in {MPS_PIPES}, and that any container has that folder")
        } else {
            "give all ranks mps=on, and add strict to fail with the reason where they cannot have it".into()
        };
        (others, "a GPU is shared without MPS, so the ranks take turns on it", fix)
    } else if !clients.is_empty() {
        (clients, "a GPU is shared through MPS, so the ranks run side by side", "you need do nothing".into())
    } else if is_meant {
        let what = "a GPU is shared, and the driver has not said whether the ranks are clients of MPS";
        (those(None), what, "run launch check in place of the program to find out".into())
    } else if is_option.is_none() {
        let fix = "start a rank for each GPU to avoid that, or place them with mps=on to run them side by side";
        (sharers.iter().collect(), "a GPU is shared with another rank", fix.into())
    } else {
        return None;
    };
    let fault = is_meant && ranks[0].evidence.mps == Some(false);
    let finding = Advice::plain(fix).finding(Fault::SharedGpu, fault, what.into());
    Some(finding.about(ranks.iter().map(|rank| rank.number()), machine.name))
}
