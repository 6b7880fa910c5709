//! A job that follows its advice gets the memory that it needs, and no more.

use crate::advised::{Case, follow_advice};

#[test]
fn the_fullest_node_decides() {
    let case = Case {
        settings: "DefMemPerCPU=800",
        threads_per_core: 1,
        flags: "-N2 --ntasks-per-node=2 -c2 --mem=6G".into(),
        command: "srun workload 5 500".into(),
        uses_one_gpu: false,
    };
    let (_, next) = follow_advice(&case).unwrap();
    assert!(next.memory.values().all(|[had, _]| (600..700).contains(had)), "{}", next.output);
}
