//! The hardware as sysfs has it, against slurm.conf's idea of it and the processor's own.

use std::collections::BTreeSet;

use cpu_config::discover::Topology;
use cpu_config::ids::CpuSet;
use cpu_config::launchers::slurm::SlurmConf;
use cpu_config::node::Node;

use super::findings::Findings;
use crate::Result;

pub(super) fn against_slurm(
    node: &Node,
    conf: &SlurmConf,
    name: Option<String>,
    findings: &mut Findings,
) -> Result<()> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let names = name
        .or(std::env::var("SLURMD_NODENAME").ok())
        .map_or_else(|| vec![host.split('.').next().unwrap_or_default().into(), host.clone()], |name| vec![name]);
    let Some(name) = names.iter().find(|name| conf.of_node(name, "NodeName").is_some()) else {
        findings.advice(
            format!("slurm.conf has no node {}, so its hardware was not compared", names[0]),
            "run this on a compute node, or pass --node NAME",
        );
        return Ok(());
    };
    let number = |key: &str| conf.of_node(name, key)?.parse::<u16>().ok().map(usize::from).filter(|&number| number > 0);
    let (per_socket, threads) = (number("CoresPerSocket").unwrap_or(1), number("ThreadsPerCore").unwrap_or(1));
    let on_boards = number("SocketsPerBoard").map(|sockets| sockets * number("Boards").unwrap_or(1));
    let sockets = on_boards
        .or(number("Sockets"))
        .or(number("CPUs").or(number("Procs")).map(|cpus| cpus / (per_socket * threads)))
        .unwrap_or(1);
    // A site may count NUMA nodes or L3 groups as sockets, so only the totals must agree.
    let real_threads = node.cores.iter().map(CpuSet::len).max().unwrap_or(1);
    if (sockets * per_socket, threads) == (node.cores.len(), real_threads) {
        findings.ok(format!("slurm.conf and the hardware agree on the cores and threads of {name}"));
    } else {
        let (cores, packages) = (node.cores.len(), node.packages.len());
        findings.problem(
            format!(
                "slurm.conf gives {name} {} cores of {threads} threads, but it has {cores} of {real_threads}",
                sockets * per_socket
            ),
            format!(
                "write Sockets={packages} CoresPerSocket={} ThreadsPerCore={real_threads}, or what `slurmd -C` prints",
                cores / packages
            ),
        );
    }
    Ok(())
}

pub(super) fn against_cpuid(node: &Node, findings: &mut Findings) {
    for note in &node.notes {
        findings.advice(note, "until then, placement works with what there is");
    }
    if !cfg!(all(target_arch = "x86_64", target_os = "linux")) {
        return;
    }
    let asked = match Topology::cpuid().read() {
        Ok(asked) => asked.node,
        Err(error) => {
            return findings.advice(
                format!("sysfs was not compared with CPUID: {error}"),
                "run this where sched_setaffinity is allowed",
            );
        }
    };
    let visited = |domains: &[CpuSet]| -> BTreeSet<CpuSet> {
        domains.iter().map(|cpus| cpus.intersection(&asked.cpus)).filter(|cpus| !cpus.is_empty()).collect()
    };
    let levels = [
        ("cores", &node.cores, &asked.cores),
        ("sockets", &node.packages, &asked.packages),
        ("L3 groups", &node.l3_groups, &asked.l3_groups),
    ];
    let differing = levels.into_iter().filter(|(_, sysfs, cpuid)| visited(sysfs) != visited(cpuid));
    let differing: Vec<&str> = differing.map(|(name, ..)| name).collect();
    if differing.is_empty() {
        findings.ok("sysfs and CPUID agree on the cores, sockets and L3 groups");
    } else {
        let fix = "compare `launch info` with `launch info --source cpuid`, \
            and update the firmware or the virtual machine's topology";
        findings.problem(
            format!("sysfs and CPUID disagree on the {}; placement follows sysfs", differing.join(" and ")),
            fix,
        );
    }
}
