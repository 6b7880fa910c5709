//! What the watcher concludes about real jobs, from recordings of them. No load on this machine can change a result.
//!
//! Each test gives its job as a script. `tests/run --record [FILTER]` runs those again, and keeps the new recordings.
#![cfg(target_os = "linux")]

mod clock;
mod endings;
mod failures;
mod findings;
mod memory;
mod ordinary;
mod recording;
#[path = "../running.rs"]
#[allow(dead_code)]
mod running;
mod time;
mod workflows;
