//! `launch`: places a command as its launcher's local rank, and shows what placement would do.
//!
//! The entry point is C's rather than Rust's, whose start-up ignores SIGPIPE and reopens closed descriptors. The
//! command would inherit both.
#![cfg_attr(not(test), no_main)]

mod cli;
mod doctor;
mod flags;
mod output;
mod process;
mod run;
mod show;
mod summary;
mod tune;
mod watch;

use std::ffi::OsString;

/// Like `env` and `timeout`, we exit with this on errors of our own.
const FAILED: i32 = 125;

/// slurmstepd reads the handshake from this section, since root must not run a program to learn what it is.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".cpu_config")]
static HANDSHAKE: [u8; cpu_config::programs::launch::HANDSHAKE.len()] =
    *cpu_config::programs::launch::HANDSHAKE.as_bytes().first_chunk().unwrap();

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
    let status = cpu_config::Error::catch(|| Ok(cli::run(words))).unwrap_or_else(|panic| Err(panic.into()));
    status.unwrap_or_else(|error| {
        log::error!("{error}");
        FAILED
    })
}
