//! Writing a report where other users may write too, and while others read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use cpu_config::watched::STORE;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// What the name of a file ends in until it is whole.
pub const UNFINISHED: &str = ".new";

/// A part of a name that no other user can foresee, and so take first.
pub fn random_word() -> String {
    format!("{:08x}", RandomState::new().hash_one(0) as u32)
}

pub fn is_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir()
}

/// A new file that only its owner can read, and the group of its folder where the owner may give it to that.
pub fn create(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
    // Some file systems have no owners and modes.
    let _ = fs::metadata(path.with_file_name("."))
        .and_then(|folder| fchown(&file, None, Some(folder.gid())))
        .and_then(|()| file.set_permissions(Permissions::from_mode(0o640)));
    Ok(file)
}

/// A reader finds the earlier file or the new one, and never a part. A link of that name is replaced, not followed.
pub fn replace(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let is_in_store = folder.ancestors().any(|folder| folder.ends_with(STORE));
    let new = folder.join(format!(".{}{UNFINISHED}", random_word()));
    let attempt = || {
        DirBuilder::new().recursive(true).mode(if is_in_store { 0o700 } else { 0o777 }).create(folder)?;
        create(&new)
    };
    // Another step of the job may have removed the empty folder just now.
    let mut file = attempt().or_else(|_| attempt())?;
    // A network file system may say only now that it is full.
    let written = file.write_all(text.as_bytes()).and_then(|()| Ok(nix::unistd::close(file)?));
    written.and_then(|()| fs::rename(&new, folder.join(name))).inspect_err(|_| _ = fs::remove_file(&new))
}

/// Other nodes may add to the file too.
pub fn append(path: &Path, text: &str) -> io::Result<()> {
    // A FIFO without a reader would block the opening for ever.
    let existing = || File::options().append(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
    let mut file = create(path)
        .or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { existing() } else { Err(error) })?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    file.write_all(text.as_bytes())
}
