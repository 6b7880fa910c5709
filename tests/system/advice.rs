//! Closes the loop: draws a way of asking, a launcher and a workload, follows the advice, and holds the next job to
//! Slurm's own record of it. `ADVICE_DRAWS` and `ADVICE_SEED` draw more and others.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;

use crate::cluster::Cluster;

#[derive(Debug)]
struct Draw {
    /// Lines of slurm.conf.
    settings: &'static str,
    threads_per_core: usize,
    flags: String,
    command: String,
    /// The private cluster's GPUs are only names, so the reports are told that one on each node was used.
    uses_one_gpu: bool,
}

fn draw(random: &mut Rng) -> Draw {
    let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let layout = pick(&[
        "",
        "-N1",
        "-n4",
        "-N1 -n2",
        "-N2",
        "-N2 -n3",
        "-N2 -n4",
        "-N2 --ntasks-per-node=2",
        "-N1 --exclusive",
        "-N2 --exclusive",
    ]);
    let gpus = pick(&["", "", "", "--gpus=2", "--gres=gpu:2", "--gpus-per-node=2", "--gpus-per-task=1"]);
    let gpus = if gpus.contains("task") && !layout.contains("-n") { "" } else { gpus };
    let cpus = pick(&["", "-c2", "-c4", "--cpus-per-gpu=2"][..if gpus.is_empty() { 3 } else { 4 }]);
    let memory = pick(
        &["", "--mem=6G", "--mem=1500M", "--mem-per-cpu=900M", "--mem-per-gpu=3G"]
            [..if gpus.is_empty() { 4 } else { 5 }],
    );
    let mpirun = "mpirun.openmpi";
    let launcher =
        pick(&["", "srun", "srun", mpirun, mpirun, if cpus == "-c2" { "srun -c2" } else { "srun --mem=1200M" }]);
    // Its ranks need no CPUs of their own, and the node has fewer than Slurm is told.
    let unbound = if launcher == mpirun { "--bind-to none" } else { "" };
    Draw {
        flags: [layout, cpus, memory, gpus, pick(&["", "--time=5", "--time=1-0"])].join(" "),
        command: format!("{launcher} {unbound} workload {}", pick(&["5 5", "60 60", "5 500"])),
        settings: pick(&[
            "DefMemPerCPU=800",
            "DefMemPerNode=4000",
            "DefMemPerCPU=800\nDefMemPerGPU=2000\nDefCpuPerGPU=2",
        ]),
        threads_per_core: random.usize(1..=2),
        uses_one_gpu: !gpus.is_empty() && random.bool(),
    }
}

/// What a job has had and done.
#[derive(Debug)]
struct Job {
    ranks: usize,
    cpus: usize,
    gpus: usize,
    /// For each node, the MiB that it had, and those that its ranks held.
    memory: BTreeMap<String, [usize; 2]>,
    advice: String,
    output: String,
}

/// `None` if Slurm refuses it, or its script fails.
fn run(cluster: &Cluster, draw: &Draw, advice: &str) -> Option<Job> {
    let Draw { flags, command, uses_one_gpu, .. } = draw;
    let script = format!(
        "#!/bin/sh\n#SBATCH --cpu-config=watch=reports/ {flags}\n{advice}\nscontrol -d show job $SLURM_JOB_ID\n{command} && echo finished\n"
    );
    std::fs::write(cluster.scratch.path().join("job"), script).unwrap();
    let output =
        cluster.run("rm -rf reports out; sbatch --test-only job && sbatch -Q -o out job && drained && cat out").stdout;
    output.contains("finished").then_some(())?;
    if *uses_one_gpu {
        cluster
            .run(r#"sed -i -E 's/"gpus":null,"gpu_peak/"gpus":1,"gpu_peak/; s/"gpu_ms":0/"gpu_ms":1/' reports/*"#)
            .ok();
    }
    let value = |text: &str, name: &str| Some(text.split_once(name)?.1.split([' ', '(', '\n', ',']).next()?.to_owned());
    let number = |text: &str, name: &str| value(text, name).and_then(|number| number.parse().ok()).unwrap_or(0);
    let (mut memory, mut gpus) = (BTreeMap::new(), 0);
    for line in output.lines().filter(|line| line.contains(" CPU_IDs=")) {
        for node in cpu_config::launchers::slurm::hosts_of(&value(line, "Nodes=").unwrap()) {
            memory.insert(node, [number(line, " Mem="), 0]);
            gpus += number(line, "GRES=gpu:");
        }
    }
    let ranks = output.lines().filter_map(|line| line.strip_prefix("rank ")?.split_once(' ')).collect_vec();
    ranks.iter().for_each(|(node, size)| memory.get_mut(*node).unwrap()[1] += size.parse::<usize>().unwrap());
    let verdict = cluster.run("launch summary reports").ok().stdout;
    let advice = verdict.lines().filter(|line| line.starts_with("#SBATCH")).join("\n");
    Some(Job {
        ranks: ranks.len(),
        cpus: number(&output, "NumCPUs="),
        gpus,
        memory,
        advice,
        output: output.clone() + &verdict,
    })
}

/// Returns false for a draw that Slurm does not run as it stands.
fn holds(draw: &Draw) -> bool {
    let cores = 8 / draw.threads_per_core;
    let hardware =
        format!("Sockets=1 CoresPerSocket={cores} ThreadsPerCore={} RealMemory=16000", draw.threads_per_core);
    let cluster = Cluster::with(&[
        ("TASK_PLUGIN", "task/none"),
        ("RESOURCES", "CR_Core_Memory"),
        ("SETTINGS", draw.settings),
        ("HARDWARE", &hardware),
    ]);
    let Some(first) = run(&cluster, draw, "") else { return false };
    let told = format!("{draw:?}\n{}", first.output);
    assert!(first.advice.contains("--nodes="), "{told}");
    let next = run(&cluster, draw, &first.advice)
        .unwrap_or_else(|| panic!("{told}{:?}", cluster.run("sbatch --test-only job; cat out")));
    let told = format!("{told}{}", next.output);
    assert!(next.ranks == first.ranks && next.cpus <= first.cpus && next.gpus <= first.gpus, "{told}");
    assert!(next.memory.values().all(|[had, held]| had >= held), "{told}");
    // On a busy machine a job is starved, and then gets no lines for its CPUs and its time.
    let is_starved = told.contains("does not show how many CPUs");
    assert!(is_starved || next.advice == first.advice, "{told}");
    println!(
        "{:?} | {} | {} => {}",
        draw.settings,
        draw.flags,
        draw.command,
        first.advice.replace("#SBATCH ", "").replace('\n', " ")
    );
    true
}

#[test]
fn the_next_job_runs_the_same_ranks_on_enough_and_is_advised_the_same() {
    let setting = |name: &str, usual: u64| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let (draws, seed) = (setting("ADVICE_DRAWS", 6), setting("ADVICE_SEED", 0));
    let try_from = |start: u64| {
        let mut random = Rng::with_seed(seed + start);
        assert!((0..20).any(|_| holds(&draw(&mut random))), "Slurm has run none of the jobs of seed {}", seed + start);
    };
    std::thread::scope(|scope| (0..draws).for_each(|start| _ = scope.spawn(move || try_from(start))));
}
