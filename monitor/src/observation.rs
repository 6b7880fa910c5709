//! What one process was given, as plain data.

use std::collections::BTreeMap;

use cpu_config::ids::CpuSet;
use cpu_config::job::gpus::MPS_PIPES;
use cpu_config::launchers::{LAUNCHERS, Launcher};
use cpu_config::node::GpuIndex;
use cpu_config::options::OptionString;
use serde::{Deserialize, Deserializer, Serialize};

/// A process's placement, as the kernel and its own environment tell it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    /// Where the process's threads may run. OpenMP pins each apart, so this is their union.
    pub cpus: CpuSet,
    /// The value of `OMP_NUM_THREADS`.
    pub threads: Option<usize>,
    /// The memory policy in the kernel's words, such as `default` or `bind:0`.
    pub memory: String,
    /// The GPUs that the process is meant to use.
    pub gpus: Vec<GpuIndex>,
    /// The CPUs that the process and its fellow ranks were allocated.
    pub allocation: CpuSet,
    /// Whether cpu-config placed the process.
    pub placed: bool,
    pub setup: Setup,
}

/// Who started a process and with which settings. Advice names nothing but these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The position on this node, where the process's launcher or its placement says.
    pub position: Option<Position>,
    /// The position among the ranks of all nodes.
    pub world: Option<Position>,
    pub launcher: LauncherTraits,
    /// Whether its variables give an MPI library no way to find other ranks.
    #[serde(default)]
    pub lacks_process_manager: bool,
    /// Set if we placed this very rank, and not only a task around it.
    pub placement: Option<Recorded>,
    /// The user's option string, if there is one.
    pub options: Option<OptionString>,
    /// Those of the [`TELLING_VARIABLES`] that the user has set, as opposed to us.
    pub variables: BTreeMap<String, String>,
    /// Whether a variable, ours or the user's, has OpenMP pin its threads.
    pub pins_threads: bool,
    /// Whether a variable names the process's GPUs, as opposed to its seeing whatever the node has.
    pub lists_gpus: bool,
    /// Whether the process sees only its own CPUs.
    pub has_view: bool,
    /// Set for a JVM: the `-Xmx` that it was given, if any.
    pub heap_kib: Option<Option<u64>>,
    /// The id of the step that the process is in, and how many tasks that has.
    pub step: Option<(u32, usize)>,
    /// The CPUs that its step has on this node.
    pub step_cpus: Option<usize>,
    /// For a task, the memory that its step would inherit from the job. For an srun, what that asks for in its place.
    pub step_memory: Option<StepMemory>,
    /// For an srun that starts a step: what it asks of its job.
    pub step_flags: Option<Vec<String>>,
    /// The name of the script that the process runs, if it is an interpreter.
    pub script: Option<String>,
}

/// In MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StepMemory {
    PerNode(u64),
    PerCpu(u64),
}

impl StepMemory {
    pub fn mebibytes(self, cpus: usize) -> u64 {
        match self {
            Self::PerNode(size) => size,
            Self::PerCpu(size) => size.saturating_mul(cpus as u64),
        }
    }
}

/// A rank, and the count of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub rank: usize,
    pub size: usize,
}

/// What advice needs to know of the launcher that started a rank. A recording leaves out what follows from its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LauncherTraits {
    /// `None` for a process that no launcher started, or that we have placed since.
    pub name: Option<&'static str>,
    /// How to have the launcher's ranks placed.
    #[serde(skip)]
    pub advice: &'static str,
    /// Whether an option string for the whole command places the ranks.
    #[serde(skip)]
    pub takes_options: bool,
    /// Whether the process is one of several ranks that presumably wait for each other, and may spin while they do.
    pub may_spin: bool,
    /// If the launcher binds ranks of its own accord: the flag that stops it, and variables that do the same.
    #[serde(skip)]
    pub unbinding: Option<(&'static str, &'static [(&'static str, &'static str)])>,
}

impl LauncherTraits {
    pub fn new(launcher: Option<&Launcher>, may_spin: bool) -> Self {
        let Some(&Launcher { name, advice, takes_options, unbinding, .. }) = launcher else {
            let advice = "start the program with launch --, or several copies with launch -n";
            return Self { name: None, advice, takes_options: true, may_spin, unbinding: None };
        };
        Self { name: Some(name), advice, takes_options, may_spin, unbinding }
    }
}

impl<'de> Deserialize<'de> for LauncherTraits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            name: Option<String>,
            may_spin: bool,
        }
        let Stored { name, may_spin } = Stored::deserialize(deserializer)?;
        Ok(Self::new(LAUNCHERS.into_iter().find(|launcher| Some(launcher.name) == name.as_deref()), may_spin))
    }
}

/// What a placement has recorded of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recorded {
    pub cpus: CpuSet,
    pub role: Option<String>,
    pub site_options: OptionString,
    /// What had chosen the CPUs already, so that we kept them.
    pub kept_for: Option<String>,
    /// Whether only a count of those CPUs was booked for the job.
    pub is_booked: bool,
    /// Whether the rank is a slot of a task farm.
    pub is_slot: bool,
}

/// The variables with which users set a count of threads.
pub const COUNT_VARIABLES: [&str; 13] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "KOKKOS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "GOMAXPROCS",
];
/// The variables with which users bind threads.
pub const BINDING_VARIABLES: [&str; 4] = ["OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];
/// The variables with which users choose an adapter.
pub const ADAPTER_VARIABLES: [&str; 2] = ["UCX_NET_DEVICES", "FI_CXI_DEVICE_NAME"];

pub const TELLING_VARIABLES: [&[&str]; 4] = [&COUNT_VARIABLES, &BINDING_VARIABLES, &ADAPTER_VARIABLES, &[MPS_PIPES]];

impl Setup {
    /// Whether OpenMP pins threads under these variables.
    pub fn is_pinning(value_of: impl Fn(&str) -> Option<String>) -> bool {
        let is_off = |value: &str| ["false", "none", "disabled"].contains(&value.to_ascii_lowercase().as_str());
        !value_of("OMP_PROC_BIND").is_some_and(|value| is_off(&value))
            && BINDING_VARIABLES.iter().filter_map(|name| value_of(name)).any(|value| !is_off(&value))
    }

    /// Those of `names` that the user has set, with their values.
    pub fn among(&self, names: &[&'static str]) -> Vec<(&'static str, &str)> {
        names.iter().filter_map(|&name| Some((name, self.variables.get(name)?.as_str()))).collect()
    }

    /// Its position among the ranks of all nodes, if it was started together with others.
    pub fn among_several(&self) -> Option<Position> {
        self.world.filter(|world| world.size > 1 && !self.is_slot())
    }

    /// "python3 train.py"
    pub fn with_script(&self, program: &str) -> String {
        self.script
            .as_ref()
            .filter(|script| *script != program)
            .map_or(program.into(), |script| format!("{program} {script}"))
    }

    pub fn is_slot(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.is_slot)
    }
}
