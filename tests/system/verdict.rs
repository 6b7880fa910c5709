//! The option `watch` under a real Slurm. Other tests load the machine, so none of these counts on a request for CPUs.

use serde_json::Value;

use crate::cluster::Cluster;

const WATCH: &str = "--cpu-config=auto,watch";
/// It needs 100 MiB for a moment.
const SPIKE: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none";

pub fn reports(cluster: &Cluster, files: &str) -> Vec<Value> {
    cluster.run(&format!("cat {files}")).ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The whole output of a batch job, once it has left the queue.
pub fn output(cluster: &Cluster, flags: &str, script: &str, meanwhile: &str) -> String {
    std::fs::write(cluster.scratch.path().join("job"), format!("#!/bin/bash\n{script}\n")).unwrap();
    let submit = format!("job=$(sbatch --parsable -o out {flags} job)");
    cluster.run(&format!("set -e; {submit}; {meanwhile}; drained; cat out")).ok().stdout
}

fn peak_mib(report: &Value) -> u64 {
    report["used"]["peak_kibibytes"].as_u64().unwrap() >> 10
}

#[test]
fn a_batch_jobs_output_ends_with_one_verdict_that_covers_its_steps() {
    // Both hold their memory for longer than the pause between two samples.
    let meet = "head -c1 >full.$SLURM_PROCID; soon test -s full.0 -a -s full.1; sleep 3";
    let spikes = format!("srun sh -c 'dd if=/dev/zero bs=100M count=1 status=none | {{ {meet}; }}'");
    let script = format!("echo start; {spikes}; srun -Q -n1 --cpu-config=auto work 2");
    let text = output(&Cluster::new(), &format!("$TWO -J align --time=7 {WATCH}"), &script, ":");
    assert!(text.starts_with("start\nOn ") && text.matches("ASKED").count() == 1, "{text}");
    assert!(text.contains("(align) ran for") && text.contains(" 7 min ") && text.contains("\nwork "), "{text}");
    let peak: u64 = text.split(" MiB at the peak").next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    let memory: u64 = text.split("#SBATCH --mem=").nth(1).expect(&text).split('M').next().unwrap().parse().unwrap();
    assert!(
        memory == 512 && (200..260).contains(&peak) && text.lines().last().unwrap().starts_with("#SBATCH"),
        "{text}"
    );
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

/// Slurm looks at time limits twice a minute, and a minute is the least.
#[test]
fn a_job_that_ran_out_of_time_is_told_so_even_if_it_ignores_that() {
    let text = output(&Cluster::new(), &format!("--time=1 {WATCH}"), "trap '' TERM; sleep 600", ":");
    assert!(text.contains("fault: the job ran out of time; ask for more, such as --time=2"), "{text}");
}

#[test]
fn a_job_that_exits_on_its_warning_ran_out_of_time() {
    let script = "trap 'exit 140' USR2; sleep 600 & wait";
    let text = output(&Cluster::new(), &format!("--time=1 --signal B:USR2@50 {WATCH}"), script, ":");
    assert!(text.contains("ran out of time, and ended on the warning"), "{text}");
}

#[test]
fn a_job_that_was_suspended_and_extended_has_its_own_times() {
    let pause = "soon test -e started; scontrol update job $job timelimit=9; scontrol suspend $job; sleep 20; scontrol resume $job; touch resumed";
    let cluster = Cluster::new();
    output(&cluster, &format!("--time=5 {WATCH}=report"), "touch started; soon test -e resumed; sleep 3", pause);
    let report = &reports(&cluster, "report")[0];
    let suspended = report["seconds"].as_f64().unwrap() - report["used"]["elapsed_ms"].as_f64().unwrap() / 1e3;
    assert!(report["asked"]["minutes"] == 9 && suspended > 15.0, "{report}");
}

#[test]
fn a_script_that_survives_sigterm_is_watched_to_its_end() {
    let warn = "soon test -e started; scancel --full -s TERM $job";
    let text = output(&Cluster::new(), WATCH, "trap '' TERM; touch started; sleep 30", warn);
    assert!(
        text.contains("ended with status 0") && text.matches("ASKED").count() == 1 && text.contains("#SBATCH"),
        "{text}"
    );
}

#[test]
fn a_job_that_a_step_has_submitted_is_a_job() {
    let submit = format!(
        "srun --cpu-bind=none -n2 -w n1 sh -c '[ $SLURM_PROCID = 0 ] || sbatch -Q -n1 -w n2 -o out {WATCH} --wrap \"sleep 4\"'"
    );
    let text = Cluster::new().run(&format!("{submit} && drained && cat out")).ok().stdout;
    assert!(text.starts_with("On n2, job ") && text.contains("#SBATCH --ntasks=1\n"), "{text}");
}

#[test]
fn under_over_memory_kill_a_shared_page_counts_in_each_process() {
    let settings = "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill";
    let forks = "perl -e 'vec($table, 200 << 20, 8) = 1; $table =~ tr/\\0/x/; fork; fork; sleep 4; wait; wait'";
    let cluster = Cluster::with(&[("SETTINGS", settings), ("RESOURCES", "CR_Core_Memory")]);
    output(&cluster, &format!("--mem=4G {WATCH}=report"), forks, ":");
    let report = &reports(&cluster, "report")[0];
    assert!(
        peak_mib(report) < 300 && (900..1200).contains(&report["request"]["mem_mib"].as_u64().unwrap()),
        "{report}"
    );
}

#[test]
fn without_launch_the_job_runs_unwatched_with_one_note() {
    let cluster = Cluster::new();
    let broken = "mkdir broken; head -c -4096 $(command -v launch) | sed 's/ld-linux/no-linux/' >broken/launch; chmod +x broken/launch";
    for (path, why) in [("/usr/bin", "not on the job's PATH"), ("$PWD/broken:/usr/bin", "does not run on this node")] {
        let job = format!(
            "rm -rf broken; {broken}; PATH={path} sbatch -Q -W -o out {WATCH} --wrap 'srun echo a; srun -Q --export=NONE /bin/echo b' && cat out"
        );
        let text = cluster.run(&job).ok().stdout;
        let lines: Vec<&str> = text.lines().collect();
        assert!(lines[0].contains(why) && lines[1..] == ["a", "b"], "{text}");
    }
}

#[test]
fn three_hundred_steps_leave_no_stray_process_and_no_drained_node() {
    let cluster = Cluster::new();
    cluster.run(&format!("salloc $TWO ending-steps $TWO {WATCH}=reports/ 2>errors")).ok();
    cluster.assert_idle();
    let strays = format!(
        "grep -las 'SLURM_CONF={}' /proc/[0-9]*/environ | xargs -r grep -lasz ^SLURM_STEP_ID=",
        cluster.folder.display()
    );
    crate::running::eventually(|| cluster.run(&strays).stdout.is_empty());
    let all = reports(&cluster, "reports/*");
    let with_status = |status: i32| all.iter().filter(|report| report["status"] == status).count();
    assert!([0, 3, 137].map(with_status).iter().all(|&count| count >= 45), "{:?}", [0, 3, 137].map(with_status));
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
    let daemon = "(setsid sh -c 'dd if=/dev/zero bs=100M count=1 status=none | sleep 4; touch over' &)";
    output(&cluster, &format!("{WATCH}=report"), &format!("{daemon}; soon test -e over"), ":");
    let report = &reports(&cluster, "report")[0];
    assert!(peak_mib(report) >= 100 && report["ranks"].as_array().unwrap().len() == 1, "{report}");
}
