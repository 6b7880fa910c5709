//! `launch check`: each rank reports what the kernel really gave it, and a node's ranks are judged together.

use std::time::Duration;

use cpu_config::{Evidence, Node, Observation, Request, Topology, Watched, Watcher};

use super::report::{Rank, Report};
use crate::meeting::Meeting;
use crate::{Result, output};

/// How long the threads of running processes are looked at.
const GLIMPSE: Duration = Duration::from_millis(500);

/// This node, if its processes can be looked at.
pub fn observable_node() -> Result<Node> {
    if cfg!(target_os = "linux") {
        Ok(Topology::live().read()?)
    } else {
        Err("only Linux says what a process is bound to".into())
    }
}

pub fn observe(pid: u32, node: &Node) -> Result<Watched> {
    let observation = Observation::of(pid, node)
        .map_err(|error| format!("{error}; is {pid} a running process of yours on this node?"))?;
    Ok(Watched { pid, observation })
}

pub fn observe_all(pids: &[u32], node: &Node) -> Result<Vec<Watched>> {
    pids.iter().map(|&pid| observe(pid, node)).collect()
}

pub fn run(request: &Request, pids: &[u32], json: bool) -> Result<i32> {
    let node = observable_node()?;
    let conclude = |ranks: Vec<Rank>, observed: &[Observation]| {
        let report = Report::judged(ranks, observed, &node, Evidence::Allowed)?;
        output::print(report.write(&node, json)?).map(|_| i32::from(report.has_fault()))
    };
    if !pids.is_empty() {
        let observed = with_threads(pids, &node)?;
        return conclude(
            (0..).zip(pids).zip(&observed).map(|((rank, &pid), seen)| Rank::of(rank, pid, seen)).collect(),
            &observed,
        );
    }
    let (identity, own) = (request.identity()?, observe(std::process::id(), &node)?.observation);
    let advice = "run `launch check` on every rank, in one network namespace";
    Meeting { identity: &identity, purpose: "check", advice }.attend(
        Rank::of(identity.rank, std::process::id(), &own),
        |ranks| {
            let observed: Vec<Observation> =
                ranks.iter().map(|rank| rank.observation(&own.advice)).collect::<Result<_>>()?;
            conclude(ranks, &observed)
        },
    )
}

fn with_threads(pids: &[u32], node: &Node) -> Result<Vec<Observation>> {
    let roots = observe_all(pids, node)?;
    let mut watcher = Watcher::of(&roots, node);
    std::thread::sleep(GLIMPSE);
    watcher.sample();
    let watched = watcher.ranks();
    let latest = |root: &Watched| watched.iter().find(|rank| rank.pid == root.pid).unwrap_or(root).observation.clone();
    Ok(roots.iter().map(latest).collect())
}
