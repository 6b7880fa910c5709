//! Starting a program above this process or beside it, with every signal blocked. The caller must have one thread.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{self, CloneFlags};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::{self, ForkResult};

/// Forks, and returns in the child once the parent has become `program`, with the child's id as one more argument. The
/// parent is a subreaper. If that fails, the caller goes on as the one process that it was.
pub fn become_child_of(program: &mut Command) -> io::Result<()> {
    // The exec closes it.
    let (mut has_become, open_until_then) = io::pipe()?;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the caller has one thread.
    let result = match unsafe { unistd::fork() } {
        Ok(ForkResult::Child) => {
            drop(open_until_then);
            has_become.read_to_end(&mut Vec::new()).map(drop)
        }
        Ok(ForkResult::Parent { child }) => {
            let _ = nix::sys::prctl::set_child_subreaper(true);
            // SAFETY: the default runs no code of ours. Were the signal ignored, the child's status would be lost.
            let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) };
            let error = program.arg(child.to_string()).exec();
            let _ = signal::kill(child, Signal::SIGKILL).and_then(|()| nix::sys::wait::waitpid(child, None));
            let _ = nix::sys::prctl::set_child_subreaper(false);
            // SAFETY: it puts back what was there.
            let _ = on_child.and_then(|handler| unsafe { signal::signal(Signal::SIGCHLD, handler) });
            Err(error)
        }
        Err(error) => Err(error.into()),
    };
    mask.thread_set_mask()?;
    result
}

/// Starts `program` as another child of our parent, and returns once that has a session of its own. So nothing that the
/// caller then does to its process group reaches the program.
pub fn start_sibling(program: &mut Command) -> io::Result<()> {
    let (mut has_left, open_until_then) = io::pipe()?;
    let mut open_until_then = Some(open_until_then);
    let run = Box::new(|| {
        let _ = unistd::setsid();
        drop(open_until_then.take());
        program.exec().raw_os_error().unwrap_or(1) as isize
    });
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: the caller has one thread, and the child has its own copy of all memory, the ample stack included.
    let started = unsafe { sched::clone(run, &mut vec![0; 1 << 20], CloneFlags::CLONE_PARENT, Some(libc::SIGCHLD)) };
    drop(open_until_then);
    mask.thread_set_mask().and(started)?;
    has_left.read_to_end(&mut Vec::new()).map(drop)
}
