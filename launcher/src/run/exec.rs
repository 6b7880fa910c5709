//! Becoming the command.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;

use cpu_config::{Decision, Placement, Request};
use nix::errno::Errno;

use crate::Result;

/// The plan to carry out, if there is one. `speaks` says whether this process is the one to say that there is none.
pub fn decide(request: &Request, speaks: impl FnOnce() -> bool) -> Result<Option<Box<Placement>>> {
    match request.decide()? {
        Decision::Place(placement) => return Ok(Some(placement)),
        Decision::Unplaced(error) if speaks() => error.log_unplaced(),
        _ => {}
    }
    Ok(None)
}

pub fn as_local_rank(request: &Request) -> Result<i32> {
    let placement = decide(request, || request.identity().is_ok_and(|identity| identity.rank == 0))?;
    become_command(request, placement.as_deref().map(|placement| (placement, placement.local_rank())))
}

#[allow(unsafe_code)]
pub fn become_command(request: &Request, placed: Option<(&Placement, usize)>) -> Result<i32> {
    let variables = match placed {
        Some((placement, rank)) => placement.enter(rank)?,
        None => request.enter_unplaced(),
    };
    for variable in variables {
        // SAFETY: this process has one thread.
        unsafe {
            match variable.value {
                Some(value) => std::env::set_var(variable.name, value),
                None => std::env::remove_var(variable.name),
            }
        }
    }
    execute(&request.command)
}

/// Returns only if the command cannot be run, with the status that a shell would give.
pub fn execute(command: &[OsString]) -> Result<i32> {
    // std's exec would reset SIGPIPE and the signal mask.
    let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<std::result::Result<Vec<_>, _>>()?;
    let Err(error) = nix::unistd::execvp(&words[0], &words);
    log::error!("cannot run {:?}: {}", command[0], error.desc());
    Ok(if error == Errno::ENOENT { 127 } else { 126 })
}
