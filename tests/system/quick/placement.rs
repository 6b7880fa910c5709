//! The main job, through the plugin and through the wrapper.

use crate::cluster::{Cluster, NODE, assert_placed, assert_unplaced, programs};
use crate::report::{column, messages, reports};

const AUTO: &str = "--cpu-config=auto";

#[test]
fn each_task_gets_its_own_core_variables_and_gpu() {
    let cluster = Cluster::new();
    for placing in [AUTO, "launch --", "--cpu-config=auto launch --"] {
        let tasks = cluster.reports(&format!("srun $TWO --gpus-per-node=2 {placing} report-libgomp"));
        assert_placed(&tasks, 2);
        assert_eq!(column(&tasks, "CUDA_VISIBLE_DEVICES"), ["0", "1"]);
        assert_eq!(
            ["threads", "OMP_PLACES", "XLA_FLAGS", "MV2_ENABLE_AFFINITY"].map(|name| tasks[1].get(name)),
            ["1", "cores", "-", "0"]
        );
    }
}

#[test]
fn two_nodes_with_uneven_counts_are_planned_apart() {
    let cluster = Cluster::new();
    for placing in [AUTO, "launch --"] {
        let tasks = cluster.reports(&format!("salloc -N2 --exclusive srun -n3 {placing} report"));
        assert_placed(&tasks, 3);
        assert_eq!(column(&tasks, "CPU_CONFIG_LOCAL_SIZE"), ["2", "2", "1"]);
        let devices = format!("--xla_force_host_platform_device_count={}", NODE.cores.len() / 2);
        assert_eq!(column(&tasks, "XLA_FLAGS"), [&devices; 3]);
    }
}

#[test]
fn without_the_option_nothing_changes() {
    let cluster = Cluster::new();
    let script = "srun $TWO -l sh -c 'grep Cpus_allowed /proc/self/status; env | cut -d= -f1' | sort";
    let loaded = cluster.run(script).ok();
    std::fs::write(cluster.folder.join("plugstack.conf"), "").unwrap();
    assert_eq!((loaded.stdout, loaded.stderr), (cluster.run(script).ok().stdout, String::new()));
}

#[test]
fn sbatch_and_salloc_pass_the_option_to_steps_but_are_not_placed_themselves() {
    let cluster = Cluster::new();
    let programs = programs();
    let script = format!("{0}/report; srun $TWO {0}/report; srun $TWO --cpu-config=off {0}/report", programs.display());
    let core = NODE.cores[0].len();
    let output = cluster
        .batch(
            &format!("$TWO --export=NONE {AUTO}"),
            &format!("export PATH=/usr/bin SLURM_CONF={}/slurm.conf TWO=-c{core}; {script}", cluster.folder.display()),
        )
        .ok()
        .stdout;
    let (placed, unplaced): (Vec<_>, Vec<_>) = reports(&output).into_iter().partition(|task| task.is_placed());
    assert_placed(&placed, 2);
    assert_unplaced(&unplaced, 3);
    assert_eq!(column(&unplaced, "CPU_CONFIG_NODES"), ["1", "-", "-"]);

    let shell = cluster.reports(&format!(
        "echo 'report; srun $TWO report; exit' | SHELL=/bin/sh script -qec 'salloc $TWO {AUTO}' /dev/null | tr -d '\\r'"
    ));
    assert_eq!(shell.iter().map(|task| task.is_placed()).filter(|&placed| placed).count(), 2);
    assert_eq!(shell.len(), 3);
}

#[test]
fn the_option_is_listed_and_a_bad_value_gets_no_allocation() {
    let cluster = Cluster::new();
    let last_job = || cluster.run("srun -n1 printenv SLURM_JOB_ID").ok().stdout.trim().parse::<u32>().unwrap();
    let before = last_job();
    for keyword in ["required", "optional"] {
        cluster.load(keyword, "cpu_config.so", "");
        for client in ["srun", "salloc", "sbatch"] {
            assert!(cluster.run(&format!("{client} --help")).ok().stdout.contains("--cpu-config=MODE"));
            let outcome = cluster.run(&format!(
                "{client} --cpu-config=auto,smtt=off {}true",
                if client == "sbatch" { "--wrap=" } else { "" }
            ));
            assert!(outcome.status != 0 && outcome.stderr.contains("did you mean \"smt\"?"), "{outcome:?}");
        }
    }
    assert_eq!(last_job(), before + 1);
}

