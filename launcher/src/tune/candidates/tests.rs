//! The candidates on docs/node.xml: two sockets, four NUMA nodes and GPUs, eight L3s, and 64 cores of two threads.

use cpu_config::launchers::slurm::JobCounts;

use super::*;

const WHOLE_NODE: &str = "SLURM_JOB_NUM_NODES=1 SLURM_JOB_CPUS_PER_NODE=128";

fn topology() -> Option<Topology> {
    Topology::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/node.xml").as_ref()).ok()
}

/// `vary` is written as on the command line, with spaces between the options.
fn entries(variables: &str, vary: &str, ranks: &[usize], command: &str) -> Result<Vec<Entry>> {
    let pairs = |text: &'_ str| -> Vec<(String, String)> {
        text.split(' ')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    };
    let variables = pairs(&format!("CPU_CONFIG_FILE=/dev/null {variables}"));
    let environ: Environ = variables.iter().cloned().collect();
    let job = JobCounts::read(&environ);
    let variation =
        |(option, values): (String, String)| Variation { option, values: values.split('/').map(Into::into).collect() };
    let vary = pairs(vary).into_iter().map(variation).collect_vec();

    let request = Request {
        environ: environ.clone(),
        command: command.split(' ').map(Into::into).collect(),
        ..Request::default()
    };
    let line = Line::new(request.command.clone(), request.launcher_in_command(), &environ);
    let node = topology().unwrap().read()?.node;
    let allocation = Allocation::new(node.clone(), node.cpus, None, 4, &job, &line);
    Chooser { topology, ..Chooser::new(&line, &allocation, &environ)? }.choose(&vary, ranks)
}

/// Without the baseline.
fn options(variables: &str, vary: &str, command: &str) -> Vec<String> {
    entries(variables, vary, &[], command).unwrap().into_iter().skip(1).map(|entry| entry.candidate.options).collect()
}

/// The lines to paste, with one candidate for each count of ranks.
fn lines(variables: &str, ranks: &[usize], command: &str) -> Vec<String> {
    let entries = entries(variables, "preset=auto", ranks, command).unwrap();
    entries[1..].iter().map(|entry| entry.line.to_string()).collect()
}

#[test]
fn what_can_matter_is_tried_and_equal_plans_are_tried_once() {
    // One rank sees the whole node and a script is never pinned, so fit and pin=off are auto, and threads=1 is pool.
    let expected = "auto pool auto,smt=on auto,threads=32 auto,threads=16 auto,threads=8 auto,pin=on \
        auto,helpers=1 auto,mem=interleave auto,mem=bind auto,smt=off auto,cores=32 auto,cores=16 auto,cores=8 auto,cores=1";
    assert_eq!(options("", "", "python3 analyse.py").join(" "), expected);
    assert_eq!(options("", "threads=auto/64/8", "./app"), ["auto,threads=auto", "auto,threads=8"]);
}

#[test]
fn ranks_of_one_core_have_no_threads_to_vary_but_may_see_only_their_share() {
    let found = options(WHOLE_NODE, "", "srun -n64 ./app").join(" ");
    assert_eq!(found, "auto fit auto,smt=on auto,mem=interleave auto,mem=bind auto,smt=off");
}

#[test]
fn every_count_of_ranks_comes_before_any_other_change() {
    let entries = entries(WHOLE_NODE, "", &[], "srun -n{ranks} -c{cores} ./app").unwrap();
    let first = entries[..6].iter().map(|entry| entry.candidate.to_string()).join("; ");
    assert_eq!(
        first,
        "off with 4 ranks; auto with 4 ranks; auto with 2 ranks; auto with 8 ranks; auto with 64 ranks; pool with 4 ranks"
    );
}

#[test]
fn cores_are_counted_as_the_launchers_flag_counts_them() {
    let srun = "srun -n{ranks} -c{cores} app";
    assert_eq!(lines(WHOLE_NODE, &[8, 3, 128], srun), ["srun -n8 -c16 app", "srun -n3 -c42 app", "srun -n128 -c1 app"]);
    assert_eq!(lines("", &[8], srun), ["srun -n8 -c16 app"]);
    for counts_cores in ["SLURM_JOB_CPUS_PER_NODE=64", "SLURM_THREADS_PER_CORE=1", "SLURM_HINT=nomultithread"] {
        assert_eq!(lines(counts_cores, &[8], srun), ["srun -n8 -c8 app"], "{counts_cores}");
    }
    let by_hint = lines(WHOLE_NODE, &[8], "env A=1 srun --hint nomultithread -n {ranks} -c {cores} app");
    assert_eq!(by_hint, ["env A=1 srun --hint nomultithread -n 8 -c 8 app"]);
    assert_eq!(lines("SLURM_JOB_CPUS_PER_NODE=16", &[2], srun), ["srun -n2 -c8 app"]);
    let named = lines(WHOLE_NODE, &[8], "srun -J test -ln{ranks} -c{cores} true");
    assert_eq!(named, ["srun -J test -ln8 -c16 true"]);
    let mpirun = lines(WHOLE_NODE, &[8], "mpirun -np {ranks} --map-by slot:PE={cores} launch -- app -n 5");
    assert_eq!(mpirun, ["mpirun -np 8 --map-by slot:PE=8 launch -- app -n 5"]);
}

