//! Network adapters: what they are, and which of them form the fastest fabric.

use super::{PciAddress, PciDevice};
use crate::ids::CpuSet;

/// An RDMA or Slingshot adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nic {
    /// The kernel's name for the adapter, such as `mlx5_0` or `cxi2`.
    pub name: String,
    /// The make and generation, such as `mellanox-hdr`.
    pub model: &'static str,
    /// The fabric, such as `infiniband` or `roce`.
    pub class: &'static str,
    /// Whether a port is up and this process can open the adapter.
    pub active: bool,
    /// The active port's rate, where it can be read.
    pub megabits: Option<u32>,
    pub port: u32,
    pub device: PciDevice,
}

/// What a reader learnt about an adapter's best port.
#[derive(Clone, Debug, Default)]
pub struct Port {
    pub number: u32,
    pub active: bool,
    pub ethernet: bool,
    /// As in sysfs: `100 Gb/sec (4X EDR)`.
    pub rate: String,
}

pub const NIC_CLASSES: &[&str] = &["infiniband", "roce", "omni-path", "iwarp", "efa", "slingshot"];

/// Every adapter type, with how the names of its devices start and its class. Without a class, the port's link layer
/// decides between InfiniBand and RoCE.
pub const NIC_TYPES: &[(&str, &[&str], Option<&str>)] = &[
    ("mellanox", &["mlx", "mthca"], None),
    ("mellanox-sdr", &[], None),
    ("mellanox-ddr", &[], None),
    ("mellanox-qdr", &[], None),
    ("mellanox-fdr", &[], None),
    ("mellanox-edr", &[], None),
    ("mellanox-hdr", &[], None),
    ("mellanox-ndr", &[], None),
    ("mellanox-xdr", &[], None),
    ("mellanox-connect-ib", &[], None),
    ("qlogic", &["qib", "ipath"], Some("infiniband")),
    ("ibm-ehca", &["ehca"], Some("infiniband")),
    ("intel-hfi1", &["hfi1"], Some("omni-path")),
    ("intel-ne020", &["nes"], Some("iwarp")),
    ("intel-irdma", &["irdma", "i40iw"], None),
    ("chelsio-t3", &["cxgb3"], Some("iwarp")),
    ("chelsio-t4", &["cxgb4"], Some("iwarp")),
    ("marvell-qedr", &["qedr"], None),
    ("broadcom-bnxt-re", &["bnxt_re"], None),
    ("efa", &["efa"], Some("efa")),
    ("slingshot", &["cxi"], Some("slingshot")),
    ("unknown", &[], None),
];

/// udev renames devices (`ibp94s0`, `rdmap16s27`), so the PCI vendor has the last word.
const TYPE_BY_VENDOR: &[(u16, &str)] = &[
    (0x15b3, "mellanox"),
    (0x1425, "chelsio-t4"),
    (0x14e4, "broadcom-bnxt-re"),
    (0x1d0f, "efa"),
    (0x17db, "slingshot"),
];
const TYPE_BY_DEVICE: &[(u16, u16, &str)] = &[
    (0x15b3, 0x1011, "mellanox-connect-ib"),
    (0x8086, 0x24f0, "intel-hfi1"),
    (0x8086, 0x24f1, "intel-hfi1"),
    (0x1077, 0x7220, "qlogic"),
    (0x1077, 0x7322, "qlogic"),
];
/// A Mellanox adapter's top generation, for when its port's rate is unknown.
const MELLANOX_GENERATIONS: &[(u16, &str)] = &[
    (0x673c, "qdr"),
    (0x1003, "fdr"),
    (0x1007, "fdr"),
    (0x1013, "edr"),
    (0x1017, "edr"),
    (0x1019, "edr"),
    (0x101b, "hdr"),
    (0x1021, "ndr"),
    (0x1023, "xdr"),
];

fn model_of(name: &str, device: &PciDevice, port: &Port) -> &'static str {
    let ids = (device.vendor_id, device.device_id);
    let by_device = TYPE_BY_DEVICE.iter().find(|row| (row.0, row.1) == ids).map(|row| row.2);
    let by_name = NIC_TYPES.iter().find(|row| row.1.iter().any(|start| name.starts_with(start))).map(|row| row.0);
    let by_vendor = TYPE_BY_VENDOR.iter().find(|row| row.0 == device.vendor_id).map(|row| row.1);
    let model = by_device.or(by_name).or(by_vendor).unwrap_or("unknown");
    if model != "mellanox" {
        return model;
    }
    // A port that is down reports SDR whatever it can do, and old kernels write SDR as a bare "(4X)".
    let rate = port.rate.to_ascii_lowercase().replace("x)", "x sdr)");
    let running = if port.active { rate.split_once("x ").and_then(|(_, speed)| speed.get(..3)) } else { None };
    let built = MELLANOX_GENERATIONS.iter().find(|row| row.0 == device.device_id).map(|row| row.1);
    let generation = running.or(built);
    NIC_TYPES
        .iter()
        .map(|row| row.0)
        .find(|known| generation.is_some() && known.strip_prefix("mellanox-") == generation)
        .unwrap_or(model)
}

impl Nic {
    /// `iwarp` is whether the kernel calls the device an RNIC.
    pub fn new(name: String, device: PciDevice, port: &Port, iwarp: bool) -> Self {
        let model = model_of(&name, &device, port);
        let by_link = if iwarp {
            "iwarp"
        } else if port.ethernet {
            "roce"
        } else {
            "infiniband"
        };
        let class = NIC_TYPES.iter().find(|row| row.0 == model).and_then(|row| row.2).unwrap_or(by_link);
        let gigabits = port.rate.split(' ').next().unwrap_or_default();
        let (whole, fraction) = gigabits.split_once('.').unwrap_or((gigabits, ""));
        let megabits = format!("{whole}{fraction:0<3.3}").parse().ok().filter(|&rate| rate > 0);
        Self { name, model, class, active: port.active, megabits, port: port.number, device }
    }

