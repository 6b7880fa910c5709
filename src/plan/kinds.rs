//! Rule 7: on a hybrid processor, the candidate in which each rank holds one kind of core.

use itertools::Itertools;

use super::Problem;
use super::layout::{CoreId, Layout};
use super::search::{Candidate, Deal, Search};
use crate::job::{Demand, Job};
use crate::options::{Count, Options};

/// The count that `OMP_NUM_THREADS` will hold whatever the plan is, if there is one.
pub fn given_threads(job: &Job, options: &Options) -> Option<usize> {
    let by_option = if let Count::Exactly(threads) = options.threads { Some(threads) } else { None };
    let by_site = || options.variables.iter().rfind(|variable| variable.name == "OMP_NUM_THREADS")?.value.parse().ok();
    let by_variable = job.openmp_threads.or_else(by_site).filter(|&threads| threads > 0);
    if options.has_users_threads() { by_option } else { by_variable.or(by_option) }
}

/// A rank with a given thread count gains nothing from more cores than that, so it is better off on fewer, faster ones.
/// `None` where the cores are all alike, or too few for that count.
pub(super) fn busy_cores(
    Problem { job, options, .. }: Problem<'_>,
    layout: &Layout,
    demands: &[Demand],
) -> Option<usize> {
    let threads = given_threads(job, options)?.max(job.other_threads.unwrap_or(1));
    let busy = threads.saturating_add(demands.iter().map(|demand| demand.helpers).max()?);
    let is_hybrid = !layout.cores.iter().map(|core| core.kind).all_equal();
    // A job that did not ask keeps all of its CPUs.
    (job.asked && is_hybrid && busy <= layout.cores.len() / demands.len()).then_some(busy)
}

/// Gives the ranks to the kinds, fastest first, and plans each kind as if it were the whole node.
pub(super) fn one_kind_each(search: &Search<'_>) -> Option<Candidate> {
    let by_kind = search.cores.iter().copied().into_group_map_by(|&core| search.layout.cores[core].kind);
    let kinds: Vec<Vec<CoreId>> = by_kind.into_iter().sorted().map(|(_, cores)| cores).collect();
    let fewest_ranks = if search.busy_cores.is_some() { 2 } else { kinds.len() };
    if kinds.len() == 1 || search.demands.len() < fewest_ranks || search.layout.crowded {
        return None;
    }
    let largest = search.even_share().unwrap_or(1).min(search.busy_cores.unwrap_or(usize::MAX));
    let ranks_of_kind = (1..=largest).rev().find_map(|size| assign(search, &kinds, size))?;

    let deal = (search.deal)(None);
    let mut cores = vec![Vec::new(); search.demands.len()];
    for (kind, ranks) in kinds.into_iter().zip(ranks_of_kind).filter(|(_, ranks)| !ranks.is_empty()) {
        let own_deal = |_| Deal {
            gpus: Vec::new(),
            localities: ranks.iter().map(|&rank| deal.localities[rank].clone()).collect(),
        };
        let part = Search {
            localities: search.localities.within(&kind),
            cores: kind,
            demands: ranks.iter().map(|&rank| search.demands[rank]).collect(),
            deal: &own_deal,
            ..*search
        };
        for (&rank, own) in ranks.iter().zip(part.best().candidate.cores) {
            cores[rank] = own;
        }
    }
    Some(Candidate { deal, cores })
}

/// The ranks of each kind, if each fits into one with at least `size` cores and the fastest kind holds some.
fn assign(search: &Search<'_>, kinds: &[Vec<CoreId>], size: usize) -> Option<Vec<Vec<usize>>> {
    let mut free: Vec<usize> = kinds.iter().map(Vec::len).collect();
    let mut ranks = vec![Vec::new(); kinds.len()];
    for (rank, demand) in search.demands.iter().enumerate() {
        let size = demand.cores_at(size);
        let kind = free.iter().position(|&cores| cores >= size)?;
        free[kind] -= size;
        ranks[kind].push(rank);
    }
    (!ranks[0].is_empty()).then_some(ranks)
}
