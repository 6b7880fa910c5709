//! One verdict for all of a job's nodes and steps, and the store in which their reports meet.

use crate::cluster::{Cluster, programs};
use crate::jobs::{RECORDED, STORE, latest, output, reports};
use crate::running::words;

const WATCH: &str = "--cpu-config=watch";

#[track_caller]
fn assert_whole(text: &str) {
    assert!(
        text.matches(" ran for ").count() == 1 && text.contains("On n1, n2, ") && !text.contains("Not seen"),
        "{text}"
    );
}

#[test]
fn a_script_covers_its_steps_on_all_nodes_and_leaves_one_file() {
    let cluster = Cluster::new();
    let job = cluster.next_job();
    let script = "mkdir sub; cd sub; srun sleep 1.5; srun --export=NONE --cpu-config=auto -N1 -n1 -w n2 /bin/sleep 1.5";
    let text = output(&cluster, &format!("-N2 -n2 {WATCH}"), script, ":");
    assert_whole(&text);
    assert!(text.contains("#SBATCH --nodes=2\n"), "{text}");
    assert_eq!(cluster.run(&format!("ls -A {STORE}; stat -c %a {STORE}")).stdout, format!("{job}.private.json\n700\n"));
    assert_eq!(words(&cluster.run(&format!("launch summary --job {job}")).ok().stdout), words(&text));

    output(&cluster, &format!("-N2 -n2 {WATCH}=reports/"), "cd sub; srun true", ":");
    let files = cluster.run("ls -A sub reports | cut -d. -f1,3,4").stdout;
    assert_eq!(files, format!("reports:\n{0}.n1.batch\n{0}.n2.0\n\nsub:\n", job + 1));
}

#[test]
fn a_step_is_placed_and_watched_though_its_script_removes_slurms_variables() {
    let cluster = Cluster::new();
    let srun = "unset $(compgen -e SLURM_ | grep -vxE 'SLURM_(JOB_ID|CLUSTER_NAME|CONF)'); srun -n1";
    let step = "sh -c 'echo placed=$CPU_CONFIG_LOCAL_RANK; dd if=/dev/zero of=/dev/null bs=200M count=1 status=none'";
    for (flag, rank) in [("", "0"), ("--cpu-config=off,watch", "")] {
        let text = output(&cluster, "--cpu-config=auto,watch", &format!("{srun} {flag} {step}"), ":");
        assert!(text.contains(&format!("placed={rank}\n")) && !text.contains("not report"), "{text}");
        assert!(latest(&cluster)["used"]["peak_kibibytes"].as_u64() >= Some(190 << 10), "{text}");
    }
}

#[test]
fn an_srun_that_only_prints_its_version_is_no_step() {
    // A full pipe holds it up until it has been seen.
    let script = "{ head -c 65536 /dev/zero; srun --version; } | sampled '\"name\":\"srun\"'; srun true";
    assert_whole(&output(&Cluster::new(), &format!("-N2 -n2 {RECORDED} {WATCH}"), script, ":"));
}

#[test]
fn the_daemons_of_mpi_launchers_are_watched() {
    for mpirun in ["mpirun.openmpi", "mpirun.mpich"] {
        let cluster = Cluster::new();
        let (flags, rank) = (format!("-N2 -n2 {RECORDED} {WATCH}"), "sh -c 'sleep 3 & sampled; wait'");
        assert_whole(&output(&cluster, &flags, &format!("{mpirun} {rank}"), ":"));
        assert_eq!(latest(&cluster)["used"]["needs"]["job_ranks"], 2);
        let text = output(&cluster, &flags, &format!("{mpirun} -n 1 {rank}"), ":");
        assert!(text.contains("ran nothing: n2") && text.contains("#SBATCH --nodes=1\n"), "{text}");
    }
}

