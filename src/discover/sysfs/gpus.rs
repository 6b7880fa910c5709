//! NVIDIA, AMD and Intel GPUs, from what their drivers show. No vendor library is loaded.

use super::pci::{self, Drivers};
use super::{Files, field};
use crate::node::{Gpu, GpuRole, Node, PciAddress, Vendor, role_of};

pub(super) const NVIDIA: &str = "proc/driver/nvidia/gpus";
const KFD: &str = "sys/devices/virtual/kfd/kfd/topology/nodes";

pub(super) fn read(files: &Files, node: &mut Node) {
    let drivers = &Drivers::read(files);
    for gpu in [nvidia(files, drivers), amd(files, drivers), intel(files, drivers)].into_iter().flatten() {
        match role_of(gpu.vendor, &gpu.device) {
            GpuRole::Compute => node.gpus.push(gpu),
            GpuRole::Integrated => node.integrated.push(gpu),
            GpuRole::Console => {}
        }
    }
    awaiting_device_files(files, node);
    for gpu in node.gpus.iter_mut().chain(&mut node.integrated) {
        gpu.accessible = files.can_open_gpu(gpu);
    }
}

/// NVIDIA's device files are often made only when the first program uses a GPU, and WSL has one file for all.
fn awaiting_device_files(files: &Files, node: &mut Node) {
    let mut with_file: Vec<&mut Gpu> =
        node.gpus.iter_mut().filter(|gpu| gpu.vendor == Vendor::Nvidia && gpu.device_file.is_some()).collect();
    if !with_file.is_empty() && with_file.iter().flat_map(|gpu| &gpu.device_file).all(|path| files.is_missing(path)) {
        for gpu in &mut with_file {
            gpu.device_file = None;
        }
        let note = "no /dev/nvidiaN exists, so all of the driver's GPUs are dealt; \
            run nvidia-smi once to make the files, or add gpus=none in a container without them";
        node.notes.push(note.into());
    } else if node.gpus.is_empty() && files.exists("dev/dxg") {
        node.has_unseen_gpus = true;
        let note =
            "WSL's /dev/dxg does not say which GPUs there are; list them in CUDA_VISIBLE_DEVICES to have them dealt";
        node.notes.push(note.into());
    }
}

/// A container may show only its own GPUs under /proc, while the driver's folder in sysfs lists them all.
fn nvidia(files: &Files, drivers: &Drivers<'_>) -> Vec<Gpu> {
    let described = files.entries(NVIDIA, PciAddress::parse);
    let mut addresses = [drivers.devices_of("nvidia"), described.clone()].concat();
    addresses.sort();
    addresses.dedup();
    let read = |address: PciAddress| {
        let mut gpu = Gpu::new(Vendor::Nvidia, pci::read(files, &pci::folder_of(files, address)));
        let text = files.text(&format!("{NVIDIA}/{address}/information")).unwrap_or_default();
        gpu.uuid = field(&text, "GPU UUID").filter(|uuid| !uuid.contains('?')).map(str::to_owned);
        if field(&text, "GPU Excluded") == Some("Yes") || !described.is_empty() && !described.contains(&address) {
            gpu.accessible = false;
        } else {
            let minor = field(&text, "Device Minor").and_then(|minor| minor.parse::<u32>().ok());
            gpu.device_file = minor.map(|minor| format!("dev/nvidia{minor}"));
        }
        gpu
    };
    addresses.into_iter().map(read).collect()
}

fn render_file(minor: u64) -> String {
    format!("dev/dri/renderD{minor}")
}

/// A device of a DRM driver, and its folder.
fn drm_device(files: &Files, vendor: Vendor, address: PciAddress) -> (Gpu, String) {
    let folder = pci::folder_of(files, address);
    let mut gpu = Gpu::new(vendor, pci::read(files, &folder));
    let minors = files.numbered(&format!("{folder}/drm"), "renderD");
    gpu.device_file = minors.first().map(|&minor| render_file(minor.into()));
    (gpu, folder)
}

/// One GPU for each KFD node, so a partitioned MI300 gives several with one address. KFD refuses to describe the nodes
/// that a device cgroup hides; such a device counts once.
fn amd(files: &Files, drivers: &Drivers<'_>) -> Vec<Gpu> {
    let addresses = drivers.devices_of("amdgpu");
    if addresses.is_empty() {
        return Vec::new();
    }
    let property = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok()).unwrap_or(0)
    };
    let nodes: Vec<(u32, String)> = (files.numbered(KFD, "").into_iter())
        .filter_map(|number| Some((number, files.text(&format!("{KFD}/{number}/properties"))?)))
        .filter(|(_, text)| property(text, "simd_count") > 0)
        .collect();
    let mut gpus = Vec::new();
    // A partition may have a function's number that no device has, and is then the first one's in its slot.
    let owner = |text: &str| {
        let own = PciAddress::at(property(text, "domain"), property(text, "location_id"));
        addresses.iter().copied().filter(|address| address.is_beside(own)).min_by_key(|&address| address != own)
    };
    for &address in &addresses {
        let (whole, _) = drm_device(files, Vendor::Amd, address);
        let own = nodes.iter().filter(|(_, text)| owner(text) == Some(address));
        let partitions = own.enumerate().map(|(partition, (number, text))| Gpu {
            partition,
            kfd_node: Some(*number),
            uuid: Some(property(text, "unique_id")).filter(|&id| id != 0).map(|id| format!("GPU-{id:016x}")),
            device_file: Some(render_file(property(text, "drm_render_minor"))),
            ..whole.clone()
        });
        let before = gpus.len();
        gpus.extend(partitions);
        if gpus.len() == before {
            // Where KFD describes other GPUs but not this one, ROCm does not count it.
            gpus.push(if nodes.is_empty() { whole } else { Gpu { accessible: false, device_file: None, ..whole } });
        }
    }
    gpus
}

fn intel(files: &Files, drivers: &Drivers<'_>) -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for driver in ["i915", "xe"] {
        for address in drivers.devices_of(driver) {
            let (whole, folder) = drm_device(files, Vendor::Intel, address);
            let tiles = if driver == "xe" {
                files.numbered(&folder, "tile").len()
            } else {
                let cards = files.numbered(&format!("{folder}/drm"), "card");
                cards.first().map_or(0, |card| files.numbered(&format!("{folder}/drm/card{card}/gt"), "gt").len())
            };
            gpus.extend((0..tiles.max(1)).map(|partition| Gpu { partition, ..whole.clone() }));
        }
    }
    gpus
}
