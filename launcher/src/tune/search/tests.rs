//! The search on simulated timings, with 5% noise and a slow drift.

use std::f64::consts::TAU;

use distrs::Normal;

use super::*;
use crate::tune::trial::{Failure, Outcome};

const SEEDS: u64 = 400;
/// Twelve candidates, ten times each.
const FULL_GRID: usize = 120;

struct Simulation {
    /// The true seconds of the baseline, and of each candidate.
    seconds: Vec<f64>,
    /// A candidate, and the trial of its own from which on it fails.
    fails: Option<(usize, usize)>,
    /// The share of the trials that another job makes 1.5 to 4 times as slow.
    disturbed: f64,
    history: History,
    random: fastrand::Rng,
    phase: f64,
    clock: f64,
    deadline: f64,
    /// Ctrl-C comes when the history has this many trials.
    interrupt_at: usize,
}

fn candidate(number: usize) -> Candidate {
    Candidate { options: if number == 0 { Candidate::OFF.into() } else { number.to_string() }, ranks: None }
}

impl Runner for Simulation {
    type Stop = ();

    fn seconds_left(&self) -> f64 {
        self.deadline - self.clock
    }

    fn run(&mut self, candidate: &Candidate, stage: Stage, limit: f64, history: &History) -> Result<Trial, ()> {
        let number = candidate.options.parse().unwrap_or(0);
        // The machine swings by a tenth in either direction, once in about a hundred trials, and slows down besides.
        let drift = 1.0 + 0.1 * (self.phase + TAU * self.clock / 1000.0).sin() + self.clock / 10_000.0;
        let noise = Normal::ppf(self.random.f64(), 1.0, 0.05);
        let neighbour = if self.random.f64() < self.disturbed { 1.5 + 2.5 * self.random.f64() } else { 1.0 };
        let whole = self.seconds[number] * drift * noise * neighbour;
        let fails = self.fails.is_some_and(|(who, from)| who == number && history.of(candidate).count() >= from);
        let (seconds, outcome) = match whole {
            _ if fails => (0.1, Outcome::Failed(Failure { reason: String::new(), output: Vec::new() })),
            _ if whole > limit => (limit, Outcome::TooSlow),
            _ => (whole, Outcome::Value(whole)),
        };
        if seconds > self.seconds_left() || history.trials.len() == self.interrupt_at {
            return Err(());
        }
        self.clock += seconds;
        Ok(Trial { candidate: candidate.clone(), stage, seconds, overhead_seconds: 0.0, outcome })
    }
}

