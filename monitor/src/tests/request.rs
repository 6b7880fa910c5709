//! The flags for next time, for each way of asking. tests/system/advice.rs gives such flags to a real Slurm.

use super::*;
use crate::slurm::Record;

/// A job that ran for a minute on one node, with one CPU, 1000 MiB and no ranks.
fn plain() -> Used {
    let needs = Needs { nodes: 1, node_cpus: 1, node_kibibytes: 1000 << 10, ..Needs::default() };
    Used { elapsed_ms: 60_000, cpus_per_task: 1, needs, ..Used::default() }
}

/// The same with so many ranks of 500 MiB on each node.
fn ranks(on_nodes: &[usize]) -> Used {
    let (job_ranks, node_ranks) = (on_nodes.iter().sum(), *on_nodes.iter().max().unwrap());
    let sizes =
        Needs { node_kibibytes: (node_ranks as u64 * 500) << 10, rank_kibibytes: 500 << 10, ..Needs::default() };
    Used { needs: Needs { nodes: on_nodes.len(), job_ranks, node_ranks, node_cpus: node_ranks, ..sizes }, ..plain() }
}

/// `fields` are those of scontrol that differ from a job of one CPU.
fn after(fields: &str, used: &Used) -> NextRequest {
    let answer = format!("JobId=7 {fields} JobState=RUNNING RunTime=1:00 NumNodes=1 NumCPUs=1");
    // The second variable counts only with MemPerTres, which it shows to be the job's own.
    let environ = testing::environ(&[("SLURM_JOB_ID", "7"), ("SLURM_MEM_PER_GPU", "600")]);
    let had = Record::read(&answer, &environ).unwrap().request;
    NextRequest::after(used, Occasion { had: Some(&had), is_in_job: true, is_script: true })
}

#[track_caller]
fn assert_advised(fields: &str, used: &Used, expected: &str) {
    let flags = after(fields, used).flags.join(" ").replace(" --time=0:10:00", "");
    assert_eq!(flags.replace("--", ""), expected, "{fields}");
}

#[test]
fn a_script_without_ranks_is_one_task() {
    let three = Used { cpus_per_task: 3, needs: Needs { node_cpus: 3, ..plain().needs }, ..plain() };
    assert_advised("NumTasks=8", &three, "nodes=1 ntasks=1 cpus-per-task=3 mem=1300M");
    assert_advised(
        "NumNodes=2 NumTasks=16 NtasksPerN:B:S:C=8:0:*:* MinMemoryCPU=1G",
        &three,
        "nodes=1 ntasks=1 ntasks-per-node=1 cpus-per-task=3 mem-per-cpu=430M",
    );
    let counting = Used { needs: Needs { counts_tasks: true, ..three.needs.clone() }, ..three };
    assert_advised("NumTasks=8", &counting, "nodes=1 ntasks=8 cpus-per-task=1 mem=1300M");
    assert!(after("NumTasks=8", &counting).edits[0].contains("SLURM_CPUS_PER_TASK"));
}

#[test]
fn ranks_keep_their_count() {
    assert_advised("OverSubscribe=NO NumCPUs=8", &ranks(&[8]), "nodes=1");
    assert_advised("NumTasks=4 CPUs/Task=4", &ranks(&[4]), "nodes=1 ntasks=4 cpus-per-task=1 mem=2500M");
    assert_advised("CPUs/Task=16", &ranks(&[4]), "nodes=1 cpus-per-task=4 mem=2500M");
    assert_advised(
        "NumNodes=2 NumTasks=4 CPUs/Task=4 MinMemoryNode=8G",
        &ranks(&[2, 2]),
        "nodes=2 ntasks=4 ntasks-per-node=2 cpus-per-task=1 mem=1300M",
    );
}

