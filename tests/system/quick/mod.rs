//! What every run of tests/run covers. These need only Slurm and MPI, and assert nothing that load can change.

mod advice;
mod batch;
mod doctor;
mod failures;
mod job;
mod launchers;
mod placement;
mod rendezvous;
mod rollout;
mod root_view;
mod runtimes;
mod sharing;
mod trouble;
mod verdict;
mod watch;
mod watcher;
