//! Gives each local rank of an HPC job its cores, memory, GPUs, network adapter and environment.
//!
//! One decision is made for a node: a [`Request`] (from the wrapper) or a [`step::Step`] (from the Slurm plugin)
//! binds a task and says which variables to change. Notes go to the [`log`] crate. The modules are public for this
//! workspace and change freely; this example keeps working:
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

pub mod assignment;
pub mod bind;
pub mod deadline;
pub mod decide;
pub mod discover;
pub mod env;
pub mod environ;
pub mod error;
pub mod failure;
pub mod faults;
pub mod host;
pub mod ids;
pub mod job;
pub mod launchers;
pub mod mps;
pub mod node;
pub mod options;
pub mod plan;
pub mod programs;
pub mod resolve;
pub mod site;
pub mod step;
pub mod sys;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod view;
pub mod watched;
pub mod wording;
pub mod wrapper;

pub use error::Error;
pub use wrapper::{Decision, Placement, Request};
