//! Rule 3, by counting: how many cores each rank takes from the pools of its localities.

use itertools::Itertools;

use super::locality::{Localities, LocalityId, PoolId};

/// What a candidate is to give one rank.
#[derive(Clone, Debug)]
pub(super) struct Need {
    pub(super) cores: usize,
    /// Whether the user gave the count of cores.
    pub(super) is_exact: bool,
    pub(super) localities: Vec<LocalityId>,
}

/// What each rank takes from each of its pools. Whatever it then lacks comes from the cores that are left anywhere.
pub(super) struct Quotas {
    pub(super) of_rank: Vec<Vec<(PoolId, usize)>>,
    /// The score's first term, for a candidate that keeps to these quotas.
    pub(super) off_socket: usize,
}

impl Quotas {
    /// `available` counts all cores, in pools or not.
    pub(super) fn new(localities: &Localities, needs: &[Need], available: usize) -> Self {
        let evenly = Self::taken(localities, needs, available, true);
        if evenly.off_socket == 0 {
            return evenly;
        }
        // Neighbouring ranks overlap in one pool, so emptying the pools in order wastes nothing.
        let in_order = Self::taken(localities, needs, available, false);
        if in_order.off_socket < evenly.off_socket { in_order } else { evenly }
    }

    /// Ranks with one pool take their whole share from it while it lasts, the smallest first. Those with several then
    /// get a core in each, beyond their share if there are cores to spare, and fill up.
    fn taken(localities: &Localities, needs: &[Need], available: usize, evenly: bool) -> Self {
        let wanted: Vec<Vec<PoolId>> = needs.iter().map(|need| localities.pools_of(&need.localities)).collect();
        let mut free: Vec<usize> = localities.pools.iter().map(Vec::len).collect();
        let mut quotas: Vec<Vec<(PoolId, usize)>> = vec![Vec::new(); needs.len()];
        for rank in (0..needs.len()).sorted_by_key(|&rank| needs[rank].cores) {
            if let [pool] = wanted[rank][..]
                && free[pool] >= needs[rank].cores
            {
                free[pool] -= needs[rank].cores;
                quotas[rank].push((pool, needs[rank].cores));
            }
        }

        let spanning: Vec<usize> = wanted.iter().positions(|pools| pools.len() > 1).collect();
        let mut spare = available - needs.iter().map(|need| need.cores).sum::<usize>();
        for &rank in &spanning {
            for &pool in &wanted[rank] {
                let exceeds = quotas[rank].len() >= needs[rank].cores;
                if free[pool] > 0 && (!exceeds || spare > 0 && !needs[rank].is_exact) {
                    free[pool] -= 1;
                    spare -= usize::from(exceeds);
                    quotas[rank].push((pool, 1));
                }
            }
        }
        for &rank in &spanning {
            for _ in quotas[rank].len()..needs[rank].cores {
                let open = quotas[rank].iter_mut().filter(|(pool, _)| free[*pool] > 0);
                let Some((pool, quota)) = open.min_by_key(|(_, quota)| if evenly { *quota } else { 0 }) else { break };
                free[*pool] -= 1;
                *quota += 1;
            }
        }

        let off = |rank: usize| {
            let is_whole = quotas[rank].iter().map(|quota| quota.1).sum::<usize>() >= needs[rank].cores;
            wanted[rank].len() - if is_whole { quotas[rank].len() } else { 0 }
        };
        Self { off_socket: (0..needs.len()).map(off).sum(), of_rank: quotas }
    }
}
