//! The sysfs reader on machines that are out of the ordinary.

use proptest::prelude::*;

use super::*;
use crate::host::files::{Entry, Files, Tree};
use crate::node::{Inventory, rails};
use crate::testing::{HDR, Machine, NODES, cpus, lists, placed, seeded};

fn kinds(machine: &Machine) -> Vec<String> {
    lists(machine.node().core_kinds.iter().map(|kind| &kind.cpus))
}

#[test]
fn offline_cpus_are_in_no_domain() {
    let Inventory { node, structure, .. } =
        Machine::new(2, 1, 1, 2).smt(2).with(format!("{CPUS}/online"), "1-5,7").inventory();
    assert_eq!(lists(&node.cores), ["1,5", "2", "3,7", "4"]);
    assert_eq!(lists(&node.packages), ["1,4-5", "2-3,7"]);
    assert_eq!(lists(&node.l3_groups), ["1,4-5", "2-3,7"]);
    assert_eq!(
        (structure.caches[0].bytes, structure.bytes_of(node.numa_nodes[1].id), node.numa_nodes[0].distances[1].1),
        (32 << 10, 1 << 30, 32)
    );
}

#[test]
fn threads_of_one_core_can_have_caches_of_their_own() {
    let own = |machine: Machine, cpu| machine.with(format!("{CPUS}/cpu{cpu}/cache/index0/shared_cpu_list"), cpu);
    assert_eq!(
        lists(&(0..2).fold(Machine::new(1, 1, 1, 1).smt(2), own).inventory().structure.caches_at(1)),
        ["0", "1"]
    );
}

#[test]
fn an_old_kernel_has_only_masks_and_leaves_a_nul() {
    let mut machine =
        Machine::new(1, 1, 1, 2).smt(2).without("_list").without("cpu/online").with(format!("{CPUS}/cpu3/online"), 0);
    for (cpu, mask) in [(0, "00000000,00000005\n\0"), (1, "00000000,0000000a\n\0")] {
        machine = machine.with(format!("{CPUS}/cpu{cpu}/topology/thread_siblings"), mask);
    }
    assert_eq!(lists(&machine.node().cores), ["0,2", "1"]);
}

#[test]
fn a_tree_may_have_only_the_newer_names() {
    let mut machine = Machine::new(2, 1, 1, 1).smt(2);
    let renamed = |path: String| path.replace("thread_siblings", "core_cpus").replace("core_siblings", "package_cpus");
    machine.files = machine.files.into_iter().map(|(path, entry)| (renamed(path), entry)).collect();
    assert_eq!([lists(&machine.node().cores), lists(&machine.node().packages)], [["0,2", "1,3"]; 2]);
}

#[test]
fn the_cores_of_a_bulldozer_compute_unit_are_cores() {
    let machine = Machine::new(1, 1, 1, 1).smt(2).with(format!("{CPUS}/cpu0/topology/core_id"), 0);
    assert_eq!(machine.with(format!("{CPUS}/cpu1/topology/core_id"), 1).node().cores.len(), 2);
}

#[test]
fn kinds_of_core_need_a_gap_between_their_speeds() {
    let with_speeds = |speeds: &[u32]| {
        let machine = Machine::new(1, 1, 1, speeds.len() as u32);
        (0..).zip(speeds).fold(machine, |machine, (cpu, speed)| {
            machine.with(format!("{CPUS}/cpu{cpu}/cpufreq/cpuinfo_max_freq"), speed)
        })
    };
    assert_eq!(kinds(&with_speeds(&[3400, 3500, 3000])), ["0-2"]);
    assert_eq!(kinds(&with_speeds(&[1800, 1800, 5000, 5200])), ["2-3", "0-1"]);
    assert_eq!(kinds(&with_speeds(&[[3000; 30].as_slice(), &[2000; 10]].concat())), ["0-29", "30-39"]);
    // AMD's ranking of equal cores shows as steps of 3%, on a small processor and on one that is sampled first.
    let ladder = |cores: u32| (0..cores).map(|core| 5300 + 160 * core.saturating_sub(8)).collect::<Vec<_>>();
    assert_eq!([kinds(&with_speeds(&ladder(32))), kinds(&with_speeds(&ladder(64)))], [["0-31"], ["0-63"]]);
    assert_eq!(kinds(&with_speeds(&[5750, 5750, 5100, 5100])), ["0-3"]);
    assert_eq!(kinds(&with_speeds(&[5200, 5000, 4400, 4400])), ["0-1", "2-3"]);
    assert_eq!(kinds(&with_speeds(&[5150, 5000, 4850, 3300, 3300, 2100])), ["0-2", "3-4", "5"]);
}

