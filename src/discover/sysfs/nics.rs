//! RDMA and Slingshot adapters.

use super::{Files, pci};
use crate::node::{Nic, Port};

pub(in crate::discover) fn read(files: &Files) -> Vec<Nic> {
    let mut nics = Vec::new();
    for class in ["infiniband", "cxi"] {
        for name in files.names(&format!("sys/class/{class}"), &|_| true) {
            let folder = files.resolve(&format!("sys/class/{class}/{name}"));
            // Soft RoCE and its like hang below no PCI device.
            let Some(device) = pci::above(&folder) else { continue };
            let (port, iwarp) = if class == "cxi" {
                (slingshot_port(files, device), false)
            } else {
                let kind = files.line(&format!("{folder}/node_type")).unwrap_or_default();
                (rdma_port(files, &folder), kind.ends_with("RNIC"))
            };
            // A device cgroup or a container can hide an adapter as it does a GPU.
            let verbs = files.numbered(&format!("{device}/infiniband_verbs"), "uverbs");
            let can_open = |number: &u32| files.can_open(&format!("dev/infiniband/uverbs{number}"));
            let port = Port { active: port.active && verbs.first().is_none_or(can_open), ..port };
            nics.push(Nic::new(name, pci::read(files, device), &port, iwarp));
        }
    }
    nics
}

/// The first active port, or else the first.
fn rdma_port(files: &Files, folder: &str) -> Port {
    let read = |number: u32, name: &str| files.line(&format!("{folder}/ports/{number}/{name}")).unwrap_or_default();
    let numbers = files.numbered(&format!("{folder}/ports"), "");
    let active = numbers.iter().find(|&&number| read(number, "state").contains("ACTIVE"));
    let number = active.or(numbers.first()).copied().unwrap_or(1);
    Port {
        number,
        active: active.is_some(),
        ethernet: read(number, "link_layer") == "Ethernet",
        rate: read(number, "rate"),
    }
}

/// The link's state is that of its Ethernet interface, which a container's network namespace may hide.
fn slingshot_port(files: &Files, device: &str) -> Port {
    let interfaces = files.names(&format!("{device}/net"), &|_| true);
    let read = |name: &str| files.line(&format!("{device}/net/{}/{name}", interfaces.first()?));
    let megabits = read("speed").and_then(|speed| speed.parse::<u32>().ok());
    Port {
        number: 1,
        active: read("operstate").as_deref() != Some("down"),
        ethernet: false,
        rate: megabits.map(|rate| format!("{} Gb/sec", rate / 1000)).unwrap_or_default(),
    }
}
