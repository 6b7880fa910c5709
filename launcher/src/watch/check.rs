//! `launch check`: each rank reports what the kernel and its GPUs' runtime really gave it, and a node's ranks are judged together.

use std::time::Duration;

use cpu_config::Request;
use cpu_config_monitor::report::{Check, has_fault};

use super::{attached, runtime, text};
use crate::process::meeting::Meeting;
use crate::{Result, output};

/// How long the threads of running processes are looked at.
const GLIMPSE: Duration = Duration::from_millis(500);

pub fn run(request: &Request, pids: &[u32], json: bool) -> Result<i32> {
    let (mut sampler, mut watcher) = attached(pids, GLIMPSE)?;
    let node = watcher.node().clone();
    let conclude = |check: Check| {
        output::print(text::of_check(&check, &node, json)?).map(|_| i32::from(has_fault(&check.findings)))
    };
    if !pids.is_empty() {
        std::thread::sleep(GLIMPSE);
        sampler.sample(|sample| watcher.add(sample));
        return conclude(watcher.check());
    }
    let (identity, own) = (request.identity()?, sampler.observe(std::process::id())?);
    let advice = "run `launch check` on every rank, in one network namespace";
    let account = sampler.account(identity.rank, &own, runtime::ask);
    Meeting { identity: &identity, purpose: "check", advice }
        .attend(account, |ranks| conclude(watcher.check_accounts(ranks, &own)?))
}
