//! The released public items, as thin calls into the rest of the library.
#![forbid(unsafe_code)]

mod node;

pub use node::{Node, NumaNode};
