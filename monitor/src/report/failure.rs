//! What a node says of the ranks that have failed, so that the first of all nodes can be found.

use serde::{Deserialize, Serialize};

/// One node's part of a launch in which some rank has not ended well, or may not have.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedLaunch {
    pub node: String,
    /// With its script, if it is an interpreter.
    pub program: Option<String>,
    /// The ranks of the whole launch.
    pub world: usize,
    pub step: Option<u32>,
    /// Whether a launcher that was watched has started them, as opposed to Slurm or a launcher around the watcher.
    pub is_nested: bool,
    /// Set if all of the launch is on this node: the process id of its launcher.
    pub whole: Option<u32>,
    /// When its first rank was seen, since 1970.
    pub started_ms: u64,
    /// The first few of its ranks that have not ended with status 0, in order.
    pub first: Vec<RankEnd>,
    /// How many have not, and when the last of them ended.
    pub count: usize,
    pub last_ms: u64,
    /// Whether the command around its launcher failed right after that. An end without a status then counts as a failure.
    pub has_launcher_failed: bool,
    /// The memory that the job has on this node.
    pub limit_mib: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankEnd {
    /// Among those of all nodes.
    pub rank: usize,
    /// Since 1970.
    pub at_ms: u64,
    /// As a shell gives it. Only a rank's parent is sure to learn it.
    pub status: Option<i32>,
    pub peak_kibibytes: u64,
}

impl FailedLaunch {
    /// Those that a report keeps: the first few, which may have caused the others, and the last few.
    pub fn outermost(mut launches: Vec<Self>) -> Vec<Self> {
        const KEPT: usize = 4;
        launches.sort_by_key(|launch| launch.first.first().map(|end| end.at_ms));
        if launches.len() > 2 * KEPT {
            launches.drain(KEPT..launches.len() - KEPT);
        }
        launches
    }
}
