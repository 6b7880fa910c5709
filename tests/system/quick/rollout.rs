//! A site switching placement on, stage by stage.

use crate::cluster::{Cluster, NODE, assert_placed, assert_unplaced};
use crate::report::{column, messages};

#[test]
fn on_for_all_with_careful_defaults_and_a_way_out() {
    let cluster = Cluster::new();
    cluster.load("optional", "cpu_config.so", "enable=all");
    let tasks = cluster.reports("srun $TWO --gpus-per-node=2 report");
    assert_placed(&tasks, 2);
    assert_eq!(column(&tasks, "CUDA_VISIBLE_DEVICES"), ["0,1", "0,1"]);
    let asking = cluster.reports("srun $TWO --gpus-per-node=2 launch -- report");
    assert_eq!(column(&asking, "CUDA_VISIBLE_DEVICES"), ["0", "1"]);
    assert_eq!(column(&cluster.reports("srun $TWO report"), "XLA_FLAGS"), ["-", "-"]);
    assert_unplaced(&cluster.reports("srun $TWO --cpu-config=off report"), 2);
    assert_unplaced(&cluster.reports("CPU_CONFIG=off srun $TWO report"), 2);
    assert_placed(&cluster.reports("CPU_CONFIG=off srun $TWO --cpu-config=auto report"), 2);
}

#[test]
fn a_user_who_did_not_ask_never_loses_a_job() {
    let cluster = Cluster::new();
    cluster.site("enable = 'all'");
    assert_eq!(cluster.run("KOKKOS_MAP_DEVICE_ID_BY=nonsense srun $TWO true").ok().stderr, "");
    cluster.run("CPU_CONFIG=nonsense, srun $TWO --cpu-config=off true").ok();
    cluster.site("not TOML");
    cluster.load("required", "cpu_config.so", "strict");
    assert_eq!(messages(&cluster.run("srun $TWO true").ok().stderr).len(), 1);
}

#[test]
fn on_for_whole_nodes_in_one_partition() {
    let cluster = Cluster::new();
    cluster.site("[[rule]]\nmatch.partition = 'other'\nenable = 'whole-node'\nenv.SITE_THREADS = '{threads}'");
    let tasks = cluster.reports("srun -p other --exclusive $TWO report");
    assert_placed(&tasks, 2);
    assert_eq!(column(&tasks, "SITE_THREADS"), ["1", "1"]);
    assert_unplaced(&cluster.reports("srun -p other -n1 report"), 1);
    assert_unplaced(&cluster.reports("srun -p main --exclusive $TWO report"), 2);
}

#[test]
fn reserved_cores_stay_reserved_and_the_sites_presets_work() {
    let cluster = Cluster::new();
    cluster.site(&format!("reserve = '{}'\n[preset.ours]\nxla = 3", NODE.cores[0]));
    let tasks = cluster
        .reports("CPU_CONFIG_FILE=/dev/null salloc -N1 --exclusive srun -n1 --cpu-config=ours,reserve=none report");
    assert_eq!(tasks[0].cpus(), NODE.cpus.without(&NODE.cores[0]));
    assert_eq!(tasks[0].get("XLA_FLAGS"), "--xla_force_host_platform_device_count=3");
}

#[test]
fn a_job_cannot_point_the_plugin_at_a_file() {
    let cluster = Cluster::new();
    assert_eq!(
        column(
            &cluster.reports("echo 'threads = 9' >own; CPU_CONFIG_FILE=$PWD/own srun $TWO --cpu-config=auto report"),
            "OMP_NUM_THREADS"
        ),
        ["1", "1"]
    );
}

#[test]
fn the_released_plugin_exports_only_spanks_symbols_and_starts_no_thread() {
    let cluster = Cluster::new();
    let library = "$(dirname $(command -v report))/cpu_config.so";
    let symbols = cluster.run(&format!("nm -D --defined-only --format=just-symbols {library} | xargs")).ok().stdout;
    assert_eq!(
        symbols,
        "plugin_name plugin_type plugin_version slurm_spank_init slurm_spank_task_exit slurm_spank_task_init \
        slurm_spank_task_init_privileged slurm_spank_task_post_fork slurm_spank_user_init\n"
    );
    assert_eq!(
        cluster
            .run(&format!("nm -D --undefined-only {library} | grep -w pthread_create; grep -c TEST_PANIC {library}"))
            .stdout,
        "0\n"
    );
}

#[test]
fn our_variables_reach_no_other_job_and_no_step_that_says_off() {
    let cluster = Cluster::new();
    let outer = "salloc -w n1 --exclusive srun -n1 --cpu-config=openmp";
    let job = "env -u SLURM_CPU_BIND sbatch --quiet --wait -w n2 -n1 -o nested --wrap report; cat nested";
    assert_unplaced(&cluster.reports(&format!("{outer} sh -c '{job}'")), 1);
    assert_unplaced(&cluster.reports(&format!("{outer} srun --overlap --cpu-config=off report")), 1);
    std::fs::write(cluster.folder.join("plugstack.conf"), "").unwrap();
    assert_unplaced(
        &cluster.reports("salloc -N1 --exclusive launch -- env srun -n1 launch --cpu-config off -- report"),
        1,
    );
}

