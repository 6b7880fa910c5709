//! PCI addresses, and where a device hangs.

use std::fmt;

use crate::ids::CpuSet;

/// A PCI function, written `0000:c1:00.0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    slot: u8,
    function: u8,
}

impl PciAddress {
    /// Takes the kernel's form, nvidia-smi's longer domain, and lspci's form without one.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, slot) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        let byte = |digits: &str| u8::from_str_radix(digits, 16).ok();
        let domain = u32::from_str_radix(domain, 16).ok()?;
        Some(Self { domain, bus: byte(bus)?, slot: byte(slot)?, function: byte(function)? })
    }

    /// The device that KFD's `domain` and `location_id` name. KFD numbers partitions in the function's bits or
    /// above the bus, depending on the kernel.
    pub fn at(domain: u64, location: u64) -> Self {
        Self {
            domain: domain as u32,
            bus: (location >> 8) as u8,
            slot: (location >> 3 & 31) as u8,
            function: (location & 7) as u8,
        }
    }

    /// Whether two functions are in one slot.
    pub fn is_beside(self, other: Self) -> bool {
        Self { function: other.function, ..self } == other
    }

    /// The domain and bus, as sysfs names a host bridge.
    pub fn bus(self) -> (u32, u8) {
        (self.domain, self.bus)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.slot, self.function)
    }
}

/// What GPUs and adapters have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PciDevice {
    pub address: PciAddress,
    /// The bridges above the device, root port first.
    pub bridges: Vec<PciAddress>,
    pub vendor_id: u16,
    pub device_id: u16,
    /// The CPUs that the firmware calls local.
    pub local: CpuSet,
}

impl PciDevice {
    /// A device that is local to no online CPU is equally near to all.
    pub(super) fn keep_online(&mut self, online: &CpuSet) {
        self.local = self.local.intersection(online);
        if self.local.is_empty() {
            self.local = online.clone();
        }
    }

    /// How many levels of the PCIe tree two devices share: 0 under different host bridges.
    pub fn shared_levels(&self, other: &Self) -> usize {
        let host = |device: &Self| device.bridges.first().unwrap_or(&device.address).bus();
        let bridges = self.bridges.iter().zip(&other.bridges).take_while(|(a, b)| a == b).count();
        usize::from(host(self) == host(other)) + bridges
    }
}
