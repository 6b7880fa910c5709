//! A PCI device's identity, locality and place in the tree.

use super::Files;
use crate::node::{PciAddress, PciDevice};

/// The devices that a driver has claimed. A node has hundreds of PCI functions, so we never walk them all.
pub(super) fn driven_by(files: &Files, driver: &str) -> Vec<PciAddress> {
    files.entries(&format!("sys/bus/pci/drivers/{driver}"), PciAddress::parse)
}

/// The device's own folder under sys/devices.
pub(super) fn folder_of(files: &Files, address: PciAddress) -> String {
    files.resolve(&format!("sys/bus/pci/devices/{address}"))
}

/// The folder of the PCI device that `path` lies below.
pub(super) fn above(path: &str) -> Option<&str> {
    let mut ancestors = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
    ancestors.find(|folder| folder.rsplit('/').next().and_then(PciAddress::parse).is_some())
}

/// The path of `folder` names the device and every bridge above it.
pub(super) fn read(files: &Files, folder: &str) -> PciDevice {
    let mut bridges: Vec<PciAddress> = folder.split('/').filter_map(PciAddress::parse).collect();
    let id = |name: &str| files.hex(&format!("{folder}/{name}")).unwrap_or(0) as u16;
    PciDevice {
        address: bridges.pop().unwrap_or_default(),
        bridges,
        vendor_id: id("vendor"),
        device_id: id("device"),
        local: files.list_or_mask(folder, "local_cpulist", "local_cpus").ok().flatten().unwrap_or_default(),
    }
}
