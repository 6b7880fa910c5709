//! A job that follows its advice gets the memory that it needs, and no more.

use crate::advised::{Case, follow_advice};

#[test]
fn the_fullest_node_decides() {
    let case = Case {
        settings: "DefMemPerCPU=800",
        limits: "",
        has_real_memory: true,
        threads_per_core: 1,
        flags: "-N2 --ntasks-per-node=2 -c2 --mem=6G".into(),
        command: "srun workload 5 500".into(),
        uses_one_gpu: false,
    };
    let (_, next) = follow_advice(&case).unwrap();
    assert!(next.memory.values().all(|node| (600..700).contains(&node.granted_mib)), "{}", next.output);
}

#[test]
fn a_job_at_the_sites_limits_can_follow_its_advice() {
    for (limits, has_real_memory, flags) in [
        ("MaxTime=3 MaxMemPerNode=540", true, "--time=3 --signal=URG@120 --mem=540"),
        ("MaxMemPerCPU=300", true, "--mem-per-cpu=900"),
        ("", false, ""),
    ] {
        let (flags, command) = (flags.into(), "workload 500 500".into());
        let case =
            Case { settings: "", limits, has_real_memory, threads_per_core: 1, flags, command, uses_one_gpu: false };
        assert!(follow_advice(&case).is_some(), "{case:?}");
    }
}
