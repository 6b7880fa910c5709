//! What is tried, and what came of each run of it, as plain data.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One way to run the command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// The value of `CPU_CONFIG`.
    pub options: String,
    /// The value of `{ranks}`, if the command has one.
    pub ranks: Option<usize>,
}

/// One run of a candidate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub candidate: Candidate,
    pub stage: Stage,
    /// How long the command ran.
    pub seconds: f64,
    /// How long `--prepare` and the clearing up took besides.
    pub overhead_seconds: f64,
    pub outcome: Outcome,
}

/// Rounds and pairs count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// In the race, where each candidate that is still in it runs once a round.
    Round(usize),
    /// In the confirmation, where the race's leader and the baseline run one after the other.
    Pair { number: usize, of: usize },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The seconds, or the figure that `--metric` found. It is above zero.
    Value(f64),
    /// We ended the trial, since it could no longer win.
    TooSlow,
    Failed(Failure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Words that follow "the command", as in "exited with status 1".
    pub reason: String,
    /// The last lines that the command printed.
    pub output: Vec<String>,
}

/// What makes one trial better than another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    LessTime,
    LowerMetric,
    HigherMetric,
}

impl Candidate {
    pub const OFF: &str = "off";

    pub fn is_baseline(&self) -> bool {
        self.options == Self::OFF
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ranks {
            Some(ranks) => write!(f, "{} with {}", self.options, cpu_config::wording::count(ranks, "rank")),
            None => write!(f, "{}", self.options),
        }
    }
}

impl Trial {
    pub fn value(&self) -> Option<f64> {
        if let Outcome::Value(value) = self.outcome { Some(value) } else { None }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.output.is_empty() {
            return write!(f, "{}. It printed nothing.", self.reason);
        }
        write!(f, "{}. Its output ended with:", self.reason)?;
        self.output.iter().try_for_each(|line| write!(f, "\n  | {line}"))
    }
}

impl Goal {
    /// The logarithm of a value's cost. Lower is better, and a difference stands for a ratio.
    pub fn log_cost(self, value: f64) -> f64 {
        if self == Self::HigherMetric { -libm::log(value) } else { libm::log(value) }
    }
}
