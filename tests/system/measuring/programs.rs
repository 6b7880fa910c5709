//! Programs with ideas of their own about threads give the same results with us, on no more threads than CPUs.

use crate::cluster::{Cluster, NODE, programs};

/// A command's result and how many of its threads were busy.
fn observe(cluster: &Cluster, command: &str) -> (String, usize) {
    let output = cluster.run(&format!("busy.py {command}")).ok().stdout;
    let field =
        |name: &str| output.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_else(|| panic!("{output}"));
    (field("result ").to_owned(), field("busy ").parse().unwrap())
}

#[track_caller]
fn assert_unharmed(cluster: &Cluster, command: &str) {
    let (alone, placed) = (observe(cluster, command), observe(cluster, &format!("launch -- {command}")));
    assert!(alone.0 == placed.0 && placed.1 <= NODE.cpus.len(), "{command}: {alone:?} became {placed:?}");
}

#[test]
fn gromacs_keeps_its_own_thread_flags() {
    let cluster = Cluster::new();
    // Long enough to outweigh the tenth of a second for which OpenBLAS's idle pool spins when it is loaded.
    let script =
        "gmx -nobackup mdrun -reprod -nsteps 600 -s water.tpr \\\"\\$@\\\" && echo result \\$(md5sum <confout.gro)";
    cluster.run(&format!("water; echo \"{script}\" >simulate")).ok();
    for flags in ["-ntmpi 1 -ntomp 1", "-nt 2 -ntmpi 2"] {
        assert_unharmed(&cluster, &format!("sh simulate {flags}"));
    }
    cluster.run("launch -- gmx -nobackup mdrun -nsteps 1 -s water.tpr -ntmpi 1 -ntomp 1").ok();
}

#[test]
fn joblibs_workers_divide_the_cores() {
    let (cluster, fit) = (Cluster::new(), format!("python {}/fit.py", programs().display()));
    assert_unharmed(&cluster, &fit);
    assert!(observe(&cluster, &format!("launch --threads {} -- {fit}", NODE.cpus.len())).1 > NODE.cpus.len());
}

#[test]
fn so_do_those_of_a_torchrun_that_a_script_starts() {
    let cluster = Cluster::new();
    cluster.run(&format!("echo 'torchrun --nproc_per_node 2 {}/train.py 60' >train", programs().display())).ok();
    assert_unharmed(&cluster, "sh train");
}
