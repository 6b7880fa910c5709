//! What tests/vnode/cases found on the emulated node: NUMA, page placement, cgroups and devices, all the kernel's own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use cpu_config::ids::{Cpu, CpuSet};

use crate::cluster::programs;
use crate::extended::agreement;
use crate::extended::differential::{self, Hardware, STAGES};
use crate::jobs::{assert_mended, faults};
use crate::report::{Report, column, messages, reports};
use crate::running::{Outcome, finish, repository};

/// The nodes boot once and side by side. They are slow, and the product keeps its time limits on them too, so no other
/// test runs meanwhile.
static NODES: LazyLock<[Booted; 2]> = LazyLock::new(|| {
    let v1 = std::thread::spawn(|| Booted::new("v1", true, [0, 1, 2, 3], Part::Differential));
    [Booted::new("v2", false, [1, 0, 3, 2], Part::Everything), v1.join().unwrap()]
});
/// This one has its GPUs' minors out of PCI order.
static V2: LazyLock<&Booted> = LazyLock::new(|| &NODES[0]);
/// This one numbers its CPUs as most servers do.
static V1: LazyLock<&Booted> = LazyLock::new(|| &NODES[1]);

/// Which cases to run besides those of every boot.
enum Part {
    Everything,
    Differential,
}

fn drawn_steps() -> Vec<agreement::Step> {
    agreement::steps(&mut fastrand::Rng::with_seed(1), 4)
}

struct Booted {
    folder: PathBuf,
    split: bool,
    minors: [usize; 4],
    /// What tests/vnode/boot said. A node that stops halfway fails only the tests of the cases that it did not reach.
    complaints: String,
}

impl Booted {
    fn new(cgroup: &str, split: bool, minors: [usize; 4], part: Part) -> Self {
        let siblings = if split { "split" } else { "adjacent" };
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("vnode-{cgroup}-{siblings}"));
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("bin")).unwrap();
        for name in [
            "launch",
            "cpu_config.so",
            "report",
            "report-libgomp",
            "work",
            "intruder.py",
            "mended",
            "soon",
            "sampled",
            "drained",
            "libnvidia-ml.so.1",
        ] {
            fs::copy(programs().join(name), folder.join("bin").join(name)).unwrap();
        }
        for name in ["verdicts", "frozen"] {
            fs::copy(repository().join("tests/vnode").join(name), folder.join("bin").join(name)).unwrap();
        }
        fs::write(folder.join("built"), programs().parent().unwrap().as_os_str().as_encoded_bytes()).unwrap();
        match part {
            Part::Everything => fs::write(folder.join("everything"), "").unwrap(),
            Part::Differential => {
                fs::write(folder.join("stages"), STAGES.join(" ")).unwrap();
                let lines = drawn_steps().into_iter().flat_map(|step| step.lines(2));
                fs::write(folder.join("drawn"), lines.map(|line| line + "\n").collect::<String>()).unwrap();
                finish(Command::new("cp").arg("-r").arg(repository().join("tests/differential")).arg(&folder)).ok();
            }
        }
        let mut boot = Command::new(repository().join("tests/vnode/boot"));
        boot.arg(&folder).arg(repository().join("tests/vnode/cases")).env("CGROUP", cgroup).env("SIBLINGS", siblings);
        let complaints = finish(boot.env("MINORS", minors.map(|minor| minor.to_string()).join(" "))).stderr;
        Self { folder, split, minors, complaints }
    }

    /// A case's output, if it ended with `status`.
    #[track_caller]
    fn output(&self, case: &str, status: i32) -> String {
        let text =
            fs::read_to_string(self.folder.join(case)).unwrap_or_else(|_| format!("not run; {}", self.complaints));
        text.strip_suffix(&format!("status {status}\n")).unwrap_or_else(|| panic!("{case}: {text}")).to_owned()
    }

    #[track_caller]
    fn tasks(&self, case: &str) -> Vec<Report> {
        reports(&self.output(case, 0))
    }

    /// A task's CPUs as they would be numbered with siblings side by side.
    fn cpus(&self, task: &Report) -> CpuSet {
        task.cpus().iter().map(|Cpu(cpu)| Cpu(if self.split { cpu % 8 * 2 + cpu / 8 } else { cpu })).collect()
    }

    #[track_caller]
    fn masks(&self, case: &str) -> Vec<String> {
        self.tasks(case).iter().map(|task| self.cpus(task).to_string()).collect()
    }

    /// The GPUs that CUDA would show: its list counts those that can be opened, in PCI order.
    fn gpus(&self, task: &Report) -> Vec<usize> {
        let open: Vec<usize> = (0..4).filter(|&gpu| task.get("open").contains(&self.minors[gpu].to_string())).collect();
        match task.get("CUDA_VISIBLE_DEVICES") {
            "-" => open,
            list => list.split(',').map(|entry| open[entry.parse::<usize>().unwrap()]).collect(),
        }
    }

    #[track_caller]
    fn gpus_of(&self, case: &str) -> Vec<Vec<usize>> {
        self.tasks(case).iter().map(|task| self.gpus(task)).collect()
    }

    /// Each task has one GPU, and the whole of that GPU's NUMA node for its cores and its pages.
    #[track_caller]
    fn assert_a_numa_node_and_its_gpu_each(&self, case: &str) {
        let tasks = self.tasks(case);
        let mut gpus = self.gpus_of(case).concat();
        for (task, gpu) in tasks.iter().zip(&gpus) {
            assert_eq!(self.cpus(task).to_string(), format!("{}-{}", 4 * gpu, 4 * gpu + 3), "{case}");
            assert_eq!([task.get("pages"), task.get("OMP_NUM_THREADS")], [&gpu.to_string(), "2"], "{case}");
        }
        gpus.sort();
        assert_eq!(gpus, [0, 1, 2, 3], "{case}");
    }

    #[track_caller]
    fn assert_says(&self, case: &str, part: &str) {
        let output = self.output(case, 0);
        assert_eq!(messages(&output).iter().filter(|message| message.contains(part)).count(), 1, "{output}");
    }

    fn json(&self, case: &str, status: i32) -> serde_json::Value {
        serde_json::from_str(
            self.output(case, status).lines().filter(|line| !line.starts_with("srun: ")).collect::<String>().as_str(),
        )
        .unwrap()
    }

    fn faults(&self, case: &str, status: i32) -> Vec<String> {
        let verdict = self.json(case, status);
        let faults = verdict["findings"].as_array().unwrap().iter().filter(|finding| finding["fault"] == true);
        faults.map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
    }
}

