//! The race among the candidates, and the confirmation of its leader. Pure: a [`Runner`] has the clock and the trials.
//!
//! The search runs only those trials that its history lacks. That is how a second run goes on from a first.

#[cfg(test)]
mod tests;

use std::f64::consts::LN_2;

use itertools::Itertools;

use super::history::History;
use super::statistics::{Noise, Ratio, mean, with_worst_forgiven};
use super::trial::{Candidate, Goal, Stage, Trial};

pub const MOST_ROUNDS: usize = 6;
pub const MOST_PAIRS: usize = 12;
/// Enough where the race showed a lead of more than [`CLEAR_LEAD`] times the noise.
pub const PAIRS_FOR_A_CLEAR_LEAD: usize = 6;
const CLEAR_LEAD: f64 = 8.0;
/// With fewer pairs, the interval is too wide to confirm anything.
const FEWEST_PAIRS: usize = 3;
/// A smaller gain is not worth a change.
pub const SMALLEST_GAIN: f64 = 0.02;
/// Candidates this close are equal, and the plainer one leads.
const TIE: f64 = 0.01;
/// The part of the budget that the race leaves for the confirmation, if that needs as much.
const CONFIRMATIONS_SHARE: f64 = 0.4;
/// Trials may take this much longer than those before them, without overrunning the budget.
const ALLOWANCE: f64 = 1.1;

pub trait Runner {
    /// Why no more trials can be run.
    type Stop;

    fn seconds_left(&self) -> f64;

    /// Runs a trial, and ends it as too slow after `limit` seconds. `history` holds all the trials before it.
    fn run(&mut self, candidate: &Candidate, stage: Stage, limit: f64, history: &History) -> Result<Trial, Self::Stop>;
}

pub struct Search<'a, R> {
    /// The baseline, and then the candidates from the plainest on.
    pub candidates: &'a [Candidate],
    pub history: &'a mut History,
    pub runner: &'a mut R,
    pub budget: f64,
    pub random: fastrand::Rng,
}

/// What a search has found.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The best of the race, which may be the baseline.
    pub leader: Candidate,
    /// The leader's cost over the baseline's, once all pairs of its confirmation have run.
    pub ratio: Option<Ratio>,
    pub pairs: usize,
    /// Whether the budget cut the race or the confirmation short.
    pub lacked_time: bool,
}

struct Standing<'a> {
    leader: &'a Candidate,
    noise: Option<Noise>,
    is_final: bool,
}

impl Answer {
    /// The ratio, if it shows that the leader is better than the baseline.
    pub fn gain(&self) -> Option<Ratio> {
        self.ratio.filter(|ratio| ratio.high < 1.0 && ratio.value <= 1.0 - SMALLEST_GAIN)
    }
}

impl<'a, R: Runner> Search<'a, R> {
    pub fn run(mut self) -> Result<Answer, R::Stop> {
        loop {
            let standing = self.race()?;
            let answer = self.confirm(&standing)?;
            // A leader that fails in its confirmation makes way for the next.
            if standing.leader.is_baseline() || !self.history.is_out(standing.leader) {
                return Ok(answer);
            }
        }
    }

