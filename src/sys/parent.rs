//! Putting another program between a process and its parent.

use std::ffi::{CString, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::{self, ForkResult};

/// Forks, and returns in the child once the parent has become `words`, with the child's id as one more word. The parent
/// is a subreaper and has every signal blocked. If that fails, the caller goes on as the one process that it was.
///
/// The caller must have one thread.
pub fn become_child_of(words: Vec<OsString>, variables: Vec<OsString>) -> io::Result<()> {
    let c_strings = |list: Vec<OsString>| list.into_iter().map(|word| CString::new(word.into_vec())).collect();
    let [words, variables]: [Result<Vec<CString>, _>; 2] = [words, variables].map(c_strings);
    let (mut words, variables) = (words?, variables?);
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
            words.extend(CString::new(child.to_string()));
            let _ = nix::sys::prctl::set_child_subreaper(true);
            // SAFETY: the default runs no code of ours. Were the signal ignored, the child's status would be lost.
            let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) };
            let Err(error) = unistd::execve(&words[0], &words, &variables);
            let _ = signal::kill(child, Signal::SIGKILL).and_then(|()| nix::sys::wait::waitpid(child, None));
            let _ = nix::sys::prctl::set_child_subreaper(false);
            // SAFETY: it puts back what was there.
            let _ = on_child.and_then(|handler| unsafe { signal::signal(Signal::SIGCHLD, handler) });
            Err(error.into())
        }
        Err(error) => Err(error.into()),
    };
    mask.thread_set_mask()?;
    result
}
