//! Where the ranks of a real step or launch meet.

use itertools::Itertools;

use crate::cluster::Cluster;
use crate::report::{Report, column, messages, reports};

const OPTIONS: &str = "auto,head={host}-ib";

/// Each rank's node, and what it is told of the launch. All have one port.
#[track_caller]
fn told(ranks: &[Report]) -> Vec<String> {
    let ports = column(ranks, "CPU_CONFIG_PORT");
    assert!(ports.iter().all_equal() && ports[0].parse::<u16>().is_ok(), "{ranks:#?}");
    let names = ["SLURMD_NODENAME", "CPU_CONFIG_HEAD", "CPU_CONFIG_NODE_RANK", "CPU_CONFIG_NODES"];
    ranks.iter().map(|rank| names.map(|name| rank.get(name)).join(" ")).collect()
}

#[test]
fn the_head_is_the_node_of_rank_0() {
    let cluster = Cluster::new();
    let (first, second) = (["n1 n1-ib 0 2", "n2 n1-ib 1 2"], ["n2 n2-ib 0 2", "n1 n2-ib 1 2", "n1 n2-ib 1 2"]);
    for (line, expected) in [
        ("srun PLUGIN -N2 RANK", &first[..]),
        ("srun PLUGIN -N2 --export=NONE RANK", &first),
        ("salloc -N2 srun PLUGIN -N1 -n1 -w n2 RANK", &["n2 n2-ib 0 1"]),
        ("srun PLUGIN -w n2 RANK : -w n1 -n2 RANK", &second),
        ("salloc -w n2 : -w n1 -n2 srun PLUGIN --het-group=0,1 RANK", &second),
        ("salloc -w n2 : -w n1 srun PLUGIN --het-group=1 RANK", &["n1 n1-ib 0 1"]),
        ("salloc -N2 --exclusive srun PLUGIN -N1 -n1 -w n2 RANK : -N1 -n2 -w n1 RANK", &second),
        ("salloc -N2 --exclusive srun PLUGIN -n3 -m arbitrary -w n2,n1,n1 RANK", &second),
        ("printf '# order\\nn2\\nn1*2\\n' >hosts; SLURM_HOSTFILE=hosts srun PLUGIN -n3 -m arbitrary RANK", &second),
    ] {
        let wrapper = format!("$(type -p launch) --cpu-config {OPTIONS} --");
        for (plugin, wrapper) in [(&*format!("--cpu-config={OPTIONS}"), ""), ("", &*wrapper)] {
            let line = line.replace("PLUGIN", plugin).replace("RANK", &format!("{wrapper} $(type -p report)"));
            assert_eq!(told(&cluster.reports(&line)), expected, "{line}");
        }
    }
}

#[test]
fn a_script_gets_the_jobs_head_at_slurms_address_and_each_step_a_port_of_its_own() {
    let cluster = Cluster::new();
    let script = "report; srun -n2 report; srun -N1 -n1 -w n2 launch -- report; srun --cpu-config=off -N1 -n1 report";
    let output = cluster.batch("-N2 -n2 --cpu-config=auto,ports=5000-5099", script).ok().stdout;
    let ranks: Vec<Report> = output.lines().flat_map(reports).collect();
    assert_eq!(column(&ranks, "CPU_CONFIG_HEAD"), ["127.0.0.1", "127.0.0.1", "127.0.0.1", "127.0.0.1", "-"]);
    assert_eq!(column(&ranks, "CPU_CONFIG_NODES"), ["2", "2", "2", "1", "-"]);
    let ports: Vec<u16> =
        column(&ranks[..4], "CPU_CONFIG_PORT").iter().map(|port| port.parse().unwrap()).dedup().collect();
    assert!(ports.len() == 3 && ports.iter().all_unique() && ports.iter().all(|port| port / 100 == 50), "{output}");

    let tasks =
        cluster.run("sbatch -Q -a 1-4 --cpu-config=auto --wrap 'echo $CPU_CONFIG_PORT'; drained; sort -u slurm-*");
    assert_eq!(tasks.ok().stdout.lines().count(), 4);
}

#[test]
fn mpiruns_ranks_meet_on_the_jobs_first_node() {
    let cluster = Cluster::new();
    let rank = format!("launch --cpu-config {OPTIONS} -- report");
    for mpirun in ["mpirun.openmpi", "mpirun.mpich"] {
        let ranks = cluster.reports(&format!("salloc -N2 -n4 {mpirun} {rank}"));
        assert_eq!(told(&ranks), ["n1 n1-ib 0 2", "n1 n1-ib 0 2", "n2 n1-ib 1 2", "n2 n1-ib 1 2"], "{mpirun}");
        assert_eq!(told(&cluster.reports(&format!("{mpirun} -n 2 launch -- report"))), ["- 127.0.0.1 0 1"; 2]);
    }
}

#[test]
fn no_head_is_guessed_where_mpiruns_rank_0_is_elsewhere() {
    let cluster = Cluster::new();
    let reversed =
        "mpirun.openmpi -n 1 -H n2 RANK : -n 1 -H n1 RANK".replace("RANK", "launch --cpu-config pytorch -- report");
    let outcome = cluster.run(&format!("salloc -N2 -n2 sh -c '{reversed}'")).ok();
    assert_eq!(column(&reports(&outcome.stdout), "CPU_CONFIG_HEAD"), ["-", "-"], "{outcome:?}");
    assert!(messages(&outcome.stderr)[0].contains("does not say where rank 0 runs"), "{outcome:?}");
}

#[test]
fn copies_meet_where_their_tasks_do_and_those_of_a_lone_task_on_their_own() {
    let cluster = Cluster::new();
    let copies = "launch -n 2 --cpu-config pytorch,head={host}-ib -- report";
    let ranks = cluster.reports(&format!("srun -N2 -n2 -c2 {copies}"));
    assert_eq!(told(&ranks), ["n1 n1-ib 0 2", "n1 n1-ib 0 2", "n2 n1-ib 1 2", "n2 n1-ib 1 2"]);
    let output =
        cluster.run("srun -n1 -c2 --cpu-config=auto sh -c 'report; launch -n 2 -- report; launch -n 2 -- report'").ok();
    let ranks: Vec<Report> = output.stdout.lines().flat_map(reports).collect();
    assert_eq!(column(&ranks, "CPU_CONFIG_PORT").iter().dedup().count(), 3, "{output:?}");
}

#[test]
fn ranks_have_gpus_that_slurm_does_not_list() {
    let step = "srun $TWO --gpus-per-node=2 --gpu-bind=none";
    let show =
        "sh -c 'echo ${JAX_PLATFORMS-unset} ${XLA_FLAGS-unset} ${CUDA_VISIBLE_DEVICES-0,1} $JAX_LOCAL_DEVICE_IDS'";
    let cluster = Cluster::new();
    for placing in ["--cpu-config=jax", "launch --cpu-config=jax --"] {
        let output = cluster.run(&format!("{step} {placing} {show} | sort")).ok().stdout;
        assert_eq!(output, "unset unset 0,1 0\nunset unset 0,1 1\n", "{placing}");
    }
}
