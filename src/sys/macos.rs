//! macOS describes its hardware through sysctl, and lets nobody bind to it.

use std::ffi::{CStr, CString};
use std::io::{self, ErrorKind};
use std::ptr;

use super::Policy;
use crate::ids::{CpuSet, NumaSet};

pub fn affinity(_: Option<i32>) -> io::Result<CpuSet> {
    Err(ErrorKind::Unsupported.into())
}

pub fn set_affinity(_: &CpuSet) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn set_memory_policy(_: Policy, _: &NumaSet) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn unshare_mounts() -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub use {
    unshare_mounts as enter_user_namespace, unshare_mounts as forbid_new_privileges,
    unshare_mounts as try_user_namespace,
};

pub fn has_capabilities(_: &std::path::Path) -> bool {
    false
}

/// There is no plugin here, and the system's libraries are not safe in a child that does not exec.
pub fn in_child(_: super::Child, _: std::time::Duration, work: impl FnOnce() -> Vec<u8>) -> Option<Vec<u8>> {
    Some(work())
}

pub fn detach(_: &CStr, _: &std::fs::File, _: impl FnOnce(), _: impl FnOnce()) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// A key's value as the `sysctl` command prints it.
pub fn sysctl(key: &str) -> Option<String> {
    let (name, mut value) = (CString::new(key).ok()?, [0u8; 256]);
    let mut length = value.len() - 1;
    // SAFETY: `name` ends in a NUL, and at most `length` bytes are written to `value`.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut length, ptr::null_mut(), 0) };
    if status != 0 {
        None
    } else if key.ends_with("brand_string") || key.ends_with("vendor") {
        Some(CStr::from_bytes_until_nul(&value).ok()?.to_string_lossy().into_owned())
    } else {
        // Numbers have four bytes or eight, and every Mac is little-endian.
        Some(u64::from_le_bytes(*value.first_chunk()?).to_string())
    }
}

pub fn become_child_of(_: &mut std::process::Command) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn start_daemon(_: &mut std::process::Command, _: &str, _: u32, _: &[std::path::PathBuf]) {}

/// A process has no descriptor.
pub mod pidfd {
    use std::os::fd::{BorrowedFd, OwnedFd};

    pub fn open(_: u32) -> Option<OwnedFd> {
        None
    }

    pub fn have_ended<'a>(_: impl Iterator<Item = BorrowedFd<'a>>) -> Vec<bool> {
        Vec::new()
    }

    pub fn wait_status(_: BorrowedFd<'_>) -> Option<i32> {
        None
    }
}

/// There are no abstract sockets.
pub mod socket {
    use std::io::{self, ErrorKind};
    use std::os::unix::net::{UnixListener, UnixStream};

    pub fn listen(_: &str) -> io::Result<UnixListener> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn connect(_: &str, _: u32, _: std::time::Duration) -> Option<UnixStream> {
        None
    }

    pub fn peer(_: &UnixStream) -> Option<(u32, u32)> {
        None
    }

    pub fn send_with(_: &UnixStream, _: &impl serde::Serialize, _: &[std::os::fd::BorrowedFd<'_>]) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn send(_: &UnixStream, _: &impl serde::Serialize) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
