//! An srun line as data, and what the plugin or the wrapper decides in each of its tasks.

use std::cell::RefCell;
use std::collections::BTreeSet;

use itertools::Itertools;

use crate::decide::{Decision, Rank};
use crate::host::Host;
use crate::host::files::{Entry, Files, Tree};
use crate::ids::{Cpu, CpuSet};
use crate::job::Task;
use crate::launchers::Nesting;
use crate::site::Site;
use crate::step::{Progress, Step};
use crate::testing::{Machine, cpus};
use crate::{Error, Request};

#[derive(Clone, Debug)]
pub(super) struct Srun {
    pub(super) machine: Machine,
    pub(super) tasks: usize,
    /// What the step holds.
    pub(super) cpus: CpuSet,
    /// The CPUs that slurmd found, and numbered the cores by.
    pub(super) present: CpuSet,
    pub(super) has_cpuset: bool,
    /// Slurm's mask for each task, which is otherwise all of the step.
    pub(super) masks: Option<Vec<CpuSet>>,
    pub(super) cpus_per_task: Option<usize>,
    /// The minors that a device cgroup lets each task open.
    pub(super) devices: Option<Vec<Vec<u32>>>,
    pub(super) options: Option<String>,
    pub(super) site: &'static str,
    pub(super) command: &'static str,
    pub(super) variables: Vec<(String, String)>,
    /// Those that Slurm sets only in the tasks.
    pub(super) task_variables: Vec<(String, String)>,
}

/// One task's outcome.
#[derive(Debug, PartialEq)]
pub(super) struct Placed {
    pub(super) rank: Rank,
    pub(super) variables: Vec<crate::env::Variable>,
    pub(super) notes: Vec<String>,
}

impl Placed {
    fn of(decision: &Decision, rank: usize, task: &Task) -> Self {
        Self {
            rank: decision.rank(rank, task).unwrap(),
            variables: decision.variables(rank, task),
            notes: decision.notes(task),
        }
    }

    /// "-" if it is left alone, and "unset".
    pub(super) fn value(&self, name: &str) -> String {
        crate::testing::value(&self.variables, name)
    }
}

impl Srun {
    /// A step that holds the whole node under task/cgroup, and asks for us.
    pub(super) fn new(machine: Machine, tasks: usize) -> Self {
        Self {
            cpus: machine.node().cpus,
            present: machine.node().cpus,
            machine,
            tasks,
            has_cpuset: true,
            masks: None,
            cpus_per_task: None,
            devices: None,
            options: Some("auto".into()),
            site: "",
            command: "",
            variables: Vec::new(),
            task_variables: Vec::new(),
        }
    }

    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub(super) fn in_tasks(mut self, name: &str, value: &str) -> Self {
        self.task_variables.push((name.into(), value.into()));
        self
    }

    pub(super) fn options(self, options: &str) -> Self {
        Self { options: Some(options.into()), ..self }
    }

    pub(super) fn masks(self, lists: &[&str]) -> Self {
        Self { masks: Some(lists.iter().map(|list| cpus(list)).collect()), ..self }
    }

    pub(super) fn mask(&self, rank: usize) -> CpuSet {
        self.masks.as_ref().map_or(&self.cpus, |masks| &masks[rank]).clone()
    }

