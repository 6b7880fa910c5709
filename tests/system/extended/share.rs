//! Real programs count their share, and give the same results in a view as without one.

use crate::cluster::{Cluster, NODE, programs};
use crate::report::messages;

/// Runs a script in a private mount namespace in which any user can read the tests' programs, wherever they were built.
fn for_anybody(cluster: &Cluster, cores: Option<usize>, script: &str) -> String {
    let folder = cluster.scratch.path();
    let built = programs().parent().unwrap().display().to_string();
    let prelude = format!(
        "chmod 777 .; mkdir -p built; mount --bind {built} built; export RUNTIMES=$PWD/built
        export PATH=$RUNTIMES/test-programs:/usr/bin; ORDINARY='{}'",
        if cluster.ordinary_user().is_empty() {
            "unshare --map-user=4321 --map-group=4321"
        } else {
            cluster.ordinary_user()
        }
    );
    std::fs::write(folder.join("script"), format!("{prelude}\n{script}")).unwrap();
    let namespace = match cores {
        Some(cores) => format!("shared-node {cores}"),
        None => "unshare -m $( ((EUID)) && echo -r)".to_owned(),
    };
    let outcome = cluster.run(&format!("{namespace} bash -e script")).ok();
    assert_eq!(outcome.stderr, "", "{script}");
    outcome.stdout
}

#[test]
fn real_programs_count_the_share_as_root_and_as_an_ordinary_user() {
    // The last run has no variables, so the view alone has to correct each count.
    let script = "launch --quiet --cpus 1 -- counts
        launch --cpus 1 --cpu-config fit -- counts
        $ORDINARY launch --cpus 0 --cpu-config fit,threads=off -- counts";
    let told = "python3.11=16 python3.13=1 R=16 c++=16 onnxruntime=1\n";
    let shown = "python3.11=1 python3.13=1 R=1 c++=1 onnxruntime=1\n";
    assert_eq!(for_anybody(&Cluster::new(), Some(16), script), [told, shown, shown].concat());
}

#[test]
fn runtimes_give_the_same_results_in_a_view() {
    let cluster = Cluster::new();
    let simulate =
        "gmx -nobackup mdrun -reprod -nsteps 20 -ntmpi 1 -ntomp 1 -s water.tpr 2>/dev/null && md5sum <confout.gro";
    let jemalloc =
        "LD_PRELOAD=libjemalloc.so.2 /usr/bin/python3 -c 'print(sum(map(len, [bytes(n) for n in range(999)])))'";
    let openmp = "for runtime in libgomp libomp; do launch --pin on -- report-$runtime | tr '\\t' '\\n' | grep -E '^(cpus|threads|places)='; done";
    let java = format!("java -cp {} Sum", programs().display());
    std::fs::write(cluster.scratch.path().join("jobs"), [simulate, jemalloc, openmp, &java].join("\n")).unwrap();
    cluster.run("water").ok();
    let last = NODE.cpus.iter().last().unwrap();
    let [plain, viewed] = ["node", "share"]
        .map(|view| cluster.run(&format!("launch --strict --cpus {last} --view {view} -- sh -e jobs")).ok());
    assert_eq!(plain.stdout.lines().count(), 9, "{plain:?}");
    assert_eq!((viewed.stdout, viewed.stderr), (plain.stdout, plain.stderr));
}

#[test]
fn mpi_ranks_exchange_large_messages_in_a_view_or_are_told_why_they_have_none() {
    let mpirun = "mpirun.openmpi --oversubscribe -n 2";
    let exchange = "/usr/bin/python3 $RUNTIMES/test-programs/exchange.py";
    let script = format!(
        "{mpirun} launch --view share --strict -- {exchange}
        $ORDINARY launch --view share --strict --threads off --cores 1 -- {mpirun} {exchange}
        $ORDINARY {mpirun} launch --view share -- {exchange} 2>note; cat note"
    );
    let output = for_anybody(&Cluster::new(), None, &script);
    assert!(output.starts_with(&"sum 4194304\n".repeat(3)), "{output}");
    assert!(matches!(messages(&output)[..], [note] if note.contains("withheld")), "{output}");
}

#[test]
fn under_pool_nproc_counts_the_jobs_cpus_and_numpy_gets_one_thread() {
    let cluster = Cluster::new();
    let threads = "import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0]['num_threads'])";
    let script = format!("seq 2 | xargs -P $(nproc) -I@ python3 -c \"{threads}\"; nproc");
    let output = cluster.batch("--exclusive --cpu-config=pool", &script).ok().stdout;
    let (note, counts) = output.split_once('\n').unwrap();
    assert!(note.contains("slurm_script:2 runs nproc"), "{output}");
    assert_eq!(counts, format!("1\n1\n{}\n", NODE.cpus.len()));
}
