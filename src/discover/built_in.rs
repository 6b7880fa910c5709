//! Well-known nodes, as their operators' user guides describe them.
//!
//! Which CPUs, memory, GPUs and adapters are next to each other follows those guides. PCI buses only put the devices into
//! the right order, apart from those of Frontier's GPUs, by which the board's wiring is known.

use crate::ids::{Cpu, CpuSet, NumaId};
use crate::node::{
    Cache, Gpu, Inventory, Memory, Nic, Node, NumaNode, PciAddress, PciDevice, Port, Processor, Structure, Vendor,
};

/// A GPU or an adapter: its PCI bus, its NUMA node, and a number for the PCIe switch that it is under.
type Device = (u8, u32, u8);

#[derive(Clone, Copy)]
struct Model {
    name: &'static str,
    vendor: &'static str,
    model_name: &'static str,
    microarchitecture: &'static str,
    cores: u32,
    threads: u32,
    sockets: u32,
    numa_nodes: u32,
    l3_groups: u32,
    /// The memory of one NUMA node.
    numa_gib: u64,
    /// The HBM beside each NUMA node.
    hbm_gib: u64,
    l3_mib: u64,
    board: &'static str,
    /// The vendor, the PCI device id, and the tiles of a card.
    gpu_model: (Vendor, u16, usize),
    gpus: &'static [Device],
    /// What the adapters' names start with, and their rate as sysfs writes it.
    nic_model: (&'static str, &'static str),
    /// Each adapter, with the number in its name.
    nics: &'static [(u8, Device)],
}

const SLINGSHOT: (&str, &str) = ("cxi", "200 Gb/sec");
const HDR: (&str, &str) = ("mlx5_", "200 Gb/sec (4X HDR)");
const A100: (Vendor, u16, usize) = (Vendor::Nvidia, 0x20b0, 1);

const FRONTIER: Model = Model {
    name: "frontier",
    vendor: "AMD",
    model_name: "AMD EPYC 7A53",
    microarchitecture: "zen3",
    cores: 64,
    threads: 2,
    sockets: 1,
    numa_nodes: 4,
    l3_groups: 8,
    numa_gib: 128,
    hbm_gib: 0,
    l3_mib: 32,
    board: "HPE CRAY EX235A",
    gpu_model: (Vendor::Amd, 0x7408, 1),
    gpus: &[
        (0xc1, 3, 0),
        (0xc6, 3, 0),
        (0xc9, 1, 1),
        (0xce, 1, 1),
        (0xd1, 0, 2),
        (0xd6, 0, 2),
        (0xd9, 2, 3),
        (0xde, 2, 3),
    ],
    nic_model: SLINGSHOT,
    nics: &[(0, (0xc5, 3, 0)), (1, (0xcd, 1, 1)), (2, (0xd5, 0, 2)), (3, (0xdd, 2, 3))],
};

const PERLMUTTER: Model = Model {
    name: "perlmutter",
    vendor: "AMD",
    model_name: "AMD EPYC 7763",
    microarchitecture: "zen3",
    numa_gib: 64,
    l3_mib: 32,
    board: "",
    gpu_model: A100,
    gpus: &[(0x03, 3, 0), (0x41, 2, 1), (0x82, 1, 2), (0xc1, 0, 3)],
    nics: &[(0, (0x01, 3, 0)), (1, (0x42, 2, 1)), (2, (0x81, 1, 2)), (3, (0xc2, 0, 3))],
    ..FRONTIER
};

