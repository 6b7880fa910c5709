//! What is known about each candidate, and the answer. The JSON is this, and the table and the picture show it.

use itertools::Itertools;
use serde::Serialize;

use super::candidates::Entry;
use super::history::History;
use super::search::Answer;
use super::statistics::median;
use super::trial::{Candidate, Failure, Goal, Outcome, Trial};

pub const SCHEMA: u32 = 1;
/// Fewer cores are enough if they cost at most this much more than the best.
pub const ENOUGH: f64 = 0.05;

#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    pub baseline: Row<'a>,
    pub candidates: Vec<Row<'a>>,
    pub best: Option<Best<'a>>,
    pub smallest: Option<Smallest<'a>>,
    /// Whether the search came to its end, with all the time that it wanted.
    complete: bool,
    trials: &'a [Trial],
    #[serde(skip)]
    pub goal: Goal,
    /// `None` if the search was stopped.
    #[serde(skip)]
    pub answer: Option<&'a Answer>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub candidate: &'a Candidate,
    command: String,
    pub cores: usize,
    pub runs: usize,
    pub median: Option<f64>,
    failed: bool,
    pub failure: Option<&'a Failure>,
    /// The seconds after which we ended a trial that could no longer win.
    pub ended_after: Option<f64>,
    #[serde(skip)]
    pub values: Vec<f64>,
}

#[derive(Serialize)]
pub struct Best<'a> {
    #[serde(flatten)]
    pub candidate: &'a Candidate,
    pub command: String,
    pub ratio: f64,
    pub interval: [f64; 2],
    pub pairs: usize,
}

/// The candidate on the fewest cores whose cost is near the best.
#[derive(Serialize)]
pub struct Smallest<'a> {
    #[serde(flatten)]
    pub candidate: &'a Candidate,
    pub command: String,
    pub cores: usize,
    /// The candidate's cost over that of the race's leader, in the rounds that both ran.
    pub ratio: f64,
    pub rounds: usize,
}

impl<'a> Row<'a> {
    fn new(Entry { candidate, line, cores }: &'a Entry, history: &'a History) -> Self {
        let (values, failure) = (history.values(candidate), history.failure(candidate));
        let ended = history.of(candidate).find(|trial| matches!(trial.outcome, Outcome::TooSlow));
        Self {
            candidate,
            command: line.to_paste(&candidate.options),
            cores: *cores,
            runs: history.of(candidate).count(),
            median: median(&values),
            failed: failure.is_some(),
            failure,
            ended_after: ended.map(|trial| trial.seconds),
            values,
        }
    }

    /// The median, unless a trial failed or had to be ended.
    fn standing(&self) -> Option<f64> {
        if self.failed || self.ended_after.is_some() { None } else { self.median }
    }
}

fn best<'a>(entries: &'a [Entry], answer: &Answer) -> Option<Best<'a>> {
    let (ratio, entry) = (answer.gain()?, entries.iter().find(|entry| entry.candidate == answer.leader)?);
    let command = entry.line.to_paste(&entry.candidate.options);
    Some(Best {
        candidate: &entry.candidate,
        command,
        ratio: ratio.value,
        interval: [ratio.low, ratio.high],
        pairs: answer.pairs,
    })
}

fn smallest<'a>(entries: &'a [Entry], history: &History, leader: &Candidate) -> Option<Smallest<'a>> {
    let most_cores = entries.iter().map(|entry| entry.cores).max()?;
    let smaller = entries.iter().filter(|entry| entry.cores < most_cores && !history.is_out(&entry.candidate));
    let compared = smaller.filter_map(|Entry { candidate, line, cores }| {
        let (ratio, rounds) = history.compare(candidate, leader)?;
        Some(Smallest { candidate, command: line.to_paste(&candidate.options), cores: *cores, ratio, rounds })
    });
    // One round of another candidate than the leader may be luck.
    let enough =
        compared.filter(|smaller| smaller.candidate == leader || smaller.rounds > 1 && smaller.ratio <= 1.0 + ENOUGH);
    enough.min_by_key(|smaller| smaller.cores)
}

impl<'a> Report<'a> {
    /// The first of `entries` is the baseline.
    pub fn new(entries: &'a [Entry], history: &'a History, answer: Option<&'a Answer>) -> Self {
        Self {
            schema: SCHEMA,
            baseline: Row::new(&entries[0], history),
            candidates: entries[1..].iter().map(|entry| Row::new(entry, history)).collect(),
            best: answer.and_then(|answer| best(entries, answer)),
            smallest: answer.and_then(|answer| smallest(entries, history, &answer.leader)),
            complete: answer.is_some_and(|answer| !answer.lacked_time),
            trials: &history.trials,
            goal: history.goal,
            answer,
        }
    }

    /// The baseline and the candidates, from the best median on.
    pub fn ranked(&self) -> Vec<&Row<'a>> {
        let cost = |row: &Row<'_>| row.standing().map_or(f64::INFINITY, |median| self.goal.log_cost(median));
        let rows = [&self.baseline].into_iter().chain(&self.candidates);
        rows.sorted_by(|one, other| cost(one).total_cmp(&cost(other))).collect()
    }

    /// What sets a row apart, if anything does.
    pub fn remark(&self, row: &Row<'_>) -> String {
        match row.ended_after {
            _ if row.failed => "failed".into(),
            Some(seconds) => format!("ended after {} s", super::words::figure(seconds)),
            None if self.best.as_ref().is_some_and(|best| best.candidate == row.candidate) => "best".into(),
            None if row.candidate.is_baseline() => "baseline".into(),
            None if row.runs == 0 => "not tried".into(),
            None => String::new(),
        }
    }
}