fn steps_are_placed(node: &Booted) {
    for case in ["whole", "wrapper", "gpus-per-task"] {
        node.assert_a_numa_node_and_its_gpu_each(case);
    }
    assert_eq!(column(&node.tasks("whole"), "policy"), ["2"; 4]);
    assert_eq!(column(&node.tasks("whole"), "UCX_NET_DEVICES"), ["mlx5_0:1", "mlx5_0:1", "mlx5_1:1", "mlx5_1:1"]);
    assert!(node.tasks("gpus-per-task").iter().all(|task| task.get("open").len() == 1));
}

#[test]
fn steps_are_placed_under_cgroup_v1() {
    steps_are_placed(&V1);
}

#[test]
fn steps_are_placed_under_cgroup_v2() {
    steps_are_placed(&V2);
}

#[test]
fn slurms_flags_are_followed() {
    let node = *V2;
    assert_eq!(node.masks("gpus-per-node"), ["0", "1", "8", "9"]);
    assert_eq!(node.gpus_of("gpus-per-node"), [[0], [1], [2], [3]]);
    node.assert_says("gpus-per-node", "4 ranks share 2 cores");
    assert_eq!(node.masks("cpus-per-task"), ["0-3", "8-11"]);
    assert_eq!(node.masks("nomultithread"), ["0,2,4,6", "8,10,12,14"]);
    assert_eq!(column(&node.tasks("nomultithread"), "OMP_NUM_THREADS"), ["4", "4"]);
    assert_eq!(
        (node.masks("mpirun"), node.gpus_of("mpirun")),
        (vec!["0-7".into(), "8-15".into()], vec![vec![0, 1], vec![2, 3]])
    );

    assert_eq!(node.masks("wrapper-gpus-per-task"), ["0-3", "8-11", "4-7", "12-15"]);
    node.assert_says("wrapper-gpus-per-task", "Slurm's CPUs are kept");
}

