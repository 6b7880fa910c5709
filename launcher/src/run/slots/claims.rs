//! Which CPUs and GPUs a user's tasks hold, kept in System V semaphores.
//!
//! The kernel undoes a `SEM_UNDO` operation when its process ends, however it ends, and at no other time. It lasts
//! through exec, no child inherits it, and there is no descriptor that the task could close.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use libc::{c_int, c_short, sembuf};
use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};

use super::farm::{Claim, Farm};
use crate::Result;

/// Each CPU or GPU has two semaphores, and a set has only 250 on older kernels.
const RESOURCES_IN_A_SET: u32 = 64;
/// Other users may hold the keys that we try first, but the kernel allows a node fewer sets than this.
const KEYS_TO_TRY: u32 = 1 << 16;

/// The two semaphores of a CPU or GPU.
struct Counters {
    set: c_int,
    /// 1 while a task has the CPU or GPU to itself.
    owners: u16,
    /// How many tasks share the CPU or GPU.
    sharers: u16,
}

pub struct Claims {
    /// See [`Farm::depth`].
    depth: u32,
    sets: BTreeMap<u32, c_int>,
}

fn open_set(depth: u32, number: u32) -> Result<c_int> {
    let open = |turn: u32| {
        let key = (Farm::key(depth, &format!("{number} {turn}")) as libc::key_t) | 1;
        // SAFETY: zeros are a valid `semid_ds`, which IPC_STAT fills in. The rest are numbers.
        unsafe {
            let set = Errno::result(libc::semget(key, 2 * RESOURCES_IN_A_SET as c_int, libc::IPC_CREAT | 0o600))?;
            let mut state: libc::semid_ds = std::mem::zeroed();
            Errno::result(libc::semctl(set, 0, libc::IPC_STAT, &raw mut state))?;
            if state.sem_perm.cuid == geteuid().as_raw() { Ok(set) } else { Err(Errno::EACCES) }
        }
    };
    let opened = (0..KEYS_TO_TRY).map(open).find(|set| !matches!(set, Err(Errno::EACCES | Errno::EINVAL)));
    opened.unwrap_or(Err(Errno::EACCES)).map_err(|error| {
        let advice = "see `ipcs -s` for those that exist and `ipcs -ls` for the limits";
        format!("--slots needs System V semaphores, and the kernel gave none ({}); {advice}", error.desc()).into()
    })
}

impl Counters {
    fn ask(&self, semaphore: u16, question: c_int) -> c_int {
        // SAFETY: GETVAL and GETPID take only numbers.
        unsafe { libc::semctl(self.set, semaphore.into(), question) }
    }

    /// Takes all of the steps or none. A step of 0 requires that the semaphore is 0.
    fn change(&self, steps: &[(u16, c_short)]) -> Result<bool> {
        let sem_flg = (libc::IPC_NOWAIT | libc::SEM_UNDO) as c_short;
        let mut steps: Vec<sembuf> =
            steps.iter().map(|&(sem_num, sem_op)| sembuf { sem_num, sem_op, sem_flg }).collect();
        // SAFETY: it reads as many operations as the vector has.
        match Errno::result(unsafe { libc::semop(self.set, steps.as_mut_ptr(), steps.len()) }) {
            Ok(_) => Ok(true),
            // A set that somebody has removed is made again at the next try.
            Err(Errno::EAGAIN | Errno::EIDRM | Errno::EINVAL) => Ok(false),
            Err(error) => Err(format!("--slots cannot take a System V semaphore: {}", error.desc()).into()),
        }
    }
}

impl Claims {
    pub fn at_depth(depth: u32) -> Self {
        Self { depth, sets: BTreeMap::new() }
    }

    fn counters(&mut self, claim: Claim) -> Result<Counters> {
        let (number, place) = (claim.resource / RESOURCES_IN_A_SET, (claim.resource % RESOURCES_IN_A_SET) as u16);
        let set = self.sets.get(&number).map_or_else(|| open_set(self.depth, number), |&set| Ok(set))?;
        self.sets.insert(number, set);
        Ok(Counters { set, owners: 2 * place, sharers: 2 * place + 1 })
    }

    /// The task that has the CPU or GPU to itself.
    pub fn owner(&mut self, claim: Claim) -> Result<Option<Pid>> {
        let counters = self.counters(claim)?;
        let is_owned = counters.ask(counters.owners, libc::GETVAL) > 0;
        Ok(is_owned.then(|| Pid::from_raw(counters.ask(counters.owners, libc::GETPID))))
    }

    pub fn are_free(&mut self, slot: &[Claim]) -> Result<bool> {
        for &claim in slot {
            let counters = self.counters(claim)?;
            let is_held = |semaphore| counters.ask(semaphore, libc::GETVAL) > 0;
            if is_held(counters.owners) || !claim.is_shared && is_held(counters.sharers) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Claims the whole slot or nothing, for as long as this process lasts.
    pub fn take(&mut self, slot: &[Claim]) -> Result<bool> {
        let mut taken: Vec<(Counters, u16)> = Vec::new();
        for &claim in slot {
            let counters @ Counters { owners, sharers, .. } = self.counters(claim)?;
            let (steps, raised) = if claim.is_shared {
                (&[(owners, 0), (sharers, 1)][..], sharers)
            } else {
                (&[(owners, 0), (sharers, 0), (owners, 1)][..], owners)
            };
            if !counters.change(steps)? {
                for (counters, raised) in taken {
                    counters.change(&[(raised, -1)])?;
                }
                return Ok(false);
            }
            taken.push((counters, raised));
        }
        Ok(true)
    }
}
