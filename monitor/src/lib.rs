//! Watching a job: samples of its processes, their history, findings and advice, and the verdict.
//!
//! A [`watcher::Watcher`] makes a [`report::NodeReport`], and a job's reports make its [`verdict::JobVerdict`]. The
//! plugin does not depend on this crate, so root loads none of it.
#![forbid(unsafe_code)]

mod cadence;
mod conclusion;
mod evidence;
mod findings;
pub mod frames;
mod history;
pub mod live;
pub mod observation;
pub mod observe;
#[cfg(target_os = "linux")]
mod protected;
#[cfg(not(target_os = "linux"))]
mod protected {
    /// Only Linux has a watcher, so nothing else needs an answer.
    pub fn answer(_: &str, _: &[String], _: std::time::Duration) -> Option<String> {
        None
    }
}
pub mod recording;
pub mod report;
pub mod sample;
pub mod service;
pub mod slurm;
pub mod store;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod verdict;
pub mod watcher;