#[rustfmt::skip]
const MODELS: &[Model] = &[
    FRONTIER,
    Model { name: "lumi-g", ..FRONTIER },
    Model {
        name: "lumi-c", cores: 128, sockets: 2, numa_nodes: 8, l3_groups: 16, numa_gib: 32, l3_mib: 32,
        gpus: &[], nics: &[(0, (0x41, 1, 0))], ..PERLMUTTER
    },
    PERLMUTTER,
    Model {
        name: "juwels-booster", vendor: "AMD", model_name: "AMD EPYC 7402", microarchitecture: "zen2",
        cores: 48, sockets: 2, numa_nodes: 8, l3_groups: 16, numa_gib: 64, l3_mib: 16,
        gpus: &[(0x03, 3, 0), (0x44, 1, 1), (0x84, 7, 2), (0xc4, 5, 3)],
        nic_model: HDR, nics: &[(0, (0x04, 3, 0)), (1, (0x45, 1, 1)), (2, (0x85, 7, 2)), (3, (0xc5, 5, 3))],
        ..PERLMUTTER
    },
    Model {
        name: "dgx-a100", vendor: "AMD", model_name: "AMD EPYC 7742", microarchitecture: "zen2",
        cores: 128, sockets: 2, numa_nodes: 8, l3_groups: 32, numa_gib: 128, l3_mib: 16,
        gpus: &[(0x07, 3, 0), (0x0f, 3, 0), (0x47, 1, 1), (0x4e, 1, 1), (0x87, 7, 2), (0x90, 7, 2), (0xb7, 5, 3), (0xbd, 5, 3)],
        nic_model: HDR,
        nics: &[(0, (0x0c, 3, 0)), (1, (0x12, 3, 0)), (2, (0x4b, 1, 1)), (3, (0x54, 1, 1)),
            (6, (0x8d, 7, 2)), (7, (0x94, 7, 2)), (8, (0xba, 5, 3)), (9, (0xcc, 5, 3))],
        ..PERLMUTTER
    },
    Model {
        name: "dgx-h100", vendor: "Intel", model_name: "Intel Xeon Platinum 8480C", microarchitecture: "sapphirerapids",
        cores: 112, sockets: 2, numa_nodes: 2, l3_groups: 2,
        numa_gib: 1024, l3_mib: 105, gpu_model: (Vendor::Nvidia, 0x2330, 1),
        gpus: &[(0x1b, 0, 0), (0x43, 0, 1), (0x52, 0, 2), (0x61, 0, 3), (0x9d, 1, 4), (0xc3, 1, 5), (0xd1, 1, 6), (0xdf, 1, 7)],
        nic_model: ("mlx5_", "400 Gb/sec (4X NDR)"),
        nics: &[(0, (0x18, 0, 0)), (3, (0x40, 0, 1)), (4, (0x4f, 0, 2)), (5, (0x5e, 0, 3)),
            (6, (0x9a, 1, 4)), (9, (0xc0, 1, 5)), (10, (0xce, 1, 6)), (11, (0xdc, 1, 7))],
        ..PERLMUTTER
    },
    Model {
        name: "alps-gh200", vendor: "ARM", model_name: "NVIDIA Grace", microarchitecture: "neoverse_v2",
        cores: 288, threads: 1, sockets: 4, numa_nodes: 4, l3_groups: 4,
        numa_gib: 120, l3_mib: 114, gpu_model: (Vendor::Nvidia, 0x2342, 1),
        gpus: &[(0x09, 0, 0), (0x19, 1, 1), (0x29, 2, 2), (0x39, 3, 3)],
        nics: &[(0, (0x01, 0, 4)), (1, (0x11, 1, 5)), (2, (0x21, 2, 6)), (3, (0x31, 3, 7))],
        ..PERLMUTTER
    },
    Model {
        name: "aurora", vendor: "Intel", model_name: "Intel Xeon CPU Max 9470C", microarchitecture: "sapphirerapids",
        cores: 104, sockets: 2, numa_nodes: 2, l3_groups: 2,
        numa_gib: 512, hbm_gib: 64, l3_mib: 105, gpu_model: (Vendor::Intel, 0x0bd6, 2),
        gpus: &[(0x18, 0, 0), (0x42, 0, 1), (0x6c, 0, 2), (0x98, 1, 3), (0xc2, 1, 4), (0xec, 1, 5)],
        nics: &[(0, (0x70, 0, 6)), (1, (0x71, 0, 6)), (2, (0x72, 0, 6)), (3, (0x73, 0, 6)),
            (4, (0xf0, 1, 7)), (5, (0xf1, 1, 7)), (6, (0xf2, 1, 7)), (7, (0xf3, 1, 7))],
        ..PERLMUTTER
    },
];

