//! `launch tune` on the lines of real launchers. The program prints a figure that follows from what the kernel gave it.

use cpu_config::launchers::slurm::SrunLine;
use serde_json::{Value, json};

use crate::cluster::{Cluster, NODE};
use crate::running::eventually;

/// Its rate is the number of ranks if each is placed on one core, and otherwise 1.
const RATE: &str = r#"echo >>runs
mask=$(grep Cpus_allowed_list /proc/self/status | cut -f2)
[ "$mask" = "$CPU_CONFIG_CPUS" ] && [ "$CPU_CONFIG_CORES" = 1 ] && echo rate $CPU_CONFIG_LOCAL_SIZE || echo rate 1"#;
const TUNE: &str = "launch tune --ranks 1,2 --vary cores=1 --metric 'rate (.*)' --higher --format json";

fn with_app(script: &str) -> Cluster {
    let cluster = Cluster::new();
    std::fs::write(cluster.scratch.path().join("text"), format!("#!/bin/sh\n{script}\n")).unwrap();
    cluster.run("install text app").ok();
    cluster
}

fn best(report: &Value) -> Value {
    json!([report["best"]["ranks"], report["best"]["command"]])
}

#[test]
fn steps_of_a_batch_job_through_the_plugin() {
    let cluster = with_app(RATE);
    let script = format!("{TUNE} -- srun -n{{ranks}} -c{{cores}} ./app 2>progress");
    let report = cluster.batch("-N1 --exclusive", &script).json();
    let line = format!("CPU_CONFIG=auto,cores=1 srun -n2 -c{} ./app", NODE.cores[0].len());
    assert_eq!(best(&report), json!([2, line]), "{report}");

    let warning = "the job's own --cpu-config holds in the baseline too";
    assert!(!cluster.run("cat progress").stdout.contains(warning));
    let short = "launch tune --budget 0.1 -- true";
    assert!(cluster.batch("-n1 --cpu-config=pool", short).stdout.contains(warning));
    assert!(cluster.run(&format!("salloc -n1 --cpu-config=pool {short}")).stderr.contains(warning));
}

#[test]
fn mpirun_with_the_wrapper_but_not_without() {
    let cluster = with_app(RATE);
    let refused = cluster.run(&format!("{TUNE} -- mpirun.openmpi -n {{ranks}} ./app; echo $? $(wc -l <runs)"));
    assert!(refused.stdout == "125 1\n" && refused.stderr.contains("Put launch -- between"), "{refused:#?}");
    let report = cluster.run(&format!("{TUNE} -- mpirun.openmpi -n {{ranks}} launch -- ./app")).json();
    assert_eq!(best(&report), json!([2, "CPU_CONFIG=auto,cores=1 mpirun.openmpi -n 2 launch -- ./app"]), "{report}");
}

#[test]
fn srun_without_the_plugin_is_refused_and_a_slow_step_is_ended_on_every_node() {
    let cluster = with_app("echo >>runs; [ $CPU_CONFIG = auto,threads=2 ] || exit 0; echo $$ >>pids; exec sleep 600");
    let tune =
        "launch tune --vary threads=2 --prepare 'sleep 1' --format json -- srun -N2 -n2 ./app >report 2>progress";
    let steps = "squeue -h --steps -j $SLURM_JOB_ID -o %j | grep -cx app";
    // slurmctld may hear of a step's end after srun does. The job waits for that, since its own end would end the step.
    let wait = format!("soon '! {steps} >/dev/null'");
    let left = cluster.batch("-N2 -n2", &format!("{tune}; {wait}; {steps}; true")).ok().stdout;
    let report = cluster.run("cat report").json();
    assert!(left == "0\n" && report["candidates"][0]["ended_after"].is_number(), "{left} {report}");
    assert_eq!(cluster.run("wc -l <pids").stdout, "2\n");
    eventually(|| cluster.run("for pid in $(cat pids); do test ! -e /proc/$pid || exit; done").status == 0);

    std::fs::write(cluster.folder.join("plugstack.conf"), "").unwrap();
    let refused = cluster.run("rm runs; launch tune -- srun -n1 ./app; echo $? $(wc -l <runs)");
    assert!(refused.stdout == "125 1\n" && refused.stderr.contains("may lack the plugin"), "{refused:#?}");
}

#[test]
fn sruns_flags_take_a_value_where_its_own_help_says_so() {
    let help = Cluster::new().run("srun --help | grep -oP '^ +(-\\w, )?--[\\w-]+(\\[?=)?'").ok().stdout;
    // The help leaves out the values of the first two. The last takes its own only if it is attached.
    let is_misprinted = |line: &&str| ["--container", "--mem", "--bcast="].contains(line);
    assert!(help.lines().count() > 90, "{help}");
    for line in help.lines().map(str::trim).filter(|line| !is_misprinted(line)) {
        let takes_value = line.ends_with('=') && !line.ends_with("[=");
        for flag in line.trim_end_matches(['[', '=']).split(", ") {
            let length = SrunLine::read(&[flag.into(), "test".into()]).length;
            assert_eq!(length, 1 + usize::from(takes_value), "{line}");
        }
    }
}