#[test]
fn verbose_prints_a_line_for_each_rank_and_notes_come_once_unless_quiet() {
    let cluster = Cluster::new();
    let outcome = cluster.run("srun $TWO --cpu-config=auto,verbose report").ok();
    for (rank, task) in reports(&outcome.stdout).iter().enumerate() {
        assert_eq!(outcome.stderr.matches(&format!(" rank {rank}: cpus {}, threads 1,", task.cpus())).count(), 1);
    }
    let notes = |options: &str| {
        messages(&cluster.run(&format!("srun $TWO --cpu-config=auto,threads=99{options} true")).ok().stderr).len()
    };
    assert_eq!([notes(""), notes(",quiet")], [1, 0]);
}

#[test]
fn a_step_keeps_to_its_own_cores_without_cgroups() {
    let cluster = Cluster::new();
    let step = "srun --exact -n1 $CORE --cpu-config=auto sh -c \"touch $step; soon test -e a -a -e b; report\"";
    assert_placed(&cluster.reports(&format!("salloc $TWO bash -c 'for step in a b; do {step} & done; wait'")), 2);
}

#[test]
fn steps_that_start_at_once_are_all_placed() {
    let cluster = Cluster::new();
    let steps = format!("for step in 1 2 3; do srun --overlap $TWO {AUTO} report >out.$step & done; wait");
    cluster.run(&format!("salloc $TWO bash -c '{steps}'")).ok();
    for step in 1..=3 {
        assert_placed(&cluster.reports(&format!("cat out.{step}")), 2);
    }
}

#[test]
fn the_users_own_binding_wins_and_hints_are_no_binding() {
    let cluster = Cluster::new();
    let [first, second] = [0, 1].map(|core| NODE.cores[core].first().unwrap().to_string());
    for binding in
        [format!("srun --cpu-bind=map_cpu:{second},{first}"), format!("SLURM_CPU_BIND=map_cpu:{second},{first} srun")]
    {
        let tasks = cluster.reports(&format!("salloc -N1 --exclusive env {binding} -n2 {AUTO},cores=1 report"));
        assert_eq!(
            (column(&tasks, "cpus"), column(&tasks, "OMP_NUM_THREADS")),
            (vec![&*second, &*first], vec!["1", "1"])
        );
    }
    let unbound = cluster.reports(&format!("srun $TWO --cpu-bind=none {AUTO},pin=on report"));
    assert_eq!(
        (unbound[0].cpus(), unbound[0].get("OMP_NUM_THREADS"), unbound[0].get("OMP_PLACES")),
        (unbound[1].cpus(), "1", "-")
    );
    for hint in ["--cpu-bind=verbose", "--ntasks-per-socket=1", "--hint=compute_bound"] {
        let tasks = cluster.reports(&format!("salloc -N1 --exclusive srun -n1 {hint} {AUTO},cpus={second} report"));
        assert_eq!(column(&tasks, "cpus"), [&second], "{hint}");
    }
}

#[test]
fn heterogeneous_jobs_multi_prog_export_none_and_overcommit() {
    let cluster = Cluster::new();
    let report = programs().join("report").display().to_string();
    assert_placed(&cluster.reports(&format!("srun {AUTO} -w n1 $TWO report : -w n2 -n1 $CORE report")), 3);
    assert_placed(&cluster.reports("srun -w n1 -n1 $CORE launch -- report : -w n2 $TWO launch -- report"), 3);
    assert_placed(
        &cluster.reports(&format!("echo '0-1 {report}' >programs; srun $TWO {AUTO} --multi-prog programs")),
        2,
    );
    assert_placed(&cluster.reports(&format!("srun $TWO {AUTO} --export=NONE {report}")), 2);
    let crowded = cluster.run(&format!("srun -N1 -n9 --overcommit {AUTO} report")).ok();
    assert_eq!(column(&reports(&crowded.stdout), "OMP_NUM_THREADS"), ["1"; 9]);
    assert!(messages(&crowded.stderr)[0].starts_with("9 ranks share"));
}

