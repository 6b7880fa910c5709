//! The released public items, as thin calls into the rest of the library.
#![forbid(unsafe_code)]

mod node;
mod placement;
mod request;

pub use node::{Node, NumaNode};
pub use placement::Placement;

use crate::audit::{self, Evidence, Finding, Observation};
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::launchers::slurm;
use crate::observe::{self, Watched, Watcher};

/// What is to become of a node's tasks.
#[derive(Debug)]
#[non_exhaustive]
pub enum Decision {
    /// They are placed.
    Place(Box<Placement>),
    /// They are left alone, as the user or the site wishes.
    Off,
    /// They cannot be placed through no fault of the user's, and should run as they are.
    Unplaced(Error),
}

impl Observation {
    /// Looks at a process on this node, which must be the caller's own or one that it may trace.
    pub fn of(pid: u32, node: &Node) -> Result<Self> {
        Self::read(pid, &node.inventory().node)
    }

    /// Judges a node's ranks together. `environ` is that of a process in their job.
    #[doc(hidden)]
    pub fn judge(ranks: &[Self], node: &Node, environ: &Environ, evidence: Evidence) -> Result<Vec<Finding>> {
        let inventory = node.inventory();
        audit::judge(&inventory.node, &inventory.nics, ranks, &slurm::surely_held(&inventory.node, environ), evidence)
    }
}

impl Watcher {
    pub fn of(roots: &[Watched], node: &Node) -> Self {
        Self::start(roots, node.inventory().node)
    }

    /// The processes to watch for a Slurm job.
    pub fn pids_of_job(job: u32) -> Vec<u32> {
        observe::roots_of_job(job)
    }
}
