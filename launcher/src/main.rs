//! `launch`: places a command as its launcher's local rank, and shows what placement would do.
//!
//! The entry point is C's rather than Rust's, whose start-up ignores SIGPIPE and reopens closed descriptors. The
//! command would inherit both.
#![cfg_attr(not(test), no_main)]

mod cli;
mod doctor;
mod output;
mod process;
mod run;
mod show;
mod summary;
mod tune;
mod watch;

use std::ffi::OsString;

use cli::{Action, manual};
use run::{exec, ranks, role, slots};
use show::batch_size;
use watch::check;

/// Like `env` and `timeout`, we exit with this on errors of our own.
const FAILED: i32 = 125;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[allow(unsafe_code)]
#[cfg_attr(not(test), unsafe(export_name = "main"))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn c_main(count: libc::c_int, arguments: *const *const libc::c_char) -> libc::c_int {
    use std::os::unix::ffi::OsStringExt;

    let word = |index: usize| {
        // SAFETY: the C runtime passes `count` C strings.
        let word = unsafe { std::ffi::CStr::from_ptr(*arguments.add(index)) };
        OsString::from_vec(word.to_bytes().to_vec())
    };
    let words = (0..count as usize).map(word).collect();
    output::install_logger();
    let status = cpu_config::Error::catch(|| Ok(run(words))).unwrap_or_else(|panic| Err(panic.into()));
    status.unwrap_or_else(|error| {
        log::error!("{error}");
        FAILED
    })
}

fn run(words: Vec<OsString>) -> Result<i32> {
    match cli::parse(words)? {
        Action::Start(request, grace) => ranks::start(&request, grace),
        Action::Role(request, name) => role::run(request, name),
        Action::Run(request) if request.is_farm => slots::run(&request),
        Action::Run(request) => exec::as_local_rank(&request),
        Action::Plan(request, view) => show::plan(request, view),
        Action::Info(request, format) => show::info(request, &format),
        Action::BatchSize(request, item_bytes) => batch_size::print(request, item_bytes),
        Action::Check { request, pids, json } => check::run(&request, &pids, json),
        Action::Watch(target, settings) => watch::run(target, settings),
        Action::Summary(paths, format) => summary::run(&paths, &format),
        Action::Tune(settings) => tune::run(&settings),
        Action::Capture(topology, file) => output::save(&topology.capture()?, file.as_deref()),
        Action::Doctor { node, json } => doctor::run(node, json),
        Action::Manual(folder) => manual::write(&folder),
        Action::Help(text) => output::print(text),
    }
}