#[test]
fn another_programs_variable_costs_one_note() {
    let cluster = Cluster::new();
    for (site, value, flag) in
        [("", "0", ""), ("enable = 'all'", "/opt/cpu.yaml", ""), ("", "none", "--cpu-config=auto")]
    {
        cluster.site(site);
        let outcome = cluster.run(&format!("CPU_CONFIG={value} srun $TWO {flag} printenv CPU_CONFIG")).ok();
        assert_eq!(outcome.stdout, format!("{value}\n{value}\n"));
        assert!(matches!(messages(&outcome.stderr)[..], [note] if note.starts_with("CPU_CONFIG is")), "{outcome:?}");
    }
}

#[test]
fn a_partition_rule_holds_only_for_tasks_that_are_surely_in_it() {
    let cluster = Cluster::new();
    cluster.site("[[rule]]\nmatch.partition = 'other'\nenv.SITE_RULE = 'other'");
    let of = |line: &str| column(&cluster.reports(&format!("CPU_CONFIG=auto {line}")), "SITE_RULE").join(" ");
    assert_eq!(of("srun -w n1 -p main report : -w n2 -p other report"), "- other");
    assert_eq!(of("srun -w n1 -p other report : -w n2 -p main report"), "other -");
    assert_eq!([of("srun -p main,other report"), of("srun -p other report")], ["-", "other"]);
}

#[test]
fn rules_match_user_group_and_node_whatever_the_jobs_variables_say() {
    let cluster = Cluster::new();
    let [user, group] = ["id -un", "id -g"].map(|command| cluster.run(command).ok().stdout.trim().to_owned());
    let conditions = [
        ("USER", format!("user = '{user}'")),
        ("GROUP", format!("group = [{group}, 64999]")),
        ("OTHER", "user = 'nobody'".into()),
    ];
    let more = [
        ("NODE", "node = 'x,n[2-4,7]'".to_owned()),
        ("QOS", "qos = 'high'".into()),
        ("ACCOUNT", "account = 'ours'".into()),
    ];
    let rules = conditions
        .iter()
        .chain(&more)
        .map(|(name, condition)| format!("[[rule]]\nmatch.{condition}\nenv.SITE_{name} = 1\n"));
    cluster.site(&rules.collect::<String>());
    let forged = "USER=nobody SLURM_JOB_USER=nobody SLURM_JOB_UID=65534 SLURMD_NODENAME=n2 SLURM_JOB_QOS=high";
    let tasks = cluster.reports(&format!("salloc -N2 env {forged} srun --cpu-config=auto report"));
    let matched = ["USER", "GROUP", "OTHER", "NODE", "QOS", "ACCOUNT"]
        .map(|name| column(&tasks, &format!("SITE_{name}")).concat());
    assert_eq!(matched, ["11", "11", "--", "-1", "11", "--"]);
}

#[test]
fn each_step_gets_a_line_in_slurmds_log_without_its_arguments() {
    let cluster = Cluster::new();
    let log = cluster.folder.join("n1.log");
    let start = std::fs::metadata(&log).unwrap().len() + 1;
    cluster.site("enable = 'audit'\nstrict = true");
    cluster.run("cp /bin/true $'odd\"\\n%s'; CPU_CONFIG=none srun -w n1 $TWO --cpu-bind=none ./odd* SECRET").ok();
    assert_eq!(cluster.run("srun -Q -w n1 $TWO true --kokkos-device-id=SECRET").ok().stderr, "");
    cluster.site("log = true");
    cluster.run("for flag in --cpu-config=auto --cpu-config=off -Q; do srun -w n1 $TWO $flag true; done").ok();
    let summary = cluster
        .run(&format!("tail -c +{start} {} >log; ! grep SECRET log && launch summary --format json log", log.display()))
        .json();
    assert_eq!(summary["steps"]["outcomes"], serde_json::json!({"audited": 1, "failed": 1, "placed": 1, "skipped": 2}));
    assert_eq!(summary["steps"]["by_program"]["odd\"\n%s"]["findings"]["shared_cores"], 1);
    assert_eq!(summary["steps"]["changes"], serde_json::json!({"OMP_NUM_THREADS": 1}));
    assert_eq!(summary["steps"]["would_change"], 1);
}

#[test]
fn a_step_that_only_gets_a_thread_count_is_logged_as_placed() {
    let cluster = Cluster::new();
    let log = cluster.folder.join("n1.log");
    cluster.site("enable = 'all'\nlog = true");
    let logged = |step: &str| cluster.run(&format!("{step} true && grep -o '{{.*' {} | tail -1", log.display())).json();
    let line = logged("srun -w n1 $TWO");
    assert_eq!((&line["outcome"], &line["moves"]), (&"placed".into(), &false.into()), "{line}");
    assert_eq!(line["changes"], serde_json::json!(["OMP_NUM_THREADS"]));
    assert_eq!(logged("OMP_NUM_THREADS=1 srun -w n1 $TWO")["outcome"], "skipped");
}
