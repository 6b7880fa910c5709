//! Where a report goes. No failure here reaches the job, and nothing but the report's own descriptor is held open.
//!
//! A file system may hang, so each is written to by a thread of its own, which nobody waits for beyond a deadline.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};

use cpu_config::deadline::Deadline;
use cpu_config_monitor::report::NodeReport;
use cpu_config_monitor::slurm::NodePosition;
use cpu_config_monitor::store::{self, Store, file, names};
use cpu_config_monitor::verdict::JobVerdict;
use nix::fcntl::{FcntlArg, fcntl};

use super::{Settings, hung, text};
use crate::Result;
use crate::output::plain;
use crate::process::helper::{descriptors, path_of};

pub struct Destination {
    /// Where the report is shown: a copy of a descriptor that we were started with.
    stream: Option<File>,
    /// Where a failure is told.
    errors: Option<File>,
    /// The place of `--output` or the user's store, and those that get copies.
    own: Option<Place>,
    copies: Vec<Place>,
    store: Option<Store>,
    json: bool,
}

/// A folder that gets a file of this watcher's, or a file that gets a line.
struct Place {
    path: PathBuf,
    random: String,
    json: bool,
    /// The end of the last write.
    writing: Option<Receiver<io::Result<()>>>,
}

fn identity(found: Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

fn copy_of(descriptor: BorrowedFd<'_>) -> Option<File> {
    descriptor.try_clone_to_owned().ok().map(File::from)
}

/// A path such as /dev/stdout means something else once our own descriptors are closed.
#[allow(unsafe_code)]
fn inherited(path: &Path) -> Option<File> {
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return None;
    }
    let wanted = identity(path.metadata().ok()?);
    let is_it = |descriptor: &RawFd| fs::metadata(path_of(*descriptor)).map(identity).ok() == Some(wanted);
    // SAFETY: the descriptor has just been listed, and this process has closed nothing since.
    let borrowed = descriptors().into_iter().filter(is_it).map(|open| unsafe { BorrowedFd::borrow_raw(open) });
    let can_write = |descriptor: &BorrowedFd<'_>| {
        fcntl(descriptor, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
    };
    borrowed.into_iter().find(can_write).and_then(copy_of)
}

fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || sender.send(work()));
    receiver
}

/// The result of work on `path`, unless that is still stuck there at the `deadline`.
fn wait_for<T>(result: &Receiver<T>, path: &Path, deadline: Deadline) -> Option<T> {
    let result = result.recv_timeout(deadline.left());
    if let Err(RecvTimeoutError::Timeout) = result {
        hung::mark(path);
    }
    result.ok()
}

impl Place {
    fn new(path: &Path, json: bool) -> Self {
        Self { path: path.to_owned(), random: file::random_word(), json, writing: None }
    }

    /// A file that others add to gets only the last report. That waits for the write before it, and no other does.
    fn start_writing(&mut self, report: &NodeReport) -> Result<()> {
        let is_last = report.due_ms.is_none();
        let is_busy = || self.writing.as_ref().is_some_and(|end| matches!(end.try_recv(), Err(TryRecvError::Empty)));
        if is_last || self.json && !is_busy() {
            let name = format!("{}.{}", names::of_report(report, &self.random), if self.json { "json" } else { "txt" });
            let (place, path) = (self.path.clone(), store::place_for(&self.path, report));
            let (text, earlier) = (text::of(report, self.json)?, self.writing.take());
            self.writing = Some(in_background(move || {
                if let Some(end) = earlier {
                    let _ = end.recv();
                }
                hung::check(&place)?;
                if file::is_folder(&path) {
                    file::replace(&path, &name, &text)
                } else if is_last {
                    file::append(&path, &text)
                } else {
                    Ok(())
                }
            }));
        }
        Ok(())
    }

    fn finish(&self, deadline: Deadline) -> std::result::Result<(), String> {
        let result = self.writing.as_ref().and_then(|end| wait_for(end, &self.path, deadline));
        let result = result.unwrap_or(Err(ErrorKind::TimedOut.into()));
        result.map_err(|error| format!("cannot write {}: {error}", self.path.display()))
    }
}

