//! Whether a rank works or waits for other ranks, from one interval to the next. It may spin while it waits, or sleep.

use super::spending::Interval;
use crate::evidence::pace::{LEAST_STALL_MS, Pace, Times};
use crate::report::{RankState, Span};
use crate::sample::Sleep;

/// A rank spins if some thread wants this part of a CPU, though the rank runs no code of its own.
const SPINNING: f64 = 0.2;
/// A rank that works for less than this part of an interval has also waited in it.
const MOSTLY: f64 = 0.8;
/// A rank's sleep is for the others only if the rank has gone back to work in so many intervals after its start-up. A
/// server that is idle by design does not.
const LEAST_TURNS: u32 = 4;
const START_UP_MS: u64 = 1000;
/// A thread whose timer wakes it this often polls for something, as PyTorch's rank 0 does for the others at the start.
const POLLS_PER_SECOND: u64 = 20;
/// A shorter pause is not yet the wait for a rank that reads the input.
const LEAST_OPENING_MS: u64 = 1000;

#[derive(Clone, Default)]
pub struct Waiting {
    pub pace: Pace,
    /// Its time asleep that seems to be for the others, and the intervals in which it took a turn.
    asleep_ms: f64,
    turns: u32,
    opening: Opening,
}

/// The rank's first long pause. Ranks often wait at the start while one of them reads the input, and that is no imbalance.
#[derive(Clone, Copy, Default)]
struct Opening {
    worked_before_ms: f64,
    length_ms: u64,
    times: Times,
    asleep_ms: f64,
    is_over: bool,
}

impl Waiting {
    /// `age_ms` is the rank's, and `has_other_work` whether its GPU or its short-lived processes were at work.
    pub fn add(&mut self, interval: &Interval, has_other_work: bool, span: Span, age_ms: u64) {
        let (pace, length_ms) = (&mut self.pace, span.length_ms());
        pace.calls_mpi |= interval.calls_mpi || interval.in_mpi > SPINNING;
        pace.hides_mpi |= interval.hides_mpi;
        pace.lacks_pmi |= interval.lacks_pmi;
        if interval.has_computed {
            pace.is_exchanging = interval.in_mpi > MOSTLY;
        }

        let is_spinning = interval.wanting > SPINNING && !interval.has_computed;
        let is_woken =
            interval.main.sleep == Some(Sleep::OnLock) && interval.main.wakeups * 1000 >= length_ms.max(1000);
        let has_worked = interval.has_computed || !is_spinning && (has_other_work || is_woken);
        let is_for_others = match interval.main.sleep {
            Some(Sleep::OnLock) => true,
            Some(Sleep::OnInput) => interval.has_computed,
            Some(Sleep::OnTimer) | None => false,
        };
        let (free, in_runtime) = (1.0 - interval.own_work.min(1.0), interval.in_mpi + interval.in_gpu);
        let times = Times {
            mpi_ms: interval.in_mpi * length_ms as f64,
            working_ms: interval.working * length_ms as f64,
            waiting_ms: in_runtime.min(free) * length_ms as f64,
        };
        let asleep_ms = if is_for_others { (free - in_runtime).max(0.0) * length_ms as f64 } else { 0.0 };
        let has_woken = has_worked || interval.main.sleep == Some(Sleep::OnLock) && interval.main.wakeups > 0;
        self.turns += u32::from(is_for_others && has_woken && interval.own_work < MOSTLY && age_ms > START_UP_MS);
        self.opening.add(has_worked, length_ms, times, asleep_ms, pace.times.working_ms);
        self.asleep_ms += asleep_ms;
        pace.times = sum(pace.times, times);

        pace.stall.add(has_worked, span);
        // A rank that is being killed is in no state to go by.
        let is_telling = interval.has_threads && length_ms >= 200;
        if pace.stall.present(span.end_ms).is_some() && (is_telling || pace.state == RankState::Working) {
            pace.state = state(interval, length_ms, is_spinning, pace.calls_mpi);
        }
    }

    /// The pace of its whole life.
    pub fn settled(&self) -> Pace {
        let (mut pace, mut asleep_ms, opening) = (self.pace.clone(), self.asleep_ms, self.opening);
        let worked_after_ms = pace.times.working_ms - opening.worked_before_ms - opening.times.working_ms;
        // Little work after the pause shows that it was the wait for a slow rank at the end.
        let was_at_start = worked_after_ms >= (opening.worked_before_ms / 4.0).max(300.0);
        if opening.is_over && opening.length_ms < LEAST_STALL_MS && was_at_start {
            pace.times.mpi_ms -= opening.times.mpi_ms;
            pace.times.waiting_ms -= opening.times.waiting_ms;
            pace.times.working_ms += opening.length_ms as f64 - opening.times.working_ms;
            asleep_ms -= opening.asleep_ms;
        }
        if self.turns >= LEAST_TURNS {
            pace.times.waiting_ms += asleep_ms;
        }
        pace
    }
}

impl Opening {
    fn add(&mut self, has_worked: bool, length_ms: u64, times: Times, asleep_ms: f64, worked_ms: f64) {
        match (self.is_over, has_worked) {
            (true, _) => {}
            (false, true) if self.length_ms >= LEAST_OPENING_MS => self.is_over = true,
            (false, true) => *self = Self { worked_before_ms: worked_ms + times.working_ms, ..Self::default() },
            (false, false) => {
                self.length_ms += length_ms;
                self.times = sum(self.times, times);
                self.asleep_ms += asleep_ms;
            }
        }
    }
}

fn sum(a: Times, b: Times) -> Times {
    Times {
        mpi_ms: a.mpi_ms + b.mpi_ms,
        working_ms: a.working_ms + b.working_ms,
        waiting_ms: a.waiting_ms + b.waiting_ms,
    }
}

/// A thread that yields its CPU while it spins is in the kernel, where no sample finds it.
fn state(interval: &Interval, length_ms: u64, is_spinning: bool, calls_mpi: bool) -> RankState {
    match interval.main.sleep {
        _ if is_spinning && interval.in_gpu > interval.in_mpi => RankState::InGpuRuntime,
        _ if is_spinning && calls_mpi => RankState::InMpi,
        Some(Sleep::OnLock) => RankState::OnLock,
        Some(Sleep::OnTimer) if interval.main.wakeups * 1000 < POLLS_PER_SECOND * length_ms.max(1000) => {
            RankState::OnTimer
        }
        Some(Sleep::OnTimer | Sleep::OnInput) | None => RankState::OnInput,
    }
}
