//! The plugin and `launch` against a real Slurm, real launchers and real runtimes. tests/run sets all of them up, and
//! runs each part on its own: `quick`, `extended`, `vnode` and `measuring`.

mod advised;
mod cluster;
mod extended;
mod jobs;
mod measuring;
mod quick;
mod report;
#[path = "../running.rs"]
mod running;
mod vnode;
