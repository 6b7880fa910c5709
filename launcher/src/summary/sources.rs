//! The files that `launch summary` reads. A folder that others can write to may hold anything.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cpu_config_monitor::store::file::UNFINISHED;
use nix::unistd::{Uid, User, geteuid};

use super::scan::{self, Found};
use super::selection::Selection;

const DEEPEST_FOLDER: usize = 8;

pub struct Sources<'a> {
    selection: &'a Selection,
    take: &'a mut dyn FnMut(Found),
    /// Why files that were found in a folder are left out.
    pub skipped: Vec<String>,
    /// By device and inode.
    visited: HashSet<(u64, u64)>,
    /// Whether a file's owner can be the user of this name.
    owners: HashMap<(u32, String), bool>,
}

/// Whether a file's `owner` can be the `user` of this name. The user database may know neither, as in a container.
fn can_be(owner: u32, user: &str) -> bool {
    match User::from_name(user).ok().flatten() {
        Some(named) => named.uid.as_raw() == owner,
        None => User::from_uid(Uid::from_raw(owner)).ok().flatten().is_none(),
    }
}

impl<'a> Sources<'a> {
    pub fn new(selection: &'a Selection, take: &'a mut dyn FnMut(Found)) -> Self {
        Self { selection, take, skipped: Vec::new(), visited: HashSet::new(), owners: HashMap::new() }
    }

    /// A path that the user has named, which may also be a pipe.
    pub fn read(&mut self, path: &Path) -> Result<(), String> {
        let folder = path.with_file_name(".").metadata().map_or(0, |folder| folder.mode());
        self.read_path(path, folder, 0).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    /// One user's private file must not cost the others' reports, and one that has gone since it was listed is no loss.
    pub fn read_listed(&mut self, paths: Vec<PathBuf>, folder: u32, depth: usize) {
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') && name.ends_with(UNFINISHED) || !self.selection.may_be_in(&name) {
                continue;
            }
            if let Some(error) =
                self.read_path(&path, folder, depth + 1).err().filter(|error| error.kind() != ErrorKind::NotFound)
            {
                self.skipped.push(format!("cannot read {}: {error}", path.display()));
            }
        }
    }

    /// `folder` is the mode of the folder that holds `path`. A file or a folder counts once, however many links lead to
    /// it.
    fn read_path(&mut self, path: &Path, folder: u32, depth: usize) -> io::Result<()> {
        let (is_public, is_shared) = (folder & 0o002 != 0 && depth > 0, folder & 0o022 != 0);
        let found = if is_public { fs::symlink_metadata(path) } else { fs::metadata(path) }?;
        let is_wanted = depth == 0 || found.is_file() || found.is_dir() && depth <= DEEPEST_FOLDER;
        if !is_wanted || !self.visited.insert((found.dev(), found.ino())) {
            return Ok(());
        }
        if found.is_dir() {
            let mut paths: Vec<PathBuf> = fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
            paths.sort();
            // Whoever may write to a folder can make one of their own inside it.
            self.read_listed(paths, found.mode() | if depth > 0 { folder } else { 0 }, depth);
            return Ok(());
        }
        // The file may have been swapped for a link or a pipe meanwhile.
        let flags = if is_public { libc::O_NOFOLLOW } else { 0 } | if depth > 0 { libc::O_NONBLOCK } else { 0 };
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let (found, mut is_forged) = (file.metadata()?, false);
        let is_anothers = is_shared && ![0, geteuid().as_raw()].contains(&found.uid());
        // A file of holes costs its maker nothing. One that is compressed, or not yet on the disk, has few blocks too.
        let length =
            if is_public { found.blocks().saturating_mul(512 * 64).clamp(1 << 20, 256 << 20) } else { u64::MAX };
        scan::scan(file.take(length), |part| {
            if is_anothers
                && let Found::Report(report) = &part
                && let Some(user) = report.job.as_ref().and_then(|job| job.user.clone())
                && !*self.owners.entry((found.uid(), user)).or_insert_with_key(|(owner, user)| can_be(*owner, user))
            {
                is_forged = true;
            } else {
                (self.take)(part);
            }
        })?;
        if is_forged {
            self.skipped.push(format!("{} belongs to another user than its report names", path.display()));
        }
        Ok(())
    }
}
