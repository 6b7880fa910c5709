//! Linux's mount and user namespaces.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};

const NOBODY: u32 = 65534;

pub fn unshare_mounts() -> io::Result<()> {
    Ok(unshare(CloneFlags::CLONE_NEWNS)?)
}

/// From here on no setuid program, setgid program or file capability gives this process or its children anything.
pub fn forbid_new_privileges() -> io::Result<()> {
    Ok(nix::sys::prctl::set_no_new_privs()?)
}

/// Moves this process into a new user namespace, in which it keeps its ids. If that fails, nothing has changed.
///
/// A child makes the namespace, for two reasons. A process cannot leave one that turns out to allow no mounts. And it
/// can write its own id maps only while its user may trace it, which a fork of slurmstepd must not allow.
pub fn enter_user_namespace() -> io::Result<()> {
    let namespace = with_holder(holder(), |pid| {
        let (user, group) = (geteuid(), getegid());
        fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
        fs::write(format!("/proc/{pid}/uid_map"), format!("{user} {user} 1"))?;
        fs::write(format!("/proc/{pid}/gid_map"), format!("{group} {group} 1"))?;
        File::open(format!("/proc/{pid}/ns/user"))
    })?;
    Ok(setns(namespace, CloneFlags::CLONE_NEWUSER)?)
}

/// Fails unless an ordinary user may make a user namespace and mount in it.
pub fn try_user_namespace() -> io::Result<()> {
    let mut holder = holder();
    if geteuid().is_root() {
        holder.uid(NOBODY).gid(NOBODY);
    }
    with_holder(holder, |_| Ok(()))
}

/// A shell that starts in a new user namespace, prints a line, and lasts until its input ends.
fn holder() -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "echo; read line"]).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    let prepare = || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        Ok(mount(None::<&str>, c"/sys", None::<&str>, MsFlags::MS_SLAVE, None::<&str>)?)
    };
    // SAFETY: between the fork and the exec it makes two system calls, and allocates nothing.
    unsafe { shell.pre_exec(prepare) };
    shell
}

fn with_holder<T>(mut holder: Command, work: impl FnOnce(u32) -> io::Result<T>) -> io::Result<T> {
    let mut child = holder.spawn()?;
    let started = child.stdout.as_mut().map_or(Ok(()), |output| output.read_exact(&mut [0]));
    let result = started.and_then(|()| work(child.id()));
    // Waiting closes the child's input. It fails where the task inherits an ignored SIGCHLD, once the kernel has reaped
    // the child.
    let _ = child.wait();
    result
}
