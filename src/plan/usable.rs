//! The CPUs that are there to share out.

use itertools::Itertools;

use super::{Problem, subset};
use crate::error::{Error, Result};
use crate::ids::{CpuSet, Labels};
use crate::node::Node;
use crate::options::{Domain, Options, Reserve};

pub(super) fn cpus(Problem { node, job, options, .. }: Problem<'_>) -> Result<CpuSet> {
    let mut cpus = job.cpus.clone();
    if let Some(wanted) = &options.cpus {
        // A site's list is for the whole node, so a job that holds part of it gets that part.
        let outside = wanted.without(&cpus);
        if !outside.is_empty() && (options.is_users("cpus") || outside == *wanted) {
            return Err(Error::option(
                "cpus",
                format!("cpus: {outside} is outside this job's CPUs; choose from {cpus}"),
            ));
        }
        cpus = cpus.intersection(wanted);
    }
    if let Some(threads) = job.threads_per_core {
        cpus = node.cores.iter().flat_map(|core| core.iter().filter(|&cpu| cpus.contains(cpu)).take(threads)).collect();
    }
    let reserved = reserved_cpus(node, options);
    if cpus.is_subset(&reserved) {
        let problem = format!("reserve: all of the CPUs {cpus} are reserved; ask for more cores");
        return Err(Error::option("reserve", problem));
    }
    let cpus = cpus.without(&reserved);
    match &options.subset {
        Some(wanted) => subset::apply(node, &cpus, wanted, &options.subset_domains),
        None => Ok(cpus),
    }
}

/// The CPUs that the site and the user have reserved.
pub fn reserved_cpus(node: &Node, options: &Options) -> CpuSet {
    let parts = [&options.site_reserve, &options.reserve].into_iter().flatten().map(|reserve| reserved(node, reserve));
    parts.collect::<Vec<_>>().iter().collect()
}

fn reserved(node: &Node, reserve: &Reserve) -> CpuSet {
    match *reserve {
        Reserve::Cpus(ref cpus) => node.cores_of(cpus).collect(),
        Reserve::First(count, domain) => {
            let labels = match domain {
                Domain::L3 if !node.l3_groups.is_empty() => Labels::new(&node.l3_groups),
                Domain::L3 | Domain::Numa => Labels::new(node.numa_cpus()),
                Domain::Socket => Labels::new(&node.packages),
            };
            let domains = node.cores.iter().filter_map(|core| Some((labels.of_first(core)?, core))).into_group_map();
            domains.values().flat_map(|cores| cores.iter().take(count).copied()).collect()
        }
    }
}
