//! The order in which waiting tasks get their slots: first come, first served, but nobody waits for a stopped task.
//!
//! A task shows its place in a line by a record lock on one byte, which blocks nobody and ends with the wait. Every
//! task stands in its farm's line. The first there also stands in the line of each CPU and GPU that its farm uses, so
//! that another farm's narrow tasks leave the free cores to a wide task that came before them.

use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::Pid;

use super::{Claim, Farm};
use crate::Result;

/// It is on every node, and anybody may open it.
const LOCKED_FILE: &str = "/dev/full";
/// A byte's offset is the number of its line and then its place.
const PLACE_BITS: u32 = 40;
const PLACES: i64 = 1 << PLACE_BITS;
const LINES: u64 = 1 << (63 - PLACE_BITS);

/// Tasks far back in the line look less often, so that a thousand of them cost little more than ten.
const PAUSE_FOR_EACH_AHEAD: Duration = Duration::from_millis(2);
/// So do all in a line that does not move: by this fraction of the time for which it has stood still.
const STILL_FRACTION: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Line<'a> {
    file: &'a File,
    start: i64,
}

impl Line<'_> {
    fn lock(self, kind: impl TryInto<libc::c_short>, places: Range<i64>) -> libc::flock {
        let (l_type, l_whence) = (kind.try_into().unwrap_or_default(), libc::SEEK_SET as libc::c_short);
        libc::flock { l_type, l_whence, l_start: self.start + places.start, l_len: places.end - places.start, l_pid: 0 }
    }

    /// Stands at a place, or leaves it.
    fn stand(self, place: i64, stands: bool) -> Result<()> {
        let lock = self.lock(if stands { libc::F_RDLCK } else { libc::F_UNLCK }, place..place + 1);
        let problem = |error: nix::Error| format!("--slots cannot lock a byte of {LOCKED_FILE}: {}", error.desc());
        Ok(fcntl(self.file, FcntlArg::F_SETLK(&lock)).map(drop).map_err(problem)?)
    }

    /// The place and the process of some other task among these places. Linux gives the one that came first.
    fn anyone(self, places: Range<i64>) -> Option<(i64, Pid)> {
        let mut lock =
            Some(places.clone()).filter(|places| !places.is_empty()).map(|all| self.lock(libc::F_WRLCK, all))?;
        fcntl(self.file, FcntlArg::F_GETLK(&mut lock)).ok()?;
        let is_a_task = lock.l_type == libc::F_RDLCK as libc::c_short && lock.l_len == 1;
        is_a_task.then(|| (lock.l_start - self.start, Pid::from_raw(lock.l_pid)))
    }

    /// The place after the last task's.
    fn end(self) -> i64 {
        let (mut low, mut high) = (0, if self.anyone(0..PLACES).is_some() { PLACES - 1 } else { 0 });
        while low < high {
            let middle = low.midpoint(high);
            match self.anyone(middle..PLACES) {
                Some((place, _)) => low = place + 1,
                None => high = middle,
            }
        }
        low.min(PLACES - 1)
    }

    /// The place of a task that stands before `place` and is not stopped.
    fn ahead_of(self, place: i64) -> Option<i64> {
        let mut unsearched = Vec::from_iter(Some(0..place));
        while let Some(places) = unsearched.pop() {
            let Some((found, pid)) = self.anyone(places.clone()) else { continue };
            if !cpu_config::host::stat::ProcessStat::of(pid.as_raw() as u32)
                .is_some_and(|task| matches!(task.state, 'T' | 't'))
            {
                return Some(found);
            }
            unsearched.extend([found + 1..places.end, places.start..found]);
        }
        None
    }
}

/// One task's places. Dropping it leaves every line.
pub struct Queue<'a> {
    file: File,
    farm: &'a Farm,
    /// The number of the farm's line, and the place in it.
    own: (u64, i64),
    /// In hundredths of a second. It is the place in the lines of CPUs and GPUs.
    arrival: i64,
    is_reserving: bool,
}

impl<'a> Queue<'a> {
    pub fn join(farm: &'a Farm) -> Result<Self> {
        let problem = |error| format!("--slots keeps its queue on {LOCKED_FILE}, which cannot be opened: {error}");
        let file = File::open(LOCKED_FILE).map_err(problem)?;
        let arrival = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() / 10) as i64 % PLACES;
        let number = Farm::hash(farm.depth, &farm.slots);
        let mut queue = Self { file, farm, own: (number, 0), arrival, is_reserving: false };
        queue.own.1 = queue.line(number).end();
        queue.line(number).stand(queue.own.1, true)?;
        Ok(queue)
    }

    fn line(&self, number: u64) -> Line<'_> {
        Line { file: &self.file, start: ((number % LINES) as i64) << PLACE_BITS }
    }

    fn line_for(&self, claim: &Claim) -> Line<'_> {
        self.line(Farm::hash(self.farm.depth, ()).wrapping_add(claim.resource.into()))
    }

    /// Returns once no task of the farm is ahead.
    pub fn wait_until_first(&mut self) -> Result<()> {
        let (number, place) = self.own;
        let (mut first, mut first_since) = (None, Instant::now());
        while let Some(ahead) = self.line(number).ahead_of(place) {
            // A stopped task has gone on again, and must not find us in its way.
            self.reserve(false)?;
            if first.replace(ahead) != Some(ahead) {
                first_since = Instant::now();
            }
            let for_distance = PAUSE_FOR_EACH_AHEAD.saturating_mul((place - ahead).try_into().unwrap_or(u32::MAX));
            std::thread::sleep(for_distance.max(first_since.elapsed() / STILL_FRACTION).min(LONGEST_PAUSE));
        }
        Ok(())
    }

    /// Keeps tasks that came later from all that the farm's slots need, or lets them have it again.
    pub fn reserve(&mut self, reserves: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_reserving, reserves) == reserves {
            return Ok(());
        }
        self.farm.slots.iter().flatten().try_for_each(|claim| self.line_for(claim).stand(self.arrival, reserves))
    }

    /// Whether a task of another farm has waited longer for a part of this slot.
    pub fn is_reserved(&self, slot: &[Claim]) -> bool {
        slot.iter().any(|claim| self.line_for(claim).ahead_of(self.arrival).is_some())
    }
}
