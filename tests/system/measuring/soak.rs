//! One job of 300 placed and watched steps in a view, which end in six ways.

use crate::cluster::{Cluster, NODE, assert_placed};
use crate::jobs::{STORE, latest, reports};
use crate::running::eventually;

#[test]
fn three_hundred_steps_are_all_placed_and_seen_and_leave_nothing_behind() {
    let cluster = Cluster::new();
    cluster.site(&format!("collect = '{}'", cluster.scratch.path().join("site").display()));
    // Where root has started the cluster, root makes an ordinary user's views.
    let user = cluster.ordinary_user();
    let steps = "ending-steps -N2 -n2 $CORE 2>errors";
    let submit = format!("{user} sbatch --quiet -N2 -n2 $CORE --cpu-config=fit,strict,watch -o out --wrap \"{steps}\"");
    let text =
        cluster.run(&format!("chmod 777 .; install -d -m 3777 site; {submit} && drained && cat out")).ok().stdout;
    assert!(
        text.contains("On n1, n2, ") && text.contains("ended with status 0") && !text.contains("#SBATCH"),
        "{text}"
    );

    let tasks = cluster.reports("cat tasks.*");
    assert_eq!(tasks.len(), 600);
    for task in tasks {
        assert_placed(&[task], 1);
    }
    assert_eq!(cluster.run("cat online.*").stdout, format!("{}\n", NODE.cores[0].len()).repeat(600));

    let used = &latest(&cluster)["used"];
    assert!(used["steps"]["seen"] == 300.0 && used["unseen_steps"] == 0, "{used}");
    let sizes = cluster.run(&format!("stat -c %s {STORE}/*")).ok().stdout;
    assert!(sizes.trim().parse::<u64>().is_ok_and(|size| size < 50_000), "{sizes}");
    // On the second node each step has a report of its own.
    let own = reports(&cluster, "site/*.n2.*");
    let with_status = |status: i32| own.iter().filter(|report| report["status"] == status).count();
    assert_eq!([0, 3, 137, 143].map(with_status), [50, 50, 150, 50]);

    let strays = format!(
        "pgrep -f ^{0}/bin/launch; grep -las 'SLURM_CONF={0}' /proc/[0-9]*/environ | xargs -r grep -lasz ^SLURM_STEP_ID=",
        cluster.folder.display()
    );
    eventually(|| cluster.run(&strays).stdout.is_empty());
    let mounts = "for pid in self $(cat ${SLURM_CONF%/*}/n?.pid); do grep -c ' cpu-config ' /proc/$pid/mountinfo; done";
    assert_eq!(cluster.run(mounts).stdout, "0\n".repeat(3));
    cluster.assert_idle();
}