#[test]
fn the_components_of_a_heterogeneous_job_are_one_job() {
    let script = "#SBATCH -w n1 --cpu-config=watch\n#SBATCH hetjob\n#SBATCH -w n2 --cpu-config=watch\nsrun sleep 2 : sleep 2; srun --het-group=1 sleep 2";
    let text = output(&Cluster::new(), "", script, ":");
    assert_whole(&text);
    assert!(words(&text).contains("because each component") && !text.contains("#SBATCH"), "{text}");
}

#[test]
fn of_a_bare_step_the_node_that_ends_last_speaks() {
    let cluster = Cluster::new();
    let job = cluster.next_job();
    // One node waits until the other's last report is there, or neither does.
    for (late, early) in [("n1", "n2"), ("n2", "n1"), ("none", "")] {
        let has_ended = format!("grep -qs status.:0 {STORE}/$SLURM_JOB_ID.*/*.{early}.*");
        let task = format!("[ $SLURMD_NODENAME != {late} ] || soon \"{has_ended}\"; sleep 1");
        assert_whole(&cluster.run(&format!("srun -N2 {WATCH} bash -c '{task}'")).ok().stderr);
    }
    let files: String = (job..job + 3).map(|job| format!("{job}.private.json\n")).collect();
    assert_eq!(cluster.run(&format!("ls -Av {STORE}")).stdout, files);
}

#[test]
fn a_node_is_idle_only_if_nothing_can_have_reached_it() {
    let cluster = Cluster::new();
    let verdict = |script: &str| words(&output(&cluster, &format!("-N2 {WATCH}"), &format!("{script}; sleep 3"), ":"));
    assert!(verdict("true").contains("1 node of the job ran nothing: n2"));
    let job = latest(&cluster);
    assert!(job["used"]["core_ms"].as_u64() >= job["used"]["elapsed_ms"].as_u64().map(|time| time * 2), "{job}");
    for (script, why) in
        [("false && ssh n2 true", "with ssh"), ("srun --cpu-config=off -N1 -n1 -w n2 sleep 2", "has not reported")]
    {
        let text = verdict(script);
        assert!(text.contains("Not seen: n2.") && text.contains(why) && !text.contains("#SBATCH"), "{text}");
    }
}

#[test]
fn a_running_job_can_be_read_and_gets_its_verdict_after_sigkill() {
    let cluster = Cluster::with(&[("SETTINGS", "KillWait=1")]);
    let meanwhile = "soon \"launch summary --job $job 2>&1 | grep -q 'is running'\"; scancel $job";
    let text = output(&cluster, &format!("-N2 {WATCH}"), "trap '' TERM; srun true; sleep 600", meanwhile);
    let job = latest(&cluster);
    assert!(job["status"] == 137 && job["state"] == "ended" && text.contains("ended with status 137"), "{job} {text}");
}

#[test]
fn the_last_report_outlasts_its_watcher() {
    let cluster = Cluster::new();
    let meanwhile = "soon \"launch summary --job $job 2>&1 | grep -q 'is running'\"; touch kill";
    output(&cluster, WATCH, "soon test -e kill; kill -KILL $(own-watcher)", meanwhile);
    let job = latest(&cluster);
    assert!(job["status"].is_null() && job["state"] != "ended", "{job}");
}

#[test]
fn a_step_that_outlives_its_script_is_no_failure() {
    let script = "srun sh -c 'touch on.$SLURM_PROCID; exec sleep 600' & soon test -e on.0 -a -e on.1; sleep 3";
    let cluster = Cluster::new();
    let text = output(&cluster, &format!("-N1 -n2 {WATCH}"), script, ":");
    assert!(text.contains("No faults.") && text.contains("#SBATCH --time="), "{text}");

    output(&cluster, &format!("-N2 -n2 {WATCH}=reports/"), &format!("rm on.?; {script}"), ":");
    let text = cluster.run("launch summary reports").ok().stdout;
    assert!(text.contains("On n1, n2, ") && text.contains("No faults.") && text.contains("#SBATCH --time="), "{text}");
}

