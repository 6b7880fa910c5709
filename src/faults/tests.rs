//! Holdings on a node of two sockets, each with four cores of two threads and a GPU.

use super::*;
use crate::testing::{Machine, cpus};

fn judged(ranks: &[(&str, &[usize], usize)], reserved: &str) -> Faults {
    let node = Machine::new(2, 1, 1, 4).smt(2).nvidia(&[0, 1]).node();
    let holding = |&(list, gpus, threads): &(&str, &[usize], usize)| Holding {
        cpus: cpus(list),
        gpus: gpus.iter().copied().map(GpuIndex).collect(),
        threads: Some(threads),
    };
    judge(&node, &ranks.iter().map(holding).collect::<Vec<_>>(), &node.cpus, &cpus(reserved))
}

#[test]
fn each_fault_names_its_ranks() {
    let faults = judged(&[("0", &[1], 2), ("8-9", &[1], 2), ("3-4", &[0], 2)], "4");
    assert_eq!(faults.ranks(Fault::SharedCores), [0, 1]);
    assert_eq!(faults.ranks(Fault::TooManyThreads), [0]);
    assert_eq!(faults.ranks(Fault::SpansNuma), [2]);
    assert_eq!(faults.ranks(Fault::FarGpu), [0, 1]);
    assert_eq!(faults.ranks(Fault::SharedGpu), [0, 1]);
    assert_eq!(faults.ranks(Fault::ReservedCores), [2]);
    assert_eq!(faults.count(Fault::IdleCores), 4);
}

#[test]
fn one_placement_is_held_against_another() {
    let right = judged(&[("0-3", &[0], 4), ("4-7", &[1], 4)], "");
    let crossed = judged(&[("4-6", &[0], 3), ("0-3", &[1], 4)], "");
    assert_eq!(crossed.beyond(&right), [Fault::FarGpu, Fault::IdleCores]);
    assert_eq!(right.beyond(&crossed), []);
}

#[test]
fn a_kind_is_written_as_reports_store_it() {
    assert_eq!(Fault::TooManyThreads.to_string(), "too_many_threads");
    assert_eq!(serde_json::from_str::<Fault>("\"from_a_later_release\"").unwrap(), Fault::Unknown);
}
