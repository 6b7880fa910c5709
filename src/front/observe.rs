//! What a running process has really been given, by us or by anybody else.

use std::fs;

use crate::discover::files::Files;
use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::job::outer::Outer;
use crate::job::{Environ, Identity, Offer, allocation, slurm};
use crate::node::{GpuIndex, Node};
use crate::sys;

/// A process's placement, as the kernel and its own environment tell it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// Where its threads may run. OpenMP pins each apart, so this is their union.
    pub cpus: CpuSet,
    /// Its `OMP_NUM_THREADS`.
    pub threads: Option<usize>,
    /// Its memory policy in the kernel's words, such as `default` or `bind:0`.
    pub memory: String,
    /// The GPUs that it is meant to use.
    pub gpus: Vec<GpuIndex>,
    /// The CPUs that it and its fellow ranks were allocated.
    pub allocation: CpuSet,
    /// Whether cpu-config placed it.
    pub placed: bool,
}

impl Observation {
    /// Looks at a process on this node, which must be the caller's own or one that it may trace.
    pub fn of(pid: u32, node: &crate::Node) -> Result<Self> {
        let node = &node.inventory().node;
        let (files, folder) = (Files::under("/"), format!("proc/{pid}"));
        let path = format!("/{folder}/environ");
        let bytes = fs::read(&path).map_err(|error| Error::read(path, error))?;
        let environ = Environ::from_entries(bytes.split(|&byte| byte == 0));
        let outer = Outer::read(&environ);

        let threads = files.entries(&format!("{folder}/task"), |name| name.parse::<i32>().ok());
        let masks: Vec<CpuSet> = threads.into_iter().filter_map(|thread| sys::affinity(Some(thread)).ok()).collect();
        let mut cpus: CpuSet = masks.iter().collect();
        // Until it starts its threads, libgomp holds a program to the first of its places.
        if let Some(given) = environ
            .get("CPU_CONFIG_CPUS")
            .and_then(|list| list.parse().ok())
            .filter(|given| cpus.is_subset(given) && environ.has("OMP_PLACES"))
        {
            cpus = given;
        }
        let is_self = pid == std::process::id();
        let shared = || {
            let identity = Identity::find(&environ, &outer, None, None)
                .ok()
                .filter(|identity| is_self || identity.is_under("slurm"))?;
            if is_self {
                allocation::shared_by_ranks(&identity, &environ, &cpus)
            } else {
                slurm::masks(&environ, identity.size).map(|masks| masks.iter().collect())
            }
        };
        let maps = files.line(&format!("{folder}/numa_maps")).unwrap_or_default();
        let policy =
            maps.lines().next().and_then(|line| line.replace(" (many)", "-many").split(' ').nth(1).map(str::to_owned));
        Ok(Self {
            threads: environ.get("OMP_NUM_THREADS").and_then(|list| list.split(',').next()?.trim().parse().ok()),
            memory: policy.unwrap_or_else(|| "default".into()),
            gpus: gpus(&files, &folder, node, &outer),
            allocation: outer.allocation().or_else(shared).unwrap_or_else(|| cpus.clone()),
            placed: outer.is_inside_placement(),
            cpus,
        })
    }
}

/// A device cgroup renumbers the visible list, and we cannot look into another's. There the files that it holds open
/// say more.
fn gpus(files: &Files, folder: &str, node: &Node, outer: &Outer) -> Vec<GpuIndex> {
    if files.text(&format!("{folder}/cgroup")) != files.text("proc/self/cgroup") {
        let open: Vec<String> = files
            .names(&format!("{folder}/fd"), &|_| true)
            .iter()
            .map(|name| files.resolve(&format!("{folder}/fd/{name}")))
            .collect();
        let held = node.gpus.iter().filter(|gpu| gpu.device_file.as_ref().is_some_and(|file| open.contains(file)));
        let held = outer.gpus().unwrap_or_else(|| held.map(|gpu| gpu.index).collect());
        if !held.is_empty() {
            return held;
        }
    }
    Offer::visible(node, outer).entries.iter().filter_map(|entry| entry.gpu).collect()
}
