//! The folder of one daemon. It holds the daemon's pipes, and all that the ranks and the keeper tell each other.
//!
//! Whoever adds a client or removes the folder holds a lock on it, so no rank joins a daemon that is about to end.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::geteuid;

use super::{Control, wait_until};
use crate::host::files::Files;
use crate::host::stat::{ProcessStat, all_processes};
use crate::job::gpus::MPS_PIPES;
use crate::sys;
use crate::wording::stable_hash;

/// `TMPDIR` may be on another machine, too long for a socket's name, or different in the user's next job.
const PARENT: &str = "/tmp";
/// The keeper holds a lock on this file for as long as it lives.
const KEEPER: &str = "keeper";
/// Each client has a file with this start, its process id and the time when it started.
const CLIENT: &str = "client.";
const READY: &str = "ready";
const FAILURE: &str = "failure";
/// A link with this ending leads to the folder whose failure has been mentioned.
const NOTED: &str = "noted";
/// Longer than any rank or keeper holds the lock, unless it has been stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const QUIT_TIMEOUT: Duration = Duration::from_secs(3);

fn users_prefix() -> String {
    format!("cpu-config-mps.{}.", geteuid())
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = all.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    named.map(|entry| entry.path()).collect()
}

/// The ranks on this node that have their daemons in common.
pub(super) struct Launch {
    prefix: String,
}

impl Launch {
    pub fn new(key: &str) -> Self {
        Self { prefix: format!("{}{:x}.", users_prefix(), stable_hash(key)) }
    }

    pub fn folder(&self, gpu: &str) -> Folder {
        Folder(Path::new(PARENT).join(format!("{}{:x}", self.prefix, stable_hash(gpu) as u32)))
    }

    pub fn has_keepers(&self) -> bool {
        entries(PARENT.as_ref(), &self.prefix).into_iter().any(|path| Folder(path).is_kept())
    }
}

/// Removes the folders of this user whose keepers were killed, as they are when Slurm ends a step.
pub(super) fn remove_abandoned(control: Option<&Control>) {
    for folder in entries(PARENT.as_ref(), &users_prefix()).into_iter().map(Folder) {
        if let Ok(Some(_lock)) = folder.try_lock()
            && !folder.is_kept()
            && !folder.has_clients()
        {
            let _ = folder.discard(control);
        }
    }
}

pub(super) struct Folder(PathBuf);

impl Folder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `None` while another process holds the lock. Anybody can make a name in /tmp, so the owner is checked.
    fn try_lock(&self) -> io::Result<Option<File>> {
        let file = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(&self.0)?;
        let found = file.metadata()?;
        if found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(ErrorKind::PermissionDenied.into());
        }
        // The lock's last holder may have removed the folder.
        let is_ours = sys::try_lock(&file)? && fs::symlink_metadata(&self.0)?.ino() == found.ino();
        Ok(is_ours.then_some(file))
    }

    /// The lock lasts until the file is closed.
    pub fn lock(&self) -> io::Result<File> {
        let mut outcome = None;
        wait_until(LOCK_TIMEOUT, || {
            outcome = self.try_lock().transpose();
            outcome.is_some()
        });
        outcome.unwrap_or(Err(ErrorKind::TimedOut.into()))
    }

    /// Locks the folder for a rank. The folder is then either new or has a keeper.
    pub fn enter(&self, control: &Control) -> io::Result<File> {
        loop {
            if let Err(error) = DirBuilder::new().mode(0o700).create(&self.0)
                && error.kind() != ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            match self.lock() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Ok(_lock) if self.0.join(KEEPER).exists() && !self.is_kept() => self.discard(Some(control))?,
                locked => return locked,
            }
        }
    }

    /// The folder counts as kept for as long as any process has this file open.
    pub fn keep(&self) -> io::Result<File> {
        let file = File::create(self.0.join(KEEPER))?;
        let is_locked = wait_until(QUIT_TIMEOUT, || sys::try_lock(&file).unwrap_or(false));
        if is_locked { Ok(file) } else { Err(ErrorKind::TimedOut.into()) }
    }

    pub fn is_kept(&self) -> bool {
        File::open(self.0.join(KEEPER)).and_then(|file| sys::try_lock(&file)).is_ok_and(|was_free| !was_free)
    }

    /// `None` once the process has ended.
    fn client_file(&self, pid: u32) -> Option<PathBuf> {
        let stat = ProcessStat::of(pid).filter(|stat| !stat.has_ended())?;
        Some(self.0.join(format!("{CLIENT}{pid}.{}", stat.started_ms)))
    }

    pub fn add_client(&self, pid: u32) -> io::Result<()> {
        File::create(self.client_file(pid).ok_or(ErrorKind::NotFound)?).map(drop)
    }

    pub fn remove_client(&self, pid: u32) {
        if let Some(file) = self.client_file(pid) {
            let _ = fs::remove_file(file);
        }
    }

    /// Forgets the clients that have ended, up to the first that has not.
    pub fn has_clients(&self) -> bool {
        for file in entries(&self.0, CLIENT) {
            let pid = file.file_stem().and_then(|stem| stem.to_str()?.strip_prefix(CLIENT)?.parse().ok());
            if pid.and_then(|pid| self.client_file(pid)).as_ref() == Some(&file) {
                return true;
            }
            let _ = fs::remove_file(file);
        }
        false
    }

    /// The processes whose variables name this folder.
    pub fn users(&self) -> Vec<u32> {
        let (files, variable) = (Files::under("/"), format!("{MPS_PIPES}={}", self.0.display()));
        let names_it = |pid: &u32| {
            let variables = files.bytes(&format!("proc/{pid}/environ")).unwrap_or_default();
            variables.split(|&byte| byte == 0).any(|entry| entry == variable.as_bytes())
        };
        all_processes(&files).into_iter().filter(names_it).collect()
    }

    pub fn mark_as_ready(&self) {
        let _ = File::create(self.0.join(READY));
    }

    pub fn was_ready(&self) -> bool {
        self.0.join(READY).exists()
    }

    /// Leaves the reason for the ranks that come later, and returns it.
    pub fn fail(&self, reason: String) -> String {
        let _ = fs::write(self.0.join(FAILURE), &reason);
        reason
    }

    pub fn failure(&self) -> Option<String> {
        fs::read_to_string(self.0.join(FAILURE)).ok().filter(|reason| !reason.is_empty())
    }

    /// True for the first rank of the launch that asks, whichever GPU it has.
    pub fn claim_note(&self) -> bool {
        // Without a keeper, nobody would remove the link.
        !self.is_kept()
            || !symlink(&self.0, self.0.with_extension(NOTED))
                .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
    }

    /// For a folder whose daemon may have outlived its keeper.
    fn discard(&self, control: Option<&Control>) -> io::Result<()> {
        if let Some(control) = control
            && !self.users().is_empty()
        {
            control.quit(&self.0, QUIT_TIMEOUT);
        }
        self.remove()
    }

    pub fn remove(&self) -> io::Result<()> {
        let link = self.0.with_extension(NOTED);
        if fs::read_link(&link).is_ok_and(|target| target == self.0) {
            let _ = fs::remove_file(link);
        }
        fs::remove_dir_all(&self.0)
    }
}
