//! Ranks as they might be found on a node of two sockets, each with four cores of two threads and a GPU.

use super::*;

/// The findings for ranks with these CPUs and GPUs, which we may have placed with an option string.
fn findings(ranks: &[(&str, &[usize])], options: Option<&str>) -> Vec<String> {
    let node = testing::Machine::new(2, 1, 1, 4).smt(2).nvidia(&[0, 1]).node();
    let rank = |(number, &(list, gpus)): (usize, &(&str, &[usize]))| {
        let seen = given(list).rank(number, ranks.len());
        let seen = options.iter().fold(seen, |seen, options| seen.placed(options));
        let gpus = gpus.iter().copied().map(GpuIndex).collect();
        let observation = Observation { gpus, allocation: node.cpus.clone(), threads: Some(2), ..seen };
        AuditedRank { local_rank: number, observation, ..AuditedRank::default() }
    };
    let machine = Machine { host: "n1", name: "n1", node: &node, nics: &[], job_gpus: &[GpuIndex(0), GpuIndex(1)] };
    kinds(&conclusion::check(&machine, &ranks.iter().enumerate().map(rank).collect_vec(), &[]).findings)
}

#[test]
fn a_socket_and_its_gpu_each_is_right() {
    assert!(findings(&[("0-3", &[0]), ("4-7", &[1])], None).is_empty());
}

#[test]
fn what_our_plan_avoids_is_a_fault() {
    assert_eq!(findings(&[("0-3", &[1]), ("4-7", &[0])], None), ["far_gpu!"]);
    assert_eq!(
        findings(&[("0-15", &[0, 1]), ("0-15", &[0, 1])], None),
        ["shared_cores!", "spans_numa!", "shared_gpu!"]
    );
    assert_eq!(findings(&[("0-3", &[0]), ("8-11", &[0])], None), ["shared_cores!", "shared_gpu!", "idle_cores"]);
    assert_eq!(findings(&[("0", &[0]), ("4", &[1])], None), ["too_many_threads!", "idle_cores!"]);
}

#[test]
fn what_cannot_be_helped_or_was_asked_for_is_a_note() {
    assert_eq!(findings(&[("0-15", &[0, 1])], None), ["spans_numa"]);
    assert_eq!(findings(&[("0-1", &[0]), ("4-5", &[1])], Some("auto")), ["idle_cores"]);
}

#[test]
fn our_plan_is_made_with_the_jobs_own_options() {
    let ranks: [(&str, &[usize]); 2] = [("0-5", &[]), ("6-7", &[])];
    assert_eq!(findings(&ranks, Some("auto")), ["spans_numa!"]);
    assert_eq!(findings(&ranks, Some("auto,roles=solver:1x6c+io:1x2c")), ["spans_numa"]);
}
