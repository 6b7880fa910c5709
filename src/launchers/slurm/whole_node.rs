//! Whether a job holds every core that Slurm would give to any job.

use itertools::Itertools;

use super::SlurmConf;
use crate::host::Host;
use crate::ids::{Cpu, CpuSet};
use crate::node::Node;

/// `held` are Slurm's numbers for the job's cores.
pub(super) fn is_held(held: &CpuSet, host: &Host, node: &Node) -> bool {
    let (count, cores) = (held.len(), node.cores.len());
    let by_conf = || Some(leaves_only_specialised(held, node, &SlurmConf::read().ok()?, &super::node_name()?));
    // Nobody specialises half of a node, so small jobs are spared the reading of slurm.conf.
    count >= cores
        || slurmds_cpus(host).is_some_and(|cpus| count >= node.cores_of(&cpus).count())
        || count * 2 >= cores && by_conf().unwrap_or(false)
}

/// With `SlurmdSpecOverride`, Slurm specialises whatever lies outside the cpuset in which it makes its jobs' cgroups.
fn slurmds_cpus(host: &Host) -> Option<CpuSet> {
    let cgroup = host.cgroup("cpuset").filter(|cgroup| cgroup.is_v2)?;
    host.cpus_in(&format!("{}/cpuset.cpus.effective", cgroup.up_to(|name| name.ends_with("slurmstepd.scope"))?))
}

fn leaves_only_specialised(held: &CpuSet, node: &Node, conf: &SlurmConf, name: &str) -> bool {
    let number = |key: &str| conf.of_node(name, key)?.parse::<usize>().ok().filter(|&number| number > 0);
    let threads = number("ThreadsPerCore").unwrap_or(1) as u32;
    // Slurm's own CPU numbers have a core's threads side by side.
    let cores_of = |cpus: CpuSet| cpus.iter().map(|cpu| cpu.0 / threads).dedup().count();
    let listed = || conf.of_node(name, "CpuSpecList")?.parse().ok().map(cores_of);
    let per_socket = number("CoresPerSocket").unwrap_or(node.cores.len() / node.packages.len());
    held.len() + number("CoreSpecCount").or_else(listed).unwrap_or(0) >= node.cores.len()
        || conf.is_on("AllowSpecResourcesUsage") && looks_like_core_spec(held, node.cores.len(), per_socket)
}

/// No variable shows a job's `--core-spec`. It takes the sockets' last cores in turn, or at some sites their first.
fn looks_like_core_spec(held: &CpuSet, cores: usize, per_socket: usize) -> bool {
    let sockets = cores.div_ceil(per_socket);
    let from_first = (0..cores - held.len()).map(|turn| turn % sockets * per_socket + turn / sockets);
    let is_free = |core: usize| !held.contains(Cpu(core as u32));
    from_first.clone().all(is_free) || from_first.map(|core| (cores - 1).saturating_sub(core)).all(is_free)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::Files;
    use crate::testing::{Machine, cpus, environ, tree};

    fn node() -> Node {
        Machine::new(2, 1, 1, 4).smt(2).node()
    }

    fn is_whole(held: &str, settings: &str) -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("NodeName=n CoresPerSocket=4 ThreadsPerCore=2 {settings}")).unwrap();
        leaves_only_specialised(&cpus(held), &node(), &SlurmConf::open(file.path().into()).unwrap(), "n")
    }

    #[test]
    fn specialised_cores_do_not_count() {
        assert!(is_whole("1-3,5-7", "CpuSpecList=0,8") && !is_whole("2-7", "CpuSpecList=0-1"));
        assert!(is_whole("0-6", "CoreSpecCount=1") && !is_whole("0-2,4-6", ""));
        let allowed = "\nAllowSpecResourcesUsage=true";
        assert!(is_whole("0-2,4-6", allowed) && is_whole("1-7", allowed) && !is_whole("0-5", allowed));
    }

    #[test]
    fn nor_do_those_outside_slurmds_cpuset() {
        let scope = ("sys/fs/cgroup/n_slurmstepd.scope/cpuset.cpus.effective", "0-2,8-10");
        let files = Files::in_memory(tree(&[("proc/self/cgroup", "0::/n_slurmstepd.scope/job_1/step_0/slurm"), scope]));
        let host = Host { files, ..Host::detached(environ(&[])) };
        assert!(is_held(&cpus("0-2"), &host, &node()) && !is_held(&cpus("0-1"), &host, &node()));
    }
}
