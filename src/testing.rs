//! Made-up machines for the unit tests, written out as the files that Linux would show.

use crate::discover::Topology;
use crate::environ::Environ;
use crate::host::files::{Entry, Tree};
use crate::ids::{Cpu, CpuSet};
use crate::node::{Inventory, Node};
use crate::{Decision, Error, Placement, Request};

/// The same cases on every run. `PROPTEST_CASES` asks for more.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

pub fn lists<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> Vec<String> {
    sets.into_iter().map(CpuSet::to_string).collect()
}

pub fn environ(pairs: &[(&str, &str)]) -> Environ {
    pairs.iter().copied().collect()
}

pub fn tree(files: &[(&str, &str)]) -> Tree {
    files.iter().map(|&(path, text)| (path.to_owned(), Entry::Text(text.to_owned()))).collect()
}

pub const CPUS: &str = "sys/devices/system/cpu";
pub const NODES: &str = "sys/devices/system/node";

/// Cores are numbered in order, and siblings follow after all of them.
#[derive(Clone)]
pub struct Machine {
    pub files: Tree,
    /// Cores in the machine, in a socket, in a NUMA node and in an L3 group.
    spans: [u32; 4],
    threads: u32,
    gpus: u32,
}

/// A failing property prints its machine, whose files would fill pages.
impl std::fmt::Debug for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let node = self.node();
        let gpus = lists(node.gpus.iter().map(crate::node::Gpu::local_cpus));
        let kinds = lists(node.core_kinds.iter().map(|kind| &kind.cpus));
        let numa = lists(node.numa_nodes.iter().map(|numa| &numa.cpus));
        write!(f, "spans {:?}, {} threads, NUMA {numa:?}, kinds {kinds:?}, GPUs at {gpus:?}", self.spans, self.threads)
    }
}

impl Machine {
    pub fn new(sockets: u32, numa_per_socket: u32, l3_per_numa: u32, cores_per_l3: u32) -> Self {
        let numa = l3_per_numa * cores_per_l3;
        let spans = [sockets * numa_per_socket * numa, numa_per_socket * numa, numa, cores_per_l3];
        Self { files: Tree::new(), spans, threads: 1, gpus: 0 }.smt(1)
    }

    fn around(&self, core: u32, span: u32) -> CpuSet {
        let cores = core / span * span..(core / span + 1) * span;
        cores.flat_map(|core| (0..self.threads).map(move |thread| Cpu(core + thread * self.spans[0]))).collect()
    }

    pub fn with(mut self, path: impl Into<String>, text: impl ToString) -> Self {
        self.put(path, text);
        self
    }

    pub fn without(mut self, part: &str) -> Self {
        self.files.retain(|path, _| !path.contains(part));
        self
    }

    fn put(&mut self, path: impl Into<String>, text: impl ToString) {
        self.files.insert(path.into(), Entry::Text(text.to_string()));
    }

    /// Comes before any device.
    pub fn smt(mut self, threads: u32) -> Self {
        self.threads = threads;
        let [cores, socket, numa, l3] = self.spans;
        self.put(format!("{CPUS}/online"), self.around(0, cores));
        self.put(format!("{CPUS}/present"), self.around(0, cores));
        for cpu in 0..cores * threads {
            let (folder, core) = (format!("{CPUS}/cpu{cpu}"), cpu % cores);
            self.put(format!("{folder}/topology/thread_siblings_list"), self.around(core, 1));
            self.put(format!("{folder}/topology/core_siblings_list"), self.around(core, socket));
            for (index, level, kind, size, span) in [
                (0, 1, "Data", "32K", 1),
                (1, 1, "Instruction", "32K", 1),
                (2, 2, "Unified", "1024K", 1),
                (3, 3, "Unified", "16384K", l3),
            ] {
                let shared = self.around(core, span).to_string();
                for (name, text) in
                    [("level", &*level.to_string()), ("type", kind), ("size", size), ("shared_cpu_list", &shared)]
                {
                    self.put(format!("{folder}/cache/index{index}/{name}"), text);
                }
            }
        }
        for node in 0..cores / numa {
            let distance = |other: u32| {
                if other == node {
                    10
                } else if other * numa / socket == node * numa / socket {
                    12
                } else {
                    32
                }
            };
            self.put(format!("{NODES}/node{node}/cpulist"), self.around(node * numa, numa));
            self.put(
                format!("{NODES}/node{node}/distance"),
                crate::wording::joined((0..cores / numa).map(distance), " "),
            );
            self.put(format!("{NODES}/node{node}/meminfo"), format!("Node {node} MemTotal: 1048576 kB"));
        }
        self
    }

    /// A device behind the switch `switch`, and its folder.
    fn pci(&mut self, switch: u32, bus: u32, numa: u32, ids: [u32; 2], driver: &str) -> (String, String) {
        let address = format!("0000:{bus:02x}:00.0");
        let folder = format!("devices/pci0000:{switch:02x}/0000:{switch:02x}:01.0/{address}");
        self.files.insert(format!("sys/bus/pci/devices/{address}"), Entry::Link(format!("../../../{folder}")));
        self.put(format!("sys/bus/pci/drivers/{driver}/{address}"), "");
        self.put(format!("sys/{folder}/vendor"), format!("{:#06x}", ids[0]));
        self.put(format!("sys/{folder}/device"), format!("{:#06x}", ids[1]));
        self.put(format!("sys/{folder}/local_cpulist"), self.around(numa * self.spans[2], self.spans[2]));
        (address, format!("sys/{folder}"))
    }

