//! Samples of processes and their threads, read through [`Host`](crate::host::Host). It draws no conclusion.
#![forbid(unsafe_code)]

mod family;
mod process;
mod resources;
mod sampler;
#[cfg(test)]
mod tests;
mod threads;

pub(crate) use family::roots_of_job;
pub(crate) use process::observe;
pub(crate) use sampler::Sampler;
pub use sampler::{Reaper, WITNESS_NAME};
