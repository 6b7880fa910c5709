//! `launch check`: each rank reports what the kernel really gave it, and a node's ranks are judged together.

use std::time::Duration;

use cpu_config::Request;
use cpu_config::audit::{RankReport, Report, Standard};
use cpu_config::node::Inventory;

use super::sampling::Sampling;
use super::{observable_node, observe, text};
use crate::meeting::Meeting;
use crate::{Result, output};

/// How long the threads of running processes are looked at.
const GLIMPSE: Duration = Duration::from_millis(500);

pub fn run(request: &Request, pids: &[u32], json: bool) -> Result<i32> {
    let node = observable_node()?;
    let conclude =
        |report: Report| output::print(text::of(&report, &node, json)?).map(|_| i32::from(report.has_fault()));
    if !pids.is_empty() {
        return conclude(glimpse(pids, &node)?);
    }
    let (identity, own) = (request.identity()?, observe(std::process::id(), &node)?);
    let advice = "run `launch check` on every rank, in one network namespace";
    let account = RankReport::of(identity.rank, std::process::id(), &own);
    Meeting { identity: &identity, purpose: "check", advice }
        .attend(account, |ranks| conclude(Report::of_check(&ranks, &own, &node)?))
}

/// `launch watch --pid` for a moment, judged by what the masks allow.
fn glimpse(pids: &[u32], node: &Inventory) -> Result<Report> {
    pids.iter().try_for_each(|&pid| observe(pid, node).map(drop))?;
    let mut sampling = Sampling::attached(pids, node, GLIMPSE);
    std::thread::sleep(GLIMPSE);
    sampling.sample();
    Ok(sampling.watcher.report(Standard::Allowed))
}
