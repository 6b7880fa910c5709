//! What each rank asks for, once the job and the options are put together. A count is met or refused.

use super::Problem;
use crate::error::{Error, Result};
use crate::job::{CpusPerTask, Demand};
use crate::wording::count;

/// `available` is how many usable cores there are, unless the ranks' CPUs are fixed.
pub(super) fn of_ranks(problem: Problem<'_>, available: Option<usize>) -> Result<Vec<Demand>> {
    let Problem { job, options, selection, .. } = problem;
    let cores = options.cores.or_else(|| cores_by_cpus_per_task(problem, available?));
    let demand = |place: usize| {
        let own = job.demands.get(place).copied().unwrap_or(Demand { helpers: options.helpers, ..Demand::default() });
        Demand { cores: own.cores.or(cores), ..own }
    };
    let demands: Vec<Demand> = (0..job.ranks().len()).map(demand).collect();
    if let Some(available) = available {
        check_cores(&demands, available)?;
    }
    let gpus: usize = demands.iter().filter_map(|demand| demand.gpus).sum();
    if gpus > selection.entries.len() {
        let (asked, there) = (count(gpus, "GPU"), selection.entries.len());
        return Err(Error::option(
            "roles",
            format!("the roles ask for {asked}, but the job has {there}; lower a count or ask for more"),
        ));
    }
    Ok(demands)
}

/// The whole cores that `--cpus-per-task` covers, as far as they are usable.
fn cores_by_cpus_per_task(Problem { job, .. }: Problem<'_>, available: usize) -> Option<usize> {
    if !job.demands.is_empty() {
        return None;
    }
    let CpusPerTask { cpus, per_core } = job.cpus_per_task?;
    Some((cpus / per_core).max(1).min(available / job.ranks().len())).filter(|&cores| cores > 0)
}

fn check_cores(demands: &[Demand], available: usize) -> Result<()> {
    if let Some(Demand { cores: Some(cores), helpers, .. }) =
        demands.iter().find(|own| own.cores.is_some_and(|cores| cores <= own.helpers))
    {
        let problem =
            format!("helpers={helpers} leaves none of a rank's {} to compute on; lower it", count(*cores, "core"));
        return Err(Error::option("helpers", problem));
    }
    let needed: usize = demands.iter().map(|demand| demand.cores_at(1)).sum();
    // Ranks that ask for nothing can share cores.
    if needed <= available || demands.iter().all(|demand| demand.cores.is_none() && demand.helpers == 0) {
        return Ok(());
    }
    let ranks = count(demands.len(), "rank");
    let (name, what) = match demands[0] {
        first if demands.iter().any(|demand| *demand != first) => {
            (Some("roles"), format!("the sum of the roles of {ranks}"))
        }
        Demand { cores: Some(cores), .. } => (Some("cores"), format!("cores={cores} for {ranks}")),
        Demand { helpers, .. } => (Some("helpers"), format!("helpers={helpers} for {ranks}")),
    };
    let problem = format!("{what} needs {needed} cores, but only {available} can be used; lower it or ask for more");
    Err(Error::Option { name, problem })
}
