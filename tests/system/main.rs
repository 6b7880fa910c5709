//! Optimised builds against a real Slurm, real launchers and real runtimes. tests/run sets all of them up.

mod advice;
mod agreement;
mod batch;
mod cluster;
mod differential;
mod doctor;
mod failures;
mod gpus;
mod job;
mod launchers;
mod ordinary;
mod placement;
mod programs;
mod report;
mod rollout;
mod root_view;
#[path = "../running.rs"]
mod running;
mod runtimes;
mod share;
mod time;
mod tune;
mod tutorial;
mod uneven;
mod verdict;
mod vnode;
mod watch;
mod workflows;
