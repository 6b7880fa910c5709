//! Other processes: supervising children, walking the tree, and meeting the ranks of a node.

pub mod helper;
pub mod meeting;
pub mod rendezvous;
pub mod signals;
pub mod supervisor;
pub mod tree;
#[cfg(target_os = "linux")]
pub mod user;
mod witness;
