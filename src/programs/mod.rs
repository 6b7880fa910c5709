//! What can be told about the command without running it, by the table of known programs.
#![forbid(unsafe_code)]

mod container;
pub mod kokkos;
pub mod launch;
mod linked;
mod needs;
mod script;
mod table;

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

use itertools::Itertools;
pub use table::{Kind, Known, Patterns, kind_of, stem};

use crate::environ::Environ;
use crate::job::{CountsNode, Needs, OwnThreads, Program};
use script::Mentions;

/// A script is among the first files that its interpreter's arguments name.
const MOST_SCRIPTS: usize = 2;
const MOST_NAMED_SCRIPTS: usize = 4;
const MOST_ARGUMENTS: usize = 32;
const LONGEST_ANSWER: u64 = 1 << 20;

/// The program and its arguments; empty when a plan is shown without one.
#[derive(Clone, Debug, Default)]
pub struct Command(pub Vec<OsString>);

fn kind_of_command(word: &str, table: &[Known]) -> Option<Kind> {
    kind_of(table, |known| known.commands.hold(stem(word)))
}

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
        kind_of_command(&self.0.first()?.to_string_lossy(), table)
    }

    /// The largest count that the command line itself gives to a known program's thread flag.
    pub fn threads(&self, table: &[Known]) -> Option<usize> {
        let words = || self.0.iter().filter_map(|word| word.to_str());
        let is_run = |known: &&Known| words().take(MOST_ARGUMENTS).any(|word| known.commands.hold(stem(word)));
        let programs: Vec<&Known> = table.iter().filter(is_run).collect();
        let pairs = words().tuple_windows().chain(words().filter_map(|word| word.split_once('=')));
        let counts = pairs.filter(|(flag, _)| programs.iter().any(|known| known.thread_flags.hold(flag)));
        counts.filter_map(|(_, count)| count.parse().ok()).max()
    }

    fn file(&self, environ: &Environ) -> Option<File> {
        self.0.first().and_then(|name| open(&on_path(name, environ).next().unwrap_or(name.into())))
    }

    /// This reads scripts that the user names, so the plugin asks only with the user's effective ids.
    pub fn needs(&self, environ: &Environ, table: &[Known]) -> Needs {
        needs::of(&self.mentions(self.file(environ).as_ref(), table), environ, table)
    }

    /// This also reads programs, so the plugin asks only once it has no ids but the user's.
    pub fn inspect(&self, environ: &Environ, table: &[Known], wants_view: bool) -> Program {
        let file = self.file(environ);
        let mentions = self.mentions(file.as_ref(), table);
        let pinnable = file.filter(|_| self.kind(table).is_none()).and_then(|file| linked::pinnable(file, table));
        let is_script = self.kind(table).is_none_or(|kind| matches!(kind, Kind::Shell | Kind::Python));
        let knows_better = is_script && mentions.words.iter().any(|word| word == "OMP_NUM_THREADS");
        let names = |kind: Kind| table.iter().any(|known| known.kind == kind && mentions.name_of(known).is_some());
        let own_threads = || table.iter().filter(|_| !knows_better).find_map(|known| own_threads(known, &mentions));
        Program {
            own_threads: names(Kind::Manager).then_some(OwnThreads::Managed).or_else(own_threads),
            runs_nproc: names(Kind::Nproc) || self.is_bare_shell(table),
            sets_threads: mentions.assigned.iter().any(|name| name == "OMP_NUM_THREADS"),
            sets_xla_flags: mentions.assigned.iter().any(|name| name == "XLA_FLAGS"),
            pinnable: pinnable.unwrap_or_default(),
            is_torchrun: self.is_torchrun(table),
            deals_gpus: mentions.words.iter().any(|word| word.replace('_', "-") == "--virtual-local-rank"),
            needs: if wants_view { needs::of(&mentions, environ, table) } else { Needs::default() },
            cleaning_runtime: mentions.cleaning_runtime.map(|runtime| installed_as(runtime, environ)),
            counts_node: counts_node(table, &mentions),
            places_tasks: mentions.commands.iter().any(|word| ["srun", "launch"].contains(&stem(word))),
            exports: mentions.exports,
        }
    }

    /// Such as `salloc`'s. What will be typed into it is unknown.
    fn is_bare_shell(&self, table: &[Known]) -> bool {
        let mut words = self.0.iter().map(|word| word.as_bytes());
        self.kind(table) == Some(Kind::Shell)
            && words.next().is_some_and(|name| name.ends_with(b"sh"))
            && words.all(|word| word.starts_with(b"-"))
    }

    /// Also behind `python -m` or `env`, but not in a script.
    fn is_torchrun(&self, table: &[Known]) -> bool {
        let is_behind = matches!(self.kind(table), Some(Kind::Shell | Kind::Python));
        let mut words =
            self.0.iter().take(if is_behind { MOST_ARGUMENTS } else { 1 }).map(|word| word.to_string_lossy());
        words.any(|word| {
            kind_of(table, |known| known.commands.hold(stem(&word)) || known.words.hold(&word)) == Some(Kind::Torchrun)
        })
    }

    fn mentions(&self, file: Option<&File>, table: &[Known]) -> Mentions {
        let words: Vec<String> = self.0.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let is_python = |word: &str| word.ends_with(".py") || kind_of_command(word, table) == Some(Kind::Python);
        let has_python_head = |text: &str| {
            text.lines().next().is_some_and(|line| line.starts_with("#!") && line.split(' ').any(is_python))
        };
        let mut mentions = Mentions::of_command(&words);
        match self.kind(table) {
            Some(kind @ (Kind::Shell | Kind::Python)) => {
                words[1..].iter().for_each(|word| mentions.add(word, kind == Kind::Python));
                // After `sh -c`, one argument is a whole command line.
                let paths =
                    words[1..].iter().flat_map(|word| [word.as_str()].into_iter().chain(word.split(' '))).dedup();
                let scripts =
                    paths.take(MOST_ARGUMENTS).filter_map(|path| Some((path, script::head(&open(Path::new(path))?)?)));
                for (path, text) in scripts.take(MOST_SCRIPTS) {
                    mentions.add(&text, kind == Kind::Python || is_python(path) || has_python_head(&text));
                }
            }
            Some(_) => mentions.words = words.clone(),
            None => file.and_then(script::head).iter().for_each(|text| {
                mentions.add(text, is_python(&words[0]) || has_python_head(text));
                // A script may pass its arguments on.
                mentions.words.extend(words[1..].iter().cloned());
            }),
        }
        // A job script often does no more than start another, or a program in Python or R.
        if self.kind(table) != Some(Kind::Python) {
            let is_program = |word: &&String| [".py", ".R", ".r", ".sh"].iter().any(|suffix| word.ends_with(suffix));
            let named = mentions.commands.iter().filter(is_program).filter(|word| !words.contains(word)).unique();
            let texts = named
                .take(MOST_ARGUMENTS)
                .filter_map(|path| Some((path.ends_with(".sh"), script::head(&open(Path::new(path))?)?)));
            for (is_shell, text) in texts.take(MOST_NAMED_SCRIPTS).collect_vec() {
                mentions.add(&text, !is_shell);
            }
        }
        mentions
    }
}

