//! Builds a few candidates, one for each size worth trying and each way to fill it, and picks the best by its score.

use itertools::Itertools;

use super::fill::{Filling, fill};
use super::layout::{CoreId, Layout};
use super::locality::{Localities, LocalityId};
use super::quotas::Need;
use super::score::{Flaw, Score};
use super::{Position, kinds};
use crate::job::Demand;
use crate::node::Node;

/// Each rank's GPUs, and the localities that its cores should be near.
#[derive(Clone, Debug)]
pub(super) struct Deal {
    pub(super) gpus: Vec<Vec<Position>>,
    pub(super) localities: Vec<Vec<LocalityId>>,
}

pub(super) struct Search<'a> {
    pub(super) node: &'a Node,
    pub(super) layout: &'a Layout,
    /// The cores of the layout that are there for these ranks.
    pub(super) cores: Vec<CoreId>,
    pub(super) localities: Localities,
    pub(super) demands: Vec<Demand>,
    /// The deal that suits ranks of a size, or that leaves them the most room.
    pub(super) deal: &'a dyn Fn(Option<usize>) -> Deal,
    /// Whether locality may cost a rank more than half of an even share.
    pub(super) is_strict: bool,
    /// How many cores a rank keeps busy, where its thread count is given and the cores differ in speed.
    pub(super) busy_cores: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) deal: Deal,
    /// Each rank's cores, sorted.
    pub(super) cores: Vec<Vec<CoreId>>,
}

pub(super) struct Winner {
    pub(super) candidate: Candidate,
    /// The larger shares that were tried, largest first, each with why it lost.
    pub(super) rejected: Vec<(usize, Flaw)>,
}

impl Search<'_> {
    pub(super) fn best(&self) -> Winner {
        let mut scored: Vec<(Score, Candidate)> = Vec::new();
        for size in self.sizes() {
            let deal = (self.deal)(Some(size));
            let needs = self.needs(size, &deal.localities);
            let quotas = self.quotas(&needs);
            for filling in Filling::ALL {
                let candidate = Candidate { cores: fill(self, &needs, &quotas, filling), deal: deal.clone() };
                let score = Score::of(self, &candidate);
                scored.push((score, candidate));
                if score.is_compact() {
                    break;
                }
            }
        }
        scored.extend(kinds::one_kind_each(self).map(|candidate| (Score::of(self, &candidate), candidate)));

        let (scores, mut candidates): (Vec<Score>, Vec<Candidate>) = scored.into_iter().unzip();
        let scores = Score::weighed_together(scores);
        // Among equals the first wins.
        let best = scores.iter().position_min().unwrap_or(0);
        let larger = scores.iter().filter(|score| score.smallest_share() > scores[best].smallest_share());
        let best_of_each = larger.sorted_by_key(|score| (std::cmp::Reverse(score.smallest_share()), *score));
        let rejected = best_of_each.map(|score| (score.smallest_share(), score.loses_by(&scores[best])));
        Winner { rejected: rejected.dedup_by(|a, b| a.0 == b.0).collect(), candidate: candidates.swap_remove(best) }
    }

    /// What each rank gets if those without a count get `size`.
    pub(super) fn needs(&self, size: usize, localities: &[Vec<LocalityId>]) -> Vec<Need> {
        let need = |(demand, localities): (&Demand, &Vec<LocalityId>)| Need {
            cores: demand.cores_at(size),
            is_exact: demand.cores.is_some(),
            localities: localities.clone(),
        };
        self.demands.iter().zip(localities).map(need).collect()
    }
}
