//! The GPUs that each vendor's runtime would show a process, and the words that name them in its variable.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::environ::Environ;
use crate::node::{Gpu, GpuIndex, MOST_GPUS, Node, Vendor};

/// A job's GPUs, as its tasks would name them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    /// The GPUs of every vendor that can be opened, as a runtime counts them when no variable is set.
    pub openable: Vec<Entry>,
    /// What the runtime shows as things stand.
    pub shown: Vec<Entry>,
    /// The entries of `shown` that the job is meant to use.
    pub allocated: Vec<Entry>,
    /// Whether a variable says what to show.
    pub is_listed: bool,
    /// Why the list is to be left alone, unless an option says otherwise.
    pub kept_for: Option<KeptFor>,
    /// Whether the words count NVIDIA's GPUs fastest first, so that `CUDA_DEVICE_ORDER` would change their meaning.
    pub counts_by_speed: bool,
    /// Whether the list had the numbers from outside a container, and has been read as meaning all that is inside.
    pub had_hosts_numbers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeptFor {
    /// The user told the launcher so.
    User,
    /// The launcher has counted the job's GPUs without naming them. No option overrides this.
    Unnamed,
    /// The list of a client of CUDA's MPS counts the server's GPUs.
    Mps,
    /// A limit for clients of MPS is set, so the site probably runs a daemon in the default place.
    MpsLimit,
    /// SYCL's selector picks from the list in a way that we do not follow.
    Selector,
}

impl Gpus {
    /// `is_launchers` says that the list is a launcher's, which means PCI order whatever CUDA's would be.
    pub fn new(node: &Node, environ: &Environ, is_launchers: bool, can_open: impl Fn(&Gpu) -> bool) -> Self {
        let models = node.gpus.iter().chain(&node.integrated).filter(|gpu| gpu.vendor == Vendor::Nvidia);
        let is_users_list = !is_launchers && is_listed(Vendor::Nvidia, environ);
        let counts_by_speed = !models.map(|gpu| gpu.device.device_id).all_equal()
            && environ.get("CUDA_DEVICE_ORDER").map_or(is_users_list, |order| order != "PCI_BUS_ID");
        let openable = Vendor::ALL.map(|vendor| openable(node, vendor, environ, counts_by_speed, &can_open));
        let shown_by = |vendor: Vendor| shown(node, vendor, environ, &openable[vendor as usize]);
        // A program is built for one runtime, so the vendor with the most GPUs on show counts. Where none was
        // discovered, the variables are all that there is to go by.
        let present = Vendor::ALL.into_iter().filter(|&vendor| node.gpus.iter().any(|gpu| gpu.vendor == vendor));
        let vendor = present
            .min_by_key(|&vendor| Reverse(shown_by(vendor).iter().filter(|entry| entry.gpu.is_some()).count()))
            .or_else(|| Vendor::ALL.into_iter().find(|&vendor| environ.has(variable(vendor))));
        let shown = vendor.map(shown_by).unwrap_or_default();
        let is_listed = vendor.is_some_and(|vendor| is_listed(vendor, environ));
        Self {
            // Integrated graphics are in the runtime's list, but nobody asked for them.
            allocated: shown.iter().filter(|entry| is_listed || entry.gpu.is_some()).cloned().collect(),
            openable: openable.concat(),
            shown,
            is_listed,
            kept_for: match vendor {
                Some(Vendor::Nvidia) if environ.has(MPS_PIPES) => Some(KeptFor::Mps),
                Some(Vendor::Nvidia) if environ.has(MPS_LIMIT) => Some(KeptFor::MpsLimit),
                Some(Vendor::Intel) if selector(environ) == Selector::Other => Some(KeptFor::Selector),
                _ => None,
            },
            counts_by_speed,
            had_hosts_numbers: environ
                .get(variable(Vendor::Nvidia))
                .is_some_and(|list| has_hosts_numbers(&list, &openable[Vendor::Nvidia as usize])),
        }
    }
}

pub const MPS_PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
pub const MPS_LIMIT: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

/// One entry of a visible-device list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub vendor: Vendor,
    /// The entry as it is written in the vendor's variable.
    pub word: String,
    /// `None` if the entry matches no GPU that was discovered.
    pub gpu: Option<GpuIndex>,
}

