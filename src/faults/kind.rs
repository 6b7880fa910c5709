//! The kinds of fault, with the names that reports and logs store.

use std::fmt;

use serde::{Deserialize, Serialize};

/// docs/watch.md says when each is found. A report lists its findings in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    OutOfMemory,
    OutOfTime,
    FailedRank,
    Stalled,
    MpiSingletons,
    IdleNode,
    WaitingSteps,
    SharedCores,
    TooManyThreads,
    EscapedThreads,
    PiledThreads,
    Oversubscribed,
    Throttled,
    RemoteMemory,
    WrongGpu,
    FarGpu,
    SpansNuma,
    SharedGpu,
    UnusedGpu,
    IdleGpu,
    FarNic,
    Imbalance,
    WaitingForFiles,
    ReservedCores,
    IdleCores,
    /// Something could not be seen, so the figures are incomplete.
    Unseen,
    /// A kind that a later release has written.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