#[test]
fn ranks_count_all_nodes_only_where_the_flag_does() {
    let job = "SLURM_JOB_NUM_NODES=3 SLURM_JOB_CPUS_PER_NODE=128(x3)";
    assert_eq!(lines(job, &[], "srun --ntasks={ranks} -c{cores} app")[0], "srun --ntasks=12 -c32 app");
    assert_eq!(lines(job, &[], "srun -N2 -n{ranks} -c{cores} app")[0], "srun -N2 -n8 -c32 app");
    assert_eq!(lines(job, &[], "srun --ntasks-per-node={ranks} -c{cores} app")[0], "srun --ntasks-per-node=4 -c32 app");
    assert_eq!(lines(job, &[], "launch -n {ranks} -- app {cores}")[0], "launch -n 4 -- app 16");
    assert_eq!(lines(job, &[], "torchrun --nproc_per_node {ranks} app")[0], "torchrun --nproc_per_node 4 app");
}

#[test]
fn only_the_launchers_own_flags_count_the_ranks() {
    for (command, pasted) in [
        ("nice -n 16 launch -- app {cores}", "nice -n 16 launch -- app 64"),
        ("nice -n 16 srun -c{cores} true -n 4", "nice -n 16 srun -c128 true -n 4"),
        ("ibrun -n 16 launch -- app {cores}", "ibrun -n 16 launch -- app 4"),
        ("python launch.py -n 16 -- {cores}", "launch -- python launch.py -n 16 -- 64"),
    ] {
        let entries = entries(WHOLE_NODE, "preset=auto", &[], command).unwrap();
        assert_eq!(entries[1].line.to_paste("auto"), format!("CPU_CONFIG=auto {pasted}"));
    }
}

#[test]
fn a_candidate_on_fewer_cores_asks_for_fewer() {
    let found = entries(WHOLE_NODE, "cores=2/4/64", &[], "srun -n4 -c{cores} app").unwrap();
    let found = found.iter().map(|entry| (entry.line.to_paste(&entry.candidate.options), entry.cores)).collect_vec();
    let expected = [("off srun -n4 -c32", 64), ("auto,cores=2 srun -n4 -c4", 8), ("auto,cores=4 srun -n4 -c8", 16)];
    assert_eq!(found, expected.map(|(line, cores)| (format!("CPU_CONFIG={line} app"), cores)));
    let fixed = entries(WHOLE_NODE, "preset=auto", &[2, 8], "srun -n{ranks} -c4 app").unwrap();
    assert_eq!(fixed.iter().map(|entry| entry.cores).collect_vec(), [4, 4, 16]);
}

#[test]
fn candidates_build_on_the_users_own_options() {
    let own = "CPU_CONFIG=pytorch,cores=8,threads=3";
    assert_eq!(options(own, "threads=1/2", "app"), ["pytorch,cores=8,threads=1", "pytorch,cores=8,threads=2"]);
    assert!(options(own, "", "app").iter().all(|options| options.starts_with("pytorch,")));
    assert_eq!(options("CPU_CONFIG=pool", "threads=1/2", "app"), ["pool", "pool,threads=2"]);
    assert_eq!(options("CPU_CONFIG=off", "preset=jax/pool smt=off", "app"), ["jax,smt=off", "pool,smt=off"]);
}

#[test]
fn mps_is_tried_for_each_count_at_which_ranks_share_a_gpu() {
    let with_mps = |variables: &str| {
        let entries = entries(variables, "", &[4, 8, 16], "launch -n {ranks} -- app").unwrap();
        entries.iter().map(|entry| entry.candidate.to_string()).filter(|name| name.contains("mps")).collect_vec()
    };
    let stand_in = concat!("PATH=", env!("CARGO_MANIFEST_DIR"), "/../tests/programs/mps");
    assert_eq!(with_mps(stand_in), ["auto,mps=on with 8 ranks", "auto,mps=on with 16 ranks"]);
}
