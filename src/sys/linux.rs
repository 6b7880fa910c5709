//! Affinity, memory policy and file capabilities on Linux. The masks grow with the machine, which `cpu_set_t` does not.

use std::ffi::{c_int, c_long, c_ulong};
use std::io;
use std::path::Path;

use nix::NixPath;

use super::Policy;
use crate::ids::{Cpu, CpuSet, Id, LIMIT, NumaSet, Set};

const WORD: usize = c_ulong::BITS as usize;
const MPOL_PREFERRED_MANY: c_int = 5;

fn words<T: Id>(set: &Set<T>) -> Vec<c_ulong> {
    let mut words = vec![0; set.iter().next_back().map_or(0, |last| last.number() as usize / WORD) + 1];
    for number in set.iter().map(|id| id.number() as usize) {
        words[number / WORD] |= 1 << (number % WORD);
    }
    words
}

fn checked(result: c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// The CPUs that a process, or the calling thread, may run on.
pub fn affinity(pid: Option<i32>) -> io::Result<CpuSet> {
    let mut mask: [c_ulong; LIMIT as usize / WORD] = [0; LIMIT as usize / WORD];
    // SAFETY: the kernel writes at most the given number of bytes, which is the size of `mask`.
    let written =
        unsafe { libc::syscall(libc::SYS_sched_getaffinity, pid.unwrap_or(0), size_of_val(&mask), mask.as_mut_ptr()) };
    let numbers = (0..checked(written)? * 8).filter(|number| mask[number / WORD] >> (number % WORD) & 1 == 1);
    Ok(numbers.map(|number| Cpu(number as u32)).collect())
}

pub fn set_affinity(cpus: &CpuSet) -> io::Result<()> {
    let mask = words(cpus);
    // SAFETY: the kernel reads the given number of bytes, which is the size of `mask`.
    checked(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&mask[..]), mask.as_ptr()) }).map(drop)
}

pub fn set_memory_policy(policy: Policy, nodes: &NumaSet) -> io::Result<()> {
    let mask = words(nodes);
    let set = |mode: c_int| {
        // SAFETY: the kernel reads one bit fewer than it is told to, which is all of `mask`.
        checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), mask.len() * WORD + 1) })
    };
    match policy {
        // Before Linux 5.15 only one node can be preferred, and the kernel takes the first.
        Policy::Preferred if nodes.len() > 1 => set(MPOL_PREFERRED_MANY).or_else(|_| set(libc::MPOL_PREFERRED)),
        Policy::Preferred => set(libc::MPOL_PREFERRED),
        Policy::Bind => set(libc::MPOL_BIND),
        Policy::Interleave => set(libc::MPOL_INTERLEAVE),
    }
    .map(drop)
}

/// Whether `setcap` has given a program capabilities.
pub fn has_capabilities(program: &Path) -> bool {
    let name = c"security.capability";
    // SAFETY: both texts end in a NUL, and with a size of 0 the kernel writes nothing.
    let size =
        program.with_nix_path(|path| unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) });
    size.is_ok_and(|size| size > 0)
}
