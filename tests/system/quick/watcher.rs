//! The watcher that slurmstepd starts: which program it is, what the user can do to it, and what it asks of slurmctld.

use crate::cluster::{Cluster, programs};
use crate::jobs::{latest, output, reports};
use crate::report::messages;

const WATCH: &str = "--cpu-config=watch";

/// Opening a process's memory takes the same right as tracing it.
const CAN_TRACE: &str = r#"can_trace() { if (: <"/proc/$1/mem") 2>/dev/null; then echo yes; else echo no; fi; }"#;

fn as_user(cluster: &Cluster, flags: &str, script: &str, meanwhile: &str) -> String {
    std::fs::write(cluster.scratch.path().join("job"), format!("#!/bin/bash\n{script}\n")).unwrap();
    let submit = format!("{} sbatch --quiet -o out {flags} job", cluster.ordinary_user());
    cluster.run(&format!("set -e; chmod 777 .; {submit}; {meanwhile}; drained; cat out")).ok().stdout
}

#[test]
fn it_has_only_the_users_ids_and_cannot_be_traced() {
    let ids = "grep -E '^(Uid|Gid|Groups|CapPrm):'";
    let script = format!(
        "{CAN_TRACE}; watcher=$(own-watcher); soon test -O /proc/$watcher
        soon \"diff <({ids} /proc/$$/status) <({ids} /proc/$watcher/status) >/dev/null\"
        sleep 600 & can_trace $!; can_trace $watcher; cat /proc/$watcher/oom_score_adj; kill $!"
    );
    let text = as_user(&Cluster::new(), WATCH, &script, ":");
    assert!(text.starts_with("yes\nno\n0\n") && text.contains("ended with status 0"), "{text}");
}

#[test]
fn its_scontrol_cannot_be_traced_either_and_may_take_a_while() {
    let cluster = Cluster::with(&[]);
    // scontrol waits for as long as slurmctld is stopped.
    let meanwhile = format!(
        "{CAN_TRACE}; soon test -s watcher; controller=$(<${{SLURM_CONF%/*}}/slurmctld.pid); kill -STOP $controller
        touch stopped; soon 'pgrep -P $(<watcher) -f ^scontrol >scontrol'
        {} bash -c \"$(declare -f can_trace); [ -O /proc/$(<scontrol) ] && can_trace $(<scontrol)\" >traced
        sleep 2; kill -CONT $controller",
        cluster.ordinary_user()
    );
    let text = as_user(&cluster, WATCH, "sleep 3; own-watcher >watcher; soon test -e stopped", &meanwhile);
    assert_eq!(cluster.run("cat traced").stdout, "no\n");
    assert!(text.contains("#SBATCH --time="), "{text}");
}

#[test]
fn it_loads_and_runs_nothing_that_the_job_names() {
    let cluster = Cluster::new();
    let plant = "mkdir bin; for name in launch scontrol; do cp /bin/true bin/$name; done";
    let variables = format!("LD_PRELOAD={}/marker.so,MARKS=$PWD/marks,PATH=$PWD/bin:/usr/bin", programs().display());
    cluster.run(plant).ok();
    let text = output(&cluster, &format!("--export=ALL,{variables} {WATCH}"), "sleep 3", ":");
    assert!(text.contains("#SBATCH --time="), "{text}");
    assert_eq!(cluster.run("cat marks").stdout, "bash\nsleep\n");
}

#[test]
fn a_launch_that_is_no_good_costs_one_note() {
    let cluster = Cluster::new();
    let folder = cluster.scratch.path().display();
    let prepare = "chmod 755 .; cp /bin/true other; install -m 775 $(command -v launch) writable
        sed 's/ld-linux/no-linux/' $(command -v launch) >broken; chmod 755 broken";
    cluster.run(prepare).ok();
    for (name, why) in [
        ("missing", "cannot read"),
        ("other", "not the launch of the plugin's release"),
        ("writable", "chmod go-w"),
        ("broken", "does not run on this node"),
    ] {
        cluster.load("required", "cpu_config.so", &format!("launch={folder}/{name}"));
        let text = output(&cluster, WATCH, "srun echo a; srun -Q --export=NONE /bin/echo b", ":");
        assert!(matches!(messages(&text)[..], [note] if note.contains(why)) && text.ends_with("\na\nb\n"), "{text}");
        // launch doctor does not run the program either.
        assert_eq!(cluster.run("launch doctor --node n1").stdout.contains("no job can be watched"), name != "broken");
    }
}

#[test]
fn a_job_has_one_on_each_node_and_they_end_with_it() {
    let cluster = Cluster::with(&[]);
    let count = "pgrep -cf \"^${SLURM_CONF%/*}/bin/launch\"";
    let task = "sh -c 'touch on.$SLURM_PROCID; soon test -e counted'";
    let script =
        format!("srun {task} & soon test -e on.0 -a -e on.1 -a -e on.2 -a -e on.3; {count}; touch counted; wait");
    assert!(output(&cluster, &format!("-N2 -n4 {WATCH}"), &script, ":").starts_with("2\n"));
    cluster.run(&format!("soon '! {count}'")).ok();
}

#[test]
fn a_task_needs_no_launch_in_its_container_and_a_step_that_says_off_is_seen_beside_its_script() {
    let cluster = Cluster::new();
    let script = "srun --export=NONE /bin/sleep 2; srun --cpu-config=off /bin/sleep 2";
    let text = output(&cluster, &format!("--export=ALL,PATH=/usr/bin {WATCH}"), script, ":");
    assert!(latest(&cluster)["used"]["steps"]["seen"] == 2.0 && text.contains("#SBATCH --time="), "{text}");
}

#[test]
fn a_job_asks_slurmctld_once() {
    let cluster = Cluster::with(&[]);
    cluster.site(&format!("collect = '{}/site/'", cluster.scratch.path().display()));
    let asked = || cluster.run("sdiag | grep REQUEST_JOB_INFO_SINGLE | grep -oP 'count:\\K[0-9]+'").stdout;
    let steps = "for step in 1 2 3; do srun -N1 -n1 -w n2 --overlap sleep 3 & sleep 0.2; done; wait";
    let text = output(
        &cluster,
        &format!("-N2 --export=ALL,SLURM_CLUSTERS=other {WATCH}"),
        &format!("unset SLURM_CLUSTERS; {steps}"),
        ":",
    );
    assert_eq!(asked(), "1\n", "{text}");
    cluster.run(&format!("salloc --quiet -N2 bash -c '{steps}'")).ok();
    assert_eq!(asked(), "2\n");
    assert_eq!(reports(&cluster, "site/*").len(), 7);
}
