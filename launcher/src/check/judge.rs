//! Judging a node's ranks together. Distance and idleness are faults only where our own plan for the same CPUs and GPUs
//! does better.

use std::collections::BTreeSet;

use cpu_config::{Cpu, CpuSet, Node, Request};
use serde::Serialize;

use super::Report;
use crate::output::joined;
use crate::{Result, show};

const PLACE: &str = "use srun --cpu-config=auto, or start the program with launch --";

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) kind: &'static str,
    pub(super) fault: bool,
    pub(super) problem: String,
    pub(super) fix: String,
}

/// A rank's CPUs and GPUs, as reported or as planned.
struct Seat {
    cpus: CpuSet,
    gpus: Vec<usize>,
}

/// The GPUs that the job is known to hold, whatever its ranks were shown.
pub(super) fn job_gpus(node: &Node) -> Vec<usize> {
    let openable: Vec<usize> = node.gpus.iter().filter(|gpu| gpu.accessible).map(|gpu| gpu.index.0).collect();
    let holds_all = std::env::var_os("SLURM_JOB_ID").is_none()
        || std::env::var("SLURM_GPUS_ON_NODE") == Ok(openable.len().to_string());
    if holds_all { openable } else { Vec::new() }
}

fn best_seats(mut node: Node, ranks: usize, cpus: &CpuSet, gpus: &BTreeSet<usize>) -> Result<Vec<Seat>> {
    // This rank may be confined to its own GPU.
    node.gpus.iter_mut().for_each(|gpu| gpu.accessible = true);
    let mut request = Request::default();
    request.environ = [("CPU_CONFIG_FILE", "/dev/null")].into_iter().collect();
    request.topology = Some(node.into());
    request.ranks = Some(ranks);
    request.flags = vec![
        ("cpus".into(), cpus.to_string()),
        ("gpus".into(), if gpus.is_empty() { "none".into() } else { joined(gpus, ",") }),
    ];
    let ranks = show::placement(&request)?.ranks().into_iter();
    Ok(ranks.map(|rank| Seat { cpus: rank.cpus, gpus: rank.gpus.iter().map(|gpu| gpu.0).collect() }).collect())
}

/// The ranks of which something holds, as a set that prints as a list.
fn those(seats: &[Seat], holds: impl Fn(usize, &Seat) -> bool) -> CpuSet {
    seats.iter().enumerate().filter(|&(rank, seat)| holds(rank, seat)).map(|(rank, _)| Cpu(rank as u32)).collect()
}

fn others(seats: &[Seat], rank: usize) -> impl Iterator<Item = &Seat> {
    seats[..rank].iter().chain(&seats[rank + 1..])
}

pub(super) fn judge(node: &Node, reports: &[Report], job_gpus: Vec<usize>) -> Result<Vec<Finding>> {
    let seat = |report: &Report| {
        Ok(Seat {
            cpus: report.cpus.parse()?,
            gpus: report.gpus.iter().copied().filter(|&gpu| gpu < node.gpus.len()).collect(),
        })
    };
    let seats: Vec<Seat> = reports.iter().map(seat).collect::<Result<_>>()?;
    let allocations: Vec<CpuSet> =
        reports.iter().map(|report| report.allocation.parse()).collect::<std::result::Result<_, _>>()?;
    let allocation =
        allocations.iter().chain(seats.iter().map(|seat| &seat.cpus)).collect::<CpuSet>().intersection(&node.cpus);
    let used_gpus: BTreeSet<usize> = seats.iter().flat_map(|seat| &seat.gpus).copied().collect();
    let best = best_seats(node.clone(), seats.len(), &allocation, &used_gpus)?;
    // What we were told to leave unused is no fault.
    let placed = reports.iter().all(|report| report.placed);
    let mend =
        if placed { "leave out --cpu-bind, --gpu-bind and near=, and use srun --cpu-config=auto" } else { PLACE };

    let mut findings = Vec::new();
    let mut add = |kind: &'static str, ranks: CpuSet, fault: bool, what: &str, fix: &str| {
        if !ranks.is_empty() {
            let problem = format!("{} {ranks}: {what}", if ranks.len() == 1 { "rank" } else { "ranks" });
            findings.push(Finding { kind, fault, problem, fix: fix.into() });
        }
    };
    let cores = node.cores_of(&allocation).count();
    let whole: Vec<CpuSet> = seats.iter().map(|seat| node.cores_of(&seat.cpus).collect()).collect();
    let sharing = those(&seats, |rank, _| others(&seats, rank).any(|other| other.cpus.intersects(&whole[rank])));
    let fix = if seats.len() > cores {
        &format!("there are only {cores} cores, so ask for more or start fewer ranks")
    } else {
        mend
    };
    add("shared_cores", sharing, true, "cores are shared with another rank", fix);

    let crowded = those(&seats, |rank, seat| reports[rank].threads.is_some_and(|threads| threads > seat.cpus.len()));
    add(
        "too_many_threads",
        crowded,
        true,
        "OMP_NUM_THREADS is more than the rank's CPUs",
        "unset it and leave out threads=, so that cpu-config can set it",
    );

    let spanning = |seats: &[Seat]| those(seats, |_, seat| node.numa_of(&seat.cpus).len() > 1);
    let is_avoidable = spanning(&seats).len() > spanning(&best).len();
    add(
        "spans_numa",
        spanning(&seats),
        is_avoidable,
        "the CPUs are on several NUMA nodes",
        if is_avoidable { mend } else { "start a rank for each NUMA node to avoid that" },
    );

    let is_far =
        |seat: &Seat| seat.gpus.iter().any(|&gpu| !node.sockets_of(node.gpus[gpu].local_cpus()).intersects(&seat.cpus));
    let far = |seats: &[Seat]| those(seats, |_, seat| is_far(seat));
    let is_avoidable = far(&seats).len() > far(&best).len();
    add(
        "far_gpu",
        far(&seats),
        is_avoidable,
        "a GPU is on another socket than the CPUs",
        if is_avoidable { mend } else { "ask for cores next to the GPUs, or for a whole node" },
    );

    let sharing = those(&seats, |rank, seat| {
        others(&seats, rank).any(|other| other.gpus.iter().any(|gpu| seat.gpus.contains(gpu)))
    });
    let is_avoidable = seats.len() <= used_gpus.len()
        || !sharing.is_empty() && seats.iter().any(|seat| seat.gpus.len() > 1)
        || !placed && job_gpus.iter().any(|gpu| !used_gpus.contains(gpu));
    add(
        "shared_gpu",
        sharing,
        is_avoidable,
        "a GPU is shared with another rank",
        if is_avoidable { mend } else { "start a rank for each GPU to avoid that" },
    );

    let in_use = |seats: &[Seat]| node.cores_of(&seats.iter().map(|seat| &seat.cpus).collect()).count();
    if in_use(&seats) < cores {
        let fault = !placed && in_use(&seats) * 5 < in_use(&best) * 4;
        let fix = if fault { PLACE } else { "spare=share and near=node hand them out" };
        findings.push(Finding {
            kind: "idle_cores",
            fault,
            problem: format!("{} of {cores} cores are idle", cores - in_use(&seats)),
            fix: fix.into(),
        });
    }
    Ok(findings)
}