/// A pool counts the node if it is left to choose its size, and is taken to if the script counts the node anywhere.
fn counts_node(table: &[Known], mentions: &Mentions) -> Option<CountsNode> {
    let entries = |kind: Kind| table.iter().filter(move |known| known.kind == kind);
    let calls =
        |kind: Kind| mentions.calls.iter().filter(move |call| entries(kind).any(|known| known.calls.hold(&call.name)));
    let counter = calls(Kind::Counter).map(|call| format!("{}()", call.name)).next();
    let counter =
        counter.or_else(|| entries(Kind::Counter).find_map(|known| mentions.name_of(known)).map(str::to_owned));
    let pool = calls(Kind::Pool).find(|call| call.takes_default || counter.is_some());
    pool.map(|call| CountsNode::Workers(format!("{}()", call.name))).or(counter.map(CountsNode::Only))
}

/// Apptainer is also installed under its old name, and then remarks on every variable that has the old prefix.
fn installed_as(runtime: &'static str, environ: &Environ) -> &'static str {
    let real = on_path(runtime.as_ref(), environ).next().and_then(|path| path.canonicalize().ok());
    if real.is_some_and(|path| path.ends_with("apptainer")) { "apptainer" } else { runtime }
}

fn own_threads(known: &Known, mentions: &Mentions) -> Option<OwnThreads> {
    let name = mentions.name_of(known)?.to_owned();
    if matches!(known.kind, Kind::Launcher | Kind::Torchrun) {
        return Some(OwnThreads::Workers(name));
    }
    let flag = mentions.words.iter().find(|word| known.thread_flags.hold(word))?;
    Some(OwnThreads::Flag(format!("{name} {flag}")))
}

/// The programs that a command's name can mean, in the order of `PATH`.
pub fn on_path(name: &OsStr, environ: &Environ) -> impl Iterator<Item = PathBuf> {
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    let folders = if name.as_bytes().contains(&b'/') { None } else { environ.raw("PATH") };
    std::env::split_paths(folders.unwrap_or_default()).map(move |folder| folder.join(name)).filter(is_program)
}

/// What a program prints, unless it is silent for longer than `patience`. It is killed afterwards.
pub fn answer_of(program: &mut process::Command, patience: Duration) -> Option<String> {
    let ((ours, theirs), mut answer) = (UnixStream::pair().ok()?, Vec::new());
    ours.set_read_timeout(Some(patience)).ok()?;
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
