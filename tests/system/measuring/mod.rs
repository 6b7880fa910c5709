//! Tests that hold a live measurement to a figure. They run one at a time, with no other test beside them.

mod advice;
mod programs;
mod soak;
mod time;
mod tutorial;
mod watch;