#[test]
fn a_step_inside_a_placed_step_is_planned_afresh() {
    let cluster = Cluster::new();
    let inner = format!("srun --overlap $TWO --cpu-bind=quiet {AUTO} report");
    assert_placed(&cluster.reports(&format!("salloc -N1 --exclusive srun -n1 {AUTO} sh -c '{inner}'")), 2);
    assert_placed(&cluster.reports(&format!("salloc -N1 --exclusive srun -n1 {AUTO} launch -n 2 -- report")), 2);
}

#[test]
fn our_variables_beat_an_images_and_survive_bytes_that_are_not_utf8() {
    assert_placed(&Cluster::new().reports(&format!(r"NEIGHBOUR=image ODD=$'\xff' srun $TWO {AUTO} report $'\xfe'")), 2);
}

#[test]
fn flags_for_srun_give_the_same_masks() {
    let cluster = Cluster::new();
    let masks = |flags: &str| {
        column(&cluster.reports(&format!("salloc -N1 --exclusive bash -c 'srun -n2 {flags} report'")), "cpus").join(" ")
    };
    assert_eq!(masks("$(launch plan -n 2 --format slurm)"), masks(AUTO));
}

#[test]
fn another_launchers_variables_do_not_lead_out_of_the_step() {
    let cluster = Cluster::new();
    for variables in ["PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1", "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1"] {
        let task = cluster.reports(&format!("{variables} srun -n1 $CORE launch -- report")).remove(0);
        assert_eq!(task.cpus(), NODE.cores[0], "{variables}");
    }
}

#[test]
fn sruns_flags_are_told_from_the_programs_and_each_program_of_a_multi_prog_is_looked_at() {
    let cluster = Cluster::new();
    let inside = "salloc -Q -N1 --exclusive srun -n1 --threads-per-core=1";
    for (flags, arguments) in [("--cpu-bind=verbose", ""), ("", "--cpu-bind=cores")] {
        let tasks = cluster.reports(&format!("{inside} {flags} {AUTO},cores=2 report {arguments}"));
        assert_eq!(column(&tasks, "CPU_CONFIG_CORES"), ["2"], "{flags}{arguments}");
    }
    let notes = |line: &str| messages(&cluster.run(line).ok().stderr).concat();
    assert!(notes(&format!("srun $TWO -m cyclic {AUTO} true")).starts_with("--distribution"));
    assert_eq!(notes(&format!("salloc $TWO srun -n1 --exact {AUTO} true")), "");
    let programs = "printf '0 report-libgomp\\n1 report\\n' >programs";
    let tasks = cluster.reports(&format!("{programs}; srun $TWO {AUTO} --multi-prog programs"));
    assert_eq!(tasks.iter().map(|task| task.get("OMP_PLACES") != "-").collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_step_that_lacks_the_jobs_cpus_per_task_is_told_to_repeat_it() {
    let (cluster, cpus) = (Cluster::with(&[("TASK_PLUGIN_PARAM", "Cores")]), 2 * NODE.cores[0].len());
    let bare = cluster.batch(&format!("-N1 -c{cpus}"), "srun launch -- report").ok();
    let advice = format!("repeat --cpus-per-task={cpus} (-c{cpus}) on srun's own line");
    assert!(matches!(messages(&bare.stdout)[..], [note] if note.ends_with(&advice)), "{bare:?}");
    let repeated = cluster.batch(&format!("-N1 -c{cpus}"), &format!("srun -c{cpus} launch -- report")).ok();
    assert_eq!((reports(&repeated.stdout)[0].cpus().len(), messages(&repeated.stdout).len()), (cpus, 0));
}