pub(super) fn names() -> Vec<&'static str> {
    MODELS.iter().map(|model| model.name).collect()
}

pub(super) fn named(name: &str) -> Option<Inventory> {
    MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(name)).map(Model::inventory)
}

impl Model {
    /// Cores are numbered in order, and their second threads follow after all of them.
    fn divided(&self, parts: u32) -> Vec<CpuSet> {
        let (size, all) = (self.cores / parts, self.cores);
        let cpus = |part: u32| {
            (0..self.threads).flat_map(move |thread| (0..size).map(move |core| Cpu(thread * all + part * size + core)))
        };
        (0..parts).map(|part| cpus(part).collect()).collect()
    }

    fn device(&self, (bus, numa, switch): Device, device_id: u16) -> PciDevice {
        let on_bus = |bus: u8, slot: u64| PciAddress::at(0, u64::from(bus) << 8 | slot << 3);
        let local = self.divided(self.numa_nodes).swap_remove(numa as usize);
        PciDevice { address: on_bus(bus, 0), bridges: vec![on_bus(switch, 1)], vendor_id: 0, device_id, local }
    }

    fn numa_nodes(&self) -> Vec<NumaNode> {
        let (sockets, count) = (self.sockets, self.numa_nodes);
        let with_cpus = (0..).zip(self.divided(count)).map(|(id, cpus)| {
            let distance = |to: u32| {
                if to == id {
                    10
                } else if to * sockets / count == id * sockets / count {
                    12
                } else {
                    32
                }
            };
            NumaNode {
                distances: (0..count).map(|to| (NumaId(to), distance(to))).collect(),
                ..NumaNode::new(NumaId(id), cpus)
            }
        });
        if self.hbm_gib == 0 {
            return with_cpus.collect();
        }
        let hbm = (count..)
            .zip(self.divided(count))
            .map(|(id, near)| NumaNode { memory: Memory::Fast(near), ..NumaNode::new(NumaId(id), CpuSet::default()) });
        with_cpus.chain(hbm).collect()
    }

    fn inventory(&self) -> Inventory {
        let ((vendor, device_id, tiles), (prefix, rate)) = (self.gpu_model, self.nic_model);
        let tiles = |&device: &Device| {
            let card = Gpu::new(vendor, self.device(device, device_id));
            (0..tiles).map(move |partition| Gpu { partition, ..card.clone() })
        };
        let port = Port { number: 1, active: true, ethernet: false, rate: rate.into() };
        let nic = |&(number, device): &(u8, Device)| {
            Nic::new(format!("{prefix}{number}"), self.device(device, 0), &port, false)
        };
        let node = Node {
            cpus: self.divided(1).remove(0),
            cores: self.divided(self.cores),
            packages: self.divided(self.sockets),
            numa_nodes: self.numa_nodes(),
            gpus: self.gpus.iter().flat_map(tiles).collect(),
            board: self.board.into(),
            ..Node::default()
        };
        let size = |numa: &NumaNode| (numa.id, if numa.cpus.is_empty() { self.hbm_gib } else { self.numa_gib } << 30);
        let l3 = |cpus: CpuSet| Cache { level: 3, bytes: self.l3_mib << 20, cpus };
        let structure = Structure {
            caches: self.divided(self.l3_groups).into_iter().map(l3).collect(),
            memory_bytes: node.numa_nodes.iter().map(size).collect(),
            ..Structure::default()
        };
        let architecture = if self.vendor == "ARM" { "aarch64" } else { "x86_64" };
        let processor = Processor::new(self.vendor, self.model_name, architecture, self.microarchitecture, Vec::new());
        Inventory { node, structure, processor, nics: self.nics.iter().map(nic).collect() }
    }
}
