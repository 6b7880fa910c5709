//! Waiting for signals in place of their effect, and ending as a child has.
#![allow(unsafe_code)]

use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

use crate::Result;

pub const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

/// The signals that we wait for, and our state as we found it, which a command gets back.
#[derive(Clone, Copy)]
pub struct Signals {
    awaited: SigSet,
    mask: SigSet,
    on_child: SigHandler,
}

impl Default for Signals {
    fn default() -> Self {
        Self { awaited: SigSet::empty(), mask: SigSet::empty(), on_child: SigHandler::SigDfl }
    }
}

/// A signal that has come. nix cannot name a real-time one.
#[derive(Clone, Copy, Default)]
pub struct Received {
    pub number: i32,
    /// The sender's process id, or 0 for the kernel, which speaks for the terminal.
    pub sender: i32,
    /// The value that was queued with it, if any.
    #[cfg(target_os = "linux")]
    value: Option<usize>,
    /// Whether the signal went to our children as well.
    pub has_reached_children: bool,
}

/// How a process has ended.
#[derive(Clone, Copy)]
pub enum End {
    Exit(i32),
    Signal(i32),
}

extern "C" fn do_nothing(_: libc::c_int) {}

/// Under nohup, a hangup is not our business either.
pub fn is_not_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as libc::c_int, std::ptr::null(), &mut action) != 0
            || action.sa_sigaction != libc::SIG_IGN
    }
}

impl Signals {
    pub fn block(mut awaited: SigSet) -> Result<Self> {
        awaited.add(Signal::SIGCHLD);
        let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the handler does nothing. Without one, an ignored SIGCHLD would take the children's statuses with it.
        let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::Handler(do_nothing)) }?;
        Ok(Self { awaited, mask, on_child })
    }

    pub fn restore(&self) -> nix::Result<()> {
        // SAFETY: a program starts with the default disposition or with SIG_IGN, and that is what goes back.
        unsafe { signal::signal(Signal::SIGCHLD, self.on_child) }?;
        self.mask.thread_set_mask()
    }

    /// The next signal that comes in time. News of a child ends the wait, but is none.
    #[cfg(target_os = "linux")]
    pub fn next(&self, timeout: Duration) -> Option<Received> {
        let timeout = nix::sys::time::TimeSpec::from(timeout);
        // SAFETY: zeros are a valid `siginfo_t`, which the call fills in. Its code says which fields it has.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let number = libc::sigtimedwait(self.awaited.as_ref(), &mut info, timeout.as_ref());
            let is_from_kernel = info.si_code > 0;
            (number > 0 && !(number == libc::SIGCHLD && is_from_kernel)).then(|| Received {
                number,
                sender: if is_from_kernel { 0 } else { info.si_pid() },
                value: (info.si_code == libc::SI_QUEUE).then(|| info.si_value().sival_ptr as usize),
                has_reached_children: false,
            })
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn next(&self, timeout: Duration) -> Option<Received> {
        std::thread::sleep(timeout.min(Duration::from_millis(10)));
        let mut pending = *SigSet::empty().as_ref();
        // SAFETY: the call fills in a valid set.
        let pending =
            unsafe { (libc::sigpending(&mut pending) == 0).then(|| SigSet::from_sigset_t_unchecked(pending)) };
        pending?.iter().find(|&signal| self.awaited.contains(signal))?;
        let number = self.awaited.wait().ok().filter(|&signal| signal != Signal::SIGCHLD)? as i32;
        Some(Received { number, sender: -1, ..Received::default() })
    }
}

impl Received {
    pub fn name(self) -> Option<Signal> {
        Signal::try_from(self.number).ok()
    }

    /// Whether the signal asks us to end.
    pub fn is_ending(self) -> bool {
        self.name().is_some_and(|signal| ENDING.contains(&signal) && is_not_ignored(signal))
    }

    /// The process may have ended meanwhile.
    pub fn send_to(self, pid: Pid) {
        #[cfg(target_os = "linux")]
        if let Some(value) = self.value
            && pid.as_raw() > 0
        {
            // SAFETY: it takes numbers; the pointer is only the sender's value.
            unsafe { libc::sigqueue(pid.as_raw(), self.number, libc::sigval { sival_ptr: value as *mut _ }) };
            return;
        }
        // SAFETY: it takes numbers.
        unsafe { libc::kill(pid.as_raw(), self.number) };
    }
}

impl From<i32> for Received {
    fn from(number: i32) -> Self {
        Self { number, ..Self::default() }
    }
}

impl End {
    /// From the status that `wait` gives for a process that has ended.
    pub fn of(status: libc::c_int) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signal(libc::WTERMSIG(status))
        } else {
            Self::Exit(libc::WEXITSTATUS(status))
        }
    }

    /// The exit status that a shell would give.
    pub fn status(self) -> i32 {
        match self {
            Self::Exit(status) => status,
            Self::Signal(number) => 128 + number,
        }
    }

    /// Ends this process by the same signal, without a core file of ours, or returns the status to exit with.
    pub fn end_likewise(self) -> Result<i32> {
        if let Self::Signal(number) = self {
            setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
            // SAFETY: zeros are an empty set, and the rest take numbers. Only this signal is let through.
            unsafe {
                let mut only: libc::sigset_t = std::mem::zeroed();
                libc::sigaddset(&mut only, number);
                libc::signal(number, libc::SIG_DFL);
                libc::raise(number);
                libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            }
        }
        Ok(self.status())
    }
}
