//! What can be told about the command without running it, by the table of known programs.
#![forbid(unsafe_code)]

mod container;
mod findings;
mod inspection;
pub mod kokkos;
pub mod launch;
mod linked;
mod needs;
pub mod script;
mod table;
mod torchrun;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::Duration;

pub use inspection::Inspection;
use itertools::Itertools;
pub use table::{BUILT_IN, Kind, Known, Patterns, kind_of, stem};

use crate::environ::Environ;

const MOST_ARGUMENTS: usize = 32;
const LONGEST_ANSWER: u64 = 1 << 20;

/// The program and its arguments; empty when a plan is shown without one.
#[derive(Clone, Debug, Default)]
pub struct Command(pub Vec<OsString>);

impl Command {
    /// The command as it would be unwatched: without `launch watch` and its flags, wherever they stand in it.
    pub fn new(words: &[OsString]) -> Self {
        let is_watch = |pair: &[OsString]| Path::new(&pair[0]).ends_with("launch") && pair[1] == "watch";
        let watch = words.windows(2).position(is_watch);
        match watch.and_then(|start| Some((start, start + words[start..].iter().position(|word| word == "--")?))) {
            Some((start, end)) => Self([&words[..start], &words[end + 1..]].concat()),
            None => Self(words.to_vec()),
        }
    }

    pub fn kind(&self, table: &[Known]) -> Option<Kind> {
        let name = self.0.first()?.to_string_lossy();
        kind_of(table, |known| known.commands.matches(stem(&name)))
    }

    /// The largest count that the command line itself gives to a known program's thread flag.
    pub fn threads(&self, table: &[Known]) -> Option<usize> {
        let words = || self.0.iter().filter_map(|word| word.to_str());
        let is_run = |known: &&Known| words().take(MOST_ARGUMENTS).any(|word| known.commands.matches(stem(word)));
        let programs: Vec<&Known> = table.iter().filter(is_run).collect();
        let pairs = words().tuple_windows().chain(words().filter_map(|word| word.split_once('=')));
        let counts = pairs.filter(|(flag, _)| programs.iter().any(|known| known.thread_flags.matches(flag)));
        counts.filter_map(|(_, count)| count.parse().ok()).max()
    }

    fn file(&self, environ: &Environ) -> Option<File> {
        self.0.first().and_then(|name| open(&on_path(name, environ).next().unwrap_or(name.into())))
    }

    /// Whether the table knows the program, with or without its subcommand.
    fn is_known(&self, table: &[Known]) -> bool {
        let name = self.0.first().map(|word| word.to_string_lossy()).unwrap_or_default();
        table.iter().any(|known| known.commands.matches_program(stem(&name)))
    }

    /// Whether the command is a shell without a script, as salloc's is. What will be typed into it is unknown.
    fn is_bare_shell(&self, table: &[Known]) -> bool {
        let mut words = self.0.iter().map(|word| word.as_bytes());
        self.kind(table) == Some(Kind::Shell)
            && words.next().is_some_and(|name| name.ends_with(b"sh"))
            && words.all(|word| word.starts_with(b"-"))
    }
}

/// The programs that a command's name can mean, in the order of `PATH`.
pub fn on_path(name: &OsStr, environ: &Environ) -> impl Iterator<Item = PathBuf> {
    let folders = if name.as_bytes().contains(&b'/') { None } else { environ.raw("PATH") };
    in_folders(name, folders.unwrap_or_default())
}

fn in_folders(name: &OsStr, folders: &OsStr) -> impl Iterator<Item = PathBuf> {
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    std::env::split_paths(folders).map(move |folder| folder.join(name)).filter(is_program)
}

/// What a program prints, unless it is silent for longer than `timeout`. It is killed afterwards.
pub fn answer_of(program: &mut process::Command, timeout: Duration) -> Option<String> {
    let ((ours, theirs), mut answer) = (UnixStream::pair().ok()?, Vec::new());
    ours.set_read_timeout(Some(timeout)).ok()?;
    let mut child = program.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(Stdio::null()).spawn().ok()?;
    // Our own copy of its end would keep the answer from ending.
    program.stdout(Stdio::null());
    let heard = ours.take(LONGEST_ANSWER).read_to_end(&mut answer);
    let _ = child.kill().and_then(|()| child.wait());
    heard.ok().map(|_| String::from_utf8_lossy(&answer).into_owned())
}

/// Only a regular file: reading a pipe or a device would take the program's input away.
fn open(path: &Path) -> Option<File> {
    let is_regular = path.metadata().ok()?.is_file();
    is_regular.then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok())?
}
