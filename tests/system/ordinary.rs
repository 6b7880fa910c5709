//! Ordinary, healthy jobs with and without `launch watch`. The two runs go side by side, so the machine is always busy.

use serde_json::Value;

use crate::cluster::{Cluster, NODE, programs};
use crate::watch::faults;

/// The job behaves alike, its CPU time is the kernel's, and it has no fault. It gets two cores, as `$CPUS`, and whatever
/// does not end as its child leaves its own `times` in a file of such a name.
#[track_caller]
fn watched_in(cluster: &Cluster, preparation: &str, job: &str) -> Value {
    let cpus = NODE.cores[..2].iter().map(|core| core.first().unwrap().to_string()).collect::<Vec<_>>().join(",");
    std::fs::write(cluster.scratch.path().join("job"), format!("{job}\nstatus=$?; times >times; exit $status"))
        .unwrap();
    let start = |folder: &str, watch: &str| {
        format!(
            "(cp -r start {folder}; cd {folder}; taskset -c {cpus} {watch} bash ../job >../{folder}.out 2>errors; echo $? >>../{folder}.out)"
        )
    };
    let (plain, watched) = (start("plain", ""), start("watched", "launch watch --output ../report --"));
    let preparation = format!("export PROGRAMS={}; mkdir start; (cd start; {preparation})", programs().display());
    cluster.run(&format!("{preparation} && {{ {plain} & {watched}; wait; }}")).ok();

    let read = |words: &str| cluster.run(&format!("cat {words}")).ok().stdout;
    assert_eq!(read("plain.out"), read("watched.out"));
    assert!(read("plain.out").ends_with("\n0\n"), "{}", read("plain.out plain/errors"));
    let text = read("report");
    assert_eq!(faults(&text), [], "{text}");

    let report: Value = serde_json::from_str(&text).unwrap();
    let time = |word: &str| {
        let (minutes, seconds) = word.trim_end_matches('s').split_once('m').unwrap();
        minutes.parse::<f64>().unwrap() * 60e3 + seconds.parse::<f64>().unwrap() * 1e3
    };
    let kernels_ms: f64 = read("watched/times*").split_whitespace().map(time).sum();
    let ours_ms: f64 = column(&report, "/usage/running_ms").iter().map(|time| time.as_f64().unwrap()).sum();
    assert!(kernels_ms > 300.0 && (ours_ms / kernels_ms - 1.0).abs() <= 0.05, "{kernels_ms} ms against {text}");
    report
}

#[track_caller]
fn watched(preparation: &str, job: &str) -> Value {
    watched_in(&Cluster::new(), preparation, job)
}

fn column<'a>(report: &'a Value, field: &str) -> Vec<&'a Value> {
    report["ranks"].as_array().unwrap().iter().map(|rank| rank.pointer(field).unwrap()).collect()
}

const HASH: &str = "head -c 12M /dev/zero | sha512sum";
/// Samples may be 2 s apart, so a rank that must be seen lasts so many seconds.
const SEEN: u32 = 3;

#[test]
fn make() {
    let sources = r"for n in $(seq 16); do printf '#include <stdio.h>\n#include <math.h>\nint f%s(void) { return 0; }\n' $n >$n.c; done";
    watched(sources, "make -s -j2 CFLAGS=-O2 $(seq -f %g.o 16) && ls *.o");
}

#[test]
fn a_pipeline() {
    watched(":", "seq 1500000 | gzip -1 | gzip -d | sort -S 50M --parallel 1 | sha256sum");
}

#[test]
fn xargs() {
    let report = watched(":", &format!("seq 30 | xargs -P2 -I@ sh -c '{HASH}'"));
    assert!(!report["findings"].to_string().contains("idle_cores"), "{report}");
}

#[test]
fn gnu_parallel() {
    watched(":", &format!("seq 16 | parallel --will-cite -N0 -j2 '{HASH}'"));
}

#[test]
fn a_shell_loop_of_tiny_commands() {
    watched(":", "for n in $(seq 700); do expr $n % 7; done | sort | uniq -c");
}

#[test]
fn a_farm() {
    // All of a user's farms share the slots, so only the tasks know which ones this farm has had.
    let task = format!("echo $CPU_CONFIG_SLOT >>slots; {HASH}; {HASH}; sleep {SEEN}; {HASH}");
    let cluster = Cluster::new();
    let report = watched_in(&cluster, ":", &format!("seq 4 | xargs -P2 -I@ launch --slots 2 -- sh -c '{task}'"));
    let slots: Vec<Value> =
        cluster.run("sort -u watched/slots").ok().stdout.lines().map(|slot| slot.parse().unwrap()).collect();
    let is_slot = |rank: &&Value| rank["placed"] == true;
    let ranks: Vec<Value> =
        report["ranks"].as_array().unwrap().iter().filter(is_slot).map(|rank| rank["local_rank"].clone()).collect();
    assert_eq!(ranks, slots, "{report}");
}

#[test]
fn a_daemon_that_leaves_its_parent() {
    let daemon = format!("for n in $(seq 12); do {HASH}; done >sums; times >times.new; mv times.new times.daemon");
    watched(":", &format!("(setsid bash -c '{daemon}' &); soon test -e times.daemon; cat sums"));
}

#[test]
fn a_python_pool() {
    let pool = "from multiprocessing import Pool; print(sum(Pool(2, maxtasksperchild=2).map(sum, [range(3_000_000)] * 16, 1)))";
    watched(":", &format!("python -c '{pool}'"));
}

#[test]
fn numpy_under_launch() {
    let products = "import numpy, os; a = numpy.ones((700, 700)); print(sum((a @ a)[0, 0] for _ in range(20)), os.sched_getaffinity(0))";
    watched(":", &format!("launch -n 2 -- python -c '{products}' | sort"));
}

#[test]
fn r_with_mclapply() {
    watched(
        ":",
        "Rscript -e 'cat(sum(unlist(parallel::mclapply(1:4, function(n) sum(sqrt(1:1e7)), mc.cores = 2))), \"\\n\")'",
    );
}

#[test]
fn mpirun_twice() {
    let rank = format!("sh -c 'grep Cpus_allowed_list /proc/self/status; exec work {SEEN}'");
    let report = watched(
        ":",
        &format!("mpirun.openmpi -n 2 launch -- {rank} | sort; mpirun.mpich -n 2 launch -- {rank} | sort"),
    );
    assert_eq!(column(&report, "/local_rank"), [0, 1, 0, 1], "{report}");
}

#[test]
fn gromacs() {
    let mdrun = "gmx_mpi -nobackup mdrun -nsteps 60 -s water.tpr";
    watched("water", &format!("mpirun.openmpi -n 2 launch -- {mdrun} && grep -c Performance: md.log"));
}

#[test]
fn torchrun_with_a_data_loader() {
    let report = watched(":", "launch -- torchrun --nproc_per_node 2 $PROGRAMS/loader.py | sort");
    assert_eq!(column(&report, "/placed"), [true, true], "{report}");
}

#[test]
fn gromacs_behind_watch_in_a_step() {
    let cluster = Cluster::new();
    let mdrun = "gmx -nobackup mdrun -ntmpi 2 -ntomp 1 -nsteps 10 -s water.tpr";
    cluster.run(&format!("water && srun -N1 -n1 -c2 --cpu-config=auto launch watch -- {mdrun}")).ok();
}
