//! Where the time went, held to the programs' own clocks. Those count CPU time, so other tests may load the machine.

use serde_json::Value;

use crate::cluster::{Cluster, programs};
use crate::verdict::{output, reports};

/// Between two nodes the ranks poll TCP, and so wait in the kernel for most of the time.
const LOOPBACK: &str = "export OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=lo UCX_NET_DEVICES=lo";

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn part(usage: &Value, field: &str) -> f64 {
    let number = |name: &str| usage[name].as_f64().unwrap_or_else(|| panic!("{usage}"));
    number(field) / (number("running_ms") - number("launcher_ms"))
}

/// The report, and what the command has printed.
fn watched(cluster: &Cluster, before: &str, line: &str) -> (Value, String) {
    let printed =
        cluster.run(&format!("{LOOPBACK}; rm -f report; {before} launch watch --output report -- {line}")).ok();
    (reports(cluster, "report").remove(0), printed.stdout)
}

fn finding<'a>(report: &'a Value, kind: &str) -> Option<&'a str> {
    let found = report["findings"].as_array().unwrap().iter().find(|found| found["kind"] == kind);
    found?["problem"].as_str()
}

/// The output of a batch job of two ranks, and its summary.
fn two_ranks(cluster: &Cluster, nodes: usize, launcher: &str, command: &str) -> (String, String) {
    let transport = if nodes > 1 { "UCX_TLS=tcp,self" } else { "" };
    let script = format!("{LOOPBACK} {transport}; {launcher} -n 2 {command}");
    let text = output(cluster, &format!("-N{nodes} -n2 --cpu-config=watch=reports/"), &script, ":");
    (text, words(&cluster.run("launch summary reports").ok().stdout))
}

/// Rank 1 has four times the work of rank 0.
fn holds_to_the_programs_clock(nodes: usize, launcher: &str, program: &str) {
    let cluster = Cluster::new();
    let (text, verdict) = two_ranks(&cluster, nodes, launcher, &format!("{program} 7 1 4"));
    let mut reports = reports(&cluster, "reports/*");
    reports.sort_by_key(|report| report["job"]["node"].to_string());
    let ranks = reports.iter().flat_map(|report| report["ranks"].as_array().unwrap());
    let usages = ranks.map(|rank| &rank["usage"]).filter(|usage| usage["running_ms"].as_u64() > Some(2000));
    let usages: Vec<&Value> = usages.collect();
    assert_eq!(usages.len(), 2, "{text} {reports:?}");
    for (rank, usage) in usages.into_iter().enumerate() {
        let own = text.lines().find_map(|line| line.strip_prefix(&format!("waited {rank} "))).expect(&text);
        println!("rank {rank} on {nodes} nodes: {own} by its own clock, and {:.3} by ours", part(usage, "mpi_ms"));
        assert!((part(usage, "mpi_ms") - own.parse::<f64>().unwrap()).abs() < 0.1, "{text} {usage}");
    }
    assert!(verdict.contains("% in MPI") && !verdict.contains("may spin"), "{verdict}");
}

fn in_python(library: &str) -> String {
    format!("env MPI4PY_LIBMPI={library} LD_LIBRARY_PATH={0} python3 {0}/ranks.py", programs().display())
}

#[test]
fn open_mpi_from_c() {
    [1, 2].into_iter().for_each(|nodes| holds_to_the_programs_clock(nodes, "mpirun.openmpi", "ranks-openmpi"));
}

#[test]
fn mpich_from_c() {
    [1, 2].into_iter().for_each(|nodes| holds_to_the_programs_clock(nodes, "mpirun.mpich", "ranks-mpich"));
}

#[test]
fn open_mpi_from_python() {
    [1, 2]
        .into_iter()
        .for_each(|nodes| holds_to_the_programs_clock(nodes, "mpirun.openmpi", &in_python("libmpi.so.40")));
}

#[test]
fn mpich_from_python() {
    [1, 2].into_iter().for_each(|nodes| holds_to_the_programs_clock(nodes, "mpirun.mpich", &in_python("libmpi.so.12")));
}

#[test]
fn a_static_mpi_under_srun() {
    holds_to_the_programs_clock(1, "srun --mpi=pmi2", "ranks-static");
}

/// Rank 1 has thirty times the work. With only four times, other tests on the CPU of rank 0 can really even that out.
#[test]
fn the_rank_that_the_other_waits_for_is_named_under_each_launcher() {
    for (nodes, launcher, program, slow) in [
        (2, "mpirun.openmpi", "ranks-openmpi", "rank 1 (on n2)"),
        (2, "mpirun.mpich", "ranks-mpich", "rank 1 (on n2)"),
        (1, "srun --mpi=pmi2", "ranks-static", "rank 1"),
    ] {
        let (_, verdict) = two_ranks(&Cluster::new(), nodes, launcher, &format!("{program} 6 1 30"));
        assert!(verdict.contains(&format!("waited for {slow}, which")), "{verdict}");
    }
}

