//! Samples of processes and their threads, read through [`Host`](cpu_config::host::Host). It draws no conclusion.

pub mod family;
mod gpus;
mod nvml;
mod pages;
pub mod process;
mod resources;
pub mod sampler;
mod setup;
#[cfg(test)]
mod tests;
mod threads;
