//! Standing between some children and whoever started us, for `-n`, `tune` and `watch`.
//!
//! There is one rule for signals: each reaches the children exactly once. Where they share our process group, the
//! [`Witness`] tells which ones they have had already.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use nix::sys::signal::{self, SigSet, Signal};
use nix::unistd::{self, ForkResult, Pid};

use super::signals::{End, Received, Signals};
use super::tree::descendants;
use super::witness::{Sighting, Witness};
use crate::Result;

/// Slurm signals a step's processes one after the other. A signal that the witness has not had this long after us was
/// for us alone.
const WINDOW: Duration = Duration::from_millis(200);
/// We look this often whether the children have left our process group, and at first much sooner. SIGKILL is repeated as
/// often, for what was forked meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const STOPPING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

pub enum Event {
    /// One of the children has ended.
    Ended(End),
    Signal(Received),
    Nothing,
}

#[derive(Default)]
pub struct Supervisor {
    pub signals: Signals,
    /// The children that have not ended.
    pub children: Vec<Pid>,
    /// Other children, with their families: the witness, and any that a shell left us when it became `launch`.
    spared: Vec<Pid>,
    /// The last sleep.
    sleep: Duration,
    witness: Option<Witness>,
    /// Whether the children have left our process group, and the witness with them.
    is_apart: bool,
    /// The group that we have given the terminal to.
    foreground: Option<Pid>,
    /// The signals that we have had and the witness has not, and the other way round, each with its time.
    ours: VecDeque<(Instant, Received)>,
    theirs: Vec<(Instant, Sighting)>,
    /// The signal that has asked us to stop, and whether a child has.
    stop: Option<Signal>,
    is_stopped: bool,
    /// A child that has ended, and of which the caller has not heard.
    ended: Option<(Pid, End)>,
    /// When all that is left of the family gets SIGKILL.
    kill_at: Option<Instant>,
    pub reaped_cpu_time: Duration,
    pub largest_reaped_kib: u64,
}

impl Supervisor {
    /// From now on the `awaited` signals are events, and orphans become our children.
    pub fn new(awaited: SigSet) -> Result<Self> {
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        Ok(Self { signals: Signals::block(awaited)?, ..Self::default() })
    }

    /// Leaves the processes that we have already out of the family, such as a `tee` that reads our output.
    pub fn spare_earlier_children(&mut self) {
        self.spared = descendants(&[]);
    }

