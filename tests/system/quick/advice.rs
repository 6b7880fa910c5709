//! A job that follows its advice runs, and gets what it needs and no more.

use crate::advised::{Case, follow_advice};
use crate::cluster::Cluster;
use crate::jobs::{RECORDED, output};
use crate::running::words;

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

#[test]
fn steps_that_ran_in_turn_run_together_with_the_flags_that_are_named() {
    let hardware = ("HARDWARE", "Sockets=1 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=16000");
    let cluster = Cluster::with(&[("TASK_PLUGIN", "task/none"), ("RESOURCES", "CR_Core_Memory"), hardware]);
    let verdict = |flags: &str, steps: usize, task: &str| {
        let script = format!("for step in $(seq {steps}); do srun -Q -n1 {flags} {task} & done; wait");
        words(&output(&cluster, "-N1 -n2 --mem=2G --gpus-per-node=2 --cpu-config=watch", &script, ":"))
    };
    let (flags, text) = ("--gpus-per-node=1 --mem=1024M --exact", verdict("", 2, "sleep 6"));
    assert!(text.contains(&format!("give each srun {flags}")) && !text.contains("#SBATCH"), "{text}");
    // Each of the first two ends only once it has met the other, and the third queues for their CPUs.
    let text = verdict(flags, 3, "sh -c 'touch step.$SLURM_STEP_ID; soon test -e step.1 && echo met; sleep 6'");
    assert!(text.starts_with("met met met On ") && !text.contains("in turn"), "{text}");
}

#[test]
fn a_job_or_a_step_that_slurm_kills_for_its_memory_is_told_so() {
    let settings =
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill\nJobAcctGatherFrequency=5";
    let cluster = Cluster::with(&[("RESOURCES", "CR_Core_Memory"), ("SETTINGS", settings)]);
    // It stays just under 100 MiB until the watcher has seen that.
    let hold = |size: u32| format!("dd if=/dev/zero bs={size}M count=1 status=none | {{ head -c1 >/dev/null; ");
    let task = format!("bash -c '{}sampled; {}sleep 600; }}; }}'", hold(70), hold(70));
    for (memory, srun, advice) in [("100", "", "ask for more"), ("1000", "srun --mem=100", "give its srun more")] {
        let flags = format!("--mem={memory} {RECORDED} --cpu-config=watch");
        let text = words(&output(&cluster, &flags, &format!("{srun} {task}"), ":"));
        assert!(text.contains("of its 100 MiB") && text.contains(&format!("{advice}, such as --mem=200M")), "{text}");
    }
}
