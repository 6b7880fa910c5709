//! `mps=on` in the plugin and under other launchers, on the cluster's pretend GPUs.

use itertools::Itertools;

use crate::cluster::Cluster;
use crate::running::{Outcome, eventually, repository};

const STEP: &str = "salloc -Q -N1 -n2 --gpus-per-node=2 srun --overcommit";

/// Runs `script` with the stand-in for the control program, and then nothing may be left of any daemon.
fn run(cluster: &Cluster, script: &str) -> Outcome {
    let stand_in = repository().join("tests/programs/mps");
    let copies = format!("cp -r {} . && cp $(which mps-client soon) mps", stand_in.display());
    let outcome = cluster.run(&format!("rm -f daemons clients; {copies}; chmod 777 .; PATH=$PWD/mps:$PATH; {script}"));
    eventually(|| cluster.run("mps-is-gone").status == 0);
    outcome.ok()
}

/// How many ranks each daemon has, with 0 for a rank without one.
fn clients(outcome: &Outcome) -> Vec<usize> {
    let counts = outcome.stdout.lines().counts().into_iter();
    counts.map(|(line, ranks)| if line.starts_with("none") { 0 } else { ranks }).sorted().collect()
}

#[test]
fn the_daemons_of_a_step_run_as_its_user() {
    let cluster = Cluster::new();
    let user = cluster.ordinary_user();
    let outcome = run(&cluster, &format!("{user} {STEP} -n6 --cpu-config=auto,mps=on,strict mps-client"));
    assert_eq!(clients(&outcome), [3, 3], "{outcome:?}");
    assert_eq!(cluster.run("cut -d' ' -f6 daemons | sort -u").stdout, cluster.run(&format!("{user} id -u")).stdout);
}

#[test]
fn two_steps_at_once_keep_their_daemons_apart() {
    let step = "srun --overlap -O -n2 --cpu-config=auto,mps=on,strict mps-client";
    let steps = format!(
        "{step} sh -c 'soon test -e over; mps-client' & {step} soon '((\\$(wc -l <clients) >= 4))'; touch over; wait"
    );
    let outcome = run(&Cluster::new(), &format!("salloc -Q -N1 --gpus-per-node=1 bash -c \"{steps}\""));
    assert_eq!(clients(&outcome), [2, 4], "{outcome:?}");
}

#[test]
fn gpus_that_slurm_binds_get_a_daemon_only_where_tasks_share_them() {
    let cluster = Cluster::new();
    for placing in ["--cpu-config=auto,mps=on", "launch --mps on --"] {
        let shared = run(&cluster, &format!("{STEP} -n4 --gpu-bind=map_gpu:0,1,0,1 {placing} mps-client"));
        assert_eq!(clients(&shared), [2, 2], "{shared:?}");
        let own = run(&cluster, &format!("srun -N1 -O -n2 --gpus-per-task=1 {placing} mps-client"));
        assert_eq!(clients(&own), [0, 0], "{own:?}");
    }
}

#[test]
fn the_ranks_of_mpirun_share_a_daemon() {
    let cluster = Cluster::new();
    for mpirun in ["mpirun.openmpi --oversubscribe", "mpirun.mpich"] {
        let outcome = run(&cluster, &format!("CUDA_VISIBLE_DEVICES=1 {mpirun} -n 3 launch --mps on -- mps-client"));
        assert_eq!(clients(&outcome), [3], "{outcome:?}");
    }
}
