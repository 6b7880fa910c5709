//! GPUs and network adapters in hwloc's XML.

use super::element::{Element, Problem};
use crate::node::{Gpu, GpuRole, Inventory, Nic, PciAddress, PciDevice, Port, Vendor, role_of};

/// VGA, 3D and other display controllers, and processing accelerators.
const GPU_CLASSES: [u16; 4] = [0x0300, 0x0302, 0x0380, 0x1200];
const GPU_VENDORS: [(u16, Vendor); 3] = [(0x10de, Vendor::Nvidia), (0x1002, Vendor::Amd), (0x8086, Vendor::Intel)];
const ETHERNET: u16 = 0x0200;
const CRAY: u16 = 0x17db;

pub(super) fn read(object: Element<'_>, Inventory { node, nics, .. }: &mut Inventory) -> Result<(), Problem> {
    let (class, device) = pci_device(object)?;
    let children: Vec<(Element<'_>, &str)> =
        object.children("object").filter_map(|child| Some((child, child.get("name")?))).collect();
    if let Some(&(_, vendor)) = GPU_VENDORS.iter().find(|row| row.0 == device.vendor_id) {
        let found = gpus(vendor, class, &device, &children);
        match role_of(vendor, &device) {
            GpuRole::Compute => node.gpus.extend(found),
            GpuRole::Integrated => node.integrated.extend(found),
            GpuRole::Console => {}
        }
    }
    nics.extend(children.iter().filter_map(|&(child, name)| nic(class, &device, child, name)));
    Ok(())
}

/// `pci_type` reads `0302 [10de:20b0] [10de:134f] a1`.
fn pci_device(object: Element<'_>) -> Result<(u16, PciDevice), Problem> {
    let address = |object: Element<'_>| PciAddress::parse(object.get("pci_busid")?);
    let words = object.get("pci_type").unwrap_or_default().split([' ', '[', ':', ']']);
    let ids: Vec<u16> = words.filter_map(|word| u16::from_str_radix(word, 16).ok()).collect();
    let (Some(own), &[class, vendor_id, device_id, ..]) = (address(object), &ids[..]) else {
        return Err(object.problem("lacks a pci_busid or pci_type"));
    };
    let mut bridges: Vec<PciAddress> = object.ancestors().filter_map(address).collect();
    bridges.reverse();
    Ok((class, PciDevice { address: own, bridges, vendor_id, device_id, local: object.enclosing_cpus()? }))
}

fn numbered(name: &str, prefix: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// One GPU for each device that the vendor's library listed, or one in all where hwloc was built without it.
fn gpus(vendor: Vendor, class: u16, device: &PciDevice, children: &[(Element<'_>, &str)]) -> Vec<Gpu> {
    let whole = Gpu::new(vendor, device.clone());
    let mut parts = Vec::new();
    for &(child, name) in children {
        if numbered(name, "nvml").is_some() {
            parts.push(Gpu { uuid: child.info("NVIDIAUUID").map(str::to_owned), ..whole.clone() });
        } else if let Some(number) = numbered(name, "rsmi") {
            let uuid = child.info("AMDUUID").map(|id| format!("GPU-{id:0>16}"));
            parts.push(Gpu { uuid, kfd_node: Some(number), ..whole.clone() });
        } else if numbered(name, "ze").is_some() {
            parts.extend(std::iter::repeat_n(whole.clone(), child.children("object").count().max(1)));
        }
    }
    if parts.is_empty() && GPU_CLASSES.contains(&class) && (vendor == Vendor::Amd || class != 0x1200) {
        parts.push(whole);
    }
    parts.into_iter().enumerate().map(|(partition, gpu)| Gpu { partition, ..gpu }).collect()
}

/// The type is a number up to format 2, and a set of bits from format 3 on.
fn is_open_fabrics(osdev_type: u32) -> bool {
    osdev_type == 3 || osdev_type & 32 != 0
}

/// hwloc records no rates, and knows a Slingshot adapter only by its Ethernet interface.
fn nic(class: u16, device: &PciDevice, object: Element<'_>, name: &str) -> Option<Nic> {
    if device.vendor_id == CRAY {
        let number: u32 = name.strip_prefix("hs")?.trim_start_matches(char::is_alphabetic).parse().ok()?;
        let port = Port { number: 1, active: true, ..Port::default() };
        return Some(Nic::new(format!("cxi{number}"), device.clone(), &port, false));
    }
    if object.info("NodeGUID").is_none() && !object.number("osdev_type").is_some_and(is_open_fabrics) {
        return None;
    }
    // An adapter whose ports are not described is taken to be up.
    let state = |port: u32| object.info(&format!("Port{port}State"));
    let active = (1..=4).find(|&port| state(port) == Some("4")).or(state(1).is_none().then_some(1));
    let port = Port {
        number: active.unwrap_or(1),
        active: active.is_some(),
        ethernet: class == ETHERNET,
        rate: String::new(),
    };
    Some(Nic::new(name.to_owned(), device.clone(), &port, false))
}
