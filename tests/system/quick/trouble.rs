//! Each message that docs/trouble.md quotes in a heading is one that a user can get.

use crate::cluster::Cluster;
use crate::running::{repository, words};

/// Commands that get a message on a cluster that is in order.
const USERS_MISTAKES: [&str; 16] = [
    "srun --cpu-config=smt=off true",
    "srun -n1 --cpu-config=auto,cores=999 true",
    "OMPI_COMM_WORLD_LOCAL_RANK=0 launch -- true",
    "srun --exclusive -n1 --cpu-config=auto true",
    "launch plan --topology lumi-c --cpus 0 -n 2",
    "launch plan --topology dgx-a100 -n 2 --gpus 0,1",
    "launch plan --topology dgx-a100 -n 2 --gpus 0,7 --cpus 0-31",
    "launch plan --topology dgx-a100 -n 2 --gpus 0",
    "CUDA_VISIBLE_DEVICES=MIG-1,MIG-2 launch plan --topology dgx-a100 -n 2",
    "srun $TWO --cpu-bind=cores --cpu-config=auto true",
    "srun $TWO --gpus-per-task=1 launch -- true",
    "echo 'import multiprocessing; multiprocessing.Pool()' >pool.py; launch plan --topology lumi-c --cpus 0-3 -- python3 pool.py",
    "OMP_NUM_THREADS=999 srun -n1 --cpu-config=auto true",
    "launch -- sh -c 'true || mpirun app'",
    "launch summary --job 999999; launch watch -- true",
    "CPU_CONFIG=other srun -n1 true",
];

/// What the user's mistakes print, and then the site's.
fn real_messages() -> Vec<String> {
    let cluster = Cluster::new();
    let printed = |command: &str| words(&cluster.run(&format!("exec 2>&1; {command}")).stdout);
    let mut messages = Vec::from(USERS_MISTAKES.map(printed));
    let user = cluster.ordinary_user();
    messages.push(printed(&format!("{user} launch --cpu-config=fit --cores 1 -- sh -c 'true || sudo true'")));

    let step = "srun -n1 --cpu-config=auto,watch true";
    cluster.run("cp /bin/true other").ok();
    cluster.load("required", "cpu_config.so", &format!("launch={}/other", cluster.scratch.path().display()));
    messages.push(printed(step));
    messages.push(printed(&format!("chmod o+w {}/config.toml; {step}", cluster.folder.display())));
    cluster.site("");
    cluster.load("required", "cpu_config_unchecked.so", "");
    messages.push(printed(step));
    cluster.load("optional", "missing.so", "");
    messages.push(printed(step));
    messages
}

/// Whether a message holds the parts of a quotation, in their order.
fn is_quoted(message: &str, quotation: &str) -> bool {
    quotation.split(" ... ").try_fold(message, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[test]
fn the_page_on_trouble_quotes_real_messages() {
    let page = std::fs::read_to_string(repository().join("docs/trouble.md")).unwrap();
    let quotations: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix("### `")?.strip_suffix('`')).collect();
    assert!(quotations.len() >= 20, "{quotations:#?}");
    let messages = real_messages();
    let is_real = |quotation: &str| messages.iter().any(|message| is_quoted(message, quotation));
    let unreal: Vec<&str> = quotations.into_iter().filter(|quotation| !is_real(quotation)).collect();
    assert!(unreal.is_empty(), "nothing printed {unreal:#?} in {messages:#?}");
}
