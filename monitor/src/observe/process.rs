//! What a running process has really been given, by us or by anybody else.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::LazyLock;

use cpu_config::environ::Environ;
use cpu_config::error::{Error, Result};
use cpu_config::host::Host;
use cpu_config::host::files::{CPUS, UNCOVERED_FOLDER};
use cpu_config::host::stat::ProcessStat;
use cpu_config::ids::CpuSet;
use cpu_config::job::Kokkos;
use cpu_config::launchers::{self, Identity, Nesting};
use cpu_config::node::{Gpu, GpuIndex, Node};
use cpu_config::site::Site;
use cpu_config::watched::message::TaskStart;

use super::resources::opened_gpus;
use crate::observation::{Observation, Setup, TELLING_VARIABLES};
use crate::slurm;

pub static SITE: LazyLock<Site> = LazyLock::new(|| Site::for_wrapper(&std::env::vars_os().collect()));

/// The GPUs that the processes of some cgroups can open. A device cgroup renumbers the visible-device list, and nothing
/// shows that from outside.
#[derive(Default)]
pub struct GpuAccess(BTreeMap<u32, (Option<String>, Vec<GpuIndex>)>);

impl GpuAccess {
    /// Notes, under `key`, what process `pid` and the others in its cgroups can open.
    pub fn add(&mut self, key: u32, host: &Host, node: &Node, pid: u32, can_open: impl Fn(&Gpu) -> bool) {
        if !node.gpus.is_empty() {
            let openable = node.gpus.iter().filter(|gpu| can_open(gpu)).map(|gpu| gpu.index).collect();
            self.0.insert(key, (host.files.text(&format!("proc/{pid}/cgroup")), openable));
        }
    }

    pub fn remove(&mut self, key: u32) {
        self.0.remove(&key);
    }

    fn of(&self, host: &Host, pid: u32) -> Option<&[GpuIndex]> {
        let in_same_cgroups = || {
            let cgroups = host.files.text(&format!("proc/{pid}/cgroup"));
            self.0.values().rfind(|(known, _)| *known == cgroups)
        };
        self.0.get(&pid).or_else(in_same_cgroups).map(|(_, openable)| &openable[..])
    }
}

/// Looks at the processes of one node.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub host: &'a Host,
    pub node: &'a Node,
    pub gpu_access: &'a GpuAccess,
}

/// What a process has, as /proc or a task of the plugin says.
struct Given<'a> {
    name: &'a str,
    environ: Environ,
    words: Vec<OsString>,
    cpus: CpuSet,
    numa_maps: &'a str,
}