#[test]
fn the_board_wires_a_gpu_to_one_l3() {
    let mut machine =
        Machine::new(1, 4, 2, 8).amd(3, 0x7408, &[4]).with("sys/devices/virtual/dmi/id/board_name", "HPE CRAY EX235A");
    let moved = |(path, entry): (String, Entry)| match entry {
        Entry::Link(target) => (path.replace("0000:40", "0000:c6"), Entry::Link(target.replace("0000:40", "0000:c6"))),
        other => (path.replace("0000:40", "0000:c6"), other),
    };
    machine.files = machine.clone().without("kfd").files.into_iter().map(moved).collect();
    assert_eq!(machine.node().gpus[0].local_cpus(), &cpus("56-63"));
}

#[test]
fn a_copy_may_link_only_from_the_device_to_its_driver() {
    for (driver, machine) in [
        ("nvidia", Machine::new(2, 1, 1, 2).nvidia(&[1]).without("proc/driver")),
        ("amdgpu", Machine::new(2, 1, 1, 2).amd(1, 0x740c, &[2])),
        ("xe", Machine::new(2, 1, 1, 2).intel(1, "xe", 1)),
    ] {
        let mut machine = machine.without("sys/bus/pci/drivers");
        assert!(machine.node().gpus.is_empty());
        let link = Entry::Link(format!("../../../../bus/pci/drivers/{driver}"));
        machine.files.insert("sys/devices/pci0000:00/0000:00:01.0/0000:40:00.0/driver".into(), link);
        assert_eq!(lists(machine.node().gpus.iter().map(crate::node::Gpu::local_cpus)), ["2-3"], "{driver}");
    }
}

#[test]
fn a_gpus_memory_is_not_the_hosts() {
    let machine = Machine::new(1, 1, 1, 2).nvidia(&[0]).with(format!("{NODES}/node255/cpulist"), "");
    let machine = machine.with("proc/driver/nvidia/gpus/0000:40:00.0/numa_status", "Node:      255\nStatus: online");
    assert_eq!(machine.node().numa_nodes[1].memory.name(), "gpu");
}

#[test]
fn an_adapter_that_cannot_be_opened_is_no_rail() {
    let machine = Machine::new(1, 1, 1, 2).nic("mlx5_0", 0, 0, HDR).with("dev/null", "");
    let machine = machine.with("sys/devices/pci0000:00/0000:00:01.0/0000:80:00.0/infiniband_verbs/uverbs3/dev", "");
    assert_eq!(rails(&machine.inventory().nics).len(), 0);
    assert_eq!(rails(&machine.with("dev/infiniband/uverbs3", "").inventory().nics).len(), 1);
}

#[test]
fn garbage_is_an_error_that_names_the_file() {
    let error = Machine::new(1, 1, 1, 2).with(format!("{CPUS}/online"), "all").topology().read().unwrap_err();
    assert!(!error.is_users() && error.to_string().starts_with("sys/devices/system/cpu/online: "));
}

#[test]
fn siblings_follow_no_pattern() {
    let machine = Machine::new(1, 1, 1, 40).smt(2);
    let core = |machine: Machine, list: &str| {
        let path = |cpu| format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list");
        cpus(list).iter().fold(machine, |machine, cpu| machine.with(path(cpu), list))
    };
    let crossed = ["4,45", "5,44", "7", "47"].into_iter().fold(machine.clone(), core).node();
    assert_eq!(lists(&crossed.cores[3..8]), ["3,43", "4,45", "5,44", "6,46", "7"]);
    assert_eq!(crossed.cores.len(), 41);
    assert_eq!(machine.with(format!("{CPUS}/online"), "0-6,8-47,49-79").node().cores.len(), 40);
}

#[test]
fn a_run_reads_each_core_once_and_nothing_for_adapters() {
    let machine = Machine::new(2, 4, 4, 4).smt(2).nvidia(&[3, 3, 1, 1, 7, 7, 5, 5]).nic("mlx5_0", 0, 3, HDR);
    let mut files = Files::in_memory(machine.files);
    files.log = Some(Default::default());
    node(&files).unwrap();
    let log: Tree = files.log.unwrap().into_inner().into_iter().collect();
    assert_eq!(log.keys().filter(|path| path.ends_with("thread_siblings_list")).count(), 128);
    assert!(log.len() < 310 && !log.keys().any(|path| path.contains("infiniband")), "{}", log.len());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn damaged_files_give_a_sound_plan_or_an_error(
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::option::of("([0-9]{1,2}|[-,K ]|ff){0,4}")), 1..12),
    ) {
        let mut machine = Machine::new(2, 1, 1, 2).smt(2).nvidia(&[0]).amd(1, 0x740c, &[2]).nic("mlx5_0", 0, 0, HDR);
        for (index, text) in damage {
            let path = machine.files.keys().nth(index.index(machine.files.len())).unwrap().clone();
            machine = match text {
                Some(text) => machine.with(path, text),
                None => machine.without(&path),
            };
        }
        match placed(&machine.request(3, "", &[])) {
            Ok(placement) => prop_assert!(placement.ranks().iter().all(|rank| !rank.cpus.is_empty() && rank.cpus.is_subset(&placement.node().cpus))),
            Err(error) => prop_assert!(matches!(error, crate::Error::File { .. }), "{}", error),
        }
    }
}
