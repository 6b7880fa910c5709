//! The order in which waiting tasks get their slots: first come, first served, but nobody waits for a stopped task.
//!
//! A task shows its place in a line by a record lock on one byte, which blocks nobody and ends with the wait. Every
//! task stands in its farm's line. The first there also stands in the line of each CPU and GPU that its farm uses, so
//! that another farm's narrow tasks leave the free cores to a wide task that came before them.
//!
//! Only the order depends on the locks. Without them, tasks take the slots as they find them free.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::{Pid, geteuid};

use super::farm::{Claim, Farm};

/// A byte's offset is the number of its line and then its place.
const PLACE_BITS: u32 = 40;
const PLACES: i64 = 1 << PLACE_BITS;
const LINES: u64 = 1 << (63 - PLACE_BITS);

/// Tasks far back in the line look less often, so that a thousand of them cost little more than ten.
const PAUSE_FOR_EACH_AHEAD: Duration = Duration::from_millis(2);
/// In a line that does not move, tasks pause for this fraction of the time for which it has stood still.
const STILL_FRACTION: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Line<'a> {
    file: Option<&'a File>,
    start: i64,
}

impl Line<'_> {
    fn lock(self, kind: impl TryInto<libc::c_short>, places: Range<i64>) -> libc::flock {
        let (l_type, l_whence) = (kind.try_into().unwrap_or_default(), libc::SEEK_SET as libc::c_short);
        libc::flock { l_type, l_whence, l_start: self.start + places.start, l_len: places.end - places.start, l_pid: 0 }
    }

    /// Stands at a place, or leaves it.
    fn stand(self, place: i64, stands: bool) {
        let lock = self.lock(if stands { libc::F_RDLCK } else { libc::F_UNLCK }, place..place + 1);
        if let Some(file) = self.file {
            let _ = fcntl(file, FcntlArg::F_SETLK(&lock));
        }
    }

    /// The place and the process of some other task among these places. Linux gives the one that came first.
    fn any_task(self, places: Range<i64>) -> Option<(i64, Pid)> {
        if places.is_empty() {
            return None;
        }
        let mut lock = self.lock(libc::F_WRLCK, places);
        fcntl(self.file?, FcntlArg::F_GETLK(&mut lock)).ok()?;
        let is_a_task = lock.l_type == libc::F_RDLCK as libc::c_short && lock.l_len == 1;
        is_a_task.then(|| (lock.l_start - self.start, Pid::from_raw(lock.l_pid)))
    }

    /// The place after the last task's.
    fn end(self) -> i64 {
        let (mut low, mut high) = (0, if self.any_task(0..PLACES).is_some() { PLACES - 1 } else { 0 });
        while low < high {
            let middle = low.midpoint(high);
            match self.any_task(middle..PLACES) {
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
            let Some((found, pid)) = self.any_task(places.clone()) else { continue };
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

/// An empty file that nobody else can open, and so nobody else can lock.
fn own_file() -> Option<File> {
    let (user, mut options) = (geteuid().as_raw(), File::options());
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(format!("/dev/shm/cpu-config-slots.{user}")).ok()?;
    file.metadata().is_ok_and(|found| found.uid() == user && found.mode() & 0o077 == 0).then_some(file)
}

/// One task's places. Dropping it leaves every line.
pub struct Queue<'a> {
    file: Option<File>,
    farm: &'a Farm,
    farm_line: u64,
    /// The task's place in the farm's line.
    place: i64,
    /// When the task came, in hundredths of a second. That time is its place in the lines of CPUs and GPUs.
    arrival: i64,
    is_reserving: bool,
}

impl<'a> Queue<'a> {
    pub fn join(farm: &'a Farm) -> Self {
        let arrival = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() / 10) as i64 % PLACES;
        let mut slots = farm.slots.iter().map(|slot| slot.iter().map(|claim| claim.resource).join(","));
        let farm_line = Farm::key(farm.depth, &slots.join(" "));
        let mut queue = Self { file: own_file(), farm, farm_line, place: 0, arrival, is_reserving: false };
        queue.place = queue.line(farm_line).end();
        queue.line(farm_line).stand(queue.place, true);
        queue
    }

    fn line(&self, number: u64) -> Line<'_> {
        Line { file: self.file.as_ref(), start: ((number % LINES) as i64) << PLACE_BITS }
    }

    fn line_for(&self, claim: &Claim) -> Line<'_> {
        self.line(Farm::key(self.farm.depth, "").wrapping_add(claim.resource.into()))
    }

    /// Returns once no task of the farm is ahead.
    pub fn wait_until_first(&mut self) {
        let Self { farm_line, place, .. } = *self;
        let (mut first, mut first_since) = (None, Instant::now());
        while let Some(ahead) = self.line(farm_line).ahead_of(place) {
            // A stopped task has gone on again, and must not find us in its way.
            self.reserve(false);
            if first.replace(ahead) != Some(ahead) {
                first_since = Instant::now();
            }
            let for_distance = PAUSE_FOR_EACH_AHEAD.saturating_mul((place - ahead).try_into().unwrap_or(u32::MAX));
            std::thread::sleep(for_distance.max(first_since.elapsed() / STILL_FRACTION).min(LONGEST_PAUSE));
        }
    }

    /// Keeps tasks that came later from all that the farm's slots need, or lets them have it again.
    pub fn reserve(&mut self, reserves: bool) {
        if std::mem::replace(&mut self.is_reserving, reserves) != reserves {
            for claim in self.farm.slots.iter().flatten() {
                self.line_for(claim).stand(self.arrival, reserves);
            }
        }
    }

    /// Whether a task of another farm has waited longer for a part of this slot.
    pub fn is_reserved(&self, slot: &[Claim]) -> bool {
        slot.iter().any(|claim| self.line_for(claim).ahead_of(self.arrival).is_some())
    }
}
