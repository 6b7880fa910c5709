//! The flags for next time, for each way of asking. tests/system/advised.rs gives such flags to a real Slurm.

use super::*;
use crate::slurm::Answer;
use crate::verdict::next::Demand;

/// A job that ran for a minute on one node, with one CPU, 1000 MiB and no ranks.
fn plain() -> Demand {
    let needs = Needs { nodes: 1, node_cpus: 1, node_kibibytes: 1000 << 10, ..Needs::default() };
    Demand { elapsed_ms: 60_000, cpus_per_task: 1, needs, ..Demand::default() }
}

/// The same with so many busy CPUs.
fn busy(cpus: usize) -> Demand {
    Demand { cpus_per_task: cpus, needs: Needs { node_cpus: cpus, ..plain().needs }, ..plain() }
}

/// The same with so many ranks of 500 MiB on each node.
fn ranks(on_nodes: &[usize]) -> Demand {
    let (job_ranks, node_ranks) = (on_nodes.iter().sum(), *on_nodes.iter().max().unwrap());
    let sizes =
        Needs { node_kibibytes: (node_ranks as u64 * 500) << 10, rank_kibibytes: 500 << 10, ..Needs::default() };
    Demand { needs: Needs { nodes: on_nodes.len(), job_ranks, node_ranks, node_cpus: node_ranks, ..sizes }, ..plain() }
}

/// `record` has the fields of scontrol that differ from a job of one CPU. Its words that start with `--` are the script's
/// flags, those with `SLURM_` are variables, and `RealMemory` is the node's.
fn after(record: &str, demand: &Demand) -> NextRequest {
    let words = |start: &'static str| record.split(' ').filter(move |word| word.starts_with(start));
    let mut variables = words("SLURM_").filter_map(|word| word.split_once('=')).collect_vec();
    variables.push(("SLURM_JOB_ID", "7"));
    let answer = Answer {
        record: Some(format!("JobId=7 {record} JobState=RUNNING RunTime=1:00 NumNodes=1 NumCPUs=1")),
        node_mib: words("RealMemory=").find_map(|word| word.split_once('=')?.1.parse().ok()),
        ..Answer::default()
    };
    let script = Script::read(&format!("#SBATCH {}", words("--").join(" ")));
    let mut slurm = SlurmContext { script, ..SlurmContext::default() };
    slurm.learn(&answer, &testing::environ(&variables));
    let had = slurm.record.unwrap().request;
    NextRequest::after(demand, Occasion { had: Some(&had), is_in_job: true, is_script: true })
}

/// Returns the sentences.
#[track_caller]
fn assert_advised(record: &str, demand: &Demand, expected: &str) -> String {
    let request = after(record, demand);
    let flags = request.flags.join(" ").replace(" --time=0:10:00", "");
    assert_eq!(flags.replace("--", ""), expected, "{record}");
    request.edits.join(" ")
}

#[test]
fn the_tasks_of_a_script_without_ranks_fall_only_where_they_cannot_matter() {
    assert_eq!(assert_advised("NumTasks=8", &plain(), "nodes=1 ntasks=1 cpus-per-task=1 mem=1300M"), "");
    let told = assert_advised("NumTasks=8", &busy(3), "nodes=1 ntasks=8 cpus-per-task=1 mem=1300M");
    assert!(told.ends_with("and gives --cpus-per-task=3, the job could ask for --ntasks=1."), "{told}");
    let counting = Demand { needs: Needs { counts_tasks: true, ..plain().needs }, ..plain() };
    let told = assert_advised("NumTasks=8", &counting, "nodes=1 ntasks=8 cpus-per-task=1 mem=1300M");
    assert!(told.ends_with("by SLURM_NTASKS, the job could ask for --ntasks=1."), "{told}");
    // Its threads may follow SLURM_CPUS_PER_TASK.
    assert_advised("NumTasks=4 CPUs/Task=8", &busy(4), "nodes=1 ntasks=4 cpus-per-task=4 mem=1300M");
}

#[test]
fn an_idle_node_goes_with_its_tasks_and_its_gpus() {
    assert_advised(
        "NumNodes=2 NumTasks=16 NtasksPerN:B:S:C=8:0:*:* MinMemoryCPU=1G",
        &busy(3),
        "nodes=1 ntasks=8 ntasks-per-node=8 cpus-per-task=1 mem-per-cpu=160M",
    );
    let filled = "NumNodes=2 NumTasks=4 SLURM_CPUS_ON_NODE=3";
    assert_advised(filled, &busy(3), "nodes=1 ntasks=3 cpus-per-task=1 mem=1300M");
    assert_advised("NumNodes=2 TresPerJob=gres/gpu:4", &plain(), "nodes=1 ntasks=1 cpus-per-task=1 mem=1300M gpus=2");
    let torchrun = "NumNodes=2 CPUs/Task=4 SLURM_NTASKS=2";
    assert_advised(torchrun, &ranks(&[4]), "nodes=1 ntasks=1 cpus-per-task=4 mem=2500M");
}

