//! The map of a node: its cores by socket, NUMA node and L3, who holds each, and where the devices hang.

use std::collections::BTreeMap;

use cpu_config::decide::Rank;
use cpu_config::ids::CpuSet;
use cpu_config::node::{Nic, Node};
use cpu_config::wording::joined;

use crate::output::{WIDTH, wrapped};

pub struct Map {
    /// The devices that are near no socket in particular.
    pub devices: Vec<Device>,
    pub sockets: Vec<Socket>,
    pub legend: String,
    /// A sentence for each role that has a name.
    pub roles: Vec<String>,
}

pub struct Socket {
    pub number: usize,
    pub devices: Vec<Device>,
    pub domains: Vec<Domain>,
}

/// The part of a NUMA node that is on one socket.
pub struct Domain {
    pub title: String,
    pub devices: Vec<Device>,
    /// The cores around each L3.
    pub groups: Vec<Vec<Core>>,
}

pub struct Core {
    pub first_cpu: u32,
    pub label: String,
    /// The lowest rank that holds the core.
    pub rank: Option<usize>,
    pub usable: bool,
}

pub struct Device {
    pub label: String,
    /// The lowest rank that uses the device.
    pub rank: Option<usize>,
}

type ByL3 = BTreeMap<Option<usize>, Vec<Core>>;

/// For each CPU, the positions of the first and the last of the sets that hold it.
fn holders<'a>(sets: impl Iterator<Item = &'a CpuSet>, node: &Node) -> Vec<Option<(usize, usize)>> {
    let mut holders = vec![None; node.cpus.iter().next_back().map_or(0, |last| last.0 as usize + 1)];
    for (position, set) in sets.enumerate() {
        for cpu in set.intersection(&node.cpus).iter() {
            let (_, last) = holders[cpu.0 as usize].get_or_insert((position, position));
            *last = position;
        }
    }
    holders
}

/// Each device with the CPUs next to it. A GPU's partitions that no rank tells apart stand as one.
fn devices<'a>(node: &'a Node, nics: &'a [Nic], ranks: &[Rank]) -> Vec<(Device, &'a CpuSet)> {
    let user = |uses: &dyn Fn(&Rank) -> bool| ranks.iter().find(|rank| uses(rank)).map(|rank| rank.local_rank);
    let gpus = node.gpus.chunk_by(|a, b| a.pci() == b.pci() && ranks.is_empty()).map(|parts| {
        let (first, last) = (&parts[0], &parts[parts.len() - 1]);
        let label = if parts.len() == 1 {
            format!("GPU {}", first.index)
        } else {
            format!("GPU {}-{}", first.index, last.index)
        };
        (Device { label, rank: user(&|rank| rank.gpus.contains(&first.index)) }, first.local_cpus())
    });
    let nics = nics.iter().filter(|nic| nic.active);
    gpus.chain(nics.map(|nic| {
        (Device { label: nic.name.clone(), rank: user(&|rank| rank.nics.contains(&nic.name)) }, nic.local_cpus())
    }))
    .collect()
}

fn roles(ranks: &[Rank]) -> Vec<String> {
    let sentence = |run: &[Rank]| {
        let (role, first, last) = (run[0].role.as_ref()?, run[0].local_rank, run[run.len() - 1].local_rank);
        Some(if first == last {
            format!("Rank {first} is {role}.")
        } else {
            format!("Ranks {first}-{last} are {role}.")
        })
    };
    ranks.chunk_by(|a, b| a.role == b.role).filter_map(sentence).collect()
}