#[test]
fn a_small_job_on_the_last_cpus_sees_its_share() {
    let numa = "node 0 cpus:\nnode 1 cpus:\nnode 2 cpus:\nnode 3 cpus: 12 13\nnode 4 cpus:\n";
    assert_eq!(V2.output("view-user", 0), format!("65534\n12-15\n{numa}"));
    // Python 3.13 and ONNX Runtime count the job's cores, and the others its hardware threads.
    assert_eq!(V2.output("view-root", 0), "0\n12-15\npython3.11=4 python3.13=2 R=4 c++=4 onnxruntime=2\n");
}

#[test]
fn neighbours_are_respected() {
    let node = *V2;
    let neighbour = node.cpus(&reports(&fs::read_to_string(node.folder.join("neighbour")).unwrap())[0]);
    let beside: Vec<CpuSet> = node.tasks("beside").iter().map(|task| node.cpus(task)).collect();
    assert!(beside.iter().all(|cpus| cpus.len() == 1 && !cpus.intersects(&neighbour)));
    assert_eq!(beside.iter().collect::<CpuSet>().len(), 3);
    node.assert_says("beside", "3 ranks share 2 cores");

    // Each step holds the cores and GPUs that Slurm happened to give it.
    let tasks = node.tasks("exact");
    assert_eq!(tasks.iter().map(Report::cpus).collect::<Vec<_>>().iter().collect::<CpuSet>().len(), 16);
    assert_eq!(node.gpus_of("exact").concat().into_iter().collect::<std::collections::BTreeSet<_>>().len(), 4);
    for task in &tasks {
        let gpu = node.gpus(task)[0];
        let near: CpuSet = format!("{}-{}", 4 * gpu, 4 * gpu + 3).parse().unwrap();
        let step: Vec<CpuSet> =
            tasks.iter().filter(|other| other.get("open") == task.get("open")).map(|other| node.cpus(other)).collect();
        assert_eq!((step.len(), task.get("CPU_CONFIG_GPUS")), (2, &*gpu.to_string()));
        assert_eq!(node.cpus(task) == near, step.contains(&near));
    }
}

#[test]
fn the_users_bindings_win() {
    let node = *V2;
    assert_eq!(
        (node.masks("cpu-bind"), node.gpus_of("cpu-bind").concat()),
        (["12", "8", "4", "0"].map(String::from).into(), vec![3, 2, 1, 0])
    );
    assert_eq!(
        (node.masks("gpu-bind"), node.gpus_of("gpu-bind").concat()),
        (["12-15", "8-11"].map(String::from).into(), vec![3, 2])
    );
    for (case, pages) in [("mem-bind", ["2", "3", "0", "1"]), ("mem-bind-local", ["3", "2", "1", "0"])] {
        node.assert_a_numa_node_and_its_gpu_each(case);
        assert_eq!(
            (column(&node.tasks(case), "pages"), column(&node.tasks(case), "policy")),
            (pages.into(), vec!["2"; 4])
        );
    }
    assert_eq!(node.gpus_of("ldom").concat(), [3, 2, 1, 0]);
    assert_eq!(node.gpus_of("gpu-bind-none"), [[0, 1, 2, 3]; 2]);
    for task in ["closest", "accel-bind"].iter().flat_map(|case| node.tasks(case)) {
        let socket = node.cpus(&task).first().unwrap().0 as usize / 8;
        assert_eq!((node.gpus(&task), node.cpus(&task).len()), (vec![2 * socket, 2 * socket + 1], 4));
    }
    assert!(node.tasks("inherited-threads").iter().all(|task| task.cpus().len() == 4));
    let sharers = node.tasks("shared-gpus");
    assert!(sharers.iter().all(|task| task.get("pages") == node.gpus(task)[0].to_string()));
    assert_eq!(sharers.iter().flat_map(Report::masks).collect::<Vec<_>>().iter().collect::<CpuSet>().len(), 16);
    node.assert_says("odd-cpus-per-task", "covers 1 whole core");
    node.assert_says("small-step", "this step has 1 of the job's 8 cores");
}

