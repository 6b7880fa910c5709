//! Standing between a command and whoever started us, so that signals and its end pass as if we were not there.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

use crate::Result;

pub const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
const PASSED_ON: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];

/// The signals that we wait for, and our state as we found it, which a command gets back.
pub struct Signals {
    awaited: SigSet,
    mask: SigSet,
    on_child: SigHandler,
}

/// How a process has ended. nix cannot name a real-time signal.
#[derive(Clone, Copy)]
pub enum End {
    Exit(i32),
    Signal(i32),
}

extern "C" fn do_nothing(_: libc::c_int) {}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as libc::c_int, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    pub fn block(more: &[Signal]) -> Result<Self> {
        // Under nohup, a hangup is not our business either.
        let outside = ENDING.into_iter().chain(PASSED_ON).filter(|&signal| !is_ignored(signal));
        let awaited: SigSet = outside.chain([Signal::SIGCHLD, Signal::SIGALRM]).chain(more.iter().copied()).collect();
        Self::awaiting(awaited)
    }

    #[cfg(target_os = "linux")]
    pub fn block_all() -> Result<Self> {
        Self::awaiting(SigSet::all())
    }

    fn awaiting(awaited: SigSet) -> Result<Self> {
        let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the handler does nothing. Without one, an ignored SIGCHLD would take the children's statuses with it.
        let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::Handler(do_nothing)) }?;
        Ok(Self { awaited, mask, on_child })
    }

    pub fn restore(&self) -> Result<()> {
        // SAFETY: a program starts with the default disposition or with SIG_IGN, and that is what goes back.
        unsafe { signal::signal(Signal::SIGCHLD, self.on_child) }?;
        Ok(self.mask.thread_set_mask()?)
    }

    /// The next signal, and whether the terminal has already sent it to the whole group.
    pub fn next(&self) -> nix::Result<(Signal, bool)> {
        #[cfg(target_os = "linux")]
        // SAFETY: zeros are a valid `siginfo_t`, which the call fills in.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let signal = Signal::try_from(Errno::result(libc::sigwaitinfo(self.awaited.as_ref(), &mut info))?)?;
            Ok((signal, info.si_code == libc::SI_KERNEL && matches!(signal, Signal::SIGINT | Signal::SIGQUIT)))
        }
        #[cfg(not(target_os = "linux"))]
        Ok((self.awaited.wait()?, false))
    }

    /// Passes signals on to a child until it ends, and says whether SIGINT was among them.
    pub fn relay(&self, child: Pid) -> Result<(End, bool)> {
        let mut was_interrupted = false;
        loop {
            match reap()? {
                Some((pid, end)) if pid == child => return Ok((end, was_interrupted)),
                // A shell that execs us may leave us children of its own.
                Some(_) => continue,
                None => {}
            }
            match self.next() {
                Ok((Signal::SIGCHLD, _)) | Err(Errno::EINTR) => {}
                Ok((signal, already_sent)) => {
                    was_interrupted |= signal == Signal::SIGINT;
                    send(if already_sent { &[] } else { std::slice::from_ref(&child) }, signal);
                }
                Err(error) => return Err(error.into()),
            }
        }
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

    /// As a shell would give it.
    pub fn status(self) -> i32 {
        match self {
            Self::Exit(status) => status,
            Self::Signal(number) => 128 + number,
        }
    }

    /// Ends this process by the same signal, without a core file of ours, or returns the status to exit with.
    pub fn imitate(self) -> Result<i32> {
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

/// A child that has ended.
pub fn reap() -> nix::Result<Option<(Pid, End)>> {
    let mut status = 0;
    // SAFETY: it writes one int.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    Ok((pid != 0).then_some((Pid::from_raw(pid), End::of(status))))
}

pub fn send(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        // It may have ended meanwhile.
        let _ = signal::kill(pid, signal);
    }
}
