//! `launch --slots N`: a task of a farm takes a free one of N equal shares.
//!
//! It holds a record lock on a byte for each of the share's CPUs and GPUs, so farms of any sizes keep apart. Such locks
//! last through exec, are not inherited, and end with the process however it ends.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use cpu_config::{CpuSet, Placement, Rank, Request};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::exec;
use crate::Result;

/// It is on every node, anybody may open it for writing, and no program has a reason to close it, which would unlock it.
const LOCKED_FILE: &str = "/dev/full";
/// Above the descriptors that shell scripts reuse.
const LOWEST_DESCRIPTOR: i32 = 100;
const PAUSE: Duration = Duration::from_millis(5);

/// Each user has a stretch of the file, and in it each of these has a part.
#[derive(Clone, Copy)]
enum Part {
    Cpus,
    Gpus,
    /// A byte for each farm, on which all but the first of its waiting tasks sleep.
    Queues,
}
const PART_BITS: u32 = 24;

struct Locks(OwnedFd);

impl Locks {
    #[allow(unsafe_code)]
    fn open() -> Result<Self> {
        let file = File::options().read(true).write(true).open(LOCKED_FILE);
        let file =
            file.map_err(|error| format!("--slots keeps its locks on {LOCKED_FILE}, which cannot be opened: {error}"))?;
        let copy = fcntl(&file, FcntlArg::F_DUPFD(LOWEST_DESCRIPTOR))?;
        // SAFETY: the descriptor is new, and so ours alone.
        Ok(Self(unsafe { std::os::fd::FromRawFd::from_raw_fd(copy) }))
    }

    /// False if another process holds one of the bytes and we are not to wait.
    fn set(&self, kind: impl TryInto<libc::c_short>, part: Part, first: u32, length: u32, wait: bool) -> Result<bool> {
        let start = (i64::from(nix::unistd::geteuid().as_raw()) << 2 | part as i64) << PART_BITS | i64::from(first);
        let l_type = kind.try_into().unwrap_or_default();
        let lock =
            libc::flock { l_type, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length.into(), l_pid: 0 };
        match fcntl(self.0.as_fd(), if wait { FcntlArg::F_SETLKW(&lock) } else { FcntlArg::F_SETLK(&lock) }) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(error) => Err(format!("cannot lock a slot: {}", error.desc()).into()),
        }
    }

    fn release(&self, part: Part) -> Result<bool> {
        self.set(libc::F_UNLCK, part, 0, 1 << PART_BITS, false)
    }

    /// All or nothing. A GPU that the farm's own slots share is only locked against those who want it alone.
    fn try_slot(&self, cpus: &CpuSet, slot: &Rank, slots: &[Rank]) -> Result<bool> {
        let is_shared = |gpu| slots.iter().any(|other| other.local_rank != slot.local_rank && other.gpus.contains(gpu));
        let gpus = slot
            .gpus
            .iter()
            .map(|gpu| (if is_shared(gpu) { libc::F_RDLCK } else { libc::F_WRLCK }, Part::Gpus, gpu.0 as u32));
        for (kind, part, byte) in cpus.iter().map(|cpu| (libc::F_WRLCK, Part::Cpus, cpu.0)).chain(gpus) {
            if !self.set(kind, part, byte, 1, false)? {
                self.release(Part::Cpus).and(self.release(Part::Gpus))?;
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Waits for a free slot, and keeps it for as long as this process lasts.
fn take(placement: &Placement) -> Result<usize> {
    let (slots, node, locks) = (placement.ranks(), placement.node(), Locks::open()?);
    // With smt=off a slot's mask lacks the siblings that it must still keep others from.
    let has_whole_cores = slots.len() <= node.cores_of(placement.usable_cpus()).count();
    let cpus_of = |slot: &Rank| if has_whole_cores { node.cores_of(&slot.cpus).collect() } else { slot.cpus.clone() };
    let mut farm = DefaultHasher::new();
    slots.iter().for_each(|slot| slot.cpus.hash(&mut farm));
    locks.set(libc::F_WRLCK, Part::Queues, (farm.finish() % (1 << PART_BITS)) as u32, 1, true)?;
    loop {
        for slot in &slots {
            if locks.try_slot(&cpus_of(slot), slot, &slots)? {
                locks.release(Part::Queues)?;
                std::mem::forget(locks);
                return Ok(slot.local_rank);
            }
        }
        std::thread::sleep(PAUSE);
    }
}

pub fn run(request: &Request) -> Result<i32> {
    let placement = exec::decide(request, || true)?;
    let slot = placement.as_deref().map(take).transpose()?;
    exec::become_command(request, placement.as_deref().zip(slot))
}