#[test]
fn ranks_keep_their_count() {
    assert_advised("OverSubscribe=NO NumCPUs=8", &ranks(&[8]), "nodes=1");
    assert_advised("OverSubscribe=NO NumCPUs=8 CPUs/Task=3 MinMemoryCPU=300M", &ranks(&[2]), "nodes=1");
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
    for (memory, expected) in [
        ("MinMemoryNode=8G", "cpus-per-task=2 mem=3100M"),
        ("MinMemoryNode=2G", "cpus-per-task=2 mem=2048M"),
        ("MinMemoryCPU=2G", "cpus-per-task=1 mem-per-cpu=670M"),
        ("", "cpus-per-task=1"),
    ] {
        let record = format!("NumNodes=3 NumTasks=7 CPUs/Task=2 {memory}");
        assert_advised(&record, &ranks(&[3, 2, 2]), &format!("nodes=3 ntasks=7 {expected}"));
    }
}

#[test]
fn gpus_are_given_in_the_jobs_own_flag() {
    let one = Demand { gpus: Some(1), ..plain() };
    for (record, expected) in [
        ("TresPerJob=gres/gpu:a100:2", "cpus-per-task=1 mem=1300M gpus=a100:1"),
        ("TresPerNode=gres:gpu:4", "cpus-per-task=1 mem=1300M gres=gpu:1"),
        ("TresPerTask=gres:gpu:2 NumTasks=2", "cpus-per-task=1 mem=1300M gpus-per-task=1"),
        (
            "TresPerJob=gres:gpu:2 CpusPerTres=gres:gpu:4 MemPerTres=gres:gpu:4000 SLURM_MEM_PER_GPU=4000",
            "cpus-per-gpu=1 mem-per-gpu=1300M gpus=1",
        ),
        (
            "CPUs/Task=4 TresPerTask=cpu=4,gres/gpu:a100=2 --tres-per-task=cpu=4,gres/gpu:a100=2,license/a=1",
            "mem=1300M tres-per-task=cpu=1,gres/gpu:a100=1,license/a=1",
        ),
        (
            "CPUs/Task=4 TresPerTask=cpu=4,gres/gpu:2 --tres-per-task=gres/gpu:2",
            "cpus-per-task=1 mem=1300M tres-per-task=gres/gpu=1",
        ),
    ] {
        assert_advised(record, &one, &format!("nodes=1 ntasks=1 {expected}"));
    }
    let unused = after("TresPerJob=gres:gpu:1 CpusPerTres=gres:gpu:4", &Demand { gpus: Some(0), ..plain() });
    assert_eq!(unused.edits, ["No GPU was used. If the job needs none, take out --gpus=1 and --cpus-per-gpu=4."]);
}

#[test]
fn a_task_that_did_not_run_keeps_its_gpu() {
    let one_of_two = Demand { gpus: Some(1), ..ranks(&[1]) };
    let expected = "nodes=1 ntasks=2 cpus-per-task=1 mem=670M gres=gpu:2";
    assert_advised("NumTasks=2 TresPerNode=gres:gpu:2", &one_of_two, expected);
}

#[test]
fn a_job_keeps_the_cpus_and_gpus_that_carry_its_memory() {
    let told =
        assert_advised("CPUs/Task=8 MinMemoryCPU=500M", &plain(), "nodes=1 ntasks=1 cpus-per-task=3 mem-per-cpu=500M");
    assert!(told.contains("needs only 1 CPU"), "{told}");
    assert_advised("NumTasks=8 MinMemoryCPU=500M", &plain(), "nodes=1 ntasks=8 cpus-per-task=1 mem-per-cpu=160M");
    let told = assert_advised(
        "TresPerJob=gres:gpu:4 CpusPerTres=gres:gpu:2",
        &Demand { gpus: Some(1), ..busy(4) },
        "nodes=1 ntasks=1 cpus-per-gpu=2 mem=1300M gpus=2",
    );
    assert!(told.contains("needs only 1 GPU"), "{told}");
}

#[test]
fn a_job_keeps_the_memory_that_brought_the_cpus_which_it_used() {
    let record = "NumCPUs=4 MinCPUsNode=4 MinMemoryNode=8G";
    let told = assert_advised(record, &busy(3), "nodes=1 ntasks=1 cpus-per-task=1 mem=8192M");
    assert!(told.ends_with("asks for 3 CPUs itself, the job could ask for --mem=1300M."), "{told}");
    assert_advised(record, &plain(), "nodes=1 ntasks=1 cpus-per-task=1 mem=1300M");
}