pub fn variable(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia => "CUDA_VISIBLE_DEVICES",
        Vendor::Amd => "ROCR_VISIBLE_DEVICES",
        Vendor::Intel => "ZE_AFFINITY_MASK",
    }
}

/// What filters AMD's list a second time; the first that is set counts.
pub const AMD_FILTERS: [&str; 3] = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// Whether anything says which of this vendor's GPUs to show.
fn is_listed(vendor: Vendor, environ: &Environ) -> bool {
    match vendor {
        Vendor::Nvidia => environ.raw(variable(vendor)).is_some(),
        Vendor::Amd => AMD_FILTERS.into_iter().chain([variable(vendor)]).any(|name| environ.raw(name).is_some()),
        Vendor::Intel => environ.has(variable(vendor)) || matches!(selector(environ), Selector::Devices(_)),
    }
}

/// Whether Level Zero counts cards, and names their tiles `card.tile`. It knows the word only in capitals.
fn is_composite(environ: &Environ) -> bool {
    environ.text("ZE_FLAT_DEVICE_HIERARCHY").as_deref() == Some("COMPOSITE")
}

/// What the runtime shows when no variable is set: the GPUs that can be opened, counted from 0.
fn openable(
    node: &Node,
    vendor: Vendor,
    environ: &Environ,
    by_speed: bool,
    can_open: impl Fn(&Gpu) -> bool,
) -> Vec<Entry> {
    let all = node.gpus.iter().map(|gpu| (gpu, Some(gpu.index))).chain(node.integrated.iter().map(|gpu| (gpu, None)));
    let mut found: Vec<(&Gpu, Option<GpuIndex>)> =
        all.filter(|(gpu, _)| gpu.vendor == vendor && can_open(gpu)).collect();
    // Unless NVIDIA's GPUs count in PCI order, display devices come last, as they do by speed.
    found.sort_by_key(|(gpu, _)| (gpu.kfd_node, (vendor == Vendor::Nvidia && !by_speed).then(|| gpu.pci())));
    let cards = found.chunk_by(|a, b| vendor == Vendor::Intel && is_composite(environ) && a.0.pci() == b.0.pci());
    let entries = cards.enumerate().flat_map(|(number, tiles)| {
        tiles.iter().map(move |&(tile, gpu)| {
            let word = if tiles.len() == 1 { number.to_string() } else { format!("{number}.{}", tile.partition) };
            Entry { vendor, word, gpu }
        })
    });
    entries.collect()
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).take(MOST_GPUS)
}

/// What the runtime shows with the variables as they are.
fn shown(node: &Node, vendor: Vendor, environ: &Environ, all: &[Entry]) -> Vec<Entry> {
    let first = environ.text(variable(vendor));
    match (vendor, &first) {
        (Vendor::Intel, _) => {
            let mask = environ.get(variable(vendor));
            let masked = mask.map_or_else(|| all.to_vec(), |list| masked(&list, all, is_composite(environ)));
            let Selector::Devices(numbers) = selector(environ) else { return masked };
            let devices = masked.chunk_by(|a, b| a.word.split('.').next() == b.word.split('.').next());
            devices
                .enumerate()
                .filter(|(number, _)| numbers.contains(number))
                .flat_map(|(_, tiles)| tiles)
                .cloned()
                .collect()
        }
        (Vendor::Nvidia, Some(list)) if has_hosts_numbers(list, all) => all.to_vec(),
        (Vendor::Nvidia, Some(list)) => selected(node, vendor, list, all),
        (Vendor::Amd, _) => {
            let outer = first.as_ref().map_or_else(|| all.to_vec(), |list| selected(node, vendor, list, all));
            // The same list in both is Slurm's way of saying it once.
            let Some(second) =
                AMD_FILTERS.iter().find_map(|name| environ.text(name)).filter(|list| Some(list) != first.as_ref())
            else {
                return outer;
            };
            let renumbered: Vec<Entry> = (0..)
                .zip(&outer)
                .map(|(number, entry): (usize, _)| Entry { word: number.to_string(), ..*entry })
                .collect();
            let inner = selected(node, vendor, &second, &renumbered).into_iter();
            inner
                .map(|entry| {
                    entry.word.parse().ok().and_then(|number: usize| outer.get(number)).cloned().unwrap_or(entry)
                })
                .collect()
        }
        _ => all.to_vec(),
    }
}

