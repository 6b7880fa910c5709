//! The whole decision, from what a front end knows to a placed task.
#![forbid(unsafe_code)]

mod enter;
mod explain;
mod observe;
mod placement;
mod rank;
mod request;
mod step;
mod step_task;
mod task;
mod wishes;

pub use observe::Observation;
pub use placement::Placement;
pub use rank::Rank;
pub use request::Request;
pub use step::Step;
pub use step_task::PreparedStep;
pub(crate) use task::Task;

use crate::error::{Error, Result};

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

/// How hard a failure is. It is learnt along the way, and needed however far the decision got.
#[derive(Clone, Copy, Debug, Default)]
struct Stakes {
    strict: bool,
    /// Whether the user asked for placement. One who did not must never lose a job to it.
    asked: bool,
}

impl Stakes {
    fn decide(work: impl FnOnce(&mut Self) -> Result<Option<Placement>>) -> Result<Decision> {
        let mut stakes = Self::default();
        match Error::catch(|| work(&mut stakes)) {
            Ok(placement) => Ok(placement.map_or(Decision::Off, |placement| Decision::Place(Box::new(placement)))),
            Err(error) => stakes.weigh(error).map(Decision::Unplaced),
        }
    }

    /// `Err` if the task must fail.
    fn weigh(self, error: Error) -> Result<Error> {
        if self.strict || self.asked && error.is_users() { Err(error) } else { Ok(error) }
    }
}