#[test]
fn memory_fits_however_the_tasks_are_packed() {
    let uneven = "NumNodes=3 NumTasks=7 CPUs/Task=2";
    assert_advised(
        &format!("{uneven} MinMemoryNode=8G"),
        &ranks(&[3, 2, 2]),
        "nodes=3 ntasks=7 cpus-per-task=2 mem=3100M",
    );
    assert_advised(
        &format!("{uneven} MinMemoryNode=2G"),
        &ranks(&[3, 2, 2]),
        "nodes=3 ntasks=7 cpus-per-task=2 mem=2048M",
    );
    assert_advised(
        &format!("{uneven} MinMemoryCPU=2G"),
        &ranks(&[3, 2, 2]),
        "nodes=3 ntasks=7 cpus-per-task=1 mem-per-cpu=670M",
    );
}

#[test]
fn gpus_are_given_in_the_jobs_own_flag() {
    let one = Used { gpus: Some(1), ..plain() };
    for (fields, expected) in [
        ("TresPerJob=gres/gpu:a100:2", "cpus-per-task=1 mem=1300M gpus=a100:1"),
        ("TresPerNode=gres:gpu:4", "cpus-per-task=1 mem=1300M gres=gpu:1"),
        ("TresPerTask=gres:gpu:2 NumTasks=2", "cpus-per-task=1 mem=1300M gpus-per-task=1"),
        (
            "TresPerJob=gres:gpu:2 CpusPerTres=gres:gpu:4 MemPerTres=gres:gpu:600",
            "cpus-per-gpu=1 mem-per-gpu=1300M gpus=1",
        ),
    ] {
        assert_advised(fields, &one, &format!("nodes=1 ntasks=1 {expected}"));
    }
    let unused = after("TresPerJob=gres:gpu:1 CpusPerTres=gres:gpu:4", &Used { gpus: Some(0), ..plain() });
    assert_eq!(unused.edits, ["No GPU was used. If the job needs none, take out --gpus=1 and --cpus-per-gpu=4."]);
}

#[test]
fn a_line_stays_unless_a_fifth_is_saved_and_no_job_is_cut_to_the_bone() {
    let memory = |had: &str, mebibytes: u64| {
        let used = Used { needs: Needs { node_kibibytes: mebibytes << 10, ..plain().needs }, ..plain() };
        after(&format!("MinMemoryNode={had}"), &used).mem_mib.unwrap()
    };
    assert_eq!([memory("1500M", 1000), memory("2G", 1000), memory("1050M", 1000)], [1500, 1300, 1300]);
    assert_eq!([memory("8G", 10), memory("200M", 10)], [512, 200]);
    let minutes = |limit: &str| after(&format!("TimeLimit={limit}"), &plain()).minutes.unwrap();
    assert_eq!(["1:00:00", "12:00", "5:00"].map(minutes), [10, 12, 5]);
}

#[test]
fn a_job_that_was_pressed_gets_more_and_a_jvm_keeps_its_heap() {
    let with = |needs: Needs| after("MinMemoryNode=8G", &Used { needs, ..plain() });
    assert_eq!(with(Needs { pressed_percent: 200, ..plain().needs }).mem_mib, Some(17_000));
    let java = with(Needs { java_kibibytes: 4000 << 10, ..plain().needs });
    assert!(java.mem_mib == Some(4900) && java.edits[0].contains("-Xmx"), "{java:?}");
}

#[test]
fn what_a_step_asks_for_stays_and_is_named() {
    let mut used = ranks(&[1]);
    used.needs.step_flags = ["--cpus-per-task=2".into(), "--mem=3G".into()].into();
    let fields = "CPUs/Task=2 MinMemoryNode=4G";
    assert_advised(fields, &used, "nodes=1 ntasks=1 cpus-per-task=2 mem=4096M");
    let edits = after(fields, &used).edits;
    assert!(edits[0].contains("asks for --cpus-per-task=2") && edits[1].ends_with("ask for --mem=670M."), "{edits:?}");
}
