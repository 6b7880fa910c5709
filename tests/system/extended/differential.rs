//! Jobs that did not ask are no worse off with the plugin than without it.

use std::fs;
use std::path::Path;

use cpu_config::ids::CpuSet;

use crate::cluster::{Cluster, NODE, programs};
use crate::report::{Report, reports};
use crate::running::repository;

pub const STAGES: [&str; 2] = ["all", "audit"];

/// What the judge needs to know of a node.
pub struct Hardware<'a> {
    pub cores: Vec<CpuSet>,
    /// The CPUs on the socket of each GPU that a task is shown.
    pub sockets_of_gpus: &'a dyn Fn(&Report) -> Vec<CpuSet>,
}

struct Run {
    tasks: Vec<Report>,
    /// All other lines, the status among them, in order. Slurm's own errors hold the job's number.
    output: Vec<String>,
}

impl Run {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let others = text.lines().filter(|line| !line.contains("\tpolicy=") && !line.starts_with("srun: "));
        let mut output: Vec<String> = others.map(str::to_owned).collect();
        output.sort();
        // srun leaves a heterogeneous step its record of the nodes' order, in case a task runs `launch`.
        let tasks =
            reports(&text).into_iter().map(|task| task.without("pages").without("SLURM_CPU_CONFIG_FIRST_NODES"));
        Self { tasks: tasks.collect(), output }
    }

    fn beside<'a>(&'a self, task: &'a Report) -> impl Iterator<Item = &'a Report> {
        self.tasks.iter().filter(|other| other.get("SLURMD_NODENAME") == task.get("SLURMD_NODENAME"))
    }

    fn cpus_beside(&self, task: &Report) -> CpuSet {
        self.beside(task).map(Report::cpus).collect::<Vec<_>>().iter().collect()
    }

    /// The most ranks on one core, and how many are far from their GPUs.
    fn faults(&self, hardware: &Hardware) -> [usize; 2] {
        let load =
            |task: &Report, core: &CpuSet| self.beside(task).filter(|other| other.cpus().intersects(core)).count();
        let loads = self.tasks.iter().flat_map(|task| hardware.cores.iter().map(move |core| load(task, core)));
        let is_far = |task: &&Report| {
            let sockets = (hardware.sockets_of_gpus)(task);
            !sockets.is_empty() && !sockets.iter().any(|socket| socket.intersects(&task.cpus()))
        };
        [loads.max().unwrap_or(0), self.tasks.iter().filter(is_far).count()]
    }
}

/// Judges what tests/differential/run left in `folder`, and returns how many lines the plugin has improved.
pub fn judge(lines: &str, folder: &Path, hardware: &Hardware) -> usize {
    let mut improved = 0;
    for (number, line) in
        (1..).zip(fs::read_to_string(repository().join("tests/differential").join(lines)).unwrap().lines())
    {
        let [cpus, gpus] = [0, 1].map(|place| line.split(' ').nth(place).unwrap().parse::<usize>().unwrap());
        let [alone, placed, audited] =
            ["absent", "all", "audit"].map(|stage| Run::read(&folder.join(format!("{stage}.{number}"))));
        assert_eq!((&placed.output, placed.tasks.len()), (&alone.output, alone.tasks.len()), "{line}");
        assert_eq!((&audited.output, &audited.tasks), (&alone.output, &alone.tasks), "{line}");
        assert!(!alone.tasks.is_empty() || !line.contains("report"), "{line}: {:?}", alone.output);
        for (before, after) in alone.tasks.iter().zip(&placed.tasks) {
            let held = alone.cpus_beside(before);
            let step = after.get("step").parse().unwrap_or(held.clone());
            assert!(after.cpus().is_subset(&step) && held.is_subset(&placed.cpus_beside(after)), "{line}: {after:?}");
            let threads = after.get("OMP_NUM_THREADS").parse().unwrap_or(usize::MAX);
            assert!(after.masks()[0].len().min(threads) >= cpus.min(before.cpus().len()), "{line}: {after:?}");
            assert!((hardware.sockets_of_gpus)(after).len() >= gpus, "{line}: {after:?}");
            for name in ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "open", "policy", "OMP_PLACES", "XLA_FLAGS"] {
                assert_eq!(before.get(name), after.get(name), "{line}: {name}");
            }
        }
        let [before, after] = [&alone, &placed].map(|run| run.faults(hardware));
        assert!(after[0] <= before[0] && after[1] <= before[1], "{line}: {before:?} became {after:?}");
        improved += usize::from(after != before);
    }
    improved
}

#[test]
fn on_the_private_cluster() {
    let cluster = Cluster::new();
    let (tests, programs, folder) = (repository().join("tests/differential"), programs(), cluster.folder.display());
    let (tests, programs, stages) = (tests.display(), programs.display(), STAGES.join(" "));
    cluster
        .run(&format!("{tests}/run {tests}/cluster {folder}/plugstack.conf {programs}/cpu_config.so runs {stages}"))
        .ok();
    let shown = |task: &Report| {
        task.get("CUDA_VISIBLE_DEVICES").split(',').filter(|entry| *entry != "-").map(|_| NODE.cpus.clone()).collect()
    };
    judge(
        "cluster",
        &cluster.scratch.path().join("runs"),
        &Hardware { cores: NODE.cores.clone(), sockets_of_gpus: &shown },
    );
}
