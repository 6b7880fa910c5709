//! What slurmstepd and its tasks tell the watcher of a step. Each message is a line of JSON on a connection of its own,
//! since under `contain_spank` no descriptor lasts from one hook to the next.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Places;
use crate::ids::CpuSet;

/// The first argument with which slurmstepd starts `launch`. slurmstepd's process id, the count of tasks, the user, the
/// primary group and the other groups follow. Standard input is the listening socket.
pub const STEP_WATCHER: &str = "--watch-step";

/// The nodes of a test cluster share their sockets, so the name has the node's too.
pub fn socket_name(key: u64, node: &str) -> String {
    format!("cpu-config-step/{key:x}/{:x}", crate::wording::stable_hash(node))
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StepMessage {
    /// From a task. If the watcher may print, the task's standard output and error come with it.
    Start(Box<TaskStart>),
    /// From slurmstepd. After the last task's, it waits until the watcher hangs up.
    End { task: u32, ending: Ending },
}

/// What a task has just before its exec. It may have ended before the watcher could look.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskStart {
    /// The process id of its slurmstepd.
    pub step: u32,
    pub variables: Vec<(String, String)>,
    pub cpus: CpuSet,
    /// The first line of its `numa_maps`.
    pub numa_maps: String,
    /// The GPUs' device files that it can open. The watcher is outside its device cgroup.
    pub gpu_files: Vec<String>,
    pub places: Places,
    /// The path of the batch script, if it is one.
    pub script: Option<OsString>,
}

/// How a watched command has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// As a shell gives it.
    pub status: i32,
    /// The CPU time of the command and of all that was reaped with it, more exactly than /proc gives it.
    pub reaped_ms: u64,
    /// The most resident memory that any one of those processes had, and the most that their reaper had.
    pub largest_kib: u64,
    pub own_kib: u64,
}
