//! What tests/vnode/cases found on the emulated node: NUMA, page placement, cgroups and devices, all the kernel's own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use cpu_config::{Cpu, CpuSet};

use crate::cluster::programs;
use crate::differential::{self, Hardware, STAGES};
use crate::report::{Report, column, messages, reports};
use crate::running::{finish, repository};
use crate::watch::assert_mended;

/// Which cases to run besides those of every boot.
enum Part {
    Everything,
    Differential,
}

struct Booted {
    folder: PathBuf,
    split: bool,
    minors: [usize; 4],
}

impl Booted {
    fn new(cgroup: &str, split: bool, minors: [usize; 4], part: Part) -> Self {
        let siblings = if split { "split" } else { "adjacent" };
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("vnode-{cgroup}-{siblings}"));
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(folder.join("bin")).unwrap();
        for name in ["launch", "cpu_config.so", "report", "report-libgomp", "work", "intruder.py"] {
            fs::copy(programs().join(name), folder.join("bin").join(name)).unwrap();
        }
        match part {
            Part::Everything => fs::write(folder.join("everything"), "").unwrap(),
            Part::Differential => {
                fs::write(folder.join("stages"), STAGES.join(" ")).unwrap();
                finish(Command::new("cp").arg("-r").arg(repository().join("tests/differential")).arg(&folder)).ok();
            }
        }
        let mut boot = Command::new(repository().join("tests/vnode/boot"));
        boot.arg(&folder).arg(repository().join("tests/vnode/cases")).env("CGROUP", cgroup).env("SIBLINGS", siblings);
        finish(boot.env("MINORS", minors.map(|minor| minor.to_string()).join(" "))).ok();
        Self { folder, split, minors }
    }

    /// A case's output, if it ended with `status`.
    #[track_caller]
    fn output(&self, case: &str, status: i32) -> String {
        let text = fs::read_to_string(self.folder.join(case)).unwrap();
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

    fn steps_are_placed(&self) {
        for case in ["whole", "wrapper", "gpus-per-task"] {
            self.assert_a_numa_node_and_its_gpu_each(case);
        }
        assert_eq!(column(&self.tasks("whole"), "policy"), ["2"; 4]);
        assert_eq!(column(&self.tasks("whole"), "UCX_NET_DEVICES"), ["mlx5_0:1", "mlx5_0:1", "mlx5_1:1", "mlx5_1:1"]);
        assert!(self.tasks("gpus-per-task").iter().all(|task| task.get("open").len() == 1));
    }

    fn slurms_flags_are_followed(&self) {
        assert_eq!(self.masks("gpus-per-node"), ["0", "1", "8", "9"]);
        assert_eq!(self.gpus_of("gpus-per-node"), [[0], [1], [2], [3]]);
        self.assert_says("gpus-per-node", "4 ranks share 2 cores");
        assert_eq!(self.masks("cpus-per-task"), ["0-3", "8-11"]);
        assert_eq!(self.masks("nomultithread"), ["0,2,4,6", "8,10,12,14"]);
        assert_eq!(column(&self.tasks("nomultithread"), "OMP_NUM_THREADS"), ["4", "4"]);
        assert_eq!(
            (self.masks("mpirun"), self.gpus_of("mpirun")),
            (vec!["0-7".into(), "8-15".into()], vec![vec![0, 1], vec![2, 3]])
        );

        assert_eq!(self.masks("wrapper-gpus-per-task"), ["0-3", "8-11", "4-7", "12-15"]);
        self.assert_says("wrapper-gpus-per-task", "Slurm's CPUs are kept");
    }

    fn neighbours_are_respected(&self) {
        let neighbour = self.cpus(&reports(&fs::read_to_string(self.folder.join("neighbour")).unwrap())[0]);
        let beside: Vec<CpuSet> = self.tasks("beside").iter().map(|task| self.cpus(task)).collect();
        assert!(beside.iter().all(|cpus| cpus.len() == 1 && !cpus.intersects(&neighbour)));
        assert_eq!(beside.iter().collect::<CpuSet>().len(), 3);
        self.assert_says("beside", "3 ranks share 2 cores");

        // Each step holds the cores and GPUs that Slurm happened to give it.
        let tasks = self.tasks("exact");
        assert_eq!(tasks.iter().map(Report::cpus).collect::<Vec<_>>().iter().collect::<CpuSet>().len(), 16);
        assert_eq!(self.gpus_of("exact").concat().into_iter().collect::<std::collections::BTreeSet<_>>().len(), 4);
        for task in &tasks {
            let gpu = self.gpus(task)[0];
            let near: CpuSet = format!("{}-{}", 4 * gpu, 4 * gpu + 3).parse().unwrap();
            let step: Vec<CpuSet> = tasks
                .iter()
                .filter(|other| other.get("open") == task.get("open"))
                .map(|other| self.cpus(other))
                .collect();
            assert_eq!((step.len(), task.get("CPU_CONFIG_GPUS")), (2, &*gpu.to_string()));
            assert_eq!(self.cpus(task) == near, step.contains(&near));
        }
    }

    fn the_users_bindings_win(&self) {
        assert_eq!(
            (self.masks("cpu-bind"), self.gpus_of("cpu-bind").concat()),
            (["12", "8", "4", "0"].map(String::from).into(), vec![3, 2, 1, 0])
        );
        assert_eq!(
            (self.masks("gpu-bind"), self.gpus_of("gpu-bind").concat()),
            (["12-15", "8-11"].map(String::from).into(), vec![3, 2])
        );
        for (case, pages) in [("mem-bind", ["2", "3", "0", "1"]), ("mem-bind-local", ["3", "2", "1", "0"])] {
            self.assert_a_numa_node_and_its_gpu_each(case);
            assert_eq!(
                (column(&self.tasks(case), "pages"), column(&self.tasks(case), "policy")),
                (pages.into(), vec!["2"; 4])
            );
        }
        assert_eq!(self.gpus_of("ldom").concat(), [3, 2, 1, 0]);
        assert_eq!(self.gpus_of("gpu-bind-none"), [[0, 1, 2, 3]; 2]);
        for task in ["closest", "accel-bind"].iter().flat_map(|case| self.tasks(case)) {
            let socket = self.cpus(&task).first().unwrap().0 as usize / 8;
            assert_eq!((self.gpus(&task), self.cpus(&task).len()), (vec![2 * socket, 2 * socket + 1], 4));
        }
        assert!(self.tasks("inherited-threads").iter().all(|task| task.cpus().len() == 4));
        let sharers = self.tasks("shared-gpus");
        assert!(sharers.iter().all(|task| task.get("pages") == self.gpus(task)[0].to_string()));
        assert_eq!(sharers.iter().flat_map(Report::masks).collect::<Vec<_>>().iter().collect::<CpuSet>().len(), 16);
        self.assert_says("odd-cpus-per-task", "covers 1 whole core");
        self.assert_says("small-step", "this step has 1 of the job's 8 cores");
    }

    fn memory_and_threads_land_as_planned(&self) {
        assert_eq!(column(&self.tasks("hbm"), "pages"), ["4", "1", "2", "3"]);
        assert_eq!(column(&self.tasks("interleave"), "pages"), ["0,1", "2,3"]);
        assert_eq!(column(&self.tasks("preferred"), "policy"), ["1"; 4]);
        assert_eq!(column(&self.tasks("pinned"), "cpus"), ["0-1;2-3;4-5;6-7", "8-9;10-11;12-13;14-15"]);
        self.assert_a_numa_node_and_its_gpu_each("nested");
        self.assert_a_numa_node_and_its_gpu_each("select-gpu");
        assert_eq!(column(&self.tasks("quota"), "threads"), ["2"]);
        self.assert_says("quota", "the time of 2 CPUs");
    }

    fn ranks_may_differ(&self) {
        let tasks = self.tasks("roles");
        assert_eq!(column(&tasks, "CUDA_VISIBLE_DEVICES"), ["", "0", "1", "2", "3"]);
        assert_eq!(column(&tasks[1..], "pages"), ["0", "1", "2", "3"]);
        assert_eq!(tasks.iter().flat_map(Report::masks).collect::<Vec<_>>().iter().collect::<CpuSet>().len(), 10);
        assert_eq!(column(&self.tasks("helpers"), "cpus"), ["0-1;2-3;4-5", "8-9;10-11;12-13"]);
        assert_eq!(column(&self.tasks("intruder"), "CPU_CONFIG_ROLE"), ["first", "second"]);
    }

    fn watching_finds_what_is_far_unused_or_throttled(&self) {
        for (before, kind, advice, after) in [
            ("far", "remote_memory", "mem=bind", "near"),
            ("far", "far_gpu", "cpus=", "near"),
            ("far", "far_nic", "nic=ucx", "near"),
            ("unused", "unused_gpu", "gpus=none", "no-gpu"),
            ("throttled", "throttled", "raise the quota", "raised"),
        ] {
            let [before, after] = [before, after].map(|case| self.output(&format!("watch-{case}"), 0));
            assert_mended([&before, &after], kind, advice);
        }
    }

    fn the_tools_tell_the_truth(&self) {
        assert_eq!(self.faults("check-stock", 1), ["far_gpu"]);
        assert_eq!(self.faults("check-unbound", 1), ["shared_cores", "spans_numa", "shared_gpu"]);
        assert_eq!(self.faults("check-idle", 1), ["idle_cores"]);
        assert!(self.faults("check-placed", 0).is_empty());
        assert!(self.output("doctor", 0).contains("exact cpuset"));
        for field in ["cores", "packages", "caches"] {
            assert_eq!(self.json("cpuid", 0)[field], self.json("sysfs", 0)[field]);
        }
        let mut plan = Command::new(programs().join("launch"));
        let captured = finish(
            plan.args(["plan", "-n", "3", "--format", "json", "--topology"])
                .arg(self.folder.join("capture.tar"))
                .env_clear(),
        )
        .json();
        for (rank, field) in (0..3).flat_map(|rank| ["cpus", "memory", "gpus", "nics"].map(|field| (rank, field))) {
            assert_eq!(captured["ranks"][rank][field], self.json("plan", 0)["ranks"][rank][field]);
        }
    }

    fn jobs_that_did_not_ask_are_no_worse_off(&self) {
        let cpus = |list: String| list.parse::<CpuSet>().unwrap();
        let socket = |gpu: usize| cpus(["0-3,8-11", "4-7,12-15"][gpu / 2].into());
        let hardware = Hardware {
            cores: (0..8).map(|core| cpus(format!("{core},{}", core + 8))).collect(),
            sockets_of_gpus: &|task| self.gpus(task).into_iter().map(socket).collect(),
        };
        assert!(differential::judge("vnode", &self.folder.join("runs"), &hardware) >= 3);
    }

    fn other_users_and_failures(&self) {
        assert_eq!(self.masks("nobody"), ["0-7", "8-15"]);
        assert_eq!(self.masks("no-sysfs"), ["0-7", "8-15"]);
        self.assert_says("no-sysfs", "sysfs shows no CPU topology");
        assert_eq!(self.masks("enabled-whole"), ["0-3", "4-7", "8-11", "12-15"]);
        assert_eq!(column(&self.tasks("enabled-whole"), "CUDA_VISIBLE_DEVICES"), ["0,1,2,3"; 4]);
        self.assert_says("foreign-site-file", "chown root /etc/cpu-config/config.toml");
        for case in ["srun-required", "srun-optional", "sbatch-required", "sbatch-optional"]
            .map(|way| format!("unreadable-{way}"))
        {
            self.assert_says(&case, "running unplaced: cannot read /sys/");
            assert_eq!(self.tasks(&case).iter().filter(|task| !task.is_placed()).count(), 2);
        }
        assert!(reports(&self.output("unreadable-strict", 125)).is_empty());
        assert_eq!(self.output("state", 0), "idle\n");
    }
}

#[test]
fn cgroup_v2_with_minors_out_of_pci_order_and_every_case() {
    let node = Booted::new("v2", false, [1, 0, 3, 2], Part::Everything);
    node.steps_are_placed();
    node.slurms_flags_are_followed();
    node.neighbours_are_respected();
    node.the_users_bindings_win();
    node.memory_and_threads_land_as_planned();
    node.ranks_may_differ();
    node.watching_finds_what_is_far_unused_or_throttled();
    node.the_tools_tell_the_truth();
    node.other_users_and_failures();
}

#[test]
fn cgroup_v1_with_split_siblings_and_jobs_that_did_not_ask() {
    let node = Booted::new("v1", true, [0, 1, 2, 3], Part::Differential);
    node.steps_are_placed();
    node.jobs_that_did_not_ask_are_no_worse_off();
}
