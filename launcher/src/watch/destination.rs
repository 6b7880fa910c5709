//! Where a report goes. No failure here reaches the job, and nothing but the report's own descriptor is held open.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cpu_config_monitor::report::NodeReport;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::Settings;
use crate::output::plain;
use crate::process::helper::{descriptors, path_of};

pub struct Destination {
    output: Output,
    suffix: &'static str,
    /// Where a failure is told.
    errors: Output,
}

enum Output {
    /// A copy of a descriptor that we were started with.
    Inherited(File),
    /// This is opened only at the end, since the job may remove or replace it.
    Path(PathBuf),
    Nowhere,
}

fn identity(found: Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

impl Output {
    fn inherited(descriptor: BorrowedFd<'_>) -> Self {
        descriptor.try_clone_to_owned().map_or(Self::Nowhere, |copy| Self::Inherited(copy.into()))
    }

    /// A path such as /dev/stdout means something else once our own descriptors are closed.
    #[allow(unsafe_code)]
    fn at(path: &Path) -> Self {
        let wanted = fs::metadata(path).map(identity).ok();
        let is_it =
            |descriptor: &RawFd| wanted.is_some() && fs::metadata(path_of(*descriptor)).map(identity).ok() == wanted;
        // SAFETY: it has just been listed, and this process has closed nothing since.
        let borrowed = descriptors().into_iter().filter(is_it).map(|open| unsafe { BorrowedFd::borrow_raw(open) });
        let can_write = |descriptor: &BorrowedFd<'_>| {
            fcntl(descriptor, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
        };
        borrowed.into_iter().find(can_write).map_or_else(|| Self::Path(path.to_owned()), Self::inherited)
    }

    /// A file is added to, since other ranks may write to it too. `name` is that of a new file in a folder.
    fn write(&self, text: &str, name: &str) -> io::Result<()> {
        let append = |path: &Path| {
            // A FIFO without a reader would block the opening for ever.
            let mut file = File::options().create(true).append(true).custom_flags(libc::O_NONBLOCK).open(path)?;
            fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
            file.write_all(text.as_bytes())
        };
        match self {
            Self::Inherited(file) => (&*file).write_all(text.as_bytes()),
            Self::Path(path) if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                fs::create_dir_all(path).and_then(|()| append(&path.join(name)))
            }
            Self::Path(path) => append(path),
            Self::Nowhere => Ok(()),
        }
    }
}

impl Destination {
    pub fn new(settings: &Settings) -> Self {
        let output = settings.output.as_deref().map_or_else(|| Output::inherited(io::stderr().as_fd()), Output::at);
        Self {
            output,
            suffix: if settings.json { "json" } else { "txt" },
            errors: Output::inherited(io::stderr().as_fd()),
        }
    }

    /// Lets go of standard error once `command` has, unless that is a file, for whose end nobody waits.
    #[cfg(target_os = "linux")]
    pub fn follow_standard_error(&mut self, command: u32) {
        let Output::Inherited(errors) = &self.errors else { return };
        let Some(ours) = errors.metadata().ok().filter(|found| !found.is_file()).map(identity) else { return };
        let is_closed = fs::metadata(format!("/proc/{command}/fd/2")).map(identity).ok() != Some(ours);
        // A process that is ending loses its program before its descriptors.
        if is_closed && fs::read_link(format!("/proc/{command}/exe")).is_ok() {
            self.errors = Output::Nowhere;
        }
    }

    /// A report that cannot be saved goes to standard error.
    pub fn deliver(&self, report: &NodeReport, text: &str) {
        let rank = report.ranks.first().map_or(0, |rank| rank.local_rank);
        let name = format!("{}.{rank}.{}.{}", report.host.replace('/', "_"), std::process::id(), self.suffix);
        if let Err(error) = self.output.write(text, &name) {
            let place = if let Output::Path(path) = &self.output { path.display().to_string() } else { "it".into() };
            self.warn(&format!("cannot write {place}: {error}; here is the report"), text);
        }
    }

    pub fn warn(&self, problem: &str, more: &str) {
        let _ = self.errors.write(&format!("cpu-config: {}\n{more}", plain(problem)), "");
    }
}
