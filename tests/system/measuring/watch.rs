//! `launch check` and `launch watch` on processes that are running already.

use crate::cluster::Cluster;
use crate::jobs::faults;

#[test]
fn check_and_watch_look_at_what_is_running() {
    let cluster = Cluster::new();
    let check = "soon \"! launch check --format json --pid $! >checked\"";
    let checked = cluster.run(&format!("work 30 pile & {check}; kill $!; cat checked")).stdout;
    assert_eq!(faults(&checked)[0].0, "piled_threads");
    let job = "job=$(sbatch --parsable -o /dev/null $TWO --wrap 'srun --cpu-bind=none sh -c \"touch on\\$SLURM_PROCID; exec work 3\"')";
    let watch = "launch watch --format json --interval 0.5";
    let attached = cluster.run(&format!("{job}; soon test -e on0 -a -e on1; {watch} --job $job")).stderr;
    assert!(faults(&attached)[0].0 == "shared_cores" && attached.contains("ranks 0-1"), "{attached}");
}

#[test]
fn a_process_that_is_still_starting_is_judged_as_the_program_it_becomes() {
    let starting = "sh -c 'sleep 0.05; OMP_NUM_THREADS=4 exec launch --cores 1 --smt off --quiet -- sleep 600'";
    let output = Cluster::new().run(&format!("{starting} & launch check --pid $! --format json; kill $!")).stdout;
    assert!(matches!(&faults(&output)[..], [(kind, _)] if kind == "too_many_threads"), "{output}");
}