#[test]
fn a_line_stays_unless_a_fifth_is_saved_and_never_rises() {
    let memory = |had: &str, mebibytes: u64| {
        let demand = Demand { needs: Needs { node_kibibytes: mebibytes << 10, ..plain().needs }, ..plain() };
        after(&format!("MinMemoryNode={had}"), &demand).mem_mib.unwrap()
    };
    assert_eq!([memory("1500M", 1000), memory("2G", 1000), memory("1150M", 1000)], [1500, 1300, 1150]);
    assert_eq!([memory("8G", 10), memory("200M", 10)], [512, 200]);
    let minutes = |limit: &str| after(&format!("TimeLimit={limit}"), &plain()).minutes.unwrap();
    assert_eq!(["1:00:00", "12:00", "5:00", "2:00", "3:00 --signal=USR1@100"].map(minutes), [10, 12, 5, 2, 3]);
}

#[test]
fn a_job_without_a_flag_for_memory_was_granted_its_nodes() {
    assert_advised("RealMemory=16000", &plain(), "nodes=1 ntasks=1 cpus-per-task=1 mem=1300M");
    for node in ["RealMemory=1200", "RealMemory=1"] {
        assert_advised(node, &plain(), "nodes=1 ntasks=1 cpus-per-task=1");
    }
}

#[test]
fn a_job_that_came_close_to_a_limit_keeps_it_and_is_told() {
    let close = Demand { elapsed_ms: 3_400_000, needs: Needs { pressed_percent: 120, ..plain().needs }, ..plain() };
    let expected = "nodes=1 ntasks=1 cpus-per-task=2 mem-per-cpu=520M time=1:00:00";
    let told = assert_advised("CPUs/Task=2 MinMemoryCPU=520M TimeLimit=1:00:00", &close, expected);
    assert!(told.contains("ask for --mem-per-cpu=630M.") && told.contains("ask for --time=1:26:00."), "{told}");
}

#[test]
fn workers_that_follow_the_cpus_still_end_in_time() {
    let needs = Needs { workers: 8, workers_ms: 3_600_000, ..plain().needs };
    let waiting = Demand { elapsed_ms: 3_600_000, needs, ..plain() };
    for (limit, cpus, minutes) in [("1:10:00", 8, 70), ("6:00:00", 2, 360), ("5:00:00", 3, 300), ("2-00:00:00", 1, 730)]
    {
        let request = after(&format!("NumCPUs=8 CPUs/Task=8 TimeLimit={limit}"), &waiting);
        assert_eq!((request.cpus_per_task, request.minutes), (Some(cpus), Some(minutes)));
    }
    let as_tasks = after("NumCPUs=8 NumTasks=8 TimeLimit=1:10:00", &waiting);
    assert!(as_tasks.flags.contains(&"--ntasks=8".into()), "{as_tasks:?}");
}

#[test]
fn a_jvm_keeps_its_heap() {
    let java = Demand { needs: Needs { java_kibibytes: 4000 << 10, ..plain().needs }, ..plain() };
    assert!(assert_advised("MinMemoryNode=8G", &java, "nodes=1 ntasks=1 cpus-per-task=1 mem=4900M").contains("-Xmx"));
}

#[test]
fn only_a_job_that_said_exclusive_is_told_to_take_that_out() {
    let told = |record: &str| assert_advised(record, &plain(), "nodes=1 ntasks=1");
    assert!(told("OverSubscribe=NO NumCPUs=8 --exclusive").contains("Without --exclusive"));
    assert!(told("OverSubscribe=NO NumCPUs=8").contains("On a node that other jobs share"));
}

#[test]
fn what_a_step_asks_for_stays_and_is_named_only_if_less_would_do() {
    let mut demand = ranks(&[1]);
    demand.needs.step_flags = ["--cpus-per-task=1".into(), "--mem=600M".into()].into();
    let told = assert_advised("CPUs/Task=2 MinMemoryNode=4G", &demand, "nodes=1 ntasks=1 cpus-per-task=2 mem=4096M");
    assert!(told.contains("asks for --cpus-per-task=1") && told.ends_with("ask for --mem=670M."), "{told}");
    assert_eq!(assert_advised("MinMemoryNode=700M", &demand, "nodes=1 ntasks=1 cpus-per-task=1 mem=700M"), "");
}

#[test]
fn a_command_outside_a_job_has_no_limit_to_keep() {
    let flags = |demand: &Demand| NextRequest::after(demand, Occasion::of(None, None)).flags.join(" ");
    assert_eq!(flags(&busy(3)), "--nodes=1 --ntasks=1 --cpus-per-task=3 --mem=1300M --time=0:10:00");
    let needs = Needs { pressed_percent: 200, ..plain().needs };
    let thrashed = Demand { doubts: vec![WithheldReason::Thrashed], needs, ..plain() };
    assert_eq!(flags(&thrashed), "--nodes=1 --ntasks=1 --mem=1300M");
}
