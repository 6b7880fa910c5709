//! Third-party runtimes and workflows, and what takes long. These too assert nothing that load can change.

pub mod agreement;
pub mod differential;
mod gpus;
mod guide;
mod ordinary;
mod runtimes;
mod share;
mod training;
mod tune;
mod uneven;
mod watch;
mod workflows;
