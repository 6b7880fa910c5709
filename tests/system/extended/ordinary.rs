//! The jobs of tests/scripts/ordinary behave alike with and without `launch watch`, and its CPU time is the kernel's.

use crate::cluster::{Cluster, NODE};
use crate::running::assert_cpu_time;

#[track_caller]
fn assert_alike(job: &str) {
    let cluster = Cluster::new();
    let cpus = NODE.cores[..2].iter().map(|core| core.first().unwrap().to_string()).collect::<Vec<_>>().join(",");
    cluster.run(&format!("mkdir plain; cd plain; ordinary {job} prepare; cp -r . ../watched")).ok();
    let [plain, watched] = [("plain", ""), ("watched", "launch watch --output ../report --")]
        .map(|(folder, watch)| cluster.run(&format!("cd {folder}; taskset -c {cpus} {watch} ordinary {job}")).ok());
    assert_eq!(plain.stdout, watched.stdout, "{job}");
    assert_cpu_time(&cluster.run("cat report").json(), &cluster.run("cat watched/times*").ok().stdout);
}

#[test]
fn shell_scripts() {
    for job in ["make", "pipeline", "xargs", "parallel", "tiny-commands", "farm", "daemon"] {
        assert_alike(job);
    }
}

#[test]
fn python_and_r() {
    for job in ["python-pool", "numpy", "mclapply", "torchrun"] {
        assert_alike(job);
    }
}

#[test]
fn mpi() {
    for job in ["mpirun-twice", "gromacs"] {
        assert_alike(job);
    }
}

#[test]
fn gromacs_behind_watch_in_a_step() {
    let cluster = Cluster::new();
    let mdrun = "gmx -nobackup mdrun -ntmpi 2 -ntomp 1 -nsteps 10 -s water.tpr";
    cluster.run(&format!("water && srun -N1 -n1 -c2 --cpu-config=auto launch watch -- {mdrun}")).ok();
}