    /// The adapter's PCI address.
    pub fn pci(&self) -> PciAddress {
        self.device.address
    }

    /// The CPUs nearest to the adapter.
    pub fn local_cpus(&self) -> &CpuSet {
        &self.device.local
    }
}

/// Puts adapters into PCI order, and keeps offline CPUs out of their locality.
pub fn tidy_nics(mut nics: Vec<Nic>, online: &CpuSet) -> Vec<Nic> {
    for nic in &mut nics {
        nic.device.keep_online(online);
    }
    nics.sort_by(|a, b| (a.device.address, &a.name).cmp(&(b.device.address, &b.name)));
    nics
}

/// The active adapters of the fastest fabric, which leaves out storage and management ports.
pub fn rails(nics: &[Nic]) -> Vec<&Nic> {
    let active = || nics.iter().filter(|nic| nic.active);
    let is_ethernet = |nic: &Nic| matches!(nic.class, "roce" | "iwarp");
    let top = active().filter_map(|nic| nic.megabits).max();
    let may_be_fastest = |nic: &&Nic| nic.megabits == top || nic.megabits.is_none() && !is_ethernet(nic);
    // Storage and management use Ethernet, often in pairs of ports, so it takes more than three to outweigh another.
    let weight = |nic: &Nic| if is_ethernet(nic) { 1 } else { 3 };
    let merit = |nic: &&Nic| {
        (active().filter(may_be_fastest).filter(|other| other.class == nic.class).count() * weight(nic), weight(nic))
    };
    let Some(class) = active().filter(may_be_fastest).max_by_key(merit).map(|nic| nic.class) else { return Vec::new() };
    let top = active().filter(|nic| nic.class == class).filter_map(|nic| nic.megabits).max();
    active().filter(|nic| nic.class == class && (nic.megabits.is_none() || nic.megabits == top)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nic(name: &str, ids: (u16, u16), rate: &str, ethernet: bool) -> Nic {
        let device = PciDevice { vendor_id: ids.0, device_id: ids.1, ..PciDevice::default() };
        Nic::new(name.into(), device, &Port { number: 1, active: true, ethernet, rate: rate.into() }, false)
    }

    #[test]
    fn types_and_classes() {
        for (name, ids, rate, ethernet, model, class) in [
            ("mthca0", (0x15b3, 0), "10 Gb/sec (4X)", false, "mellanox-sdr", "infiniband"),
            ("mlx4_0", (0x15b3, 0x1003), "40 Gb/sec (4X FDR10)", false, "mellanox-fdr", "infiniband"),
            ("mlx5_0", (0x15b3, 0x1011), "56 Gb/sec (4X FDR)", false, "mellanox-connect-ib", "infiniband"),
            ("ibp94s0", (0x15b3, 0x1021), "", false, "mellanox-ndr", "infiniband"),
            ("mlx5_2", (0x15b3, 0x101d), "100 Gb/sec (2X HDR)", true, "mellanox-hdr", "roce"),
            ("qib0", (0x1077, 0x7322), "", false, "qlogic", "infiniband"),
            ("ehca0", (0, 0), "", false, "ibm-ehca", "infiniband"),
            ("opap24s0", (0x8086, 0x24f0), "", false, "intel-hfi1", "omni-path"),
            ("nes0", (0x1678, 0x100), "", true, "intel-ne020", "iwarp"),
            ("cxgb3_0", (0x1425, 0x30), "", true, "chelsio-t3", "iwarp"),
            ("iwp3s0f4", (0x1425, 0x6407), "", true, "chelsio-t4", "iwarp"),
            ("qedr0", (0x1077, 0x8070), "", true, "marvell-qedr", "roce"),
            ("bnxt_re0", (0x14e4, 0x1750), "", true, "broadcom-bnxt-re", "roce"),
            ("rdmap16s27", (0x1d0f, 0xefa1), "", false, "efa", "efa"),
            ("cxi0", (0x17db, 0x501), "", false, "slingshot", "slingshot"),
        ] {
            let found = nic(name, ids, rate, ethernet);
            assert_eq!((found.model, found.class), (model, class), "{name}");
        }
    }

    #[test]
    fn at_equal_rates_many_ports_beat_a_lone_one() {
        let class = |ethernet_ports: usize| {
            let nics: Vec<Nic> =
                (0..=ethernet_ports).map(|port| nic("mlx5", (0, 0), "400 Gb/sec (4X NDR)", port > 0)).collect();
            rails(&nics)[0].class
        };
        assert_eq!([class(2), class(4)], ["infiniband", "roce"]);
    }

    #[test]
    fn the_fastest_fabric_wins_and_an_unreadable_rate_does_not_lose_a_rail() {
        let nics = [
            nic("mlx5_0", (0, 0), "200 Gb/sec (4X HDR)", true),
            nic("mlx5_1", (0, 0), "200 Gb/sec (4X HDR)", false),
            nic("mlx5_2", (0, 0), "2.5 Gb/sec (1X SDR)", false),
            nic("mlx5_3", (0, 0), "", false),
        ];
        assert_eq!(nics[2].megabits, Some(2500));
        assert_eq!(rails(&nics).iter().map(|nic| &nic.name).collect::<Vec<_>>(), ["mlx5_1", "mlx5_3"]);
    }
}