    /// GPU n is on bus 0x40 + n, behind switch n, and has the minor n.
    fn gpu(&mut self, numa: u32, ids: [u32; 2], driver: &str) -> (u32, String, String) {
        let number = self.gpus;
        self.gpus += 1;
        let (address, folder) = self.pci(number, 0x40 + number, numa, ids, driver);
        (number, address, folder)
    }

    /// A GPU on each of these NUMA nodes.
    pub fn nvidia(mut self, numa_nodes: &[u32]) -> Self {
        for &numa in numa_nodes {
            let (number, address, _) = self.gpu(numa, [0x10de, 0x2330], "nvidia");
            let text = format!("Model: H100\nIRQ: 77\nGPU UUID: \t GPU-{number}abc-def\nDevice Minor: \t {number}");
            self.put(format!("proc/driver/nvidia/gpus/{address}/information"), text);
            self.put(format!("dev/nvidia{number}"), "");
        }
        self
    }

    pub fn amd(mut self, numa: u32, device_id: u32, kfd_nodes: &[u32]) -> Self {
        let (number, _, folder) = self.gpu(numa, [0x1002, device_id], "amdgpu");
        self.put(format!("{folder}/drm/renderD{}/dev", 128 + kfd_nodes[0]), "");
        for (partition, node) in (0..).zip(kfd_nodes) {
            let location = partition << 28 | (0x40 + number) << 8 | partition;
            let text = format!(
                "simd_count 440\nlocation_id {location}\ndomain 0\ndrm_render_minor {}\nunique_id {}",
                128 + node,
                0xa0 + node
            );
            self.put(format!("sys/devices/virtual/kfd/kfd/topology/nodes/{node}/properties"), text);
            self.put(format!("dev/dri/renderD{}", 128 + node), "");
        }
        self
    }

    pub fn intel(mut self, numa: u32, driver: &str, tiles: u32) -> Self {
        let (_, _, folder) = self.gpu(numa, [0x8086, 0x0bd6], driver);
        for tile in 0..tiles {
            self.put(
                if driver == "xe" {
                    format!("{folder}/tile{tile}/id")
                } else {
                    format!("{folder}/drm/card1/gt/gt{tile}/id")
                },
                "",
            );
        }
        self
    }

    /// `port` is the state, the link layer and the rate.
    pub fn nic(mut self, name: &str, switch: u32, numa: u32, port: [&str; 3]) -> Self {
        let bus = 0x80 + self.files.keys().filter(|path| path.starts_with("sys/class/")).count() as u32;
        let folder = format!("{}/infiniband/{name}", self.pci(switch, bus, numa, [0x15b3, 0x101b], "mlx5_core").1);
        self.files.insert(format!("sys/class/infiniband/{name}"), Entry::Link(folder.replace("sys/", "../../")));
        for (file, text) in ["state", "link_layer", "rate"].into_iter().zip(port) {
            self.put(format!("{folder}/ports/1/{file}"), text);
        }
        self
    }

    pub fn topology(&self) -> Topology {
        Topology::from_tree(self.files.clone())
    }

    pub fn inventory(&self) -> Inventory {
        self.topology().read().unwrap()
    }

    pub fn node(&self) -> Node {
        self.inventory().node
    }

    pub fn request(&self, ranks: usize, options: &str, variables: &[(&str, &str)]) -> Request {
        Request {
            environ: variables.iter().copied().chain([("CPU_CONFIG_FILE", "/dev/null")]).collect(),
            option_string: Some(options.to_owned()).filter(|options| !options.is_empty()),
            ranks: Some(ranks).filter(|&ranks| ranks > 0),
            topology: Some(self.topology()),
            show_adapters: true,
            ..Request::default()
        }
    }

    pub fn plan(&self, ranks: usize, options: &str) -> Box<Placement> {
        placed(&self.request(ranks, options, &[])).unwrap()
    }
}

pub fn placed(request: &Request) -> Result<Box<Placement>, Error> {
    match request.decide()? {
        Decision::Place(placement) => Ok(placement),
        Decision::Unplaced(error) => Err(error),
        Decision::Off => panic!("placement is off"),
    }
}

/// "-" for a variable that is left alone, and "unset".
pub fn value(variables: &[crate::env::Variable], name: &str) -> String {
    match variables.iter().find(|variable| variable.name == name) {
        Some(variable) => variable.value.as_ref().map_or("unset".into(), |value| value.to_string_lossy().into_owned()),
        None => "-".into(),
    }
}

/// A port that is up at 200 Gb/s.
pub const HDR: [&str; 3] = ["4: ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)"];

impl Placement {
    pub fn cpu_lists(&self) -> Vec<String> {
        self.ranks().iter().map(|rank| rank.cpus.to_string()).collect()
    }

    pub fn gpu_lists(&self) -> Vec<String> {
        self.ranks().iter().map(crate::decide::Rank::gpu_list).collect()
    }

    /// What each rank is given for a variable.
    pub fn values(&self, name: &str) -> Vec<String> {
        self.ranks().iter().map(|rank| value(&self.variables(rank.local_rank), name)).collect()
    }

    pub fn has_note(&self, part: &str) -> bool {
        self.notes().iter().any(|note| note.contains(part))
    }
}
