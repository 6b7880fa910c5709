//! A PCI device's identity, locality and place in the tree.

use itertools::Itertools;

use super::Files;
use crate::node::{PciAddress, PciDevice};

/// Which driver has claimed which device.
pub(super) struct Drivers<'a> {
    files: &'a Files,
    /// Each device of a saved machine, with where its `driver` link leads.
    links: Vec<(PciAddress, String)>,
}

impl<'a> Drivers<'a> {
    /// The kernel links both ways, and a node has hundreds of PCI functions, so on this machine we never walk them. A
    /// copy may have only the links that lead from the devices, as ghw's snapshots do.
    pub(super) fn read(files: &'a Files) -> Self {
        let devices =
            if files.is_live() { Vec::new() } else { files.entries("sys/bus/pci/devices", PciAddress::parse) };
        let link = |address| (address, files.resolve(&format!("{}/driver", folder_of(files, address))));
        Self { files, links: devices.into_iter().map(link).collect() }
    }

    /// In PCI order.
    pub(super) fn devices_of(&self, driver: &str) -> Vec<PciAddress> {
        let listed = self.files.entries(&format!("sys/bus/pci/drivers/{driver}"), PciAddress::parse);
        let linked = self.links.iter().filter(|(_, target)| target.rsplit('/').next() == Some(driver));
        listed.into_iter().chain(linked.map(|&(address, _)| address)).sorted().dedup().collect()
    }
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
