//! Notes on options that are well formed, and probably not what their author meant.

use crate::ids::Cpu;
use crate::job::Job;
use crate::node::Node;
use crate::options::{Given, Options, Origin, Supplied};

pub(super) fn notes(node: &Node, job: &Job, options: &Options) -> Vec<String> {
    let counts = options.given.iter().filter(|given| given.is_new).filter_map(|given| meant_as_count(node, job, given));
    counts.chain(options.variables.iter().filter_map(Supplied::misspelling)).collect()
}

/// A range such as `8-8` gets no note.
fn meant_as_count(node: &Node, job: &Job, Given { setting, origin, .. }: &Given) -> Option<String> {
    let number: u32 = setting.value.parse().ok().filter(|&number| number > 0)?;
    let is_users = matches!(origin, Origin::User(_));
    match setting.info.name {
        "gpus" if is_users && job.size > 1 => Some(format!(
            "gpus={number} is an index, so all ranks share that one GPU; for a count write gpus=0-{}",
            number - 1
        )),
        "reserve" if !node.cpus.contains(Cpu(number)) || is_users && number as usize * 2 <= node.cores.len() => Some(
            format!("reserve={number} names CPU {number}; for a count of cores write {number}@socket, @numa or @l3"),
        ),
        _ => None,
    }
}
