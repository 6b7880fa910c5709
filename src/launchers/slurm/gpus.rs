//! Slurm's numbers for GPUs.

use itertools::Itertools;

use super::variables::{count, in_step};
use crate::environ::Environ;
use crate::job::gpus::variable;
use crate::job::{Entry, Gpus, KeptFor};
use crate::node::{Gpu, GpuIndex, MOST_GPUS, Node, PciAddress, Vendor};

/// Slurm's numbers for the GPUs of the step, or of the job outside one. No device cgroup renumbers these.
fn numbers(environ: &Environ) -> Vec<usize> {
    let list = environ.get(if in_step(environ) { "SLURM_STEP_GPUS" } else { "SLURM_JOB_GPUS" }).unwrap_or_default();
    list.split(',').filter_map(|number| number.parse().ok()).take(MOST_GPUS).collect()
}

pub fn has_given_gpus(environ: &Environ) -> bool {
    !numbers(environ).is_empty()
}

/// The cards that Slurm's numbers name. It counts in PCI order when it detects the GPUs, and otherwise as gres.conf
/// lists them, usually by minor. The first reading counts under which every card can be opened.
fn cards(node: &Node, numbers: &[usize], can_open: impl Fn(&Gpu) -> bool) -> Option<Vec<PciAddress>> {
    let by_pci = |number: usize| node.gpus.iter().map(Gpu::pci).dedup().nth(number);
    let by_minor = |number: usize| {
        node.gpus.iter().find(|gpu| gpu.device_file == Some(format!("dev/nvidia{number}"))).map(Gpu::pci)
    };
    let is_open = |card: &PciAddress| node.gpus.iter().any(|gpu| gpu.pci() == *card && can_open(gpu));
    let read = |card_of: &dyn Fn(usize) -> Option<PciAddress>| {
        numbers.iter().map(|&number| card_of(number).filter(is_open)).collect::<Option<_>>()
    };
    read(&by_pci).or_else(|| read(&by_minor))
}

/// In a Slurm job, no list means no GPUs, unless Slurm counts some: gres.conf or `--gpu-bind=none` can switch the list
/// off.
pub fn own_gpus(node: &Node, environ: &Environ, mut gpus: Gpus) -> Gpus {
    if gpus.is_listed || !environ.has("SLURM_JOB_ID") {
        return gpus;
    }
    let card = |entry: &Entry| entry.gpu.map(|gpu| node.gpus[gpu.0].pci());
    let numbers = numbers(environ);
    let held = count(environ, "SLURM_GPUS_ON_NODE").unwrap_or(numbers.len()).min(MOST_GPUS);
    let shown_cards = gpus.allocated.iter().map(card).unique().collect_vec();
    if held > 0 && numbers.is_empty() && (held < shown_cards.len() || node.gpus.is_empty()) {
        // Nothing says which GPUs the job holds. Programs count from the first, and no list of ours may hide the
        // others.
        if node.gpus.is_empty() {
            gpus.shown =
                (0..held).map(|word| Entry { vendor: Vendor::Nvidia, word: word.to_string(), gpu: None }).collect();
            gpus.allocated = gpus.shown.clone();
        } else {
            gpus.allocated.retain(|entry| shown_cards[..held].contains(&card(entry)));
        }
        gpus.kept_for = Some(KeptFor::Unnamed);
    } else if held < shown_cards.len() {
        let can_open = |gpu: &Gpu| gpus.openable.iter().any(|entry| entry.gpu == Some(gpu.index));
        let own = cards(node, &numbers, can_open).unwrap_or_default();
        gpus.allocated.retain(|entry| card(entry).is_some_and(|card| own.contains(&card)));
    }
    gpus
}

/// Whether a device cgroup shows a task fewer cards than its step holds.
pub(super) fn are_confined(node: &Node, environ: &Environ) -> bool {
    let cards = node.gpus.iter().filter(|gpu| gpu.accessible).map(Gpu::pci).dedup().count();
    (1..numbers(environ).len().min(node.gpus.len())).contains(&cards)
}

/// How many of a step's `tasks` have each GPU, if Slurm has spread them evenly and bound each to `own` GPUs.
pub(super) fn tasks_per_gpu(environ: &Environ, tasks: usize, own: usize) -> Option<usize> {
    let held = numbers(environ).len().max(count(environ, "SLURM_GPUS_ON_NODE").unwrap_or(0));
    (held > 0 && own > 0 && !environ.has("SLURM_GPUS_PER_TASK")).then(|| (tasks * own).div_ceil(held))
}

/// All the GPUs that can be opened if the job is known to hold them, whatever a task is shown, and otherwise none.
pub fn surely_held(node: &Node, environ: &Environ) -> Vec<GpuIndex> {
    let openable: Vec<GpuIndex> = node.gpus.iter().filter(|gpu| gpu.accessible).map(|gpu| gpu.index).collect();
    let holds_all = !environ.has("SLURM_JOB_ID") || count(environ, "SLURM_GPUS_ON_NODE") == Some(openable.len());
    if holds_all { openable } else { Vec::new() }
}

/// The cards that a step's tasks will be confined to, as seen from slurmstepd. Under cgroup v2 that can open all of the
/// job's GPUs, while the step's list counts only the step's from 0.
pub(super) fn confined_to(node: &Node, environ: &Environ) -> Option<Vec<PciAddress>> {
    let numbers = numbers(environ);
    let from_zero = (0..numbers.len()).join(",");
    let is_renumbered = |gpu: &Gpu| environ.get(variable(gpu.vendor)).is_some_and(|list| list == from_zero);
    node.gpus.iter().any(is_renumbered).then(|| cards(node, &numbers, |gpu| gpu.accessible))?
}
