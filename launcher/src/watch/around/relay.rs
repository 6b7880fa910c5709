//! The parent's work until the command ends: each signal reaches the command exactly once, and orphans are reaped.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cpu_config_monitor::sample::Ending;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{self, Pid};

use super::witness::{Sighting, Witness};
use crate::Result;
use crate::signals::End;

/// Slurm signals a step's processes one after the other. A signal that the witness has not had this long after us was
/// for us alone.
const WINDOW: Duration = Duration::from_millis(200);
/// We look this often at most whether the command has left our process group, and at first much sooner.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
const STOPPING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

pub struct Relay {
    command: Pid,
    witness: Option<Witness>,
    /// Whether the command has left our process group, and the witness with it.
    is_apart: bool,
    /// The signals that we have had and the witness has not, and the other way round, each with its time.
    ours: VecDeque<(Instant, siginfo)>,
    theirs: Vec<(Instant, Sighting)>,
    /// The signal that has asked us to stop, and whether the command has.
    stop: Option<Signal>,
    is_stopped: bool,
    /// The CPU time of the children that have ended, and the size of the largest in KiB.
    reaped: Duration,
    largest_kib: u64,
}

impl Relay {
    pub fn new(command: Pid, witness: Option<Witness>) -> Self {
        let (ours, theirs) = Default::default();
        Self {
            command,
            witness,
            is_apart: false,
            ours,
            theirs,
            stop: None,
            is_stopped: false,
            reaped: Duration::ZERO,
            largest_kib: 0,
        }
    }

    /// `on_termination` is called when our own parent sends SIGTERM, as slurmstepd does.
    pub fn run(mut self, mut on_termination: impl FnMut()) -> Result<(End, Ending)> {
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC).ok();
        let start = Instant::now();
        let end = loop {
            while let Some(Ok(Some(signal))) = signals.as_ref().map(SignalFd::read_signal) {
                if signal.ssi_signo == libc::SIGTERM as u32 && signal.ssi_pid as i32 == unistd::getppid().as_raw() {
                    on_termination();
                }
                self.receive(signal);
            }
            // Without a descriptor to spare, all that is left to do is to wait.
            if let Some(end) = self.reap(if signals.is_some() { libc::WNOHANG } else { 0 })? {
                break end;
            }
            let Some(signals) = &signals else { continue };
            self.follow_group();
            self.pass_on();
            self.stop_with_command();
            let due = self.ours.front().map(|(arrived, _)| WINDOW.saturating_sub(arrived.elapsed()));
            let sleep = due.unwrap_or(start.elapsed().min(LONGEST_SLEEP)) + Duration::from_millis(1);
            let timeout = PollTimeout::try_from(sleep).unwrap_or(PollTimeout::MAX);
            let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], timeout);
        };
        self.witness.into_iter().for_each(Witness::dismiss);
        let own_kib = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64);
        let (status, reaped_ms) = (end.status(), self.reaped.as_millis() as u64);
        Ok((end, Ending { status, was_terminated: false, reaped_ms, largest_kib: self.largest_kib, own_kib }))
    }

    /// Takes note of the children that have ended, stopped or gone on, and returns the command's end once that has come.
    fn reap(&mut self, flags: libc::c_int) -> Result<Option<End>> {
        let mut end = None;
        loop {
            let flags = flags | libc::WUNTRACED | libc::WCONTINUED | if end.is_some() { libc::WNOHANG } else { 0 };
            // SAFETY: zeros are a valid `rusage`, and the call writes only that and the status.
            let (pid, status, usage) = unsafe {
                let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
                (Pid::from_raw(libc::wait4(-1, &mut status, flags, &mut usage)), status, usage)
            };
            if pid.as_raw() <= 0 {
                return if pid.as_raw() < 0 && end.is_none() { Err("the command is lost".into()) } else { Ok(end) };
            }
            if libc::WIFSTOPPED(status) || libc::WIFCONTINUED(status) {
                self.is_stopped = if pid == self.command { libc::WIFSTOPPED(status) } else { self.is_stopped };
                continue;
            }
            let times = [usage.ru_utime, usage.ru_stime];
            self.reaped += times.iter().map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)).sum();
            self.largest_kib = self.largest_kib.max(usage.ru_maxrss as u64);
            self.witness.take_if(|witness| witness.pid == pid);
            end = end.or((pid == self.command).then(|| End::of(status)));
        }
    }

    fn receive(&mut self, signal: siginfo) {
        let number = Signal::try_from(signal.ssi_signo as i32).ok();
        let is_from_child = number == Some(Signal::SIGCHLD) && signal.ssi_code > 0;
        if is_from_child || signal.ssi_pid == std::process::id() {
            return;
        }
        if number.is_some_and(|number| number == Signal::SIGCONT || STOPPING.contains(&number)) {
            self.stop = number.filter(|number| STOPPING.contains(number));
        }
        self.ours.push_back((Instant::now(), signal));
    }

    /// After Ctrl-Z the shell waits for us to stop. A command that somebody stops by itself will be continued by itself,
    /// so then we must stay awake.
    fn stop_with_command(&mut self) {
        if let Some(stop) = self.stop.take_if(|_| self.is_stopped) {
            let only = SigSet::from(stop);
            let _ = signal::raise(stop).and_then(|()| only.thread_unblock()).and_then(|()| only.thread_block());
        }
    }

    /// A command such as `timeout` starts a process group of its own, where a signal to ours no longer reaches it.
    fn follow_group(&mut self) {
        if !self.is_apart && unistd::getpgid(Some(self.command)).is_ok_and(|group| group != unistd::getpgrp()) {
            self.is_apart = true;
            if let Some(witness) = &mut self.witness {
                let _ = unistd::setpgid(witness.pid, witness.pid);
                witness.sightings();
            }
        }
    }

    fn pass_on(&mut self) {
        if self.ours.is_empty() {
            return;
        }
        let now = Instant::now();
        self.theirs.retain(|(seen, _)| now - *seen < WINDOW * 2);
        self.theirs.extend(self.witness.iter_mut().flat_map(Witness::sightings).map(|sighting| (now, sighting)));
        self.ours.retain(|(_, signal)| {
            let twin = self.theirs.iter().position(|(_, sighting)| *sighting == [signal.ssi_signo, signal.ssi_pid]);
            twin.map(|twin| self.theirs.swap_remove(twin)).is_none()
        });
        while let Some((_, signal)) = self.ours.front().copied().filter(|(arrived, _)| now - *arrived >= WINDOW) {
            self.ours.pop_front();
            self.send(&signal);
        }
    }

    fn send(&self, signal: &siginfo) {
        let target = match signal.ssi_code {
            // The command has signalled its parent, which unwatched would be ours.
            ..=0 if signal.ssi_pid == self.command.as_raw() as u32 => unistd::getppid().as_raw(),
            // The terminal signals a whole group.
            libc::SI_KERNEL if self.is_apart => -unistd::getpgid(Some(self.command)).unwrap_or(self.command).as_raw(),
            _ => self.command.as_raw(),
        };
        let (number, value) = (signal.ssi_signo as i32, libc::sigval { sival_ptr: signal.ssi_ptr as usize as *mut _ });
        // A parent outside our PID namespace has the number 0, which would mean our whole group.
        if target != 0 {
            // SAFETY: these take numbers; the pointer is only the sender's value.
            unsafe {
                if signal.ssi_code == libc::SI_QUEUE {
                    libc::sigqueue(target, number, value)
                } else {
                    libc::kill(target, number)
                }
            };
        }
    }
}