#[test]
fn a_requeued_job_starts_afresh() {
    let cluster = Cluster::new();
    let script =
        "[ \"$SLURM_RESTART_COUNT\" ] || { srun sh -c 'touch started; exec sleep 600'; exit 1; }; srun sleep 3";
    // slurmd refuses a job that starts again within the second in which it was ended.
    let requeue = "soon test -e started; scontrol requeue $job; soon 'squeue -ho %t | grep -qx PD'; sleep 1; \
        soon \"scontrol update job $job starttime=now; test -e again\"";
    assert_whole(&output(
        &cluster,
        &format!("-N2 {WATCH}"),
        &format!("{script}; touch again"),
        &format!("{{ {requeue}; }} 2>/dev/null"),
    ));
    let job = latest(&cluster);
    assert!(job["status"] == 0 && job["request"]["mem_mib"] == 512, "{job}");
}

#[test]
fn a_store_that_fails_costs_one_note_and_one_that_caches_nothing() {
    // The watcher has slurmd's variables.
    let library = programs().join("faulty_store.so");
    let cluster = Cluster::with(&[("LD_PRELOAD", library.to_str().unwrap())]);
    let run = |fault: &str, script: &str| {
        std::fs::write(cluster.folder.join("store-fault"), fault).unwrap();
        output(&cluster, &format!("-N2 {WATCH}"), script, ":")
    };
    for fault in
        [libc::EROFS, libc::ENOSPC, libc::EDQUOT].map(|error| error.to_string()).iter().chain([&"hang".to_owned()])
    {
        let text = run(fault, "srun true; echo $?");
        assert!(text.starts_with("0\ncpu-config: cannot write") && text.matches("cpu-config: ").count() == 1, "{text}");
        assert!(text.contains("On n1, job") && text.contains("ended with status 0"), "{text}");
    }
    assert_whole(&run("cached", "srun true"));
    cluster.assert_idle();
}

#[test]
fn watching_alone_changes_nothing() {
    let cluster = Cluster::new();
    let show = "sh -c 'grep Cpus_allowed_list /proc/self/status; env | grep -viE \"^_?(SLURM|SRUN|SCRIPT)\" | sort'";
    let [plain, watched] = ["", WATCH].map(|flag| cluster.run(&format!("srun -n1 {flag} {show}")).ok());
    assert!(plain.stdout == watched.stdout && watched.stderr.contains(" ran for "), "{plain:?} {watched:?}");
}

#[test]
fn a_site_collects_every_job_but_one_that_says_off() {
    let cluster = Cluster::new();
    let folder = cluster.scratch.path().join("site");
    cluster.site(&format!("enable = \"audit\"\ncollect = \"{}\"", folder.display()));
    assert!(cluster.run("launch doctor --node n1").stdout.contains("install -d"));
    cluster.run("chmod 755 .; install -d -m 3777 site").ok();
    assert!(words(&cluster.run("launch doctor --node n1").stdout).contains("which every user can write to"));

    let first = u64::from(cluster.next_job());
    assert_eq!(output(&cluster, "-N2", "srun true", ":") + &cluster.run("srun -N2 true").ok().stderr, "");
    assert_whole(&output(&cluster, "-N2 --cpu-config=auto,watch", "srun true", ":"));
    output(&cluster, "--cpu-config=off", "srun true", ":");
    let name =
        |job: &serde_json::Value| format!("{}{}", job["id"].as_u64().unwrap() - first, job["node"].as_str().unwrap());
    let seen = reports(&cluster, "$(ls -v site/*)").into_iter().map(|report| name(&report["job"]));
    assert_eq!(seen.collect::<Vec<_>>(), ["0n1", "0n2", "1n1", "1n2", "2n1", "2n2"]);
    assert_eq!(cluster.run("stat -c %a site/* | sort -u").stdout, "640\n");
}
