//! A batch script is told its counts and takes `view`, and is otherwise left to its steps.

use crate::cluster::{Cluster, NODE, assert_placed, assert_unplaced};
use crate::report::{column, messages, reports};

const ONLINE: &str = "getconf _NPROCESSORS_ONLN";

fn one_core() -> String {
    format!("{}\n", NODE.cores[0].len())
}

#[test]
fn a_jobs_only_task_gets_the_counts_and_keeps_all_else() {
    let cluster = Cluster::new();
    let of =
        |flags: &str| reports(&cluster.batch(&format!("-w n1 $CORE --gpus=2 {flags}"), "report-libgomp").ok().stdout);
    let (plain, told) = (of("").remove(0), of("--cpu-config=kokkos,gpus=none,mem=bind").remove(0));
    assert_eq!(["OMP_NUM_THREADS", "CPU_CONFIG_THREADS"].map(|name| told.get(name)), ["1", "1"]);
    for name in ["cpus", "policy", "CUDA_VISIBLE_DEVICES", "OMP_PLACES", "KOKKOS_NUM_THREADS"] {
        assert_eq!(told.get(name), plain.get(name), "{name}");
    }
    assert_unplaced(&[plain], 1);
    let flags = cluster.batch("$CORE --cpu-config=auto", "echo $PYTHON_CPU_COUNT $XLA_FLAGS").ok().stdout;
    assert_eq!(flags, "1 --xla_force_host_platform_device_count=1\n");
}

#[test]
fn it_makes_no_difference_which_variables_sbatch_exports() {
    let cluster = Cluster::new();
    for export in ["NONE", "PATH"] {
        let flags = format!("$CORE --export={export} --cpu-config=fit");
        let seen = cluster.batch(&flags, &format!("echo $OMP_NUM_THREADS; {ONLINE}")).ok().stdout;
        assert_eq!(seen, format!("1\n{}", one_core()));
    }
}

#[test]
fn options_for_the_steps_neither_fail_the_script_nor_speak() {
    let cluster = Cluster::new();
    for flags in ["$CORE", "$TWO"] {
        let options = "pytorch,strict,verbose,cores=999,helpers=9,roles=a:5x1c,cpus=900";
        assert_eq!(
            cluster.batch(&format!("{flags} --cpu-config={options}"), "echo ${RANK-none}").ok().stdout,
            "none\n"
        );
    }
}

#[test]
fn its_steps_and_new_jobs_compute_their_own_counts() {
    let cluster = Cluster::new();
    let whole = "-w n1 --exclusive --cpu-config=auto";
    // A script that names the variable gets it although it starts others.
    let output = |line: &str| cluster.batch(whole, &format!("echo $OMP_NUM_THREADS\n{line}")).ok().stdout;
    let ranks = output("launch -n 2 -- report");
    assert!(ranks.starts_with(&format!("{}\n", NODE.cores.len())), "{ranks}");
    assert_placed(&reports(&ranks), 2);
    assert_unplaced(&reports(&output("srun --cpu-config=off report")), 1);
    let job = output("env -u SLURM_CPU_BIND sbatch --quiet --wait -w n2 $CORE -o inner --wrap report; cat inner");
    assert_eq!(column(&reports(&job), "OMP_NUM_THREADS"), ["1"]);

    let own =
        cluster.batch(whole, &format!("export OMP_NUM_THREADS={}\nsrun --cpu-config=off report", NODE.cores.len()));
    assert_eq!(column(&reports(&own.stdout), "OMP_NUM_THREADS"), [NODE.cores.len().to_string()]);
    assert_eq!(messages(&own.stdout), [""; 0]);
}

#[test]
fn a_script_whose_program_starts_a_pool_hears_of_the_preset() {
    let cluster = Cluster::new();
    let output = cluster.run("echo 'multiprocessing.Pool()' >map.py").ok().stdout
        + &cluster.batch("$CORE --cpu-config=auto", "true || python3 map.py").ok().stdout;
    assert!(matches!(messages(&output)[..], [note] if note.ends_with("--cpu-config=pool")), "{output}");
}

