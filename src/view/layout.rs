//! What the kernel's files would hold if only some CPUs were online.

use std::io;

use super::cpuinfo;
use crate::host::files::{CPUINFO, CPUS, Files, NODES};
use crate::ids::{Cpu, CpuSet, NumaId, NumaSet};

/// The difference between the node as it is and the view.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The entries of the CPUs' folder that stay the kernel's own, so that their counters go on counting.
    pub(super) kept: Vec<String>,
    /// The `cpuN` folders that are to hold only an `online` of 0.
    pub(super) offline: Vec<String>,
    /// The name and the text of a file for `cpu0/topology`, if that CPU is offline. hwloc 2.1 to 2.4.0 believes sysfs only
    /// if it can read that.
    pub(super) for_hwloc: Option<(&'static str, String)>,
    /// Files by their paths, each with the text that takes the place of the kernel's.
    pub(super) replaced: Vec<(String, String)>,
}

impl Layout {
    pub(super) fn read(files: &Files, online: &CpuSet) -> io::Result<Self> {
        let is_offline = |name: &String| {
            let number = name.strip_prefix("cpu").and_then(|number| number.parse().ok());
            number.is_some_and(|number| !online.contains(Cpu(number)))
        };
        let (offline, kept) = files.names(CPUS, &|_| true).into_iter().partition(is_offline);
        let mut layout = Self { kept, offline, ..Self::default() };
        // The file's name also tells hwloc which names this kernel uses.
        let empty =
            |name| Some((name, mask_like(&files.line(&format!("{CPUS}/cpu0/topology/{name}"))?, &CpuSet::default())));
        if !online.contains(Cpu(0)) {
            layout.for_hwloc = ["package_cpus", "core_siblings"].into_iter().find_map(empty);
        }

        layout.replace(files, format!("{CPUS}/online"), online);
        if let Ok(Some(possible)) = files.list::<Cpu>(&format!("{CPUS}/possible")) {
            layout.replace(files, format!("{CPUS}/offline"), possible.without(online));
        }
        for cpu in online.iter() {
            layout.cut_neighbours(files, cpu, online);
        }
        layout.cut_numa_nodes(files, online);
        let whole = files.bytes(CPUINFO)?;
        layout.replaced.push((CPUINFO.into(), cpuinfo::of_only(online, &String::from_utf8_lossy(&whole))));
        Ok(layout)
    }

    /// A file that this kernel lacks is not made up.
    fn replace(&mut self, files: &Files, path: String, line: impl std::fmt::Display) {
        if files.exists(&path) {
            self.replaced.push((path, format!("{line}\n")));
        }
    }

    /// The lists of the CPUs with which one shares its core, its package, its caches and so on.
    fn cut_neighbours(&mut self, files: &Files, cpu: Cpu, online: &CpuSet) {
        let topology = format!("{CPUS}/cpu{cpu}/topology");
        for list in files.names(&topology, &|name| name.ends_with("_list")) {
            self.cut(files, &topology, [&list, list.trim_end_matches("_list")], online);
        }
        let caches = format!("{CPUS}/cpu{cpu}/cache");
        for index in files.names(&caches, &|name| name.starts_with("index")) {
            self.cut(files, &format!("{caches}/{index}"), ["shared_cpu_list", "shared_cpu_map"], online);
        }
    }

    fn cut_numa_nodes(&mut self, files: &Files, online: &CpuSet) {
        let mut with_cpus = Vec::new();
        for node in files.numbered(NODES, "node") {
            let left = self.cut(files, &format!("{NODES}/node{node}"), ["cpulist", "cpumap"], online);
            with_cpus.extend((!left.is_empty()).then_some(NumaId(node)));
        }
        self.replace(files, format!("{NODES}/has_cpu"), NumaSet::from_iter(with_cpus));
    }

    /// Takes the offline CPUs out of a set that a folder holds both as a list and as a mask, and returns the rest.
    fn cut(&mut self, files: &Files, folder: &str, [list, mask]: [&str; 2], online: &CpuSet) -> CpuSet {
        let (list, mask) = (format!("{folder}/{list}"), format!("{folder}/{mask}"));
        let whole: CpuSet = files.list(&list).ok().flatten().unwrap_or_default();
        let left = whole.intersection(online);
        // An outer view may have cut more than this one does.
        if left != whole || files.is_in_view && !whole.is_empty() {
            self.replaced.push((list, format!("{left}\n")));
            self.replaced.extend(files.line(&mask).map(|model| (mask, mask_like(&model, &left))));
        }
        left
    }
}

/// A set in hexadecimal, with as many digits and commas as `model` has.
fn mask_like(model: &str, cpus: &CpuSet) -> String {
    let mut digits_left = model.bytes().filter(u8::is_ascii_hexdigit).count() as u32;
    let digit = |symbol: char| {
        if !symbol.is_ascii_hexdigit() {
            return symbol.to_string();
        }
        digits_left -= 1;
        let bits = (0..4).filter(|bit| cpus.contains(Cpu(digits_left * 4 + bit)));
        format!("{:x}", bits.map(|bit| 1 << bit).sum::<u32>())
    };
    model.chars().map(digit).collect::<String>() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Machine, cpus};

    #[test]
    fn every_set_of_cpus_loses_the_offline_ones() {
        let machine =
            Machine::new(2, 1, 1, 4).smt(2).with(CPUINFO, "processor : 0").with(format!("{CPUS}/offline"), "");
        let machine = machine.with(format!("{CPUS}/possible"), "0-31").with(format!("{NODES}/has_cpu"), "0-1");
        let machine = machine.with(format!("{CPUS}/cpu5/topology/core_siblings"), "0000f0f0");
        let layout = Layout::read(&Files::in_memory(machine.files), &cpus("5-6,13")).unwrap();
        let text = |path: &str| {
            layout.replaced.iter().find(|(replaced, _)| replaced.ends_with(path)).map(|(_, text)| text.trim_end())
        };
        for (path, expected) in [
            ("cpu/online", Some("5-6,13")),
            ("cpu/offline", Some("0-4,7-12,14-31")),
            ("cpu/possible", None),
            ("cpu/present", None),
            ("cpu5/topology/thread_siblings_list", None),
            ("cpu6/topology/thread_siblings_list", Some("6")),
            ("cpu5/topology/core_siblings", Some("00002060")),
            ("cpu13/cache/index3/shared_cpu_list", Some("5-6,13")),
            ("node0/cpulist", Some("")),
            ("node1/cpulist", Some("5-6,13")),
            ("has_cpu", Some("1")),
        ] {
            assert_eq!(text(path), expected, "{path}");
        }
        assert_eq!(layout.kept, ["cpu13", "cpu5", "cpu6", "offline", "online", "possible", "present"]);
        assert_eq!(layout.offline.len(), 13);
    }

    #[test]
    fn a_mask_keeps_the_kernels_width() {
        assert_eq!(mask_like("ff,ffffffff", &cpus("0,31,33")), "02,80000001\n");
    }
}