    /// slurmstepd, or one of its tasks.
    fn host(&self, rank: Option<usize>) -> Host {
        let mut variables = Vec::new();
        let mut set = |name: &str, value: &dyn ToString| variables.push((name.to_owned(), value.to_string()));
        if let Some(rank) = rank {
            for (name, value) in &self.task_variables {
                set(name, value);
            }
            set("SLURM_LOCALID", &rank);
            set("SLURM_CPUS_ON_NODE", &self.cpus.len());
            set("SLURM_CPU_BIND_TYPE", &"mask_cpu:");
            set("SLURM_CPU_BIND_LIST", &(0..self.tasks).map(|rank| hexadecimal(&self.mask(rank))).join(","));
        }
        for (name, value) in &self.variables {
            set(name, value);
        }
        for (name, value) in [("JOB_ID", 7), ("STEP_ID", 0), ("NODEID", 0), ("STEP_TASKS_PER_NODE", self.tasks)] {
            set(&format!("SLURM_{name}"), &value);
        }
        if let Some(cpus) = &self.cpus_per_task {
            set("SLURM_CPUS_PER_TASK", cpus);
        }
        if self.cpus_per_task.unwrap_or(1) * self.tasks > self.cpus.len() {
            set("SLURM_OVERCOMMIT", &1);
        }
        set("CPU_CONFIG_FILE", &"/dev/null");

        let mut files = Tree::new();
        let mut put = |path: &str, text: String| files.insert(path.into(), Entry::Text(text));
        put("sys/devices/system/cpu/present", self.present.to_string());
        if self.has_cpuset {
            put(
                "proc/self/cgroup",
                format!("0::/job_7/step_0/{}", if rank.is_some() { "user/task_0" } else { "slurm" }),
            );
            put("sys/fs/cgroup/job_7/step_0/user/cpuset.cpus", self.cpus.to_string());
        }
        for minor in self.devices.iter().zip(rank).flat_map(|(devices, rank)| &devices[rank]) {
            put(&format!("dev/nvidia{minor}"), String::new());
        }
        let affinity = rank.map_or(self.machine.node().cpus, |rank| self.mask(rank));
        Host {
            pid: 0,
            environ: variables.into_iter().collect(),
            files: Files::in_memory(files),
            affinity: Some(affinity),
            parent: 2,
        }
    }

    /// Nothing, if the plugin leaves the step alone.
    pub(super) fn try_plugin(&self) -> Result<Vec<Placed>, Error> {
        let node = self.machine.clone().with("sys/devices/system/cpu/online", &self.present).node();
        let held = node.logical_cores().into_iter().positions(|core| core.intersects(&self.cpus));
        let cores: CpuSet = held.map(|core| Cpu(core as u32)).collect();
        let step = Step {
            option_string: self.options.clone(),
            command: self.command.split_whitespace().map(Into::into).collect(),
            job_id: 7,
            tasks: self.tasks as u32,
            cpus: self.cpus.len() as u16,
            cpus_per_task: self.cpus_per_task.unwrap_or(1) as u32,
            step_cores: cores.clone(),
            job_cores: cores,
            ..Step::default()
        };
        let site = Site::from_text(self.site).unwrap();
        let inputs = step.read(&self.host(None), &self.machine.topology(), site, &mut Progress::default())?;
        let Some(inputs) = inputs else { return Ok(Vec::new()) };
        let claimed = RefCell::new(BTreeSet::new());
        let in_task = |rank: usize| {
            let crate::assignment::Assignment { decision, task, .. } =
                inputs.for_task(&self.host(Some(rank)), rank, |share| claimed.borrow_mut().insert(share))?;
            Ok(Placed::of(&decision, rank, &task))
        };
        (0..self.tasks).map(in_task).collect()
    }

    pub(super) fn plugin(&self) -> Vec<Placed> {
        self.try_plugin().unwrap()
    }

    pub(super) fn try_wrapper(&self) -> Result<Vec<Placed>, Error> {
        let in_task = |rank: usize| {
            let host = self.host(Some(rank));
            let request = Request {
                environ: host.environ.clone(),
                option_string: self.options.clone(),
                topology: Some(self.machine.topology()),
                ..Request::default()
            };
            let crate::Decision::Place(placement) = request.decide_on(&host, &Nesting::read(&host.environ))? else {
                panic!("not placed")
            };
            let notes = placement.notes();
            let own = placement.ranks().into_iter().find(|own| own.local_rank == rank).unwrap();
            Ok(Placed { rank: own, variables: placement.variables(rank), notes })
        };
        (0..self.tasks).map(in_task).collect()
    }

    pub(super) fn wrapper(&self) -> Vec<Placed> {
        self.try_wrapper().unwrap()
    }
}

fn hexadecimal(cpus: &CpuSet) -> String {
    let digit = |place: u32| (0..4).filter(|bit| cpus.contains(Cpu(place * 4 + bit))).map(|bit| 1 << bit).sum::<u32>();
    let highest = cpus.iter().next_back().unwrap().0 / 4;
    format!("0x{}", (0..=highest).rev().map(|place| format!("{:X}", digit(place))).join(""))
}

pub(super) fn cpu_lists(tasks: &[Placed]) -> Vec<String> {
    tasks.iter().map(|task| task.rank.cpus.to_string()).collect()
}

pub(super) fn gpu_lists(tasks: &[Placed]) -> Vec<String> {
    tasks.iter().map(|task| task.rank.gpu_list()).collect()
}
