//! Ranks as they might be found on a node of two sockets, each with four cores of two threads and a GPU.

use super::*;
use crate::testing::{Machine, cpus};

/// The findings for ranks with these CPUs and GPUs; a fault ends in "!".
fn findings(ranks: &[(&str, &[usize])], placed: bool) -> Vec<String> {
    let node = Machine::new(2, 1, 1, 4).smt(2).nvidia(&[0, 1]).node().inventory().node;
    let observation = |&(list, gpus): &(&str, &[usize])| Observation {
        cpus: cpus(list),
        gpus: gpus.iter().copied().map(GpuIndex).collect(),
        allocation: node.cpus.clone(),
        threads: Some(2),
        placed,
        ..Observation::default()
    };
    let found = judge(
        &node,
        &[],
        &ranks.iter().map(observation).collect::<Vec<_>>(),
        &[GpuIndex(0), GpuIndex(1)],
        Evidence::Allowed,
    )
    .unwrap();
    found.iter().map(|finding| format!("{}{}", finding.kind, if finding.fault { "!" } else { "" })).collect()
}

#[test]
fn a_socket_and_its_gpu_each_is_right() {
    assert!(findings(&[("0-3", &[0]), ("4-7", &[1])], false).is_empty());
}

#[test]
fn what_our_plan_avoids_is_a_fault() {
    assert_eq!(findings(&[("0-3", &[1]), ("4-7", &[0])], false), ["far_gpu!"]);
    assert_eq!(
        findings(&[("0-15", &[0, 1]), ("0-15", &[0, 1])], false),
        ["shared_cores!", "spans_numa!", "shared_gpu!"]
    );
    assert_eq!(findings(&[("0-3", &[0]), ("8-11", &[0])], false), ["shared_cores!", "shared_gpu!", "idle_cores"]);
    assert_eq!(findings(&[("0", &[0]), ("4", &[1])], false), ["too_many_threads!", "idle_cores!"]);
}

#[test]
fn what_cannot_be_helped_or_was_asked_for_is_a_note() {
    assert_eq!(findings(&[("0-15", &[0, 1])], false), ["spans_numa"]);
    assert_eq!(findings(&[("0-1", &[0]), ("4-5", &[1])], true), ["idle_cores"]);
}

#[test]
fn a_watched_rank_has_a_fault_only_for_time_that_it_lost() {
    let node = Machine::new(1, 1, 1, 4).node().inventory().node;
    let faults = |waiting_ms, piled_ms| {
        let usage = Usage { watched_ms: 1000, running_ms: 1000, waiting_ms, piled_ms, ..Usage::default() };
        let rank = Observation {
            cpus: cpus("0-3"),
            allocation: cpus("0-3"),
            threads: Some(9),
            place: Some((1, 2)),
            usage: Some(usage),
            ..Observation::default()
        };
        let found = judge(&node, &[], &[rank], &[], Evidence::Happened).unwrap();
        found.into_iter().filter(|finding| finding.fault).map(|finding| finding.problem).collect::<String>()
    };
    assert_eq!(faults(50, 50), "");
    assert!(
        faults(1000, 1000).starts_with("rank 1: busy threads are piled") && faults(1000, 1000).contains("lost 50%")
    );
    assert!(faults(1000, 0).starts_with("rank 1: cores are shared"));
}