impl Destination {
    /// With `may_be_inherited`, the output's path is looked at now, since it may name one of our descriptors.
    pub fn new(settings: &Settings, may_be_inherited: bool) -> Self {
        let inherited = |path| if may_be_inherited { inherited(path) } else { None };
        let errors = || if settings.is_silent { None } else { copy_of(io::stderr().as_fd()) };
        let (stream, path) = match settings.output.as_deref().map(|path| (inherited(path), path)) {
            Some((None, path)) => (None, Some(path)),
            Some((stream, _)) => (stream, None),
            None => (errors(), settings.store.as_deref()),
        };
        Self {
            stream,
            errors: errors(),
            own: path.map(|path| Place::new(path, settings.json || settings.store.is_some())),
            copies: settings.copies.iter().map(|path| Place::new(path, true)).collect(),
            store: settings.store.clone().map(Store),
            json: settings.json,
        }
    }

    /// Lets go of standard error once `command` has, unless that is a file, for whose end nobody waits.
    #[cfg(target_os = "linux")]
    pub fn follow_standard_error(&mut self, command: u32) {
        let found = self.errors.as_ref().and_then(|errors| errors.metadata().ok());
        let Some(ours) = found.filter(|found| !found.is_file()).map(identity) else { return };
        let is_closed = fs::metadata(format!("/proc/{command}/fd/2")).map(identity).ok() != Some(ours);
        // A process that is ending loses its program before its descriptors.
        if is_closed && fs::read_link(format!("/proc/{command}/exe")).is_ok() {
            self.errors = None;
        }
    }

    /// Starts to write a report into every place. The user's store is only for jobs.
    pub fn save(&mut self, report: &NodeReport) -> Result<()> {
        if self.store.is_some() && report.job.is_none() {
            self.own = None;
        }
        self.own.iter_mut().chain(&mut self.copies).try_for_each(|place| place.start_writing(report))
    }

    /// Saves and shows the last report, by the `deadline`. One that cannot be saved goes to standard error.
    pub fn deliver(&mut self, report: &NodeReport, position: NodePosition, deadline: Deadline) -> Result<()> {
        self.save(report)?;
        let for_saving = if self.store.is_some() || self.own.is_none() { deadline.halfway() } else { deadline };
        let saved = self.own.as_ref().map_or(Ok(()), |place| place.finish(for_saving));
        let store = if self.own.is_some() { self.store.clone() } else { None };
        match (store, saved) {
            (None, Ok(())) => self.show(&text::of(report, self.json)?),
            (None, Err(problem)) => self.warn(&format!("{problem}; here is the report"), &text::of(report, self.json)?),
            (Some(store), Ok(())) => self.conclude(store, report, position, deadline),
            (Some(_), Err(problem)) if position.node == 0 => {
                let note =
                    plain(&format!("cpu-config: {problem}; this verdict is not kept, and covers only this node"));
                self.show(&format!("{note}\n{}", text::of(report, false)?));
            }
            (Some(_), Err(_)) => {}
        }
        for place in &self.copies {
            let _ = place.finish(for_saving);
        }
        Ok(())
    }

    /// Shows the whole job's verdict, if that falls to this node.
    fn conclude(&self, store: Store, report: &NodeReport, position: NodePosition, deadline: Deadline) {
        let path = store.0.clone();
        let (own, (sender, verdict)) = (report.clone(), mpsc::channel());
        let tidied = in_background(move || {
            let verdict = store.conclude(&own, position, deadline);
            let is_last = verdict.is_some();
            let _ = sender.send(verdict);
            is_last.then(|| store.tidy(&own))
        });
        let alone = || (position.node == 0).then(|| JobVerdict::of(report, &[]));
        if let Some(verdict) = wait_for(&verdict, &path, deadline).unwrap_or_else(alone) {
            self.show(&text::page(&verdict, if verdict.nodes.len() > 1 { &[] } else { &report.ranks }));
        }
        wait_for(&tidied, &path, deadline);
    }

    fn show(&self, text: &str) {
        if let Some(Err(error)) = self.stream.as_ref().map(|mut stream| stream.write_all(text.as_bytes())) {
            self.warn(&format!("cannot write it: {error}; here is the report"), text);
        }
    }

    pub fn warn(&self, problem: &str, more: &str) {
        if let Some(mut errors) = self.errors.as_ref() {
            let _ = errors.write_all(format!("cpu-config: {}\n{more}", plain(problem)).as_bytes());
        }
    }
}