impl Observer<'_> {
    pub fn observe(&self, pid: u32) -> Result<Observation> {
        self.with_variables(pid, "", &self.variables_of(pid)?)
    }

    /// Like [`Self::observe`], but nothing of a process that is in an exec or ending, whose variables the kernel cuts short.
    pub fn observe_whole(&self, pid: u32, before: &ProcessStat) -> Option<Observation> {
        let length = before.environ_length()?;
        let variables = self.variables_of(pid).ok().filter(|variables| variables.len() as u64 == length)?;
        let observation = self.with_variables(pid, &before.name, &variables).ok()?;
        let after = ProcessStat::read(&self.host.files, &format!("proc/{pid}"))?;
        (after.addresses == before.addresses).then_some(observation)
    }

    /// Observes a task's stand-in, which has the id `pid`.
    pub fn observe_task(&self, pid: u32, task: &TaskStart) -> Observation {
        let (environ, cpus) = (task.variables.iter().cloned().collect(), task.cpus.clone());
        self.observation(pid, Given { name: "", environ, words: Vec::new(), cpus, numa_maps: &task.numa_maps })
    }

    fn variables_of(&self, pid: u32) -> Result<Vec<u8>> {
        let path = format!("proc/{pid}/environ");
        self.host.files.bytes(&path).map_err(|error| Error::read(format!("/{path}"), error))
    }

    fn with_variables(&self, pid: u32, name: &str, variables: &[u8]) -> Result<Observation> {
        let host = self.host;
        let environ = slurm::forget_inherited_step(host, Environ::from_entries(variables.split(|&byte| byte == 0)));
        let words = host.command_line_of(pid as i32).unwrap_or_default().split('\0').skip(1).map(Into::into).collect();
        let threads = host.files.entries(&format!("proc/{pid}/task"), |name| name.parse::<u32>().ok());
        let masks: Vec<CpuSet> = threads.into_iter().filter_map(|thread| host.mask_of_thread(thread)).collect();
        let cpus: CpuSet = masks.iter().collect();
        if cpus.is_empty() {
            return Err(Error::read(format!("/proc/{pid}/task"), std::io::ErrorKind::NotFound.into()));
        }
        let numa_maps = &host.files.line(&format!("proc/{pid}/numa_maps")).unwrap_or_default();
        Ok(self.observation(pid, Given { name, environ, words, cpus, numa_maps }))
    }

    fn observation(&self, pid: u32, Given { name, environ, words, cpus, numa_maps }: Given<'_>) -> Observation {
        let (Self { host, node, .. }, nesting) = (*self, Nesting::read(&environ));
        // The cgroups and the parent of another process are not looked into, so only its variables tell its allocation.
        let own = if pid == std::process::id() { Host::live(environ.clone()) } else { Host::detached(environ.clone()) };
        let identity = Identity::find(&own, &nesting, None, None).ok();
        let users = |name: &&str| Some((name.to_string(), nesting.inherited.users.get(name)?.into_owned()));
        let step_flags = slurm::starts_step(name, &words)
            .then(|| slurm::step_flags(&words, environ.get("SRUN_CPUS_PER_TASK").as_deref()));
        let setup = Setup {
            variables: TELLING_VARIABLES.into_iter().flatten().filter_map(users).collect(),
            pins_threads: Setup::is_pinning(|name| environ.get(name).map(Into::into)),
            lists_gpus: !node.gpus.is_empty() && launchers::gpus(node, &nesting, |_| true).is_listed,
            step: slurm::step_of(&environ),
            script: words.iter().find_map(script_name),
            has_view: host.files.exists(&format!("proc/{pid}/root/{CPUS}/{UNCOVERED_FOLDER}")),
            heap_kib: (name == "java").then(|| heap_limit_kib(&words, &environ)),
            step_cpus: slurm::step_cpus(&environ),
            step_memory: slurm::step_memory(&environ, step_flags.as_deref()),
            step_flags,
            ..super::setup::setup(identity.as_ref(), &nesting, &SITE)
        };
        // Until it starts its threads, libgomp holds a program to the first of its places.
        let given = setup.placement.as_ref().map(|placement| &placement.cpus);
        let cpus = given.filter(|given| setup.pins_threads && cpus.is_subset(given)).cloned().unwrap_or(cpus);
        let own = Host { affinity: Some(cpus.clone()), ..own };
        Observation {
            threads: environ.get("OMP_NUM_THREADS").and_then(|list| list.split(',').next()?.trim().parse().ok()),
            memory: memory_policy(numa_maps),
            gpus: self.gpus(pid, &nesting),
            allocation: allocation(&own, node, identity.as_ref(), &nesting).unwrap_or_else(|| cpus.clone()),
            placed: setup.placement.is_some(),
            cpus,
            setup,
        }
    }

    /// The GPUs that a process's visible-device list shows it. Where its device cgroup is unknown, the files that it holds
    /// open show which GPUs the list counts.
    pub fn gpus(&self, pid: u32, nesting: &Nesting) -> Vec<GpuIndex> {
        let Self { host, node, gpu_access } = *self;
        if node.gpus.is_empty() {
            return Vec::new();
        }
        let shown = |can_open: &dyn Fn(&Gpu) -> bool| -> Vec<GpuIndex> {
            launchers::gpus(node, nesting, can_open).allocated.iter().filter_map(|entry| entry.gpu).collect()
        };
        if let Some(openable) = gpu_access.of(host, pid) {
            return shown(&|gpu| openable.contains(&gpu.index));
        }
        if let Some(dealt) = nesting.parent.as_ref().map(|parent| &parent.gpus).filter(|gpus| !gpus.is_empty()) {
            return dealt.clone();
        }
        let (as_here, opened) = (shown(&|gpu| gpu.accessible), opened_gpus(host, node, pid));
        let holds = |all: &[GpuIndex], some: &[GpuIndex]| some.iter().all(|gpu| all.contains(gpu));
        if holds(&opened, &as_here) || holds(&as_here, &opened) {
            as_here
        } else {
            shown(&|gpu| opened.contains(&gpu.index))
        }
    }
}

fn script_name(word: &OsString) -> Option<String> {
    let name = std::path::Path::new(word).file_name()?.to_str()?;
    [".py", ".R", ".jl"].iter().any(|suffix| name.ends_with(suffix)).then(|| name.to_owned())
}

/// The last `-Xmx` among a JVM's variables and arguments.
fn heap_limit_kib(words: &[OsString], environ: &Environ) -> Option<u64> {
    let [before, after] = ["JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"].map(|name| environ.get(name).unwrap_or_default());
    let mut all = before.split(' ').chain(words.iter().filter_map(|word| word.to_str())).chain(after.split(' '));
    let size = all.rfind(|word| word.starts_with("-Xmx"))?["-Xmx".len()..].to_lowercase();
    let unit = "kmgt".find(size.chars().last()?).map_or(0, |place| place + 1);
    Some(size.trim_end_matches(char::is_alphabetic).parse::<u64>().ok()?.checked_mul(1 << (10 * unit))? >> 10)
}

/// The policy of a process's first mapping, as one word.
pub fn memory_policy(numa_maps: &str) -> String {
    let line = numa_maps.lines().next().unwrap_or_default();
    let line = line.replace(" (many)", "-many").replace(" weighted interleave", " weighted-interleave");
    line.split(' ').nth(1).unwrap_or("default").to_owned()
}

fn allocation(host: &Host, node: &Node, identity: Option<&Identity>, nesting: &Nesting) -> Option<CpuSet> {
    let recorded = nesting.parent.as_ref().and_then(|parent| parent.allocation.clone());
    recorded.or_else(|| {
        let job = launchers::Process { host, node, identity: identity?, nesting }.job(Kokkos::default()).ok()?;
        job.one_rank.and_then(|one_rank| one_rank.allocation).or(Some(job.cpus))
    })
}