#[test]
fn memory_and_threads_land_as_planned() {
    let node = *V2;
    assert_eq!(column(&node.tasks("hbm"), "pages"), ["4", "1", "2", "3"]);
    assert_eq!(column(&node.tasks("interleave"), "pages"), ["0,1", "2,3"]);
    assert_eq!(column(&node.tasks("preferred"), "policy"), ["1"; 4]);
    assert_eq!(column(&node.tasks("pinned"), "cpus"), ["0-1;2-3;4-5;6-7", "8-9;10-11;12-13;14-15"]);
    node.assert_a_numa_node_and_its_gpu_each("nested");
    node.assert_a_numa_node_and_its_gpu_each("select-gpu");
    assert_eq!(column(&node.tasks("quota"), "threads"), ["2"]);
    node.assert_says("quota", "quota equals 2 CPUs");
}

#[test]
fn ranks_may_differ() {
    let node = *V2;
    let tasks = node.tasks("roles");
    assert_eq!(column(&tasks, "CUDA_VISIBLE_DEVICES"), ["", "0", "1", "2", "3"]);
    assert_eq!(column(&tasks[1..], "pages"), ["0", "1", "2", "3"]);
    assert_eq!(tasks.iter().flat_map(Report::masks).collect::<Vec<_>>().iter().collect::<CpuSet>().len(), 10);
    assert_eq!(column(&node.tasks("helpers"), "cpus"), ["0-1;2-3;4-5", "8-9;10-11;12-13"]);
    assert_eq!(column(&node.tasks("intruder"), "CPU_CONFIG_ROLE"), ["first", "second"]);
}

#[test]
fn watching_finds_what_is_far_unused_or_throttled() {
    let node = *V2;
    for (kind, advice) in [
        ("remote_memory", "the memory policy bind:0"),
        ("far_gpu", "leave out cpus=8-9"),
        ("far_nic", "nic=ucx"),
        ("unused_gpu", "gpus=none"),
        ("throttled", "raise the quota"),
    ] {
        assert_mended(&node.output(&format!("mend-{kind}"), 0), kind, advice);
    }
}

#[test]
fn jobs_finish_with_the_lines_that_their_verdicts_advise() {
    let output = V2.output("verdicts", 0) + &V1.output("verdicts", 0);
    let rows: Vec<Vec<&str>> = output.lines().map(|line| line.split(' ').collect()).collect();
    assert_eq!(
        rows.iter().map(|row| row[0]).collect::<Vec<_>>(),
        ["burst", "mapped", "spike", "many", "shm"],
        "{output}"
    );
    for row in rows {
        let [advised, status, charged] = [1, 2, 3].map(|column| row[column].parse::<u64>().expect(&output));
        // A job that stays below its limit has lost no page to it, and so no time.
        assert!((550..1200).contains(&advised) && status == 0 && charged < advised / 20 * 19, "{output}");
    }
}

#[test]
fn a_job_that_is_killed_for_memory_is_told_so_by_a_watcher_with_its_own_ids() {
    for node in &*NODES {
        let output = node.output("out-of-memory", 0);
        assert!(
            output.starts_with(&["Uid:", "Gid:"].map(|ids| format!("{ids}{}\n", "\t65534".repeat(4))).concat()),
            "{output}"
        );
        assert!(output.contains("fault: the job ran out of memory") && output.contains("--mem=160M"), "{output}");
    }
}

#[test]
fn a_frozen_folder_for_reports_holds_up_no_job_and_keeps_few_watchers() {
    for node in &*NODES {
        let expected = "suspension is no wait for files: true\nwatchers: 4\ncannot write /tmp/disk/home\nended with status 0\nidle\nreports: 1\n";
        assert_eq!(node.output("frozen", 0), expected);
        assert_eq!(node.output("cgroups-left", 0), "");
    }
}

#[test]
fn the_watcher_knows_each_tasks_gpu_from_outside_its_device_cgroup() {
    for node in &*NODES {
        let report = fs::read_to_string(node.folder.join("watched-gpu.json")).unwrap();
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let seen: Vec<_> = report["ranks"].as_array().unwrap().iter().map(|rank| rank["gpus"].clone()).collect();
        assert_eq!(serde_json::json!(seen), serde_json::json!(node.gpus_of("watched-gpu")));
    }
}

