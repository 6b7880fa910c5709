//! The view that the plugin makes as root for an ordinary user. These tests need a cluster that root has started.

use crate::cluster::{Cluster, NODE};
use crate::report::messages;

const ONLINE: &str = "getconf _NPROCESSORS_ONLN";
const USER: &str = "setpriv --reuid=daemon --regid=daemon --init-groups";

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
    let hidden = format!("{ONLINE}; name=hid; ./${{name}}den -u");
    assert_eq!(batch(&cluster, "--cpu-config=fit", &hidden), share() + "1\n");

    let text = batch(&cluster, "--cpu-config=fit", &format!("{ONLINE}; if true; then ./raised -u; fi"));
    assert!(matches!(messages(&text)[..], [note] if note.contains("withheld, since raised needs a setuid")), "{text}");
    assert!(text.ends_with(&format!("\n{}\n0\n", NODE.cpus.len())), "{text}");

    cluster.site("mounts = true");
    assert_eq!(batch(&cluster, "--cpu-config=fit", &format!("{ONLINE}; ./raised -u")), share() + "0\n");
}
