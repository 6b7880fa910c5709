//! The view that the plugin makes as root for an ordinary user, and how it reads scripts for that. These tests need a cluster that root has started.

use crate::cluster::{Cluster, NODE, programs};
use crate::report::messages;
use crate::running::repository;

const ONLINE: &str = "getconf _NPROCESSORS_ONLN";
const USER: &str = "setpriv --reuid=daemon --regid=daemon --init-groups";
/// Prints the capability that the file has, unless something has taken it away.
const CAPABLE: &str = "./capable CapEff /proc/self/status";
const KEPT: &str = "CapEff:\t0000000000004000\n";

/// It has a setuid copy of `id`, whose name a script can hide from us.
fn cluster() -> Cluster {
    let cluster = Cluster::new();
    cluster.run("chmod 777 .; install -m 4755 /usr/bin/id raised; ln -s raised hidden").ok();
    assert_eq!(cluster.run(&format!("{USER} ./raised -u")).ok().stdout, "0\n", "run these tests as root");
    cluster
}

fn batch(cluster: &Cluster, flags: &str, script: &str) -> String {
    std::fs::write(cluster.scratch.path().join("job"), format!("#!/bin/sh\n{script}\n")).unwrap();
    cluster.run(&format!("{USER} sbatch --quiet --wait $CORE -o out {flags} job; cat out; rm out")).ok().stdout
}

fn share() -> String {
    format!("{}\n", NODE.cores[0].len())
}

#[test]
fn ssh_groups_and_owners_are_as_they_are_outside() {
    let cluster = cluster();
    let script = format!(
        "{ONLINE}; ssh -G localhost; id; stat -c '%U %G' /etc/ssh/ssh_config raised; readlink /proc/self/ns/user"
    );
    let [plain, viewed] = ["", "--cpu-config=fit,strict"].map(|flag| batch(&cluster, flag, &script));
    assert!(plain.contains("hostname localhost") && plain.contains("root root"), "{plain}");
    assert_eq!(viewed, share() + plain.split_once('\n').unwrap().1);
    for (tasks, flags) in [(1, "$CORE"), (2, "$TWO --mpi=pmi2")] {
        let line = format!("{USER} srun {flags} --cpu-config=fit,strict sh -c 'echo $({ONLINE}; stat -c %u /proc)'");
        assert_eq!(cluster.run(&line).ok().stdout, format!("{} 0\n", share().trim()).repeat(tasks));
    }
    assert!(cluster.run("launch doctor --node n1").stdout.contains("as root"));
}

#[test]
fn a_setuid_program_gains_nothing_in_it_unless_the_site_says_so_and_one_in_sight_gets_none() {
    let cluster = cluster();
    let hidden = format!("{ONLINE}; ./$(printf hid)den -u");
    assert_eq!(batch(&cluster, "--cpu-config=fit", &hidden), share() + "1\n");

    let text = batch(&cluster, "--cpu-config=fit", &format!("{ONLINE}; if true; then ./raised -u; fi"));
    assert!(matches!(messages(&text)[..], [note] if note.contains("runs raised, which needs a setuid")), "{text}");
    assert!(text.ends_with(&format!("\n{}\n0\n", NODE.cpus.len())), "{text}");

    cluster.site("mounts = true");
    assert_eq!(batch(&cluster, "--cpu-config=fit", &format!("{ONLINE}; ./raised -u")), share() + "0\n");
}

#[test]
fn a_program_and_pyxis_keep_their_capabilities() {
    let cluster = cluster();
    let load = format!("sed -i '1i required {}/pyxis.so' $(dirname $SLURM_CONF)/plugstack.conf", programs().display());
    cluster.run(&format!("cp /usr/bin/grep capable; setcap cap_ipc_lock+ep capable; {load}")).ok();
    for (line, cause) in [
        (format!("sh -c '{CAPABLE}'"), "the command runs capable"),
        (format!("--container-image='{CAPABLE}' true"), "pyxis"),
    ] {
        let outcome = cluster.run(&format!("{USER} srun $CORE --cpu-config=fit {line}")).ok();
        assert_eq!(outcome.stdout, KEPT, "{outcome:?}");
        assert!(matches!(messages(&outcome.stderr)[..], [note] if note.contains(cause)), "{outcome:?}");
    }
}

#[test]
fn a_rule_lifts_the_guard_only_if_no_user_can_make_it_match() {
    let cluster = cluster();
    let guard = |condition: &str| {
        cluster.site(&format!("[[rule]]\nmatch.{condition}\nmounts = true"));
        cluster.run(&format!("{USER} srun $CORE --cpu-config=fit,strict grep NoNewPrivs /proc/self/status")).ok().stdout
    };
    assert_eq!(["partition = 'main'", "user = 'daemon'"].map(guard), ["NoNewPrivs:\t1\n", "NoNewPrivs:\t0\n"]);
}

#[test]
fn only_a_process_that_has_given_up_root_touches_a_script() {
    let cluster = cluster();
    let trace = "strace -f -o trace -e trace=%file,%creds -p $(cat $(dirname $SLURM_CONF)/n1.pid) 2>attached &";
    let step = format!("{USER} srun -w n1 $CORE --cpu-config=fit,strict sh users-script");
    let line =
        format!("echo {ONLINE} >users-script; {trace} soon test -s attached; {step}; kill $!; wait; cat trace >&2");
    let outcome = cluster.run(&line).ok();
    assert_eq!(outcome.stdout, format!("{}\n", NODE.cores[0].len()));

    let calls: Vec<(&str, &str)> = outcome.stderr.lines().filter_map(|line| line.split_once(' ')).collect();
    let first = calls.iter().position(|(_, call)| call.contains("users-script")).unwrap();
    let has_dropped = |&(pid, call): &(&str, &str)| pid == calls[first].0 && call.contains("setresuid(1, 1, 1");
    assert!(calls[..first].iter().any(has_dropped), "{calls:#?}");
}

#[test]
fn a_file_system_that_hangs_costs_a_job_its_view_and_nothing_else() {
    let cluster = cluster();
    let step = format!("{USER} srun $CORE --cpu-config=fit sh job; sinfo -h -p main -o \"%D %t\"");
    let own_cluster =
        format!("TEST_PROGRAMS={} hanging {}/tests/cluster", programs().display(), repository().display());
    let outcome =
        cluster.run(&format!("echo 'false && . hung/settings; {ONLINE}' >job; {own_cluster} sh -c '{step}'")).ok();
    assert!(
        outcome.stdout.starts_with(&format!("{}\n", NODE.cpus.len())) && !outcome.stdout.contains("drain"),
        "{outcome:?}"
    );
    assert!(outcome.stderr.contains("could not be read within 2 s, so view=share is withheld"), "{outcome:?}");
}
