//! The option `watch` under a real Slurm.

use serde_json::Value;

use crate::cluster::Cluster;
use crate::jobs::{RECORDED, output, reports};

const WATCH: &str = "--cpu-config=auto,watch";
/// It needs 100 MiB for a moment.
const SPIKE: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none";

fn peak_mib(report: &Value) -> u64 {
    report["used"]["peak_kibibytes"].as_u64().unwrap() >> 10
}

#[test]
fn a_batch_jobs_output_ends_with_one_verdict_that_covers_its_steps() {
    let script = format!("echo start; srun {SPIKE}; srun -Q -n1 --cpu-config=auto sleep 3");
    let text = output(&Cluster::new(), &format!("$TWO -J align --time=7 {WATCH}"), &script, ":");
    assert!(text.starts_with("start\nOn ") && text.matches("ASKED").count() == 1, "{text}");
    assert!(text.contains("(align) ran for") && text.contains(" 7 min "), "{text}");
    let peak: u64 = text.split(" MiB at the peak").next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!(peak >= 100 && text.contains("\n#SBATCH --mem=512M\n"), "{text}");
    assert!(text.lines().last().unwrap().starts_with("#SBATCH"), "{text}");
}

#[test]
fn a_tasks_prolog_and_epilog_are_no_tasks() {
    let cluster = Cluster::new();
    let pause = r"printf '#!/bin/sh\n[ $SLURM_PROCID = 0 ] || sleep 1\n' >pause; chmod +x pause";
    let script = format!("{pause}; srun --task-prolog=$PWD/pause --task-epilog=$PWD/pause sleep 2");
    output(&cluster, &format!("$TWO {WATCH}=report"), &script, ":");
    let report = &reports(&cluster, "report")[0];
    assert!(report["ranks"].as_array().unwrap().len() == 2 && report["request"]["mem_mib"].is_u64(), "{report}");
}

#[test]
fn a_watched_task_has_the_same_variables_descriptors_and_signals() {
    let cluster = Cluster::new();
    let show = "sh -c 'grep -E \"^(Sig[BI]|Cpus_allowed_list|Uid)\" /proc/self/status; ls /proc/self/fd; env | grep -E \"^(OMP|XLA|CUDA)\"; exit 3'";
    let [plain, watched] =
        ["", ",watch=report"].map(|watch| cluster.run(&format!("srun -n1 $CORE --cpu-config=auto{watch} {show}")));
    assert_eq!((plain.status, &plain.stdout), (watched.status, &watched.stdout));
    let report = &reports(&cluster, "report")[0];
    assert!(report["status"] == 3 && report["job"]["step"] == 0 && report["ranks"][0]["placed"] == true, "{report}");
}

#[test]
fn a_folder_gives_the_whole_jobs_verdict() {
    let cluster = Cluster::new();
    let script = format!("srun sh -c '[ $SLURMD_NODENAME = n1 ] || {SPIKE}'; sleep 3");
    assert_eq!(output(&cluster, &format!("-N2 -n2 {WATCH}=reports/"), &script, ":"), "");
    let all = reports(&cluster, "reports/*");
    let script = all.iter().find(|report| report["job"]["is_batch"] == true).unwrap();
    assert!(all.len() == 2 && script["request"]["mem_mib"].is_null() && peak_mib(script) < 90, "{all:?}");
    let job = &cluster.run("launch summary --format json reports").json()["jobs"][0];
    assert!(job["status"] == 0 && peak_mib(job) >= 100 && job["request"]["mem_mib"] == 512, "{job}");
}

#[test]
fn an_array_has_a_row_for_each_task_and_one_request() {
    let cluster = Cluster::new();
    let script = format!("[ $SLURM_ARRAY_TASK_ID != 2 ] || {SPIKE}; sleep 3");
    output(&cluster, &format!("--array=1-3 {WATCH}=reports/"), &script, ":");
    let summary = cluster.run("launch summary --format json reports").json();
    let tasks: Vec<&Value> = summary["jobs"].as_array().unwrap().iter().map(|job| &job["array_task"]).collect();
    assert_eq!(tasks, [1, 2, 3]);
    let array = &summary["arrays"][0];
    let is_named = array["outliers"].as_array().unwrap().iter().any(|outlier| outlier["array_task"] == 2);
    assert!(is_named && array["request"]["mem_mib"] == 512, "{array}");
}

#[test]
fn a_cancelled_job_gets_its_verdict() {
    let cancel = "soon test -e started; scancel $job";
    let text = output(&Cluster::new(), WATCH, "touch started; sleep 600", cancel);
    assert!(text.contains("ended with status 143") && text.trim_end().ends_with("run."), "{text}");
}

#[test]
fn a_job_that_a_step_has_submitted_is_a_job() {
    let submit = format!(
        "srun --cpu-bind=none -n2 -w n1 sh -c '[ $SLURM_PROCID = 0 ] || sbatch -Q -n1 -w n2 -o out {WATCH} --wrap \"sleep 3\"'"
    );
    let text = Cluster::new().run(&format!("{submit} && drained && cat out")).ok().stdout;
    assert!(text.starts_with("On n2, job ") && text.contains("#SBATCH --ntasks=1\n"), "{text}");
}

#[test]
fn a_watched_task_keeps_its_terminal_and_its_group_under_each_tracking() {
    for proctrack in ["linuxproc", "pgid"] {
        let cluster = Cluster::with(&[("PROCTRACK", proctrack)]);
        let typed = format!("(soon test -e reading; echo typed) | script -qec 'srun --pty {WATCH} ./read' /dev/null");
        let program = r#"printf '#!/bin/sh\ntouch reading; exec timeout 100 sed "s/^/got /;q"' >read; chmod +x read"#;
        let text = cluster.run(&format!("{program}; {typed}")).ok().stdout;
        assert!(text.contains("got typed") && text.contains("ended with status 0"), "{text}");

        let text = output(&cluster, WATCH, "sleep 600 & trap '' TERM; kill -- -$$; wait $!; echo got $?", ":");
        assert!(text.contains("got 143\n") && text.contains("ended with status 0"), "{text}");

        output(&cluster, WATCH, "sleep 600 & echo $! >child; wait", "soon test -s child; scancel $job");
        cluster.run("soon '! test -e /proc/$(<child)/fd/1'").ok();
    }
}

#[test]
fn a_daemon_that_the_script_leaves_to_init_is_counted() {
    let cluster = Cluster::new();
    let daemon =
        "(setsid sh -c 'dd if=/dev/zero bs=100M count=1 status=none | { head -c1; sampled; sampled; }; touch over' &)";
    output(&cluster, &format!("{RECORDED} {WATCH}=report"), &format!("{daemon}; soon test -e over"), ":");
    let report = &reports(&cluster, "report")[0];
    assert!(peak_mib(report) >= 100 && report["ranks"].as_array().unwrap().len() == 1, "{report}");
}
