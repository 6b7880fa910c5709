//! Flags that forked processes share, so that exactly one of them gets each without waiting for the others.

use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

/// The mapping is never unmapped: it lasts as long as slurmstepd, and exec takes it away from each task.
pub struct SharedFlags(&'static [AtomicBool]);

impl SharedFlags {
    pub fn new(count: usize) -> io::Result<Self> {
        let length = NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN);
        // SAFETY: the kernel chooses the address, so nothing else is mapped over.
        let start = unsafe {
            mmap_anonymous(None, length, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED)
        }?;
        // SAFETY: the mapping holds `count` zero bytes for good, and a zero byte is a valid `AtomicBool`.
        Ok(Self(unsafe { NonNull::slice_from_raw_parts(start.cast::<AtomicBool>(), count).as_ref() }))
    }

    pub fn is_claimed(&self, flag: usize) -> bool {
        self.0.get(flag).is_some_and(|flag| flag.load(Ordering::SeqCst))
    }

    /// True for the first process that asks.
    pub fn claim(&self, flag: usize) -> bool {
        self.0.get(flag).is_some_and(|flag| !flag.swap(true, Ordering::SeqCst))
    }
}
