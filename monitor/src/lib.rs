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
mod protected;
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
