//! Starting another program from a watcher that runs outside the job's limits, which the user must not be able to trace.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use cpu_config::environ::Environ;
use cpu_config::programs::{answer_of, on_path};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// What the program `name` on our `PATH` prints, unless it is silent for longer than `timeout`. If this process cannot be
/// traced, neither can the program.
pub fn answer(name: &str, arguments: &[String], timeout: Duration) -> Option<String> {
    let environ: Environ = std::env::vars_os().collect();
    let mut paths = on_path(name.as_ref(), &environ);
    let (_copy, path) = if nix::sys::prctl::get_dumpable().ok()? {
        (None, paths.next()?)
    } else {
        let copy =
            paths.filter(|path| path.is_absolute()).find_map(|path| unreadable_copy(File::open(path).ok()?).ok())?;
        let path = format!("/proc/self/fd/{}", copy.as_raw_fd());
        (Some(copy), path.into())
    };
    answer_of(Command::new(path).arg0(name).args(arguments).env_remove(crate::slurm::CLUSTERS), timeout)
}

/// An exec lets the user trace the new program, unless the user may not read its file. A script cannot be run that way,
/// and `fs.suid_dumpable=1` switches the protection off.
fn unreadable_copy(mut program: File) -> io::Result<File> {
    let mut magic = [0; 4];
    program.read_exact_at(&mut magic, 0)?;
    if magic != *b"\x7fELF" || std::fs::read("/proc/sys/fs/suid_dumpable")?.starts_with(b"1") {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut copy = File::from(memfd_create(c"cpu-config", MFdFlags::MFD_CLOEXEC)?);
    io::copy(&mut program, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o100))?;
    Ok(copy)
}
