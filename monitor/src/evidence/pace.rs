//! How a rank's time divides between work and waiting. Unlike CPU time, these times are not sums over its threads.

use crate::report::{RankState, Span};

/// A shorter stall may be an ordinary wait.
pub const LEAST_STALL_MS: u64 = 30_000;
/// A program that is killed may run code of its own for so long before it ends.
pub const LAST_WORDS_MS: u64 = 5000;

#[derive(Clone, Debug, Default)]
pub struct Pace {
    pub calls_mpi: bool,
    /// Whether the rank's MPI is linked statically, and has no symbols.
    pub hides_mpi: bool,
    /// Whether it starts an MPI that has no library with which to find other ranks.
    pub lacks_pmi: bool,
    /// Whether it was mostly in MPI when it last computed.
    pub is_exchanging: bool,
    pub times: Times,
    pub stall: Stall,
    /// What it did in its latest long stall.
    pub state: RankState,
    /// Where its Python was when some rank of the node had last stalled.
    pub frame: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub mpi_ms: f64,
    pub working_ms: f64,
    /// In MPI, in a GPU's runtime, or asleep until other ranks wake it.
    pub waiting_ms: f64,
}

/// A *stall* is a stretch of time in which no work is done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stall {
    since_ms: Option<u64>,
    /// The latest stall that was long.
    latest_ms: Option<Span>,
}

impl Stall {
    pub fn add(&mut self, has_worked: bool, span: Span) {
        self.since_ms = if has_worked { None } else { self.since_ms.or(Some(span.start_ms)) };
        self.latest_ms = self.present(span.end_ms).or(self.latest_ms);
    }

    /// Whether the last interval had no work.
    pub fn has_begun(&self) -> bool {
        self.since_ms.is_some()
    }

    /// The long stall that is going on at `now_ms`.
    pub fn present(&self, now_ms: u64) -> Option<Span> {
        self.since_ms
            .filter(|since_ms| since_ms + LEAST_STALL_MS <= now_ms)
            .map(|start_ms| Span { start_ms, end_ms: now_ms })
    }

    /// The long stall that has lasted up to `end_ms`.
    pub fn until(&self, end_ms: u64) -> Option<Span> {
        self.latest_ms.filter(|stall| stall.end_ms + LAST_WORDS_MS >= end_ms)
    }
}
