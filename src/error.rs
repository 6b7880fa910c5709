//! Everything that can go wrong, and whose fault it is.

use std::fmt::Display;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

/// Why a task was not placed. Every message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option is misspelt, has a bad value, or asks for what this job cannot have. It is named if one is to blame.
    #[error("{problem}")]
    Option { name: Option<&'static str>, problem: String },
    /// An inherited variable or a Kokkos argument makes no sense.
    #[error("{name} {problem}")]
    Variable { name: String, problem: String },
    /// A file could not be read.
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    /// A file holds something other than it should.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    /// The kernel refused a request.
    #[error("cannot {action}: {source}")]
    Refused { action: String, source: io::Error },
    /// The site's configuration does not fit this job.
    #[error("the site's configuration does not fit this job: {0}")]
    Site(String),
    /// A bug in cpu-config.
    #[error(
        "internal error ({0}); this is a bug in cpu-config, and `launch capture` saves what is needed to repeat it"
    )]
    Panic(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether the user asked for something wrong or impossible, as opposed to the node or the site letting us down.
    pub fn is_users(&self) -> bool {
        matches!(self, Self::Option { .. } | Self::Variable { .. })
    }

    /// Tells the user that tasks run as they are because of this.
    pub fn log_unplaced(&self) {
        log::warn!("running unplaced: {self}");
    }

    pub fn option(name: &'static str, problem: impl Display) -> Self {
        Self::Option { name: Some(name), problem: problem.to_string() }
    }

    pub fn usage(problem: impl Display) -> Self {
        Self::Option { name: None, problem: problem.to_string() }
    }

    pub fn variable(name: impl Display, problem: impl Display) -> Self {
        Self::Variable { name: name.to_string(), problem: problem.to_string() }
    }

    pub fn file(path: impl Into<PathBuf>, problem: impl Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }

    pub fn read(path: impl Into<PathBuf>, source: io::Error) -> Self {
        Self::Read { path: path.into(), source }
    }

    /// Runs `work`, turning a panic into [`Error::Panic`].
    pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            Err(Self::Panic(text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("panic").to_owned()))
        })
    }
}
