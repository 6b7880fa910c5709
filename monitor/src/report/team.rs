//! What a node says of its MPI ranks so that those of all nodes can be compared. Its size does not grow with their count.

use serde::{Deserialize, Serialize};

use super::Change;

/// A *team* is the ranks of one launch that have the same role and run the same program. This is one node's part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Team {
    pub node: String,
    /// With its script, if it is an interpreter.
    pub program: String,
    pub role: Option<String>,
    pub ranks: usize,
    /// The ranks of the whole launch.
    pub world: usize,
    /// The step whose tasks they are.
    pub step: Option<u32>,
    /// Set if this report has all of the launch: the process id of its first rank.
    pub whole: Option<u32>,
    /// When it started and ended, since 1970.
    pub span_ms: [u64; 2],
    /// Set if each rank has stalled up to its end: the time that their stalls have in common.
    pub stall_ms: Option<[u64; 2]>,
    /// Why its time in MPI is unknown. It then has no figures.
    pub unknown: Option<Unsampled>,
    /// The sums of its ranks' [`TeamRank::busy`].
    pub busy: [f32; 2],
    /// The busiest few and the least busy one, by either measure.
    pub extremes: Vec<TeamRank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unsampled {
    Refused,
    NoSymbols,
    #[serde(other)]
    Otherwise,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TeamRank {
    /// Among those of all nodes.
    pub rank: usize,
    /// The parts of the team's time for which it was outside MPI, and for which it worked. The first misses a rank that
    /// sleeps in MPI, and the second one that sleeps on something of its own, such as its GPU.
    pub busy: [f32; 2],
    /// The part for which other processes had its CPUs.
    pub disturbed: f32,
    /// The cores that it had threads for.
    pub cores: usize,
    pub handicap: Option<Handicap>,
}

/// What makes a rank slower than its like, other than its work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handicap {
    /// It follows "has".
    pub what: String,
    pub fix: String,
    pub change: Option<Change>,
}

impl Team {
    pub fn length_ms(&self) -> u64 {
        self.span_ms[1].saturating_sub(self.span_ms[0])
    }

    /// Those that a report keeps.
    pub fn longest(mut teams: Vec<Self>) -> Vec<Self> {
        teams.sort_by_key(|team| (std::cmp::Reverse(team.length_ms()), team.program.clone(), team.role.clone()));
        teams.truncate(16);
        teams
    }
}
