//! Gives each local rank of an HPC job its cores, memory, GPUs, network adapter and environment.
//!
//! One decision is made for a node: a [`Request`] (from the wrapper) or a [`Step`] (from the Slurm plugin) becomes a
//! [`Placement`], which binds a task and says which [`Variable`]s to change. Notes go to the [`log`] crate.
//!
//! ```
//! use cpu_config::{Decision, Request};
//!
//! let mut request = Request::default();
//! request.ranks = Some(2);
//! if let Decision::Place(placement) = request.decide()? {
//!     assert_eq!(placement.ranks().len(), 2);
//! }
//! # Ok::<(), cpu_config::Error>(())
//! ```
#![warn(missing_docs)]

mod api;
mod assignment;
mod audit;
mod bind;
mod decide;
mod discover;
mod env;
mod environ;
mod error;
mod failure;
mod faults;
mod host;
mod ids;
mod job;
mod launchers;
mod node;
mod observe;
mod options;
mod plan;
mod programs;
mod resolve;
mod site;
mod step;
mod sys;
#[cfg(test)]
mod testing;
mod view;
mod watched;
mod wording;
mod wrapper;

pub use api::{Company, Decision, Node, NumaNode, Placement, Watcher};
pub use audit::{
    Asked, Change, Doubt, Ending, Finding, GpuReading, GpuSample, GpuUsage, JobName, NextRequest, Observation,
    ProgramUsage, RankReport, Report, Standard, Timeline, Usage, Used,
};
pub use decide::Rank;
pub use discover::Topology;
pub use env::Variable;
pub use environ::Environ;
pub use error::Error;
pub use faults::Fault;
pub use host::stat::ProcessStat;
pub use ids::{Cpu, CpuSet, NumaId, NumaSet};
pub use launchers::{Identity, SlurmConf, SlurmRelease};
pub use node::{Cache, CoreKind, Gpu, GpuIndex, Nic, PciAddress, Processor, Vendor};
pub use observe::Reaper;
pub use options::{OPTIONS, OptionInfo};
pub use site::Site;
pub use step::{LogLine, PreparedStep, Step};
pub use view::check_user_namespaces;
pub use watched::WITNESS_NAME;
pub use wrapper::Request;
