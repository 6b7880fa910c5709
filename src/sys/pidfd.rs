//! Descriptors of processes, with which a process that is not their parent learns of their ends.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// The start of the kernel's `struct pidfd_info`.
#[repr(C)]
#[derive(Default)]
struct Info {
    mask: u64,
    ids: [u32; 13],
    exit_code: i32,
}

const INFO_EXIT: u64 = 1 << 3;
nix::ioctl_readwrite!(get_info, 0xff, 11, Info);

pub fn open(pid: u32) -> Option<OwnedFd> {
    // SAFETY: it takes numbers.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    // SAFETY: the kernel has just made it for us.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// For each descriptor, whether its process has ended.
pub fn have_ended<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> Vec<bool> {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    let mut polled: Vec<PollFd<'_>> = descriptors.map(|one| PollFd::new(one, PollFlags::POLLIN)).collect();
    let _ = poll(&mut polled, PollTimeout::ZERO);
    polled.iter().map(|one| one.any() == Some(true)).collect()
}

/// What `wait` gave the parent, once that has reaped the process.
pub fn wait_status(descriptor: BorrowedFd<'_>) -> Option<i32> {
    let mut info = Info { mask: INFO_EXIT, ..Info::default() };
    // SAFETY: the request holds the size of `info`, and the kernel writes no more than that.
    unsafe { get_info(descriptor.as_raw_fd(), &raw mut info) }.ok()?;
    (info.mask & INFO_EXIT != 0).then_some(info.exit_code)
}
