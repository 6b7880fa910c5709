//! The released public items, as thin calls into the rest of the library.
#![forbid(unsafe_code)]

mod node;
mod placement;
mod request;
mod watcher;

pub use node::{Node, NumaNode};
pub use placement::Placement;
pub use watcher::{Company, Watcher};

use crate::error::Error;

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