/// A container that holds some of the GPUs counts them from 0, while its list may still be the one from outside.
fn has_hosts_numbers(list: &str, all: &[Entry]) -> bool {
    let numbers = || words(list).map(|word| word.parse().ok().map(GpuIndex));
    numbers().sorted().eq(all.iter().map(|entry| entry.gpu)) && numbers().flatten().any(|number| number.0 >= all.len())
}

pub const SELECTOR: &str = "ONEAPI_DEVICE_SELECTOR";

/// What SYCL picks from the devices that Level Zero's mask shows.
#[derive(PartialEq)]
pub enum Selector {
    All,
    Devices(Vec<usize>),
    Other,
}

pub fn selector(environ: &Environ) -> Selector {
    let Some(text) = environ.get(SELECTOR).filter(|text| text.contains(|c: char| c.is_ascii_digit())) else {
        return Selector::All;
    };
    let numbers = text.strip_prefix("level_zero:").and_then(|list| words(list).map(|word| word.parse().ok()).collect());
    numbers.map_or(Selector::Other, Selector::Devices)
}

/// What CUDA reads of a list. It takes indexes or UUIDs, whichever come first. It ignores what follows an index's
/// digits, so `0-3` and `0 1` both mean `0`.
fn cuda_words(list: &str) -> impl Iterator<Item = &str> {
    let has_uuids = words(list).next().is_some_and(is_uuid);
    words(list)
        .take_while(move |word| is_uuid(word) == has_uuids)
        .map(move |word| word.split(|c: char| !has_uuids && !c.is_ascii_digit() && c != '+').next().unwrap_or_default())
}

pub fn is_uuid(word: &str) -> bool {
    word.starts_with("GPU-") || is_mig_slice(word)
}

pub fn is_mig_slice(word: &str) -> bool {
    word.starts_with("MIG-")
}

/// CUDA's and ROCm's lists: indexes and UUIDs, ended by anything else, such as Slurm's `NoDevFiles`. A duplicate ends
/// them too. CUDA would then show nothing, but the list that a rank gets has no duplicate.
fn selected(node: &Node, vendor: Vendor, list: &str, all: &[Entry]) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let read = if vendor == Vendor::Nvidia { cuda_words(list).collect_vec() } else { words(list).collect() };
    for word in read {
        let gpu = if let Ok(number) = word.parse::<usize>() {
            all.get(number).and_then(|entry| entry.gpu)
        } else if is_uuid(word) {
            // A UUID may be cut short. An old-style MIG slice, MIG-GPU-uuid/1/0, names its GPU; a new one does not.
            let start = word.trim_start_matches("MIG-").split('/').next().unwrap_or_default().to_ascii_lowercase();
            let has_uuid = |gpu: &GpuIndex| {
                node.gpus[gpu.0].uuid.as_ref().is_some_and(|uuid| uuid.to_ascii_lowercase().starts_with(&start))
            };
            if start.len() > "gpu-".len() { all.iter().filter_map(|entry| entry.gpu).find(has_uuid) } else { None }
        } else {
            break;
        };
        if entries.iter().any(|entry| entry.word == word) {
            break;
        }
        entries.push(Entry { vendor, word: word.to_owned(), gpu });
    }
    entries
}

/// Level Zero's mask picks devices but cannot reorder them. Unless it counts cards, it ignores `card.tile`.
fn masked(list: &str, all: &[Entry], composite: bool) -> Vec<Entry> {
    let mut wanted: Vec<&str> =
        words(list).filter(|word| !word.is_empty() && (composite || !word.contains('.'))).collect();
    let names = |entry: &Entry, word: &str| {
        entry.word == word || entry.word.split('.').next() == Some(word) || word.strip_suffix(".0") == Some(&entry.word)
    };
    let mut entries: Vec<Entry> =
        all.iter().filter(|entry| wanted.iter().any(|word| names(entry, word))).cloned().collect();
    wanted.retain(|word| !all.iter().any(|entry| names(entry, word)));
    wanted.dedup();
    entries.extend(wanted.into_iter().map(|word| Entry { vendor: Vendor::Intel, word: word.to_owned(), gpu: None }));
    entries
}
