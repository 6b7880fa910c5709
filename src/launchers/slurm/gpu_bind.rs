//! Slurm's binding of GPUs to single tasks: `--gpu-bind`, `--tres-bind`, and the flags that imply them.

use std::collections::HashMap;

use super::bindings::per_rank;
use crate::environ::Environ;
use crate::ids::CpuSet;
use crate::job::Entry;
use crate::node::Node;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum GpuBind {
    /// `none`: every task is to see them all.
    None,
    /// `map_gpu` or `mask_gpu`: the words of the step's visible list that each task gets.
    Listed(Vec<Vec<String>>),
    /// All the GPUs that are next to the CPUs that Slurm chose.
    Closest,
    /// `single:N`: one of the closest GPUs, for N tasks in a row.
    Single(usize),
    /// `per_task`, of whole GPUs or of shards.
    PerTask,
}

/// As `strtol` reads it.
fn c_number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

impl GpuBind {
    /// Only a task has the variable.
    pub(super) fn read(environ: &Environ, ranks: usize) -> Option<Self> {
        let bindings = environ.get("SLURMD_TRES_BIND")?.to_ascii_lowercase();
        let mut bindings =
            bindings.split([';', '+']).filter_map(|part| part.trim_start_matches("gres/").split_once(':'));
        let (_, own) = bindings.find(|(resource, _)| ["gpu", "shard", "mps"].contains(resource))?;
        let own = own.trim_start_matches("verbose").trim_start_matches(',');
        let bits = |mask: u64| (0..u64::BITS).filter(|bit| mask >> bit & 1 == 1).map(|bit| bit.to_string()).collect();
        let known = match own.split_once(':').unwrap_or((own, "")) {
            ("", _) => return None,
            ("none", _) => Some(Self::None),
            ("closest", _) => Some(Self::Closest),
            ("single", tasks) => c_number(tasks).map(|tasks| Self::Single(tasks.max(1) as usize)),
            ("map_gpu", list) => {
                per_rank(list, ranks, |entry| Some(vec![c_number(entry)?.to_string()])).map(Self::Listed)
            }
            ("mask_gpu", list) => per_rank(list, ranks, |entry| c_number(entry).map(bits)).map(Self::Listed),
            _ => None,
        };
        Some(known.unwrap_or(Self::PerTask))
    }

    /// The words of the step's GPUs next to which the tasks' cores should be planned, where going round the GPUs would
    /// not do. A task learns only its own GPUs, so the others' are worked out from Slurm's `masks`.
    pub(super) fn expected(&self, node: &Node, gpus: &[Entry], masks: &[CpuSet]) -> Option<Vec<Vec<String>>> {
        let tasks_per_gpu = match *self {
            Self::Listed(ref words) => return Some(words.clone()),
            Self::Closest if !gpus.is_empty() => None,
            Self::Single(tasks) if !gpus.is_empty() => Some(tasks),
            _ => return None,
        };
        let socket =
            |entry: &Entry| entry.gpu.map_or(node.cpus.clone(), |gpu| node.sockets_of(node.gpus[gpu.0].local_cpus()));
        let sockets: Vec<CpuSet> = gpus.iter().map(socket).collect();
        let mut turns: HashMap<Vec<usize>, usize> = HashMap::new();
        let mut words = Vec::new();
        for (rank, mask) in masks.iter().enumerate() {
            let near: Vec<usize> = (0..gpus.len()).filter(|&gpu| sockets[gpu].intersects(mask)).collect();
            let turn = turns.entry(near.clone()).and_modify(|turn| *turn += 1).or_insert(0);
            let turn = tasks_per_gpu.map_or(*turn, |tasks| rank / tasks);
            // With no GPU near, Slurm gives the first.
            let gpu = turn.checked_rem(near.len()).map_or(0, |place| near[place]);
            words.push(vec![gpus[gpu].word.clone()]);
        }
        Some(words)
    }
}
