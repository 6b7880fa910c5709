//! What a node says of its ranks so that those of all nodes can be compared. Its size does not grow with their count.

use serde::{Deserialize, Serialize};

use super::{Change, Span};

/// A *team* is the ranks of one launch that have the same role and run the same program. This is one node's part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Team {
    pub node: String,
    /// The program, with its script, if it is an interpreter.
    pub program: String,
    pub role: Option<String>,
    pub ranks: usize,
    /// The ranks of the whole launch.
    pub world: usize,
    /// The step whose tasks they are.
    pub step: Option<u32>,
    /// Set if this report has all of the launch: the process id of its first rank.
    pub whole: Option<u32>,
    /// When the team started and ended, since 1970.
    pub span_ms: Span,
    pub is_running: bool,
    /// Set unless some rank was seen to call MPI.
    pub lacks_mpi: bool,
    /// Set if its ranks call MPI, though srun gave them no way to find each other.
    pub are_singletons: bool,
    /// What its ranks were doing at the end.
    pub groups: Vec<RankGroup>,
    /// An earlier release's form of one group that has stalled in MPI. See [`Team::migrate`].
    #[serde(skip_serializing)]
    pub stall_ms: Option<Span>,
    /// Why the team's time in MPI is unknown. It then has no figures.
    pub unknown: Option<Unsampled>,
    /// The sums of those of its ranks.
    #[serde(flatten)]
    pub shares: Shares,
    /// The busiest few and the least busy one, by each measure.
    pub extremes: Vec<TeamRank>,
}

/// Ranks of a team that were doing the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankGroup {
    pub state: RankState,
    /// Where their Python was, if py-spy could tell.
    pub frame: Option<String>,
    pub count: usize,
    /// The first few.
    pub ranks: Vec<usize>,
    /// The first one's busiest process.
    pub pid: u32,
    pub is_python: bool,
    /// Set unless they work or have ended: the time, since 1970, that their stalls have in common.
    pub stall_ms: Option<Span>,
}

/// The later a state comes in this list, the surer it is that the rank waits for other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RankState {
    #[default]
    Working,
    /// It computes between calls of MPI, so messages still flow.
    Exchanging,
    Ended,
    OnTimer,
    /// In any other sleep, as on a socket or a pipe.
    OnInput,
    /// That is how Gloo waits.
    OnLock,
    InGpuRuntime,
    InMpi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unsampled {
    Refused,
    NoSymbols,
    #[serde(other)]
    Otherwise,
}

/// A way to tell how busy a rank was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// This misses a rank that sleeps in MPI.
    OutsideMpi,
    /// This misses a rank that sleeps on something of its own, such as its GPU.
    Working,
    /// Neither in MPI nor in a GPU's runtime, and not asleep until other ranks wake it.
    NotWaiting,
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::OutsideMpi, Self::Working, Self::NotWaiting];
}

/// The part of its team's time for which a rank was busy, by each [`Measure`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shares {
    /// By the first two.
    busy: [f32; 2],
    not_waiting: f32,
}

impl Shares {
    pub fn new(share: impl Fn(Measure) -> f32) -> Self {
        Self { busy: [share(Measure::OutsideMpi), share(Measure::Working)], not_waiting: share(Measure::NotWaiting) }
    }

    pub fn by(self, measure: Measure) -> f32 {
        let [outside_mpi, working] = self.busy;
        match measure {
            Measure::OutsideMpi => outside_mpi,
            Measure::Working => working,
            Measure::NotWaiting => self.not_waiting,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TeamRank {
    /// The number among the ranks of all nodes.
    pub rank: usize,
    #[serde(flatten)]
    pub shares: Shares,
    /// The part of the time for which other processes had its CPUs.
    pub disturbed: f32,
    /// The cores that the rank had threads for.
    pub cores: usize,
    pub handicap: Option<Handicap>,
}

/// What makes a rank slower than its like, other than its work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handicap {
    /// Words that follow "has".
    pub what: String,
    pub fix: String,
    pub change: Option<Change>,
}

impl Team {
    pub fn length_ms(&self) -> u64 {
        self.span_ms.length_ms()
    }

    /// The teams that a report keeps.
    pub fn longest(mut teams: Vec<Self>) -> Vec<Self> {
        teams.sort_by_key(|team| (std::cmp::Reverse(team.length_ms()), team.program.clone(), team.role.clone()));
        teams.truncate(16);
        teams
    }

    pub(super) fn migrate(&mut self) {
        if let stall_ms @ Some(_) = self.stall_ms.take() {
            self.groups.push(RankGroup {
                state: RankState::InMpi,
                count: self.ranks,
                stall_ms,
                ..RankGroup::default()
            });
        }
    }
}
