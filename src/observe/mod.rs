//! What a running process has really been given, by us or by anybody else, and what it does with that.

mod resources;
mod stat;
mod threads;
mod timeline;
mod watcher;

pub use timeline::Timeline;
pub use watcher::{Watched, Watcher};

use crate::audit::Observation;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::files::Files;
use crate::ids::CpuSet;
use crate::job::Kokkos;
use crate::launchers::{self, Identity, Nesting, Process, slurm};
use crate::node::{GpuIndex, Node};
use crate::sys;

impl Observation {
    pub(crate) fn read(pid: u32, node: &Node) -> Result<Self> {
        Self::with_variables(pid, node, &variables_of(pid)?)
    }

    /// Like `read`, but nothing of a process that is in an exec or ending, whose variables the kernel cuts short.
    fn read_whole(pid: u32, node: &Node) -> Option<Self> {
        let variables = variables_of(pid).ok()?;
        let observation = Self::with_variables(pid, node, &variables).ok()?;
        let length = stat::environ_length(&Files::under("/").text(&format!("proc/{pid}/stat"))?)?;
        (variables.len() as u64 == length).then_some(observation)
    }

    fn with_variables(pid: u32, node: &Node, variables: &[u8]) -> Result<Self> {
        let (files, folder) = (Files::under("/"), format!("proc/{pid}"));
        let environ = Environ::from_entries(variables.split(|&byte| byte == 0));
        let nesting = Nesting::read(&environ);

        let cpus = allowed_cpus(&files, pid, &environ);
        if cpus.is_empty() {
            return Err(Error::read(format!("/{folder}/task"), std::io::ErrorKind::NotFound.into()));
        }
        // The cgroups and the parent of another process are not looked into, so only its variables tell its allocation.
        let host =
            if pid == std::process::id() { Host::live(environ.clone()) } else { Host::detached(environ.clone()) };
        let host = Host { affinity: Some(cpus.clone()), ..host };
        let maps = files.line(&format!("{folder}/numa_maps")).unwrap_or_default();
        let policy =
            maps.lines().next().and_then(|line| line.replace(" (many)", "-many").split(' ').nth(1).map(str::to_owned));
        let identity = Identity::find(&host, &nesting, None, None).ok();
        let place = identity.as_ref().and_then(Identity::place);
        // A launcher's mask is that of all its ranks, while a shell's or a watcher's is what this process started with.
        let live = Host::live(Environ::default());
        let parent =
            live.parent_of(pid as i32).filter(|&parent| place.is_none() || parent == std::process::id() as i32);
        let started_with = given(&environ, &cpus).or_else(|| live.affinity_of(parent?));
        Ok(Self {
            room: started_with.iter().chain([&cpus]).collect(),
            advice: identity.as_ref().map(Identity::advice).unwrap_or_default().into(),
            lists_gpus: launchers::gpus(node, &nesting, |_| true).is_listed,
            usage: None,
            place,
            threads: environ.get("OMP_NUM_THREADS").and_then(|list| list.split(',').next()?.trim().parse().ok()),
            memory: policy.unwrap_or_else(|| "default".into()),
            gpus: gpus(&files, &folder, node, &nesting),
            allocation: allocation(&host, node, &nesting).unwrap_or_else(|| cpus.clone()),
            placed: nesting.parent.is_some(),
            cpus,
        })
    }
}

fn variables_of(pid: u32) -> Result<Vec<u8>> {
    let path = format!("proc/{pid}/environ");
    Files::under("/").bytes(&path).map_err(|error| Error::read(format!("/{path}"), error))
}

/// Where any of a process's threads may run at this moment.
fn allowed_cpus(files: &Files, pid: u32, environ: &Environ) -> CpuSet {
    let threads = files.entries(&format!("proc/{pid}/task"), |name| name.parse::<i32>().ok());
    let masks: Vec<CpuSet> = threads.into_iter().filter_map(|thread| sys::affinity(Some(thread)).ok()).collect();
    let cpus: CpuSet = masks.iter().collect();
    // Until it starts its threads, libgomp holds a program to the first of its places.
    given(environ, &cpus).filter(|_| environ.has("OMP_PLACES")).unwrap_or(cpus)
}

/// The CPUs that we gave a process, unless it has left them.
fn given(environ: &Environ, cpus: &CpuSet) -> Option<CpuSet> {
    environ.get("CPU_CONFIG_CPUS")?.parse().ok().filter(|given| cpus.is_subset(given))
}

fn allocation(host: &Host, node: &Node, nesting: &Nesting) -> Option<CpuSet> {
    let recorded = nesting.parent.as_ref().and_then(|parent| parent.allocation.clone());
    recorded.or_else(|| {
        let identity = Identity::find(host, nesting, None, None).ok()?;
        let job = Process { host, node, identity: &identity, nesting }.job(Kokkos::default()).ok()?;
        job.alone.and_then(|alone| alone.allocation).or(Some(job.cpus))
    })
}

/// A device cgroup renumbers the visible list, and we cannot look into another's. There the files that it holds open
/// say more.
fn gpus(files: &Files, folder: &str, node: &Node, nesting: &Nesting) -> Vec<GpuIndex> {
    if files.text(&format!("{folder}/cgroup")) != files.text("proc/self/cgroup") {
        let open: Vec<String> = files
            .names(&format!("{folder}/fd"), &|_| true)
            .iter()
            .map(|name| files.resolve(&format!("{folder}/fd/{name}")))
            .collect();
        let held = node.gpus.iter().filter(|gpu| gpu.device_file.as_ref().is_some_and(|file| open.contains(file)));
        let dealt = nesting.parent.as_ref().map(|parent| parent.gpus.clone()).filter(|gpus| !gpus.is_empty());
        let held = dealt.unwrap_or_else(|| held.map(|gpu| gpu.index).collect());
        if !held.is_empty() {
            return held;
        }
    }
    launchers::gpus(node, nesting, |gpu| gpu.accessible).allocated.iter().filter_map(|entry| entry.gpu).collect()
}

/// The processes at the top of a Slurm job's steps on this node, or else of its batch script, as far as we may read them.
pub(crate) fn roots_of_job(job: u32) -> Vec<u32> {
    let host = Host::live(Environ::default());
    let membership = |pid: i32| slurm::membership(&host.environ_of(pid)?, job);
    let others = host
        .files
        .entries("proc", |name| name.parse::<u32>().ok())
        .into_iter()
        .filter(|&pid| pid != std::process::id());
    let members: Vec<(u32, bool)> = others.filter_map(|pid| Some((pid, membership(pid as i32)?))).collect();
    let in_steps = members.iter().any(|&(_, in_step)| in_step);
    let is_root = |&(pid, in_step): &(u32, bool)| {
        in_step == in_steps && host.parent_of(pid as i32).and_then(membership) != Some(in_step)
    };
    members.into_iter().filter(is_root).map(|(pid, _)| pid).collect()
}