impl Map {
    /// Without `ranks`, a core shows its kind.
    pub fn new(node: &Node, nics: &[Nic], usable: &CpuSet, ranks: Option<&[Rank]>) -> Self {
        let all = ranks.unwrap_or_default();
        let held = holders(all.iter().map(|rank| &rank.cpus), node);
        let helpers: CpuSet = all.iter().map(|rank| &rank.helper_cpus).collect();
        let sockets = holders(node.packages.iter(), node);
        let numa_nodes = holders(node.numa_nodes.iter().map(|numa| &numa.cpus), node);
        let l3_groups = holders(node.l3_groups.iter(), node);
        let mut tree: BTreeMap<(Option<usize>, Option<usize>), ByL3> = BTreeMap::new();
        for (cpus, first) in node.cores.iter().filter_map(|core| Some((core, core.first()?))) {
            let places = || cpus.iter().filter_map(|cpu| held[cpu.0 as usize]).flat_map(|(first, last)| [first, last]);
            let owners = || places().map(|place| all[place].local_rank);
            let (rank, usable) = (owners().min(), cpus.intersects(usable));
            let kind = node.core_kinds.iter().find(|kind| node.core_kinds.len() > 1 && kind.cpus.contains(first));
            let label = match rank {
                Some(rank) if cpus.intersects(&helpers) => format!("{rank}h"),
                Some(rank) => format!("{rank}{}", if owners().max() == Some(rank) { "" } else { "+" }),
                None if !usable => "-".into(),
                None if ranks.is_some() => ".".into(),
                None => kind.map_or("o".into(), |kind| kind.name[..1].to_uppercase()),
            };
            let [socket, numa, l3] =
                [&sockets, &numa_nodes, &l3_groups].map(|level| level[first.0 as usize].map(|(domain, _)| domain));
            let core = Core { first_cpu: first.0, label, rank, usable };
            tree.entry((socket, numa)).or_default().entry(l3).or_default().push(core);
        }

        let mut loose = devices(node, nics, all);
        let mut take =
            |cpus: &CpuSet| loose.extract_if(.., |(_, near)| near.is_subset(cpus)).map(|(device, _)| device).collect();
        let mut sockets: Vec<Socket> = Vec::new();
        for ((socket, numa), groups) in tree {
            let (number, numa) = (socket.unwrap_or(0), numa.map(|numa| &node.numa_nodes[numa]));
            if sockets.last().is_none_or(|last| last.number != number) {
                sockets.push(Socket { number, devices: Vec::new(), domains: Vec::new() });
            }
            let title = numa.map_or("no NUMA node".into(), |numa| format!("NUMA {}", numa.id));
            let devices = numa.map_or(Vec::new(), |numa| take(&numa.cpus.intersection(&node.packages[number])));
            if let Some(socket) = sockets.last_mut() {
                socket.domains.push(Domain { title, devices, groups: groups.into_values().collect() });
            }
        }
        for socket in &mut sockets {
            socket.devices = take(&node.packages[socket.number]);
        }
        let mut map = Self { devices: take(&node.cpus), sockets, legend: String::new(), roles: roles(all) };
        let meanings = [
            ("+", "shared"),
            ("h", "helper"),
            (".", "idle"),
            ("-", "not available"),
            ("P", "performance"),
            ("E", "efficiency"),
            ("L", "low-power"),
        ];
        let used = meanings.iter().filter(|(mark, _)| map.cores().any(|core| core.label.ends_with(mark)));
        let start = if ranks.is_some() { "Each cell is a core, with its rank" } else { "Each cell is a core" };
        map.legend = used.fold(start.into(), |legend, (mark, meaning)| format!("{legend}; {mark} {meaning}"));
        map
    }

    pub fn cores(&self) -> impl Iterator<Item = &Core> {
        self.sockets.iter().flat_map(|socket| &socket.domains).flat_map(|domain| &domain.groups).flatten()
    }

    /// Each line starts with the first CPU of its first core, and brackets enclose an L3.
    pub fn text(&self, colour: bool) -> String {
        const MARGIN: usize = 10;
        let cell = self.cores().map(|core| core.label.len()).max().unwrap_or(1);
        let heading = |lead: String, devices: &[Device]| match devices {
            [] => lead + "\n",
            _ => wrapped(&format!("{lead}: "), &joined(devices.iter().map(|device| &device.label), ", ")),
        };
        let mut text = if self.devices.is_empty() { String::new() } else { heading("anywhere".into(), &self.devices) };
        for socket in &self.sockets {
            text += &heading(format!("socket {}", socket.number), &socket.devices);
            for domain in &socket.domains {
                text += heading(format!("  {}", domain.title), &domain.devices).trim_end();
                let mut column = WIDTH;
                for group in &domain.groups {
                    // Lines of 8, 16 or 32 cores are the easiest to count along.
                    let per_line = 1 << ((WIDTH - MARGIN - 2) / (cell + 1)).ilog2();
                    for (number, row) in group.chunks(per_line).enumerate() {
                        let width = row.len() * (cell + 1) + 2;
                        if column + width > WIDTH || group.len() > per_line {
                            text += &format!("\n{:>1$}", row[0].first_cpu, MARGIN - 1);
                            column = MARGIN - 1;
                        }
                        let cells = joined(row.iter().map(|core| paint(core, cell, colour)), " ");
                        let (open, close) = (
                            if number == 0 { " [" } else { "  " },
                            if (number + 1) * per_line >= group.len() { "]" } else { "" },
                        );
                        text += &format!("{open}{cells}{close}");
                        column = if group.len() > per_line { WIDTH } else { column + width };
                    }
                }
                text += "\n";
            }
        }
        let legend = format!("{}. Brackets enclose an L3, and each line starts with its first CPU.", self.legend);
        text + &wrapped("", &joined([&legend].into_iter().chain(&self.roles), " "))
    }
}

fn paint(core: &Core, width: usize, colour: bool) -> String {
    let cell = format!("{:>width$}", core.label);
    match core.rank {
        Some(rank) if colour => format!("\x1b[{}m{cell}\x1b[0m", [36, 33, 35, 32, 34, 31][rank % 6]),
        _ => cell,
    }
}
