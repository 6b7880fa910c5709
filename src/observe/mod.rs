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

pub use family::roots_of_job;
pub use process::observe;
pub use sampler::Reaper;
pub use sampler::Sampler;
