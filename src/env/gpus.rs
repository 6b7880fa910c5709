//! The vendors' visible-device variables.

use itertools::Itertools;

use super::Changes;
use super::RankView;
use crate::job::gpus::{self, AMD_FILTERS, Selector};
use crate::job::{Entry, GpuBinding, Job, KeptFor};
use crate::node::{Node, Vendor};
use crate::options::{GpuChoice, Mps, Options, Visible};
use crate::plan::{Plan, Position, Share};
use crate::wording::joined;

pub(super) const ORDER: &str = "CUDA_DEVICE_ORDER";
pub(super) const PCI_ORDER: &str = "PCI_BUS_ID";

/// One list for all ranks: each rank's first GPU in turn, and then the others.
fn by_rank(shares: &[Share]) -> Vec<Position> {
    let firsts = shares.iter().filter_map(|share| share.gpus.first());
    firsts.chain(shares.iter().flat_map(|share| share.gpus.iter().skip(1))).copied().collect()
}

/// Whether a list for all ranks gives way to each rank's own, which is all that a client of our MPS daemons can see.
fn yields_to_mps(job: &Job, options: &Options, wanted: Visible) -> bool {
    let is_open = wanted == Visible::ByRank || options.is_users("mps") && !options.is_users("visible");
    options.mps == Mps::On && job.gpus.kept_for != Some(KeptFor::Mps) && is_open
}

fn wanted(job: &Job, options: &Options, shares_nvidia_gpu: bool) -> Visible {
    let usual = match job.indexes_gpus_by_rank {
        _ if job.gpus.kept_for.is_some() => Visible::Keep,
        true => Visible::ByRank,
        false => Visible::Own,
    };
    match options.visible.unwrap_or(usual) {
        _ if matches!(job.binding.gpus, Some(GpuBinding::PerTask(_))) || job.kokkos.has_device_argument() => {
            Visible::Keep
        }
        _ if job.gpus.kept_for == Some(KeptFor::Unnamed) => Visible::Keep,
        wanted if shares_nvidia_gpu && yields_to_mps(job, options, wanted) => Visible::Own,
        Visible::ByRank if job.is_farm => Visible::Own,
        Visible::ByRank if job.one_rank.is_some() => Visible::Keep,
        wanted => wanted,
    }
}

/// The layout of the visible-device list, and a note if it is not the one that was wanted.
pub fn visibility(job: &Job, options: &Options, plan: &Plan, sharers: &[usize]) -> (Visible, Option<String>) {
    let entries = &plan.gpus.entries;
    let shares_nvidia_gpu =
        entries.iter().zip(sharers).any(|(entry, &ranks)| entry.vendor == Vendor::Nvidia && ranks > 1);
    let wanted = wanted(job, options, shares_nvidia_gpu);
    let advice = "the program should use the GPU in CPU_CONFIG_GPUS, or add visible=own and use device 0";
    let kept = |obstacle: &str| Some(format!("the visible GPUs stay as they are, since {obstacle}; {advice}"));
    let needs_note = options.visible.is_none() && entries.len() > 1 && job.size > 1;
    match job.gpus.kept_for {
        Some(KeptFor::Mps | KeptFor::MpsLimit) if needs_note && wanted == Visible::Keep => {
            return (wanted, kept("an MPS client numbers its GPUs by the server's list"));
        }
        Some(KeptFor::Selector) if needs_note => return (wanted, kept("ONEAPI_DEVICE_SELECTOR picks from them")),
        _ => {}
    }
    if wanted != Visible::ByRank || entries.is_empty() {
        return (wanted, None);
    }
    let list = by_rank(&plan.shares);
    let obstacle = if !list.iter().map(|gpu| gpu.0).all_unique() {
        "ranks share GPUs, and a list cannot name one twice"
    } else if !plan.shares.is_sorted_by_key(|share| share.gpus.is_empty()) {
        "a rank without a GPU comes before a rank with one, and a list of GPUs cannot have gaps"
    } else if entries[0].vendor == Vendor::Intel && !list.iter().map(|gpu| entries[gpu.0].gpu).is_sorted() {
        "ZE_AFFINITY_MASK cannot reorder GPUs"
    } else {
        return (wanted, None);
    };
    (Visible::Keep, kept(obstacle))
}

/// What the rank's runtime will show.
pub(super) fn list<'a>(view: RankView<'a>) -> Vec<&'a Entry> {
    let entries = |positions: &[Position]| positions.iter().map(|gpu| &view.plan.gpus.entries[gpu.0]).collect();
    match view.visible {
        Visible::Own => entries(&view.share.gpus),
        Visible::ByRank => entries(&by_rank(&view.plan.shares)),
        Visible::Keep => view.job.gpus.shown.iter().collect(),
    }
}