#[test]
fn it_gets_a_view_if_it_asked_or_a_rule_names_one() {
    let cluster = Cluster::new();
    let seen = |flags: &str| cluster.batch(flags, ONLINE).ok().stdout;
    let tasks = NODE.cores[0].len() + 1;
    assert_eq!(seen(&format!("-N1 -n{tasks} --overcommit --cpu-config=fit")), one_core());
    cluster.site("view = 'share'\n[[rule]]\nmatch.partition = 'other'\nview = 'share'");
    assert_eq!(seen("$CORE"), format!("{}\n", NODE.cpus.len()));
    assert_eq!(cluster.batch("$CORE -p other", &format!("{ONLINE}; echo -n $OMP_NUM_THREADS")).ok().stdout, one_core());
    assert_eq!(seen("$CORE -p other --cpu-config=off"), format!("{}\n", NODE.cpus.len()));
}

#[test]
fn pool_holds_however_many_tasks_the_job_has() {
    let cluster = Cluster::new();
    let show = "echo ${OMP_NUM_THREADS-unset} ${PYTHON_CPU_COUNT-unset}";
    assert_eq!(cluster.batch("-N2 -n2 --cpu-config=pool", show).ok().stdout, "1 unset\n");
}

#[test]
fn sallocs_shell_gets_what_a_script_gets_or_a_note_where_it_is_on_the_login_node() {
    let cluster = Cluster::new();
    // Slurm 26.05 binds that shell only with task/cgroup, and a view shows the mask.
    let threads = "${OMP_NUM_THREADS-$MKL_NUM_THREADS}";
    let typed = format!("echo $(($({ONLINE}) - $(env -u OMP_NUM_THREADS nproc))) {threads} >seen; srun sleep 3; exit");
    let salloc =
        format!("echo '{typed}' | SHELL=/bin/sh script -qec \"salloc $CORE --cpu-config=pool,watch\" /dev/null");
    let terminal = cluster.run(&salloc).ok().stdout;
    assert_eq!(cluster.run("cat seen").stdout, "0 1\n");
    assert!(terminal.matches(" ran for ").count() == 1 && terminal.contains("#SBATCH --nodes=1"), "{terminal}");
    assert!(!terminal.contains("start programs with srun"), "{terminal}");

    let conf = "grep -v use_interactive_step $SLURM_CONF >slurm.conf; export SLURM_CONF=$PWD/slurm.conf";
    // Here salloc runs the account's own shell, which may be nologin.
    let terminal = cluster.run(&format!("{conf}; {salloc}")).stdout;
    assert_eq!(terminal.matches("start programs with srun").count(), 1, "{terminal}");
    assert!(cluster.run("salloc -Q --cpu-config=fit true").ok().stderr.contains("salloc runs true on this node"));
    assert_eq!(cluster.run("salloc -Q --cpu-config=fit srun true").ok().stderr, "");
}

#[test]
fn without_mounts_an_ordinary_user_gets_a_user_namespace_in_which_srun_works() {
    let cluster = Cluster::new();
    cluster.site("mounts = false");
    let script = "getconf _NPROCESSORS_ONLN; stat -c %u /proc; srun getconf _NPROCESSORS_ONLN";
    let line = format!("sbatch --quiet --wait $CORE -o out --cpu-config=fit,strict --wrap '{script}'; cat out");
    let outcome = cluster.run(&format!("chmod 777 .; {} {line}", cluster.ordinary_user())).ok();
    assert_eq!(outcome.stdout, format!("{0}\n65534\n{0}\n", NODE.cores[0].len()));
}

#[test]
fn where_slurm_binds_nothing_a_job_keeps_the_mask_and_gets_its_booked_count() {
    let cluster = Cluster::with(&[("TASK_PLUGIN", "task/none")]);
    let step = cluster.reports("srun -c1 launch -- report-libgomp").remove(0);
    let script = reports(&cluster.batch("-c1 --cpu-config=fit", "report-libgomp").ok().stdout).remove(0);
    for task in [step, script] {
        assert_eq!((task.cpus(), task.get("threads")), (NODE.cpus.clone(), &*NODE.cores[0].len().to_string()));
    }
}
