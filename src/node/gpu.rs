//! GPUs, and which display devices count as one.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{PciAddress, PciDevice};
use crate::ids::CpuSet;

/// No node has more GPUs, tiles and slices than this.
pub const MOST_GPUS: usize = 1024;

/// A GPU's place among the node's compute GPUs, in PCI order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuIndex(pub usize);

impl fmt::Display for GpuIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whose runtime drives a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    /// CUDA.
    Nvidia,
    /// ROCm.
    Amd,
    /// Level Zero.
    Intel,
}

impl Vendor {
    pub const ALL: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Intel];

    /// `nvidia`, `amd` or `intel`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
            Self::Intel => "intel",
        }
    }

    pub fn runtime(self) -> &'static str {
        match self {
            Self::Nvidia => "CUDA",
            Self::Amd => "HIP",
            Self::Intel => "Level Zero",
        }
    }
}

/// A GPU, or one tile or partition of it.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// The GPU's place among the node's GPUs.
    pub index: GpuIndex,
    /// The GPU's maker.
    pub vendor: Vendor,
    /// The number of the tile or partition within the PCI device.
    pub partition: usize,
    /// Whether this process can open the GPU; a device cgroup or a container may hide it.
    pub accessible: bool,
    pub device: PciDevice,
    /// The L3 group that the board wires the GPU to, where that is finer than what the firmware reports.
    pub wired: Option<CpuSet>,
    pub uuid: Option<String>,
    /// The file that a program opens to use the GPU, below the root.
    pub device_file: Option<String>,
    /// AMD's runtime counts in the order of these numbers rather than in PCI order.
    pub kfd_node: Option<u32>,
}

impl Gpu {
    pub fn new(vendor: Vendor, device: PciDevice) -> Self {
        Self {
            index: GpuIndex::default(),
            vendor,
            partition: 0,
            accessible: true,
            device,
            wired: None,
            uuid: None,
            device_file: None,
            kfd_node: None,
        }
    }

    /// The GPU's PCI address.
    pub fn pci(&self) -> PciAddress {
        self.device.address
    }

    /// The CPUs nearest to the GPU.
    pub fn local_cpus(&self) -> &CpuSet {
        self.wired.as_ref().unwrap_or(&self.device.local)
    }

    /// The CMake option that builds Kokkos for this GPU.
    pub fn kokkos_arch(&self) -> Option<String> {
        let found =
            KOKKOS.iter().find(|(vendor, ids, _)| *vendor == self.vendor && ids.contains(&self.device.device_id));
        found.map(|(_, _, name)| format!("Kokkos_ARCH_{name}"))
    }
}

const KOKKOS: &[(Vendor, RangeInclusive<u16>, &str)] = &[
    (Vendor::Nvidia, 0x102d..=0x102d, "KEPLER37"),
    (Vendor::Nvidia, 0x1000..=0x103f, "KEPLER35"),
    (Vendor::Nvidia, 0x13c0..=0x143f, "MAXWELL52"),
    (Vendor::Nvidia, 0x15f0..=0x15ff, "PASCAL60"),
    (Vendor::Nvidia, 0x17c0..=0x17ff, "MAXWELL52"),
    (Vendor::Nvidia, 0x1b00..=0x1d7f, "PASCAL61"),
    (Vendor::Nvidia, 0x1d80..=0x1dff, "VOLTA70"),
    (Vendor::Nvidia, 0x1e00..=0x1fff, "TURING75"),
    (Vendor::Nvidia, 0x2080..=0x20ff, "AMPERE80"),
    (Vendor::Nvidia, 0x2180..=0x21ff, "TURING75"),
    (Vendor::Nvidia, 0x2200..=0x227f, "AMPERE86"),
    (Vendor::Nvidia, 0x2300..=0x237f, "HOPPER90"),
    (Vendor::Nvidia, 0x2400..=0x25ff, "AMPERE86"),
    (Vendor::Nvidia, 0x2680..=0x28ff, "ADA89"),
    (Vendor::Nvidia, 0x2900..=0x297f, "BLACKWELL100"),
    (Vendor::Nvidia, 0x2b80..=0x2dff, "BLACKWELL120"),
    (Vendor::Amd, 0x66a0..=0x66af, "AMD_GFX906"),
    (Vendor::Amd, 0x7388..=0x7390, "AMD_GFX908"),
    (Vendor::Amd, 0x73a0..=0x73bf, "AMD_GFX1030"),
    (Vendor::Amd, 0x7408..=0x7410, "AMD_GFX90A"),
    (Vendor::Amd, 0x7448..=0x745e, "AMD_GFX1100"),
    (Vendor::Amd, 0x74a0..=0x74a0, "AMD_GFX942_APU"),
    (Vendor::Amd, 0x74a1..=0x74bf, "AMD_GFX942"),
    (Vendor::Intel, 0x0bd0..=0x0bdb, "INTEL_PVC"),
];

/// The graphics inside Ryzen processors, from Raven to Krackan.
const AMD_INTEGRATED: &[u16] = &[
    0x1114, 0x13c0, 0x1435, 0x1506, 0x150e, 0x15bf, 0x15c8, 0x15d8, 0x15dd, 0x15e7, 0x1636, 0x1638, 0x163f, 0x164c,
    0x164d, 0x164e, 0x1681, 0x1900, 0x1901,
];
/// ATI's Rage XL, Radeon 7000 and ES1000, the console chips of older servers.
const AMD_CONSOLE: &[u16] = &[0x4752, 0x5159, 0x515e, 0x5969];

/// NVIDIA's smallest chips, from GK107 to TU117, and the RTX A400. Beside larger ones they only drive the screen.
const NVIDIA_DISPLAY: &[RangeInclusive<u16>] = &[
    0x0fc0..=0x0fff,
    0x1040..=0x107f,
    0x1280..=0x12bf,
    0x1340..=0x13bc,
    0x1c80..=0x1d7f,
    0x1f80..=0x1fff,
    0x25b2..=0x25b2,
];

/// Takes the display cards out of a node's GPUs.
pub(super) fn take_display_cards(gpus: &mut Vec<Gpu>) -> Vec<Gpu> {
    let is_small = |gpu: &Gpu| {
        gpu.vendor == Vendor::Nvidia && NVIDIA_DISPLAY.iter().any(|ids| ids.contains(&gpu.device.device_id))
    };
    if gpus.iter().all(is_small) { Vec::new() } else { gpus.extract_if(.., |gpu| is_small(gpu)).collect() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuRole {
    Compute,
    Integrated,
    Console,
}

/// What a vendor's display device is for.
pub fn role_of(vendor: Vendor, device: &PciDevice) -> GpuRole {
    match vendor {
        Vendor::Amd if AMD_CONSOLE.contains(&device.device_id) => GpuRole::Console,
        Vendor::Amd if AMD_INTEGRATED.contains(&device.device_id) => GpuRole::Integrated,
        Vendor::Intel if PciAddress::parse("00:02.0") == Some(device.address) => GpuRole::Integrated,
        _ => GpuRole::Compute,
    }
}