/// The runtime's numbers for the rank's GPUs, unless it has none or programs are to be left to their own choice.
pub(super) fn ordinals(view: RankView<'_>) -> Option<Vec<usize>> {
    let list = list(view);
    let ordinals: Option<Vec<usize>> = view.gpus().map(|own| list.iter().position(|&entry| entry == own)).collect();
    ordinals.filter(|ordinals| !ordinals.is_empty() && view.steers_gpus())
}

/// Level Zero shows a card whose tiles are all named as one device.
fn intel_words(node: &Node, entries: &[&Entry]) -> Vec<String> {
    let mut entries = entries.to_vec();
    entries.sort_by_key(|entry| entry.gpu);
    let card = |entry: &Entry| {
        entry.word.split_once('.').zip(entry.gpu).map(|((card, _), gpu)| (card.to_owned(), node.gpus[gpu.0].pci()))
    };
    let words =
        entries.chunk_by(|a, b| card(a).is_some() && card(a) == card(b)).flat_map(|tiles| match card(tiles[0]) {
            Some((number, address)) if node.gpus.iter().filter(|gpu| gpu.pci() == address).count() == tiles.len() => {
                vec![number]
            }
            _ => tiles.iter().map(|tile| tile.word.clone()).collect(),
        });
    words.collect()
}

pub(super) fn needs_pci_order(view: RankView<'_>) -> bool {
    view.steers_gpus() && !view.job.gpus.counts_by_speed && !view.plan.gpus.entries.is_empty()
}

pub(super) fn mig_note(view: RankView<'_>) -> Option<String> {
    let slices = list(view).into_iter().filter(|entry| gpus::is_mig_slice(&entry.word)).count();
    let advice = if view.share.gpus.len() > 1 {
        "start a task for each slice, or ask for one larger slice"
    } else {
        "add visible=own to show each rank its own"
    };
    let is_left_to_workers = view.task.program.starts_workers() || view.share.gpus.is_empty();
    (slices > 1 && !is_left_to_workers)
        .then(|| format!("a task sees {slices} MIG slices, but one process uses only one of them; {advice}"))
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let hidden = if view.options.gpus == GpuChoice::None { &view.job.gpus.shown[..] } else { &[] };
    let is_dealt = |vendor: &Vendor| view.plan.gpus.entries.iter().chain(hidden).any(|entry| entry.vendor == *vendor);
    // AMD comes first, since it clears a variable that NVIDIA may need.
    for vendor in [Vendor::Amd, Vendor::Nvidia, Vendor::Intel].into_iter().filter(is_dealt) {
        let entries: Vec<&Entry> = list(view).into_iter().filter(|entry| entry.vendor == vendor).collect();
        if vendor == Vendor::Nvidia && needs_pci_order(view) && changes.current(ORDER).is_none() {
            changes.narrow(ORDER, PCI_ORDER, "CUDA would otherwise count the fastest GPU first");
        }
        let name = gpus::variable(vendor);
        let is_only_list = || {
            let list = changes.users.raw(name);
            list.is_some()
                && AMD_FILTERS.iter().all(|filter| changes.users.raw(filter).is_none_or(|own| Some(own) == list))
        };
        let reason = match view.visible {
            Visible::Keep if vendor == Vendor::Amd && view.steers_gpus() && is_only_list() => {
                filter_nothing(view, entries.len(), changes);
                continue;
            }
            Visible::Keep => continue,
            _ if entries.is_empty() => "the rank has none of these GPUs",
            Visible::Own => "the rank's own GPUs",
            Visible::ByRank => "entry r is the GPU of rank r",
        };
        if vendor != Vendor::Intel {
            changes.narrow(name, joined(entries.iter().map(|entry| &entry.word), ","), reason);
        } else if !entries.is_empty() {
            // An empty mask would show them all.
            changes.narrow(name, intel_words(view.node, &entries).join(","), reason);
            if gpus::selector(changes.users) != Selector::All {
                changes.narrow(gpus::SELECTOR, "level_zero:gpu", "its numbers referred to the earlier list of GPUs");
            }
        }
        if vendor == Vendor::Amd {
            filter_nothing(view, entries.len(), changes);
        }
    }
}

/// HIP picks again from the `count` GPUs of ROCm's list, and Ray refuses that list unless HIP's is set too.
fn filter_nothing(view: RankView<'_>, count: usize, changes: &mut Changes<'_>) {
    let [hip, others @ ..] = AMD_FILTERS;
    if view.task.program.torchrun.as_ref().is_some_and(|torchrun| torchrun.deals_gpus) {
        changes.unset(hip, "HIP would follow it in place of the GPU that torchrun gives each worker");
    } else {
        changes.narrow(
            hip,
            joined(0..count, ","),
            "all of ROCR_VISIBLE_DEVICES, which Ray and vLLM need to be listed here",
        );
    }
    for filter in others {
        changes.unset(filter, "it would filter ROCR_VISIBLE_DEVICES again");
    }
}