#[test]
fn nvml_says_which_gpus_are_used_and_how_much() {
    let report = V2.json("gpu-use", 0);
    let gpu = &report["ranks"][0]["usage"]["gpus"][0];
    assert!(gpu["peak_kibibytes"] == 3 << 20 && (1..=5).contains(&gpu["busy_percent"].as_u64().unwrap()), "{report}");
    let findings = report["findings"].to_string();
    assert!(
        findings.contains("idle_gpu") && findings.contains("used 1 of its 2 GPUs") && report["request"]["gpus"] == 1,
        "{report}"
    );
}

#[test]
fn the_tools_tell_the_truth() {
    let node = *V2;
    assert_eq!(node.faults("check-stock", 1), ["far_gpu"]);
    let unbound = node.output("check-unbound", 0);
    let kinds: Vec<String> = faults(&unbound).into_iter().map(|(kind, _)| kind).collect();
    assert_eq!(kinds, ["shared_cores", "spans_numa", "shared_gpu"]);
    for kind in &kinds {
        assert_mended(&unbound, kind, "--cpu-config=auto");
    }
    assert_eq!(node.faults("check-idle", 1), ["idle_cores"]);
    assert!(node.faults("check-placed", 0).is_empty());
    assert!(node.output("doctor", 0).contains("exact cpuset"));
    for field in ["cores", "packages", "caches"] {
        assert_eq!(node.json("cpuid", 0)[field], node.json("sysfs", 0)[field]);
    }
    let mut plan = Command::new(programs().join("launch"));
    let captured = finish(
        plan.args(["plan", "-n", "3", "--format", "json", "--topology"])
            .arg(node.folder.join("capture.tar"))
            .env_clear(),
    )
    .json();
    for (rank, field) in (0..3).flat_map(|rank| ["cpus", "memory", "gpus", "nics"].map(|field| (rank, field))) {
        assert_eq!(captured["ranks"][rank][field], node.json("plan", 0)["ranks"][rank][field]);
    }
}

#[test]
fn jobs_that_did_not_ask_are_no_worse_off() {
    let node = *V1;
    let cpus = |list: String| list.parse::<CpuSet>().unwrap();
    let socket = |gpu: usize| cpus(["0-3,8-11", "4-7,12-15"][gpu / 2].into());
    let hardware = Hardware {
        cores: (0..8).map(|core| cpus(format!("{core},{}", core + 8))).collect(),
        sockets_of_gpus: &|task| node.gpus(task).into_iter().map(socket).collect(),
    };
    assert!(differential::judge("vnode", &node.folder.join("runs"), &hardware) >= 3);
}

#[test]
fn other_users_and_failures() {
    let node = *V2;
    assert_eq!(node.masks("nobody"), ["0-7", "8-15"]);
    assert_eq!(node.masks("no-sysfs"), ["0-7", "8-15"]);
    node.assert_says("no-sysfs", "sysfs shows no CPU topology");
    assert_eq!(node.masks("enabled-whole"), ["0-3", "4-7", "8-11", "12-15"]);
    assert_eq!(column(&node.tasks("enabled-whole"), "CUDA_VISIBLE_DEVICES"), ["0,1,2,3"; 4]);
    node.assert_says("foreign-site-file", "chown root /etc/cpu-config/config.toml");
    for case in
        ["srun-required", "srun-optional", "sbatch-required", "sbatch-optional"].map(|way| format!("unreadable-{way}"))
    {
        node.assert_says(&case, "running unplaced: cannot read /sys/");
        assert_eq!(node.tasks(&case).iter().filter(|task| !task.is_placed()).count(), 2);
    }
    assert!(reports(&node.output("unreadable-strict", 125)).is_empty());
    assert_eq!(node.output("state", 0), "idle\n");
}

#[test]
fn the_wrapper_and_the_plugin_agree_on_drawn_steps() {
    let outcome = |line: usize| {
        let text = fs::read_to_string(V1.folder.join(format!("drawn-{line}"))).unwrap();
        let status = text.rsplit_once("status ").unwrap().1.trim().parse().unwrap();
        Outcome { status, stdout: text.clone(), stderr: text }
    };
    agreement::judge("task/cgroup", &drawn_steps(), (0..).map(|step| [2 * step, 2 * step + 1].map(outcome)));
}

#[test]
fn both_nodes_finish_their_cases() {
    for node in &*NODES {
        assert!(node.folder.join("finished").exists(), "{}", node.complaints);
    }
}