#[test]
fn what_cannot_be_sampled_is_unknown_and_one_note_says_why() {
    let cluster = Cluster::new();
    for (before, program, why) in
        [("unsampled", "ranks-mpich", "does not allow sampling"), ("", "ranks-stripped", "statically")]
    {
        let (report, _) = watched(&cluster, before, &format!("mpirun.mpich -n 2 {program} 3 1 4"));
        let usage = &report["ranks"][0]["usage"];
        assert!(usage["mpi_ms"].is_null() && usage["openmp_ms"].is_null() && usage["files_ms"].is_u64(), "{report}");
        assert!(finding(&report, "unseen").is_some_and(|note| note.contains(why)), "{report}");
        assert!(finding(&report, "imbalance").is_none() && report["used"]["needs"]["job_ranks"] == 2, "{report}");
    }
    assert!(cluster.run("unsampled launch doctor").stdout.contains("perf_event_open is refused"));
}

#[test]
fn a_deadlock_on_two_nodes_shows_while_the_job_runs() {
    let script = format!("{LOOPBACK}; nice mpirun.openmpi -n 2 ranks-openmpi 1 0");
    let meanwhile = "soon sh -c \"sleep 1; launch summary --job $job | tee live | grep -q deadlock\"; scancel $job";
    let cluster = Cluster::new();
    let text = words(&output(&cluster, "-N2 -n2 --cpu-config=watch", &script, meanwhile));
    let live = words(&cluster.run("cat live").stdout);
    let stalled = "all 2 ranks of ranks-openmpi were in MPI and none computed";
    assert!(live.contains("is running") && live.contains(stalled) && text.contains(stalled), "{live} {text}");
}

#[test]
fn threads_that_only_spin_need_no_cpu() {
    let (report, _) = watched(&Cluster::alone(), "OMP_WAIT_POLICY=active OMP_NUM_THREADS=2", "serial");
    let usage = &report["ranks"][0]["usage"];
    assert!(part(usage, "openmp_ms") > 0.3 && report["used"]["cpus_per_task"] == 1, "{report}");
}

#[test]
fn more_threads_than_buffers_take_turns_and_leave_perf_its_memory() {
    let cluster = Cluster::new();
    let before = format!("chmod 777 .; ulimit -l 64; OMP_NUM_THREADS=12 {}", cluster.ordinary_user());
    let count = "pgrep -u $(id -u) -x launch | xargs -I @ cat /proc/@/maps 2>/dev/null | grep -c perf_event";
    let job = format!("sh -c 'work 10 & sleep 3; {count}; perf record -q -o perf.data true && wait'");
    let (report, printed) = watched(&cluster, &before, &job);
    assert!(printed == "4\n" && part(&report["ranks"][0]["usage"], "openmp_ms") < 0.5, "{printed} {report}");
}

#[test]
fn bytes_are_counted_once_whoever_moves_them() {
    let copy = "dd if=/dev/zero of=file bs=1M count=30 status=none";
    let job = format!("sh -c '{copy}; ({copy}; sleep 1; {copy}); sleep 0.5; {copy}'");
    let (report, _) = watched(&Cluster::new(), "", &job);
    let mebibytes = ["read_bytes", "written_bytes"].map(|way| report["used"]["spent"][way].as_u64().unwrap() >> 20);
    assert_eq!(mebibytes, [120; 2], "{report}");
}

#[test]
fn a_job_that_waits_for_its_disk_is_told_so() {
    // The scratch folder may be in memory.
    let file = programs().join("synced");
    let (cluster, write) = (Cluster::alone(), format!("dd if=/dev/zero of={} bs=4k oflag=dsync", file.display()));
    // In the second, short processes share their CPU with the watcher.
    for (before, job) in [("", write.clone()), ("taskset -c 0", format!("sh -c 'while :; do {write} count=150; done'"))]
    {
        let (report, _) = watched(&cluster, before, &format!("sh -c \"timeout 6 {job}; rm {}\"", file.display()));
        let (usage, length_ms) = (&report["ranks"][0]["usage"], report["used"]["elapsed_ms"].as_f64().unwrap());
        let [files_ms, running_ms] = ["files_ms", "running_ms"].map(|name| usage[name].as_f64().unwrap());
        assert!(files_ms > running_ms / 2.0 && files_ms + running_ms < length_ms * 1.2, "{report}");
        // Other work on this machine may take its CPU for much of the time.
        assert!(
            finding(&report, "waiting_for_files").is_some() || finding(&report, "oversubscribed").is_some(),
            "{report}"
        );
    }
}
