//! What costs too much to read in every sample: a process's pages, its open devices and its cgroups' throttling.

use std::collections::BTreeMap;

use cpu_config::host::Host;
use cpu_config::launchers::Nesting;
use cpu_config::node::{GpuIndex, Node};
use cpu_config::sys::page_kib;

use super::process::Observer;
use crate::sample::{Quota, Resources};

/// A program opens its devices early, and so among its first descriptors.
const MOST_DESCRIPTORS: usize = 1024;

/// Reads for the processes of one sample, most of which are in the same cgroups.
pub struct ResourceReader<'a> {
    pub observer: Observer<'a>,
    pub has_adapters: bool,
    /// By the text of /proc/PID/cgroup.
    pub quotas: BTreeMap<String, BTreeMap<String, Quota>>,
}

impl ResourceReader<'_> {
    pub fn read(&mut self, pid: u32) -> Resources {
        let Observer { host, node, .. } = self.observer;
        let has_devices = self.has_adapters || !node.gpus.is_empty();
        let files = if has_devices { open_files(host, pid) } else { Some(Vec::new()) };
        let opened_gpus = files.as_deref().map(|files| gpus_among(node, files));
        let has_gpus = opened_gpus.as_ref().is_some_and(|gpus| !gpus.is_empty());
        let environ = if has_gpus { host.environ_of(pid as i32) } else { None };
        let cgroups = host.files.text(&format!("proc/{pid}/cgroup")).unwrap_or_default();
        Resources {
            proportional_kib: None,
            file_share_kib: 0,
            kibibytes: if node.numa_nodes.len() > 1 { pages(host, pid) } else { BTreeMap::new() },
            opened_gpus,
            visible_gpus: environ.map(|environ| self.observer.gpus(pid, &Nesting::read(&environ))).unwrap_or_default(),
            opened_nics: files.iter().flatten().filter_map(|(_, path)| adapter(host, path)).collect(),
            quotas: self.quotas.entry(cgroups).or_insert_with(|| quotas(host, pid)).clone(),
        }
    }
}

/// The anonymous memory on each NUMA node, huge pages included. Files are cached wherever their first reader ran.
fn pages(host: &Host, pid: u32) -> BTreeMap<u32, u64> {
    let maps = host.files.bytes(&format!("proc/{pid}/numa_maps")).unwrap_or_default();
    let is_anonymous = |line: &&str| line.contains(" huge ") || line.contains(" anon=") && !line.contains(" file=");
    let mut kibibytes = BTreeMap::new();
    for line in String::from_utf8_lossy(&maps).lines().filter(is_anonymous) {
        let pairs = || {
            line.split(' ')
                .filter_map(|word| word.split_once('='))
                .filter_map(|(key, value)| Some((key, value.parse::<u64>().ok()?)))
        };
        let page = pairs().find(|(key, _)| *key == "kernelpagesize_kB").map_or_else(page_kib, |(_, size)| size);
        for (node, pages) in pairs().filter_map(|(key, pages)| Some((key.strip_prefix('N')?.parse().ok()?, pages))) {
            *kibibytes.entry(node).or_default() += pages * page;
        }
    }
    kibibytes
}

/// Each descriptor with its path, or `None` if they cannot be listed.
pub fn open_files(host: &Host, pid: u32) -> Option<Vec<(u32, String)>> {
    let descriptors = host.files.entries(&format!("proc/{pid}/fd"), |name| name.parse::<u32>().ok());
    let with_path = |&descriptor: &u32| (descriptor, host.files.resolve(&format!("proc/{pid}/fd/{descriptor}")));
    (!descriptors.is_empty()).then(|| descriptors.iter().take(MOST_DESCRIPTORS).map(with_path).collect())
}

fn gpus_among(node: &Node, files: &[(u32, String)]) -> Vec<GpuIndex> {
    let opened = node.gpus.iter().filter(|gpu| files.iter().any(|(_, path)| gpu.device_file.as_ref() == Some(path)));
    opened.map(|gpu| gpu.index).collect()
}

pub fn opened_gpus(host: &Host, node: &Node, pid: u32) -> Vec<GpuIndex> {
    gpus_among(node, &open_files(host, pid).unwrap_or_default())
}

/// The name of the adapter whose device file this is.
fn adapter(host: &Host, path: &str) -> Option<String> {
    match path.strip_prefix("dev/infiniband/") {
        Some(verbs) => host.files.line(&format!("sys/class/infiniband_verbs/{verbs}/ibdev")),
        None => path.strip_prefix("dev/").filter(|name| name.starts_with("cxi")).map(str::to_owned),
    }
}

fn quotas(host: &Host, pid: u32) -> BTreeMap<String, Quota> {
    let Some(cgroup) = host.cgroup_of(pid, "cpu") else { return BTreeMap::new() };
    let quota = |folder: &str| {
        let thousandths_of_a_cpu = host.quota_in(folder, cgroup.is_v2)? as u64;
        let text = host.files.text(&format!("{folder}/cpu.stat"))?;
        let count = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        let quota = Quota { thousandths_of_a_cpu, periods: count("nr_periods ")?, throttled: count("nr_throttled ")? };
        Some((folder.to_owned(), quota))
    };
    cgroup.folders().filter_map(quota).collect()
}