impl Simulation {
    /// The baseline and twelve candidates take 10 s, except for those that are listed.
    fn new(seed: u64, differing: &[(usize, f64)]) -> Self {
        let mut seconds = vec![10.0; 13];
        for &(number, own) in differing {
            seconds[number] = own;
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let (history, phase) = (History { goal: Goal::LessTime, trials: Vec::new() }, random.f64() * TAU);
        Self {
            seconds,
            fails: None,
            disturbed: 0.0,
            history,
            random,
            phase,
            clock: 0.0,
            deadline: 0.0,
            interrupt_at: usize::MAX,
        }
    }

    fn search(&mut self, budget: f64) -> Result<Answer, ()> {
        self.deadline = self.clock + budget;
        let candidates = (0..self.seconds.len()).map(candidate).collect_vec();
        let mut history = History { goal: self.history.goal, trials: self.history.trials.clone() };
        let random = self.random.fork();
        let answer = Search { candidates: &candidates, history: &mut history, runner: self, budget, random }.run();
        self.history = history;
        answer
    }

    fn winner(&mut self, budget: f64) -> Option<Candidate> {
        self.search(budget).ok().filter(|answer| answer.gain().is_some()).map(|answer| answer.leader)
    }

    fn runs(&self, number: usize) -> usize {
        self.history.of(&candidate(number)).count()
    }
}

#[test]
fn among_equal_candidates_a_gain_is_rarely_claimed_whatever_the_budget() {
    for budget in [1e4, 400.0, 150.0] {
        let claims = (0..SEEDS).filter(|&seed| Simulation::new(seed, &[]).winner(budget).is_some()).count();
        println!("false gains in {budget} s: {claims} of {SEEDS}");
        assert!(claims as u64 * 20 <= SEEDS, "{claims} in {budget} s");
    }
}

#[test]
fn a_candidate_that_is_a_tenth_faster_is_named_in_fewer_trials_than_a_grid() {
    let (mut named, mut covered, mut trials) = (0, 0, Vec::new());
    for seed in 0..SEEDS {
        let faster = 1 + seed as usize % 12;
        let mut simulation = Simulation::new(seed, &[(faster, 9.0)]);
        let answer = simulation.search(1e4).unwrap();
        named += u64::from(answer.gain().is_some() && answer.leader == candidate(faster));
        covered += u64::from(answer.ratio.is_some_and(|ratio| (ratio.low..ratio.high).contains(&0.9)));
        // The warm-up counts too.
        trials.push(1 + simulation.history.trials.len());
    }
    let (most, all) = (*trials.iter().max().unwrap(), trials.iter().sum::<usize>() as u64);
    println!("of {SEEDS}: {named} named, {covered} intervals hold the truth; {} trials, at most {most}", all / SEEDS);
    assert!(named * 10 >= SEEDS * 9 && covered * 10 >= SEEDS * 9 && most < FULL_GRID);
}

#[test]
fn a_few_disturbed_trials_neither_hide_a_large_gain_nor_make_one_up() {
    let winners = |differing: &[(usize, f64)]| {
        let winner = |seed| Simulation { disturbed: 0.05, ..Simulation::new(seed, differing) }.winner(1e4);
        (0..SEEDS).filter_map(winner).collect_vec()
    };
    let named = winners(&[(8, 7.0)]).iter().filter(|winner| **winner == candidate(8)).count() as u64;
    let made_up = winners(&[]).len() as u64;
    println!("of {SEEDS} disturbed: {named} named, {made_up} false gains");
    assert!(named * 10 >= SEEDS * 9 && made_up * 20 <= SEEDS);
}

#[test]
fn a_sure_gain_of_under_two_percent_is_none() {
    let answer = |value| Answer {
        leader: candidate(1),
        ratio: Some(Ratio { value, low: value - 0.001, high: value + 0.001 }),
        pairs: 10,
        lacked_time: false,
    };
    assert!(answer(0.985).gain().is_none() && answer(0.975).gain().is_some());
}

#[test]
fn a_hopeless_trial_is_ended_and_a_clear_loser_is_dropped() {
    let mut simulation = Simulation::new(1, &[(3, 5000.0), (4, 15.0)]);
    simulation.search(1e4).unwrap();
    let hopeless = simulation.history.of(&candidate(3)).map(|trial| trial.seconds).collect_vec();
    assert!(hopeless.len() == 1 && hopeless[0] < 25.0, "{hopeless:?}");
    assert_eq!(simulation.runs(4), 2);
}

#[test]
fn a_metric_may_be_best_in_the_longest_run() {
    let mut simulation = Simulation::new(2, &[(5, 40.0)]);
    simulation.history.goal = Goal::HigherMetric;
    assert_eq!(simulation.winner(1e4), Some(candidate(5)));
}

#[test]
fn a_leader_that_fails_at_any_time_makes_way_for_the_next() {
    for from in 0..6 {
        let mut simulation = Simulation::new(3, &[(2, 5.0), (7, 7.0)]);
        simulation.fails = Some((2, from));
        assert_eq!((simulation.winner(1e4), simulation.runs(2)), (Some(candidate(7)), from + 1));
    }
}

#[test]
fn a_short_budget_goes_to_the_plainest_candidates_and_is_reported() {
    let mut simulation = Simulation::new(4, &[(1, 5.0)]);
    let answer = simulation.search(120.0).unwrap();
    assert!(answer.lacked_time && answer.gain().is_some(), "{answer:?}");
    assert!(simulation.runs(2) == 1 && simulation.runs(12) == 0);

    let answer = Simulation::new(4, &[(1, 5.0)]).search(35.0).unwrap();
    assert!(answer.lacked_time && answer.gain().is_none(), "{answer:?}");
}

#[test]
fn a_search_goes_on_from_wherever_it_was_interrupted() {
    for interrupt_at in 0..38 {
        let mut simulation = Simulation { interrupt_at, ..Simulation::new(5, &[(6, 6.0)]) };
        assert!(simulation.search(1e4).is_err());
        simulation.interrupt_at = usize::MAX;
        assert_eq!(simulation.winner(1e4), Some(candidate(6)));
        // Two rounds and six pairs, and perhaps half a pair again.
        assert_eq!(simulation.history.trials.len(), 38 + usize::from(interrupt_at > 26 && interrupt_at % 2 == 1));

        let trials = simulation.history.trials.len();
        assert_eq!((simulation.winner(1.0), simulation.history.trials.len()), (Some(candidate(6)), trials));
    }
}

#[test]
fn short_runs_add_up_to_an_answer() {
    let mut simulation = Simulation::new(6, &[(9, 6.0)]);
    let is_decided = |answer: &Answer| !answer.lacked_time;
    let answer = (0..40).find_map(|_| simulation.search(45.0).ok().filter(is_decided)).unwrap();
    assert!(answer.gain().is_some() && answer.leader == candidate(9), "{answer:?}");
}