    /// Returns true in the new child, whose signals are as we found ours.
    pub fn fork(&mut self) -> nix::Result<bool> {
        // SAFETY: this process has one thread.
        let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
            return self.signals.restore().map(|()| true);
        };
        self.children.push(child);
        Ok(false)
    }

    /// For children in our process group, once they are there. Until then a signal to the group reaches them twice.
    pub fn start_witness(&mut self) {
        self.witness = Witness::start(&self.signals);
        self.spared.extend(self.witness.as_ref().map(|witness| witness.pid));
    }

    /// Waits for an event, for no longer than `timeout`. A signal comes before the end that it has caused.
    pub fn next(&mut self, timeout: Duration) -> Event {
        let due = self.ours.front().map(|(arrived, _)| WINDOW.saturating_sub(arrived.elapsed()));
        let until_kill = self.kill_at.and_then(|moment| moment.checked_duration_since(Instant::now()));
        self.sleep = (self.sleep * 2).clamp(Duration::from_millis(1), LONGEST_SLEEP);
        let sleep = [timeout, self.sleep].into_iter().chain(due).chain(until_kill).min().unwrap_or_default();
        let has_news = self.reap() || self.ours.front().is_some_and(|(_, signal)| signal.has_reached_children);
        let mut received = self.signals.next(if has_news { Duration::ZERO } else { sleep });
        self.reap();
        while let Some(signal) = received.or_else(|| self.signals.next(Duration::ZERO)) {
            self.receive(signal);
            received = None;
        }
        if self.kill_at.is_some_and(|moment| moment <= Instant::now()) {
            for pid in self.family() {
                Received::from(libc::SIGKILL).send_to(pid);
            }
        }
        self.follow_group();
        self.stop_with_children();
        self.compare_with_witness();

        let is_final = self.witness.is_none() || self.ended.is_some() && self.children.len() == 1;
        let is_settled = |(arrived, signal): &(Instant, Received)| {
            is_final || signal.has_reached_children || arrived.elapsed() >= WINDOW
        };
        if let Some((_, signal)) = self.ours.iter().position(is_settled).and_then(|place| self.ours.remove(place)) {
            return Event::Signal(signal);
        }
        let Some((pid, end)) = self.ended.take() else { return Event::Nothing };
        self.children.retain(|&child| child != pid);
        Event::Ended(end)
    }

    /// Passes signals on until a child ends, and shows each to `notice` first.
    pub fn relay(&mut self, mut notice: impl FnMut(Received)) -> End {
        loop {
            match self.next(Duration::MAX) {
                Event::Ended(end) => return end,
                Event::Signal(signal) => {
                    notice(signal);
                    self.pass_on(signal);
                }
                Event::Nothing => {}
            }
        }
    }

    /// Sends a signal to the children unless they have had it.
    pub fn pass_on(&self, signal: Received) {
        if signal.has_reached_children {
            return;
        }
        // A child has signalled its parent, which without us would be ours. One outside our PID namespace has the number 0.
        if self.children.contains(&Pid::from_raw(signal.sender)) {
            if unistd::getppid().as_raw() > 0 {
                signal.send_to(unistd::getppid());
            }
            return;
        }
        for &child in self.children.iter().filter(|&&child| self.ended.is_none_or(|(pid, _)| pid != child)) {
            // The terminal signals a whole group.
            let is_for_group = signal.sender == 0 && self.is_apart && unistd::getpgid(Some(child)) == Ok(child);
            signal.send_to(if is_for_group { Pid::from_raw(-child.as_raw()) } else { child });
        }
    }

    /// The children and all that they have started.
    pub fn family(&self) -> Vec<Pid> {
        if cfg!(target_os = "linux") { descendants(&self.spared) } else { self.children.clone() }
    }

    pub fn has_family(&self) -> bool {
        !self.children.is_empty() || !self.family().is_empty()
    }

    /// Sends `signal` to those of the family that have not had it, and SIGKILL to all that are left after `grace`.
    pub fn end_family(&mut self, signal: Received, grace: Duration) {
        let has_had_it = |&pid: &Pid| {
            signal.has_reached_children && (self.is_apart || unistd::getpgid(Some(pid)) == Ok(unistd::getpgrp()))
        };
        let signal = if grace.is_zero() { libc::SIGKILL.into() } else { signal };
        for pid in self.family().into_iter().filter(|pid| grace.is_zero() || !has_had_it(pid)) {
            signal.send_to(pid);
        }
        self.kill_at = self.kill_at.into_iter().chain([Instant::now() + grace]).min();
    }

    /// Begins afresh, once a family has ended.
    pub fn forget_family(&mut self) {
        (self.children, self.kill_at) = (Vec::new(), None);
    }

    /// Returns whether anything has ended.
    fn reap(&mut self) -> bool {
        let mut has_reaped = self.ended.is_some();
        while self.ended.is_none() {
            // SAFETY: zeros are a valid `rusage`, and the call writes only that and the status.
            let (pid, status, usage) = unsafe {
                let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
                let pid = libc::wait4(-1, &mut status, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED, &mut usage);
                (Pid::from_raw(pid), status, usage)
            };
            let is_child = self.children.contains(&pid);
            if pid.as_raw() <= 0 {
                break;
            } else if libc::WIFSTOPPED(status) || libc::WIFCONTINUED(status) {
                if is_child {
                    self.is_stopped = libc::WIFSTOPPED(status);
                }
                // Ctrl-Z reaches only the group that has the terminal.
                let has_terminal =
                    self.foreground.is_some() && libc::WIFSTOPPED(status) && libc::WSTOPSIG(status) == libc::SIGTSTP;
                self.stop = self.stop.or((is_child && has_terminal).then_some(Signal::SIGTSTP));
                continue;
            }
            let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
            self.reaped_cpu_time += duration(usage.ru_utime) + duration(usage.ru_stime);
            self.largest_reaped_kib = self.largest_reaped_kib.max(usage.ru_maxrss as u64);
            self.witness.take_if(|witness| witness.pid == pid);
            self.ended = is_child.then(|| (pid, End::of(status)));
            has_reaped = true;
        }
        has_reaped
    }

    fn receive(&mut self, signal: Received) {
        if signal.sender != unistd::getpid().as_raw() {
            if let Some(name) = signal.name().filter(|name| *name == Signal::SIGCONT || STOPPING.contains(name)) {
                self.stop = STOPPING.contains(&name).then_some(name);
            }
            self.ours.push_back((Instant::now(), signal));
        }
    }

    /// After Ctrl-Z the shell waits for us to stop. A child that somebody stops by itself will be continued by itself,
    /// so then we must stay awake.
    fn stop_with_children(&mut self) {
        if self.is_stopped
            && let Some(stop) = self.stop.take()
        {
            let only = SigSet::from(stop);
            let _ = signal::raise(stop).and_then(|()| only.thread_unblock()).and_then(|()| only.thread_block());
            self.hand_over_terminal();
        }
    }

    /// A command such as `timeout` starts a process group of its own, where a signal to ours no longer reaches it.
    fn follow_group(&mut self) {
        let has_left = |&child: &Pid| unistd::getpgid(Some(child)).is_ok_and(|group| group != unistd::getpgrp());
        let Some(witness) = &mut self.witness else { return };
        if !self.is_apart && !self.children.is_empty() && self.children.iter().all(has_left) {
            self.is_apart = true;
            let _ = unistd::setpgid(witness.pid, witness.pid);
            witness.sightings();
            // In our place the command would have led our group and kept the terminal, unless it is part of a pipeline,
            // whose other commands need the terminal too.
            let leads_group = unistd::getpgrp() == unistd::getpid() && self.children.len() == 1;
            self.foreground = (leads_group && io::stdout().is_terminal()).then_some(self.children[0]);
            self.hand_over_terminal();
        }
    }

    /// The group may have been stopped for reading the terminal before it had it.
    fn hand_over_terminal(&self) {
        let Some(group) = self.foreground else { return };
        if unistd::tcgetpgrp(io::stdout()) == Ok(unistd::getpgrp()) {
            let _ = unistd::tcsetpgrp(io::stdout(), group);
        }
        let _ = signal::killpg(group, Signal::SIGCONT);
    }

    fn compare_with_witness(&mut self) {
        let Some(witness) = &mut self.witness else { return };
        if self.ours.is_empty() {
            return;
        }
        self.theirs.retain(|(seen, _)| seen.elapsed() < WINDOW * 2);
        self.theirs.extend(witness.sightings().into_iter().map(|sighting| (Instant::now(), sighting)));
        for (_, signal) in self.ours.iter_mut().filter(|(_, signal)| !signal.has_reached_children) {
            let twin = self
                .theirs
                .iter()
                .position(|(_, sighting)| *sighting == Sighting { number: signal.number, sender: signal.sender });
            signal.has_reached_children = twin.map(|twin| self.theirs.swap_remove(twin)).is_some();
        }
    }

    pub fn dismiss_witness(&mut self) {
        if let Some(witness) = self.witness.take() {
            witness.dismiss();
        }
    }
}