    fn baseline(&self) -> &'a Candidate {
        &self.candidates[0]
    }

    fn race(&mut self) -> Result<Standing<'a>, R::Stop> {
        // The baseline goes first, since it shows whether the command works and how long it takes.
        if !self.history.has_run(self.baseline(), 0) {
            self.trial(self.baseline(), Stage::Round(0))?;
        }
        let mut field = self.candidates.iter().collect_vec();
        let mut standing = Standing { leader: self.baseline(), noise: None, is_final: false };
        for round in 0..MOST_ROUNDS {
            let is_complete = self.round(&field, round)?;
            // A part of the first round is better than nothing. A part of a later one would only favour some.
            if !is_complete && round > 0 {
                break;
            }
            field.retain(|candidate| self.history.has_run(candidate, round) && !self.history.is_out(candidate));
            standing = self.drop_losers(&mut field, round + 1);
            standing.is_final &= is_complete;
            if standing.is_final || !is_complete {
                break;
            }
        }
        Ok(standing)
    }

    /// Runs what a round lacks, and says whether there was time for all of it.
    fn round(&mut self, field: &[&'a Candidate], round: usize) -> Result<bool, R::Stop> {
        let is_due =
            |candidate: &&Candidate| !self.history.has_run(candidate, round) && !self.history.is_out(candidate);
        let mut due = field.iter().copied().filter(is_due).collect_vec();
        let seconds = due.iter().map(|candidate| self.expected_seconds(candidate)).sum();
        // If only some of the candidates can be tried at all, it should be the plainest.
        if round > 0 || self.race_can_afford(seconds) {
            self.random.shuffle(&mut due);
        }
        for candidate in due {
            if !self.race_can_afford(self.expected_seconds(candidate)) {
                return Ok(false);
            }
            self.trial(candidate, Stage::Round(round))?;
        }
        Ok(true)
    }

    /// Keeps in the field those that may yet be the best, after so many rounds.
    fn drop_losers(&self, field: &mut Vec<&'a Candidate>, rounds: usize) -> Standing<'a> {
        let rows = field.iter().map(|candidate| self.history.race(candidate)[..rounds].to_vec()).collect_vec();
        let noise = Noise::of(&rows);
        let costs = rows.iter().map(|row| mean(&with_worst_forgiven(row))).collect_vec();
        let best = costs.iter().copied().fold(f64::INFINITY, f64::min);
        // One round says nothing of the noise, so only twice the cost is a clear loss.
        let margin = noise.map_or(LN_2, |noise| noise.margin(rounds));
        let behind = field.iter().zip(&costs).map(|(&candidate, cost)| (candidate, cost - best));
        let kept = behind.filter(|(_, gap)| *gap <= margin.max(TIE)).collect_vec();
        *field = kept.iter().map(|(candidate, _)| *candidate).collect();

        let leader = kept.iter().find(|(_, gap)| *gap <= TIE).map_or(self.baseline(), |(candidate, _)| candidate);
        let are_all_equal = kept.iter().all(|(_, gap)| gap + margin < SMALLEST_GAIN);
        Standing { leader, noise, is_final: field.len() <= 1 || are_all_equal || rounds == MOST_ROUNDS }
    }

    /// The best of many noisy candidates flatters itself, so only fresh pairs can show a gain. Their number is fixed
    /// before the first, since stopping when the result looks good would flatter it again.
    fn confirm(&mut self, standing: &Standing<'a>) -> Result<Answer, R::Stop> {
        let (leader, baseline) = (standing.leader, self.baseline());
        let mut answer = Answer { leader: leader.clone(), ratio: None, pairs: 0, lacked_time: !standing.is_final };
        if leader.is_baseline() {
            return Ok(answer);
        }
        let pair_seconds = ALLOWANCE * (self.expected_seconds(leader) + self.expected_seconds(baseline));
        let wanted = self.wanted_pairs(standing);
        let affordable = ((self.runner.seconds_left() / pair_seconds) as usize).clamp(FEWEST_PAIRS, wanted);
        let (pairs, done) = match self.history.confirmation(leader, baseline) {
            Some((pairs, done)) => {
                let is_gain = || Answer { ratio: Some(Ratio::of_pairs(&done)), ..answer.clone() }.gain().is_some();
                let was_too_short = done.len() == pairs && pairs < affordable && !is_gain();
                if was_too_short { (affordable, 0) } else { (pairs, done.len()) }
            }
            None => (affordable, 0),
        };

        let leader_starts = self.random.bool();
        for number in done..pairs {
            if self.runner.seconds_left() < pair_seconds / ALLOWANCE {
                return Ok(Answer { lacked_time: true, ..answer });
            }
            // The leader and the baseline go first in turn, so that a drift favours neither.
            let order = if leader_starts == (number % 2 == 0) { [leader, baseline] } else { [baseline, leader] };
            for candidate in order {
                self.trial(candidate, Stage::Pair { number, of: pairs })?;
                if self.history.is_out(candidate) {
                    return Ok(answer);
                }
            }
        }
        answer.ratio =
            self.history.confirmation(leader, baseline).map(|(_, differences)| Ratio::of_pairs(&differences));
        answer.pairs = pairs;
        answer.lacked_time |= pairs < wanted && answer.gain().is_none();
        Ok(answer)
    }

    fn wanted_pairs(&self, standing: &Standing<'a>) -> usize {
        let lead = self.history.compare(self.baseline(), standing.leader).map_or(0.0, |(ratio, _)| libm::log(ratio));
        let is_clear = lead > standing.noise.map_or(LN_2, |noise| CLEAR_LEAD * noise.deviation);
        if is_clear { PAIRS_FOR_A_CLEAR_LEAD } else { MOST_PAIRS }
    }

    fn trial(&mut self, candidate: &Candidate, stage: Stage) -> Result<(), R::Stop> {
        let trial = self.runner.run(candidate, stage, self.limit(candidate), self.history)?;
        self.history.trials.push(trial);
        Ok(())
    }

    /// The seconds after which a trial can no longer win.
    fn limit(&self, candidate: &Candidate) -> f64 {
        let is_timed = self.history.goal == Goal::LessTime;
        match self.history.seconds(candidate) {
            _ if candidate.is_baseline() => f64::INFINITY,
            None if is_timed => 2.0 * self.shortest_seconds() + 0.5,
            // The candidate has kept up so far, so a slow spell of the machine must not put it out.
            Some(seconds) if is_timed => 5.0 * seconds + 2.0,
            // A long run may still print the best figure. This only keeps one that hangs from taking all the time.
            _ => (10.0 * self.expected_seconds(candidate)).max(self.budget / 4.0),
        }
    }

    fn shortest_seconds(&self) -> f64 {
        let working = self.candidates.iter().filter(|candidate| !self.history.is_out(candidate));
        working.filter_map(|candidate| self.history.seconds(candidate)).fold(f64::INFINITY, f64::min)
    }

    fn expected_seconds(&self, candidate: &Candidate) -> f64 {
        let like_baseline = || self.history.seconds(self.baseline()).unwrap_or(f64::INFINITY);
        self.history.seconds(candidate).unwrap_or_else(|| like_baseline().min(2.0 * self.shortest_seconds()))
    }

    /// Whether the race can spend these seconds and still leave enough for the confirmation.
    fn race_can_afford(&self, seconds: f64) -> bool {
        let pair = ALLOWANCE * (self.expected_seconds(self.baseline()) + self.shortest_seconds());
        let reserve = (CONFIRMATIONS_SHARE * self.budget).clamp(FEWEST_PAIRS as f64 * pair, MOST_PAIRS as f64 * pair);
        // Where a confirmation would leave no time for a race, the race is of more use.
        let reserve = if reserve > 0.75 * self.budget { 0.0 } else { reserve };
        ALLOWANCE * seconds + reserve <= self.runner.seconds_left()
    }
}
