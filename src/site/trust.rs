//! Who may have written a file that every job reads.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{User, getuid};

use crate::error::{Error, Result};
use crate::launchers::SlurmConf;

/// Whoever can write the file, or replace it or a folder above it, sets variables in every user's tasks.
pub(super) fn check_writers(path: &Path, file: &File) -> Result<()> {
    let is_trusted = |owner: u32| {
        let slurms = || User::from_name(SlurmConf::read().ok()?.get("SlurmUser")?).ok()?.map(|user| user.uid.as_raw());
        // In the user namespace of a view, root shows as nobody, and so does everybody else but the user.
        let root_here = || fs::metadata("/proc").ok().map(|found| found.uid());
        owner == 0 || owner == getuid().as_raw() || Some(owner) == root_here() || Some(owner) == slurms()
    };
    let check = |place: &Path, found: Metadata| {
        // In a sticky folder nobody can replace what is not theirs, and a link's own mode means nothing.
        let guarded = found.is_symlink() || found.is_dir() && found.mode() & 0o1000 != 0;
        let fix = match place.display() {
            place if !is_trusted(found.uid()) => format!("chown root {place}"),
            place if found.mode() & 0o022 != 0 && !guarded => format!("chmod go-w {place}"),
            _ => return Ok(()),
        };
        Err(Error::file(path, format!("refused, since someone besides root and Slurm's user can write it; run {fix}")))
    };
    let failed = |error| Error::read(path, error);
    let found = file.metadata().map_err(failed)?;
    if !found.is_file() {
        return Err(Error::file(path, "is not a regular file"));
    }
    check(path, found)?;
    let real = fs::canonicalize(path).map_err(failed)?;
    let mut places: Vec<&Path> = path.ancestors().chain(real.ancestors()).collect();
    places.sort();
    places.dedup();
    places.into_iter().try_for_each(|place| check(place, fs::symlink_metadata(place).map_err(failed)?))
}
