//! What is too dear to read at every sample: a process's pages, its open devices and its cgroup's throttling.

use std::collections::BTreeMap;

use crate::audit::Usage;
use crate::host::Host;
use crate::node::Node;

/// A program opens its devices early, and so among its first descriptors.
const MOST_DESCRIPTORS: usize = 1024;

/// Adds the anonymous memory on each NUMA node. Files are cached wherever their first reader ran.
pub(super) fn add_pages(host: &Host, pid: u32, kibibytes: &mut BTreeMap<u32, u64>) {
    let maps = host.files.bytes(&format!("proc/{pid}/numa_maps")).unwrap_or_default();
    for line in
        String::from_utf8_lossy(&maps).lines().filter(|line| line.contains(" anon=") && !line.contains(" file="))
    {
        let pairs = || {
            line.split(' ')
                .filter_map(|word| word.split_once('='))
                .filter_map(|(key, value)| Some((key, value.parse::<u64>().ok()?)))
        };
        let page = pairs().find(|(key, _)| *key == "kernelpagesize_kB").map_or(4, |(_, size)| size);
        for (node, pages) in pairs().filter_map(|(key, pages)| Some((key.strip_prefix('N')?.parse().ok()?, pages))) {
            *kibibytes.entry(node).or_default() += pages * page;
        }
    }
}

pub(super) fn add_devices(host: &Host, node: &Node, pid: u32, usage: &mut Usage) {
    let descriptors = host.files.entries(&format!("proc/{pid}/fd"), |name| name.parse::<u32>().ok());
    for descriptor in descriptors.into_iter().take(MOST_DESCRIPTORS) {
        let path = host.files.resolve(&format!("proc/{pid}/fd/{descriptor}"));
        let opened = usage.opened_gpus.get_or_insert_default();
        let gpus = node.gpus.iter().filter(|gpu| gpu.device_file.as_ref() == Some(&path));
        gpus.for_each(|gpu| add_once(opened, gpu.index.0));
        let verbs = path.strip_prefix("dev/infiniband/");
        let adapter = verbs.and_then(|name| host.files.line(&format!("sys/class/infiniband_verbs/{name}/ibdev")));
        let slingshot = path.strip_prefix("dev/").filter(|name| name.starts_with("cxi")).map(str::to_owned);
        adapter.or(slingshot).into_iter().for_each(|name| add_once(&mut usage.opened_nics, name));
    }
}

fn add_once<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(place) = list.binary_search(&item) {
        list.insert(place, item);
    }
}

/// The count of periods, and of those in which threads were stopped, of each group around a process that has a quota.
pub(super) fn periods(host: &Host, pid: u32) -> BTreeMap<String, [u64; 2]> {
    let counts = |folder: &str| {
        let text = host.files.text(&format!("{folder}/cpu.stat"))?;
        let count = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        Some((folder.to_owned(), [count("nr_periods ")?, count("nr_throttled ")?]))
    };
    host.cgroup_of(pid, "cpu").iter().flat_map(|cgroup| cgroup.folders()).filter_map(counts).collect()
}
