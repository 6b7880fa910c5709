//! The trials so far, and what they say about each candidate.

use itertools::Itertools;

use super::statistics::mean;
use super::trial::{Candidate, Failure, Goal, Outcome, Stage, Trial};

pub struct History {
    pub goal: Goal,
    /// In the order in which they ran. Some may be of candidates that only an earlier run had.
    pub trials: Vec<Trial>,
}

impl History {
    pub fn of<'a>(&'a self, candidate: &'a Candidate) -> impl DoubleEndedIterator<Item = &'a Trial> {
        self.trials.iter().filter(move |trial| trial.candidate == *candidate)
    }

    pub fn values(&self, candidate: &Candidate) -> Vec<f64> {
        self.of(candidate).filter_map(Trial::value).collect()
    }

    pub fn failure<'a>(&'a self, candidate: &'a Candidate) -> Option<&'a Failure> {
        self.of(candidate)
            .find_map(|trial| if let Outcome::Failed(failure) = &trial.outcome { Some(failure) } else { None })
    }

    /// Whether one of a candidate's trials failed or had to be ended.
    pub fn is_out(&self, candidate: &Candidate) -> bool {
        self.of(candidate).any(|trial| trial.value().is_none())
    }

    pub fn has_run(&self, candidate: &Candidate, round: usize) -> bool {
        self.of(candidate).any(|trial| trial.stage == Stage::Round(round))
    }

    /// A candidate's logarithmic cost in each round of the race, from the first on.
    pub fn race(&self, candidate: &Candidate) -> Vec<f64> {
        let rounds = self.of(candidate).filter(|trial| matches!(trial.stage, Stage::Round(_)));
        rounds.filter_map(Trial::value).map(|value| self.goal.log_cost(value)).collect()
    }

    /// One candidate's cost over another's, in the rounds that both ran, and the number of those rounds.
    pub fn compare(&self, one: &Candidate, other: &Candidate) -> Option<(f64, usize)> {
        let differences = self.race(one).iter().zip(self.race(other)).map(|(one, other)| one - other).collect_vec();
        (!differences.is_empty()).then(|| (libm::exp(mean(&differences)), differences.len()))
    }

    /// How much of the budget one of a candidate's trials takes, if one has finished.
    pub fn seconds(&self, candidate: &Candidate) -> Option<f64> {
        let finished = self.of(candidate).filter(|trial| trial.value().is_some());
        let seconds = finished.map(|trial| trial.seconds + trial.overhead_seconds).collect_vec();
        (!seconds.is_empty()).then(|| mean(&seconds))
    }

    /// If the last trials are a confirmation of `leader`: the number of pairs that was fixed for it, and the
    /// difference in logarithmic cost within each pair that is complete.
    pub fn confirmation(&self, leader: &Candidate, baseline: &Candidate) -> Option<(usize, Vec<f64>)> {
        let Stage::Pair { of: pairs, .. } = self.trials.last()?.stage else { return None };
        let belongs = |trial: &&Trial| {
            matches!(trial.stage, Stage::Pair { of, .. } if of == pairs)
                && [leader, baseline].contains(&&trial.candidate)
        };
        let latest_first = self.trials.iter().rev().take_while(belongs).collect_vec();
        // Half a pair is run again, so the latest trial of each side counts.
        let cost = |candidate: &Candidate, number: usize| {
            let stage = Stage::Pair { number, of: pairs };
            let trial = latest_first.iter().find(|trial| trial.candidate == *candidate && trial.stage == stage)?;
            Some(self.goal.log_cost(trial.value()?))
        };
        let differences = (0..pairs).map_while(|number| Some(cost(leader, number)? - cost(baseline, number)?));
        Some((pairs, differences.collect_vec())).filter(|(_, differences)| !differences.is_empty())
    }
}
