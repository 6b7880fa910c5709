//! What a running process has really been given, by us or by anybody else.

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
use itertools::Itertools;

use super::resources::opened_gpus;
use crate::observation::{Observation, Setup, TELLING_VARIABLES};
use crate::slurm;

pub static SITE: LazyLock<Site> = LazyLock::new(|| Site::for_wrapper(&std::env::vars_os().collect()));

pub fn observe(host: &Host, node: &Node, pid: u32) -> Result<Observation> {
    with_variables(host, node, pid, "", &variables_of(host, pid)?)
}

/// Like [`observe`], but nothing of a process that is in an exec or ending, whose variables the kernel cuts short.
pub fn observe_whole(host: &Host, node: &Node, pid: u32, before: &ProcessStat) -> Option<Observation> {
    let length = before.environ_length()?;
    let variables = variables_of(host, pid).ok().filter(|variables| variables.len() as u64 == length)?;
    let observation = with_variables(host, node, pid, &before.name, &variables).ok()?;
    (ProcessStat::read(&host.files, &format!("proc/{pid}"))?.addresses == before.addresses).then_some(observation)
}

fn arguments_of(host: &Host, pid: u32) -> Vec<OsString> {
    host.command_line_of(pid as i32).unwrap_or_default().split('\0').skip(1).map(Into::into).collect_vec()
}

fn variables_of(host: &Host, pid: u32) -> Result<Vec<u8>> {
    let path = format!("proc/{pid}/environ");
    host.files.bytes(&path).map_err(|error| Error::read(format!("/{path}"), error))
}

fn with_variables(host: &Host, node: &Node, pid: u32, name: &str, variables: &[u8]) -> Result<Observation> {
    let environ = slurm::forget_inherited_step(host, Environ::from_entries(variables.split(|&byte| byte == 0)));
    let words = arguments_of(host, pid);
    let nesting = Nesting::read(&environ);
    let threads = host.files.entries(&format!("proc/{pid}/task"), |name| name.parse::<u32>().ok());
    let masks: Vec<CpuSet> = threads.into_iter().filter_map(|thread| host.mask_of_thread(thread)).collect();
    let cpus: CpuSet = masks.iter().collect();
    if cpus.is_empty() {
        return Err(Error::read(format!("/proc/{pid}/task"), std::io::ErrorKind::NotFound.into()));
    }
    // The cgroups and the parent of another process are not looked into, so only its variables tell its allocation.
    let own = if pid == std::process::id() { Host::live(environ.clone()) } else { Host::detached(environ.clone()) };
    let identity = Identity::find(&own, &nesting, None, None).ok();
    let users = |name: &&str| Some((name.to_string(), nesting.inherited.users.get(name)?.into_owned()));
    let setup = Setup {
        variables: TELLING_VARIABLES.into_iter().flatten().filter_map(users).collect(),
        pins_threads: Setup::is_pinning(|name| environ.get(name).map(Into::into)),
        lists_gpus: !node.gpus.is_empty() && launchers::gpus(node, &nesting, |_| true).is_listed,
        step: slurm::step_of(&environ),
        script: words.iter().find_map(script_name),
        has_view: host.files.exists(&format!("proc/{pid}/root/{CPUS}/{UNCOVERED_FOLDER}")),
        heap_kib: (name == "java").then(|| heap_limit_kib(&words, &environ)),
        step_flags: slurm::starts_step(name, &words)
            .then(|| slurm::step_flags(&words, environ.get("SRUN_CPUS_PER_TASK").as_deref())),
        ..super::setup::setup(identity.as_ref(), &nesting, &SITE)
    };
    // Until it starts its threads, libgomp holds a program to the first of its places.
    let given = setup.placement.as_ref().map(|placement| &placement.cpus);
    let cpus = given.filter(|given| setup.pins_threads && cpus.is_subset(given)).cloned().unwrap_or(cpus);
    let own = Host { affinity: Some(cpus.clone()), ..own };
    Ok(Observation {
        threads: environ.get("OMP_NUM_THREADS").and_then(|list| list.split(',').next()?.trim().parse().ok()),
        memory: memory_policy(&host.files.line(&format!("proc/{pid}/numa_maps")).unwrap_or_default()),
        gpus: gpus(host, node, pid, &nesting),
        allocation: allocation(&own, node, identity.as_ref(), &nesting).unwrap_or_else(|| cpus.clone()),
        placed: setup.placement.is_some(),
        cpus,
        setup,
    })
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

/// The GPUs that a process's visible-device list shows it. A device cgroup renumbers that list, and we cannot look
/// into another's. There the files that it holds open show which GPUs the list counts.
pub fn gpus(host: &Host, node: &Node, pid: u32, nesting: &Nesting) -> Vec<GpuIndex> {
    if node.gpus.is_empty() {
        return Vec::new();
    }
    let shown = |can_open: &dyn Fn(&Gpu) -> bool| -> Vec<GpuIndex> {
        launchers::gpus(node, nesting, can_open).allocated.iter().filter_map(|entry| entry.gpu).collect()
    };
    let as_here = shown(&|gpu| gpu.accessible);
    if host.files.text(&format!("proc/{pid}/cgroup")) == host.files.text("proc/self/cgroup") {
        return as_here;
    }
    if let Some(dealt) = nesting.parent.as_ref().map(|parent| &parent.gpus).filter(|gpus| !gpus.is_empty()) {
        return dealt.clone();
    }
    let opened = opened_gpus(host, node, pid);
    let holds = |all: &[GpuIndex], some: &[GpuIndex]| some.iter().all(|gpu| all.contains(gpu));
    if holds(&opened, &as_here) || holds(&as_here, &opened) {
        as_here
    } else {
        shown(&|gpu| opened.contains(&gpu.index))
    }
}
