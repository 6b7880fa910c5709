//! The CPUID reader on made-up processors, and on the one that runs the tests.

use super::*;
use crate::testing::lists;

type Rows = Vec<(u32, u32, [u32; 4])>;

fn leaves(rows: &Rows) -> Leaves<impl CpuIdReader> {
    Leaves::new(move |leaf, subleaf| {
        let [eax, ebx, ecx, edx] =
            rows.iter().find(|row| (row.0, row.1) == (leaf, subleaf)).map_or([0; 4], |row| row.2);
        CpuIdResult { eax, ebx, ecx, edx }
    })
}

fn intel(highest: u32) -> Rows {
    vec![(0, 0, [highest, 0x756e_6547, 0x6c65_746e, 0x4965_6e69])]
}

/// A thread with these types and widths in leaf 0x1F.
fn thread(apic: u32, levels: &[(u32, u32)], core_type: u32, has_l3: bool) -> Rows {
    let mut rows = intel(0x1f);
    rows.extend(
        (0..).zip(levels).map(|(subleaf, &(kind, width))| (0x1f, subleaf, [width, 1, kind << 8 | subleaf, apic])),
    );
    rows.push((0x1a, 0, [core_type << 24, 0, 0, 0]));
    rows.extend(has_l3.then_some((4, 0, [63 << 14 | 3 << 5 | 3, 15 << 22 | 63, 1023, 0])));
    rows
}

fn node(threads: &[Rows]) -> Inventory {
    let threads: Vec<_> = (0..).zip(threads).map(|(cpu, rows)| (Cpu(cpu), Thread::read(&leaves(rows)))).collect();
    assemble(&threads, Processor::default()).tidy()
}

#[test]
fn threads_of_one_processor_can_differ_in_depth_and_type() {
    let (shallow, deep) = ([(1, 1), (2, 7)], [(1, 1), (2, 3), (3, 7)]);
    let Inventory { node, structure, .. } = node(&[
        thread(0, &shallow, 0x40, true),
        thread(1, &shallow, 0x40, true),
        thread(8, &deep, 0x20, true),
        thread(10, &deep, 0x20, true),
        thread(64, &deep, 0x20, false),
        thread(72, &deep, 0x77, false),
    ]);
    assert_eq!(lists(&node.cores), ["0-1", "2", "3", "4", "5"]);
    assert_eq!(lists(&structure.modules), ["2-3", "4", "5"]);
    assert_eq!(lists(&node.packages), ["0-5"]);
    assert_eq!(lists(node.core_kinds.iter().map(|kind| &kind.cpus)), ["0-1", "2-3", "4", "5"]);
    assert_eq!((lists(&node.l3_groups), structure.caches[0].bytes), (vec!["0-3".into()], 1 << 20));
}

#[test]
fn dies_and_a_level_of_unknown_type() {
    let Inventory { node, structure, .. } =
        node(&[0, 2, 4, 16].map(|apic| thread(apic, &[(1, 1), (2, 2), (5, 3), (9, 4)], 0, false)));
    assert_eq!(lists(&structure.dies), ["0-1", "2", "3"]);
    assert_eq!(lists(&node.packages), ["0-2", "3"]);
}

#[test]
fn a_feature_needs_its_state_enabled_and_its_leaf_in_range() {
    let rows = |highest, saved| {
        let features =
            [(1, 0, [0, 0, 1 | 1 << 27 | 1 << 28, 0]), (7, 0, [0, 1 << 5 | 1 << 16, 0, 0]), (7, 1, [1 << 5, 0, 0, 0])];
        let states = [(0xd, 0, [0xe7, saved, 0, 0]), (0xd, 2, [256, 576, 0, 0]), (0xd, 7, [1024, 1664, 0, 0])];
        [intel(highest), features.to_vec(), states.to_vec()].concat()
    };
    let of = |rows: Rows, state: Option<u64>| {
        leaves(&rows).processor(state.unwrap_or(state_from_sizes(&leaves(&rows)))).features
    };
    assert_eq!(of(rows(0xd, 2688), None), ["sse3", "avx", "avx2", "avx512f"]);
    assert_eq!(of(rows(0xd, 832), None), ["sse3", "avx", "avx2"]);
    assert_eq!(of(rows(0xd, 0), Some(3)), ["sse3"]);
    assert_eq!(of(rows(6, 0), Some(0xe7)), ["sse3", "avx"]);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn this_processor_agrees_with_sysfs_and_cpuinfo_and_the_mask_is_restored() {
    let before = crate::sys::affinity(None).unwrap();
    let asked = crate::discover::Topology::cpuid().read().unwrap();
    assert_eq!(crate::sys::affinity(None).unwrap(), before);
    let mut told = crate::discover::Topology::open_folder("/sys/..".as_ref()).read().unwrap();
    told.node.cpus = before;
    let told = told.tidy();
    assert_eq!(
        (asked.node.cpus, asked.node.cores, asked.node.packages, asked.structure.caches),
        (told.node.cpus, told.node.cores, told.node.packages, told.structure.caches)
    );
    assert_eq!(asked.processor, told.processor);
}
