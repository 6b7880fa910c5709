//! The clock of the budget, and what we say on standard error while the trials run.
//!
//! A terminal gets one line that is rewritten, and a log gets a line for each round.

use std::cell::RefCell;
use std::time::Instant;

use console::Term;

use super::search::{MOST_PAIRS, MOST_ROUNDS, PAIRS_FOR_A_CLEAR_LEAD};
use super::trial::{Candidate, Stage};
use super::words::{duration, figure};
use crate::output::plain;

pub struct Progress {
    start: Instant,
    budget: f64,
    terminal: Option<Term>,
    /// The part of the search that is under way, and the terminal's line for the present trial.
    shown: RefCell<(String, String)>,
}

impl Progress {
    pub fn start(budget: f64) -> Self {
        let terminal = Some(Term::stderr()).filter(|terminal| terminal.is_term() && !console::is_dumb());
        Self { start: Instant::now(), budget, terminal, shown: RefCell::default() }
    }

    pub fn seconds_left(&self) -> f64 {
        self.budget - self.start.elapsed().as_secs_f64()
    }

    pub fn begin_warm_up(&self) {
        self.show("the warm-up".into(), "the warm-up".into());
    }

    pub fn begin(&self, candidate: &Candidate, stage: Stage) {
        match stage {
            Stage::Round(round) => {
                let part = format!("round {} of at most {MOST_ROUNDS}", round + 1);
                self.show(part.clone(), format!("{part}, {candidate}"));
            }
            Stage::Pair { number, of } => {
                self.show(
                    format!("the confirmation, in {of} pairs"),
                    format!("pair {} of {of}, {candidate}", number + 1),
                );
            }
        }
    }

    /// Says how long the search will take, given the warm-up's `seconds` and the trials that an earlier run has `done`.
    pub fn estimate(&self, seconds: f64, candidates: usize, done: usize) {
        let runs = [2 * candidates + 2 * PAIRS_FOR_A_CLEAR_LEAD, MOST_ROUNDS * candidates + 2 * MOST_PAIRS];
        let [least, most] = runs.map(|runs| runs.saturating_sub(done).max(2) as f64 * seconds);
        let cut = if most > self.seconds_left() {
            format!(", unless the budget of {} s ends it first", self.budget)
        } else {
            String::new()
        };
        self.clear();
        log::info!(
            "a run takes about {} s, so tuning should take {} to {}{cut}",
            figure(seconds),
            duration(least),
            duration(most)
        );
    }

    fn show(&self, part: String, line: String) {
        if self.terminal.is_none() && self.shown.borrow().0 != part {
            log::info!("{}: {part}", self.clock());
        }
        self.shown.replace((part, plain(&line)));
        self.redraw();
    }

    fn clock(&self) -> String {
        format!("{} of {} s", self.start.elapsed().as_secs(), self.budget)
    }

    /// A terminal that has gone away must not end the search.
    pub fn redraw(&self) {
        if let Some(terminal) = &self.terminal {
            let line = format!("{}: {}", self.clock(), self.shown.borrow().1);
            let width = usize::from(terminal.size().1).saturating_sub(1);
            self.clear();
            let _ = terminal.write_str(&console::truncate_str(&line, width, "..."));
        }
    }

    pub fn clear(&self) {
        if let Some(terminal) = &self.terminal {
            let _ = terminal.clear_line();
        }
    }
}
