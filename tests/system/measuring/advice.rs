//! Draws a way of asking, a launcher, a workload and the site's limits, and follows the advice. `ADVICE_DRAWS` and
//! `ADVICE_SEED` draw more and others.

use fastrand::Rng;

use crate::advised::{Case, follow_advice};

fn draw(random: &mut Rng) -> Case {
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
    let per_gpu = |flag: &'static str| if gpus.is_empty() { "" } else { flag };
    let cpus = pick(&["", "-c2", "-c4", "--tres-per-task=cpu=2", per_gpu("--cpus-per-gpu=2")]);
    let memory = pick(&[
        "",
        "--mem=6G",
        "--mem=1500M",
        "--mem=540M",
        "--mem-per-cpu=900M",
        "--mem-per-cpu=300M",
        per_gpu("--mem-per-gpu=3G"),
    ]);
    let has_real_memory = !memory.is_empty() || pick(&["set", "unset"]) == "set";
    // A job ignores SIGURG.
    let time = pick(&["", "--time=5", "--time=1-0", "--time=3 --signal=URG@120"]);
    let of_time = if time.contains("time=3") { "MaxTime=3" } else { "MaxTime=5" };
    let of_memory = if memory == "--mem=540M" { "MaxMemPerNode=540" } else { "MaxMemPerNode=6144" };
    let limits = pick(&["", of_time, of_memory, "MaxMemPerCPU=800", "MaxMemPerCPU=300", "OverSubscribe=EXCLUSIVE"]);
    let mpirun = "mpirun.openmpi";
    // Newer releases let a step that can never fit wait for ever.
    let own_request = if cpus == "-c2" { "srun --immediate=20 -c2" } else { "srun --immediate=20 --mem=1200M" };
    let launcher = pick(&["", "srun", "srun", mpirun, mpirun, own_request]);
    // Its ranks need no CPUs of their own, and the node has fewer than Slurm is told.
    let unbound = if launcher == mpirun { "--bind-to none" } else { "" };
    Case {
        flags: [layout, cpus, memory, gpus, time].join(" "),
        command: format!("{launcher} {unbound} workload {}", pick(&["5 5", "60 60", "5 500"])),
        settings: if has_real_memory {
            pick(&["", "DefMemPerCPU=800", "DefMemPerNode=4000", "DefMemPerCPU=800\nDefMemPerGPU=2000\nDefCpuPerGPU=2"])
        } else {
            ""
        },
        limits,
        has_real_memory,
        threads_per_core: random.usize(1..=2),
        uses_one_gpu: !gpus.is_empty() && random.bool(),
    }
}

#[test]
fn the_next_job_runs_the_same_ranks_on_enough_and_is_advised_the_same() {
    let setting = |name: &str, usual: u64| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let (draws, first_seed) = (setting("ADVICE_DRAWS", 6), setting("ADVICE_SEED", 0));
    for seed in first_seed..first_seed + draws {
        let mut random = Rng::with_seed(seed);
        let jobs = (0..40).find_map(|_| follow_advice(&draw(&mut random)));
        let (first, next) = jobs.unwrap_or_else(|| panic!("Slurm has run none of the jobs of seed {seed}"));
        assert_eq!(next.advice, first.advice, "seed {seed}: {}{}", first.output, next.output);
        assert!(first.advice.contains("--time="), "seed {seed}: {}", first.output);
    }
}
