//! A stretch of time.

use serde::{Deserialize, Serialize};

/// A span is stored as a pair, and is empty if it ends before it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Span {
    pub start_ms: u64,
    pub end_ms: u64,
}

impl Span {
    pub fn length_ms(self) -> u64 {
        self.end_ms.saturating_sub(self.start_ms)
    }

    /// The length of the part after a moment, which is negative if it came before the watching.
    pub fn length_since_ms(self, moment_ms: i64) -> u64 {
        self.end_ms.saturating_sub(self.start_ms.max(moment_ms.max(0) as u64))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start_ms < other.end_ms && other.start_ms < self.end_ms
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { start_ms: self.start_ms.max(other.start_ms), end_ms: self.end_ms.min(other.end_ms) }
    }

    /// The shortest span that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self { start_ms: self.start_ms.min(other.start_ms), end_ms: self.end_ms.max(other.end_ms) }
    }

    pub fn later_by(self, time_ms: u64) -> Self {
        Self { start_ms: self.start_ms + time_ms, end_ms: self.end_ms + time_ms }
    }
}

impl From<[u64; 2]> for Span {
    fn from([start_ms, end_ms]: [u64; 2]) -> Self {
        Self { start_ms, end_ms }
    }
}

impl From<Span> for [u64; 2] {
    fn from(span: Span) -> Self {
        [span.start_ms, span.end_ms]
    }
}
