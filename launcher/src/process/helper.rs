//! Processes of our own that run beside a command, and that must hold none of its descriptors open.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::path::PathBuf;

use nix::unistd::{self, ForkResult, Pid};

/// The descriptors that this process has.
pub fn descriptors() -> Vec<RawFd> {
    let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut listed: Vec<RawFd> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // One of the listed descriptors was the listing's own, and is closed by now.
    listed.retain(|&descriptor| fs::symlink_metadata(path_of(descriptor)).is_ok());
    listed
}

pub fn path_of(descriptor: RawFd) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// Closes the descriptors that the command has too, since our copies would keep open what it has closed.
pub fn release(inherited: &[RawFd]) {
    let null = File::options().read(true).write(true).open("/dev/null");
    for &descriptor in inherited {
        // SAFETY: nothing in this process uses these again. The standard three stay taken, so that no message goes astray.
        unsafe {
            match &null {
                Ok(null) if descriptor <= 2 => libc::dup2(null.as_raw_fd(), descriptor),
                _ => libc::close(descriptor),
            }
        };
    }
    // /dev/null stays open if it has itself become a standard descriptor.
    if let Ok(null) = null
        && null.as_raw_fd() <= 2
    {
        let _ = null.into_raw_fd();
    }
}

/// Runs `work` in a child, which has our signals blocked too and none of the `inherited` descriptors.
pub fn start(inherited: &[RawFd], work: impl FnOnce()) -> nix::Result<Pid> {
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok(child);
    }
    release(inherited);
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    // SAFETY: it takes a number. The child must not return into its parent's work.
    unsafe { libc::_exit(0) }
}
