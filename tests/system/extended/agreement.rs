//! The wrapper and the plugin place one step alike, but for the differences that the manual lists.
//!
//! Slurm's settings, the job's flags and the step's are drawn from a seeded generator, and `AGREEMENT_STEPS` asks for
//! more. Steps under task/cgroup run on an emulated node.

use fastrand::Rng;

use crate::cluster::{Cluster, NODE};
use crate::report::{Report, messages, reports};
use crate::running::{Outcome, repository};

/// Each draws one cluster's settings and its steps. Between them these draw both task plugins and every parameter.
const SEEDS: [u64; 5] = [0, 2, 3, 6, 9];
const TASK_PLUGINS: [&str; 3] = ["task/affinity", "task/affinity", "task/none"];
const TASK_PLUGIN_PARAMS: [&str; 5] = ["", "Cores", "Threads", "Sockets", "None"];
/// `N` stands for the CPUs of two cores.
const JOBS: [&str; 6] =
    ["--exclusive", "--exclusive --gpus-per-node=2", "-n2", "-n2 --gpus-per-node=2", "-n1", "-n1 -cN"];
/// At most one of each group.
const STEP_FLAGS: [&[&str]; 6] = [
    &["-n1", "-n2", "-n1 -c1", "-n2 -c1", "-n1 -cN", "-n3 --overcommit"],
    &["--exact", "--overlap"],
    &["--hint=nomultithread", "--threads-per-core=1", "--cpu-bind=cores", "--cpu-bind=none", "--cpu-bind=quiet"],
    &["--mem-bind=local", "--mem-bind=none", "--mem-bind=rank"],
    &["--gpu-bind=none", "--gpu-bind=map_gpu:1,0", "--gpus-per-task=1"],
    &["-m block:block", "-m block:cyclic", "--export=ALL,OMP_NUM_THREADS=1"],
];
const OPTIONS: [&str; 7] = ["auto", "auto", "auto,smt=off", "auto,cores=1", "auto,mem=bind", "pytorch", "openmp"];
const COMPARED: [&str; 7] =
    ["cpus", "policy", "OMP_NUM_THREADS", "OMP_PLACES", "CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "CPU_CONFIG_LOCAL_SIZE"];

#[derive(Debug)]
pub struct Step {
    job: &'static str,
    flags: Vec<&'static str>,
    options: &'static str,
}

impl Step {
    fn draw(random: &mut Rng) -> Self {
        let job = random.choice(JOBS).unwrap();
        let groups =
            STEP_FLAGS.iter().enumerate().filter(|(_, group)| job.contains("gpus") || !group[0].contains("gpu"));
        let flags = groups.filter_map(|(place, &group)| {
            let is_given = random.usize(..5) < if place == 0 { 4 } else { 1 };
            random.choice(group).copied().filter(|_| is_given)
        });
        Self { job, flags: flags.collect(), options: random.choice(OPTIONS).unwrap() }
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own.contains(flag))
    }

    /// Through the plugin and through the wrapper, on a node whose cores have so many `threads`.
    pub fn lines(&self, threads: usize) -> [String; 2] {
        let Self { job, options, .. } = self;
        [format!("--cpu-config={options}"), format!("launch --cpu-config {options} --")].map(|placing| {
            let line = format!("salloc -Q -N1 {job} srun --immediate=20 {} {placing} report", self.flags.join(" "));
            line.replace("-cN", &format!("-c{}", 2 * threads))
        })
    }

    /// The words that start the row of docs/placement.md which explains why the two differ here.
    fn listed_difference(&self, wrappers_notes: &str) -> Option<&'static str> {
        let rows = [
            ("`--cpu-bind`", self.has("--cpu-bind=") && !self.has("--cpu-bind=quiet")),
            ("`--gpus-per-task`", wrappers_notes.contains("Slurm's CPUs are kept")),
            ("Masks that are", wrappers_notes.contains("Slurm has bound the tasks to")),
            ("Neither a cpuset nor masks", wrappers_notes.contains("SLURM_CPUS_ON_NODE books")),
            ("`-c` given to", self.job.contains(" -c") && !self.has(" -c") && wrappers_notes.is_empty()),
        ];
        rows.into_iter().find(|&(_, applies)| applies).map(|(row, _)| row)
    }
}

fn compared(tasks: &[Report]) -> Vec<[&str; COMPARED.len()]> {
    tasks.iter().map(|task| COMPARED.map(|name| task.get(name))).collect()
}

pub fn steps(random: &mut Rng, count: usize) -> Vec<Step> {
    let count = std::env::var("AGREEMENT_STEPS").map_or(count, |steps| steps.parse().unwrap());
    std::iter::repeat_with(|| Step::draw(random)).take(count).collect()
}

/// `outcomes` are those of each step's [`Step::lines`], each of which had an idle node and so the same cores.
pub fn judge(settings: &str, steps: &[Step], outcomes: impl Iterator<Item = [Outcome; 2]>) {
    let manual = std::fs::read_to_string(repository().join("docs/placement.md")).unwrap();
    let (mut alike, mut unlisted) = (0, Vec::new());
    for (step, outcomes) in steps.iter().zip(outcomes) {
        let [plugin, wrapper] = outcomes.each_ref().map(|outcome| reports(&outcome.stdout));
        let row = step.listed_difference(&messages(&outcomes[1].stderr).concat());
        if outcomes[0].status == outcomes[1].status && compared(&plugin) == compared(&wrapper) {
            alike += usize::from(!plugin.is_empty());
        } else if !row.is_some_and(|row| manual.contains(&format!("\n| {row}"))) {
            let [by_plugin, by_wrapper] = outcomes.each_ref().map(|outcome| messages(&outcome.stderr));
            let [plugin, wrapper] = [&plugin, &wrapper].map(|tasks| compared(tasks));
            unlisted
                .push(format!("{step:?}\n  plugin: {plugin:?} {by_plugin:?}\n  wrapper: {wrapper:?} {by_wrapper:?}"));
        }
    }
    assert!(unlisted.is_empty(), "under {settings}:\n{}", unlisted.join("\n"));
    assert!(alike * 4 >= steps.len(), "only {alike} of {} steps ran alike under {settings}", steps.len());
}

fn agree(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (task_plugin, parameter) = (random.choice(TASK_PLUGINS).unwrap(), random.choice(TASK_PLUGIN_PARAMS).unwrap());
    let cluster = Cluster::with(&[("TASK_PLUGIN", task_plugin), ("TASK_PLUGIN_PARAM", parameter)]);
    let run = |line: String| {
        cluster.assert_idle();
        cluster.run(&line)
    };
    let steps = steps(&mut random, 12);
    let outcomes = steps.iter().map(|step| step.lines(NODE.cores[0].len()).map(run));
    judge(&format!("{task_plugin} {parameter}"), &steps, outcomes);
}

#[test]
fn on_drawn_settings_and_flags() {
    for seed in SEEDS {
        agree(seed);
    }
}
