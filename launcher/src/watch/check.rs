//! `launch check`: each rank reports what the kernel and its GPUs' runtime really gave it, and a node's ranks are judged together.

use std::cell::Cell;
use std::time::Duration;

use cpu_config::job::gpus::MPS_PIPES;
use cpu_config::node::Vendor;
use cpu_config::{Request, mps};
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
    let drivers_word = Cell::new(None);
    let ask = |vendor| runtime::ask(vendor).inspect(|shown| drivers_word.set(shown.mps)).map(|shown| shown.addresses);
    let mut account = sampler.account(identity.rank, &own, ask);
    // An older driver does not say, but it connects to any daemon that answers.
    let has_nvidia_gpu = own.gpus.iter().any(|gpu| node.gpus[gpu.0].vendor == Vendor::Nvidia);
    let may_be_client = has_nvidia_gpu || request.environ.has(MPS_PIPES);
    account.report.mps = drivers_word.get().or_else(|| may_be_client.then(|| mps::has_daemon(&request.environ)));
    Meeting { identity: &identity, purpose: "check", advice }
        .attend(account, |ranks| conclude(watcher.check_accounts(ranks, &own)?))
}
