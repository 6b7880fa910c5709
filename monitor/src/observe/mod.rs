//! Samples of processes and their threads, read through [`Host`](cpu_config::host::Host). It draws no conclusion.

mod code;
mod exits;
pub mod family;
mod gpus;
mod nvml;
mod pages;
pub mod process;
pub mod profile;
mod resources;
pub mod sampler;
mod setup;
mod symbols;
#[cfg(test)]
mod tests;
mod threads;
