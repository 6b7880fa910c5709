//! What the operating system and the processor are asked directly. The library's only `unsafe`.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod child;
mod flags;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod parent;
#[cfg(target_os = "linux")]
pub mod pidfd;
mod processor;
#[cfg(target_os = "linux")]
pub mod socket;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::error::{Error, Result};
use crate::ids::CpuSet;
#[cfg(target_os = "linux")]
pub use child::{detach, in_child};
pub use flags::SharedFlags;
#[cfg(target_os = "linux")]
pub use linux::{affinity, has_capabilities, set_affinity, set_memory_policy};
#[cfg(target_os = "macos")]
pub use macos::{
    affinity, become_child_of, detach, enter_user_namespace, forbid_new_privileges, has_capabilities, in_child, pidfd,
    set_affinity, set_memory_policy, socket, start_daemon, sysctl, try_user_namespace, unshare_mounts,
};
#[cfg(target_os = "linux")]
pub use namespaces::{enter_user_namespace, forbid_new_privileges, try_user_namespace, unshare_mounts};
#[cfg(target_os = "linux")]
pub use parent::{become_child_of, start_daemon};
pub use processor::{arm_features, cpuid, enabled_state};

/// The kernel's memory policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Preferred,
    Bind,
    Interleave,
}

/// The kind of process that [`in_child`] starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Child {
    SameIds,
    /// The child keeps only the caller's effective ids, and is nobody's child that Slurm waits for.
    WithoutRoot,
}

pub fn own_affinity() -> Result<CpuSet> {
    affinity(None).map_err(|source| Error::Refused { action: "read the affinity mask".into(), source })
}

/// The size of a page, which is 64 KiB on Grace.
pub fn page_kib() -> u64 {
    // SAFETY: it takes a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 >> 10 }
}

/// Takes an exclusive `flock` unless somebody holds one. The lock lasts until every copy of the descriptor is closed.
pub fn try_lock(file: &File) -> io::Result<bool> {
    // SAFETY: it takes numbers.
    if unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::WouldBlock { Ok(false) } else { Err(error) }
}
