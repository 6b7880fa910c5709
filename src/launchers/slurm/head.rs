//! The *head* of a step or a job: the node of its rank 0.
//!
//! That is the first host of the step's list, unless the step has several components or the user has ordered its tasks.
//! Slurm sorts the list all the same, so srun records the nodes that the user has put first.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;

use super::hostlist;
use super::variables::{count, in_step, job_id, of_components, step_id};
use super::{SlurmConf, SrunLine, host_name};
use crate::environ::Environ;
use crate::host::files::read_limited;
use crate::job::{Endpoint, LaunchId, NodePosition, Rendezvous};

/// Holds srun's record, a list of hosts. Its name makes it survive `--export=NONE`.
pub const FIRST_NODES: &str = "SLURM_CPU_CONFIG_FIRST_NODES";

/// The value of [`FIRST_NODES`] for an srun that was started like this. It reads the files that srun itself does.
pub fn record(environ: &Environ, arguments: &[OsString]) -> Option<String> {
    let words = arguments.get(1..)?;
    let flags = SrunLine::read(words).flags;
    let value = |name: &str| flags.iter().rfind(|(flag, _)| flag == name).map(|(_, value)| value.as_str());
    let is_arbitrary = value("distribution").map_or_else(|| has_arbitrary_order(environ), starts_arbitrary);
    if !is_arbitrary && words.iter().all(|word| word != ":") {
        return None;
    }
    let host_file = environ.get("SLURM_HOSTFILE");
    let list = match (value("nodelist"), value("nodefile").or(host_file.as_deref())) {
        (Some(list), _) if !list.contains('/') => list.to_owned(),
        (Some(path), _) | (None, Some(path)) => hosts_in_file(path)?,
        (None, None) => return None,
    };
    if is_arbitrary { hostlist::host_at(list.split('*').next()?, 0) } else { Some(list) }
}

fn hosts_in_file(path: &str) -> Option<String> {
    // Reading a pipe would take the list away from srun.
    if !std::fs::metadata(path).ok()?.is_file() {
        return None;
    }
    let bytes = read_limited(File::open(path).ok()?, path.as_ref(), 32).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let hosts = text.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    Some(hosts.collect::<Vec<_>>().join(","))
}

fn starts_arbitrary(distribution: &str) -> bool {
    distribution.starts_with("arbitrary")
}

fn has_arbitrary_order(environ: &Environ) -> bool {
    environ.get("SLURM_DISTRIBUTION").is_some_and(|distribution| starts_arbitrary(&distribution))
}

/// The step's head. slurmstepd can tell this before there are tasks.
pub(super) fn of_step(environ: &Environ) -> Option<String> {
    let (nodes, recorded) = (environ.text("SLURM_STEP_NODELIST")?, environ.get(FIRST_NODES));
    if count(environ, "SLURM_STEP_NUM_NODES") == Some(1) {
        return hostlist::host_at(&nodes, 0);
    }
    if has_arbitrary_order(environ) {
        // Slurm itself keeps the user's list from 23.11 on.
        let list = recorded.or_else(|| environ.get("SLURM_ARBITRARY_NODELIST"))?;
        return hostlist::host_at(&list, 0).filter(|host| hostlist::position(&nodes, host).is_some());
    }
    let mut components = Vec::from_iter(recorded.map(String::from));
    if environ.has("SLURM_HET_SIZE") {
        components.extend(of_components(environ, "NODELIST"));
    }
    let first = hostlist::host_at(&nodes, 0)?;
    if components.first().is_none_or(|list| hostlist::lists_host(list, &first)) {
        return Some(first);
    }
    // Rank 0 is in the first component that takes part.
    let hosts = hostlist::hosts_of(&nodes);
    components.iter().find_map(|list| {
        let own: HashSet<String> = hostlist::hosts_of(list).into_iter().collect();
        hosts.iter().find(|host| own.contains(*host)).cloned()
    })
}

/// The number of a step among its job's launches.
pub fn launch_number(environ: &Environ) -> Option<u32> {
    if in_step(environ) { Some(step_id(environ)? + 1) } else { None }
}

/// Where the tasks of a step meet.
pub(super) fn rendezvous(environ: &Environ) -> Option<Rendezvous> {
    let (host, own) = (of_step(environ)?, environ.get("SLURMD_NODENAME"));
    let mut rank = environ.number("SLURM_NODEID").ok()??;
    if has_arbitrary_order(environ) {
        let heads = hostlist::position(&environ.text("SLURM_STEP_NODELIST")?, &host)?;
        rank = if rank == heads { 0 } else { rank + usize::from(rank < heads) };
    }
    // Without srun's record, this is all that shows of components that are out of order.
    if own.is_some_and(|own| (own == host) != (rank == 0)) {
        return None;
    }
    let launch = LaunchId { job: job_id(environ)?, number: launch_number(environ)? };
    Some(Rendezvous {
        endpoint: Some(Endpoint::OnHead { host, address: None, launch }),
        position: count(environ, "SLURM_STEP_NUM_NODES").map(|nodes| NodePosition { rank, nodes }),
    })
}

/// The job's head, and this node's place among the job's.
pub fn place_in_job(environ: &Environ) -> Option<(String, NodePosition)> {
    let list = of_components(environ, "NODELIST").into_iter().next()?;
    // Outside a step, mpirun may have copied the variable from another node.
    let by_host = || if in_step(environ) { None } else { hostlist::position(&list, &host_name()?) };
    let rank = by_host().or_else(|| hostlist::position(&list, &environ.get("SLURMD_NODENAME")?))?;
    Some((hostlist::host_at(&list, 0)?, NodePosition { rank, nodes: hostlist::length(&list) }))
}

/// What a batch script is told: the job's head, and a port that none of its steps has.
pub(super) fn of_job(environ: &Environ) -> Option<Rendezvous> {
    let (host, position) = place_in_job(environ)?;
    let launch = LaunchId { job: job_id(environ)?, number: 0 };
    Some(Rendezvous { endpoint: Some(Endpoint::OnHead { host, address: None, launch }), position: Some(position) })
}

/// The address that slurm.conf gives a node.
pub fn address_of(node: &str) -> Option<String> {
    SlurmConf::read_node(node).ok()?.address_of(node)
}
