//! Samples of processes and their threads, read through [`Host`](crate::host::Host). It draws no conclusion.
#![forbid(unsafe_code)]

mod family;
mod gpus;
mod pages;
mod process;
mod resources;
mod sampler;
#[cfg(test)]
mod tests;
mod threads;

pub(crate) use family::roots_of_job;
pub(crate) use process::observe;
pub use sampler::Reaper;
pub(crate) use sampler::Sampler;
