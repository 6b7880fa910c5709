//! Standard output and error.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::path::Path;

use log::{LevelFilter, Log, Metadata, Record};
use nix::sys::signal::{SigSet, Signal};

use crate::Result;

/// Everything that we print for people fits this many columns.
pub const WIDTH: usize = 80;

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    /// One write, so that the lines of different ranks do not mix.
    fn log(&self, record: &Record<'_>) {
        let lines: Vec<String> = record.args().to_string().lines().map(plain).collect();
        let _ = io::stderr().write_all(format!("cpu-config: {}\n", lines.join("\n")).as_bytes());
    }

    fn flush(&self) {}
}

pub fn install_logger() {
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
    // A panic is reported once, as an error like any other.
    std::panic::set_hook(Box::new(|_| {}));
}

/// Text from the machine or the user, with its control characters spelt out so that no terminal obeys them.
pub fn plain(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

/// A paragraph whose first line starts with `lead`, and whose others are indented as far.
pub fn wrapped(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
    textwrap::fill(&plain(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

/// The line that follows a list of `all` things, of which only `most` are shown.
pub fn the_rest(all: usize, most: usize, things: &str) -> String {
    if all > most { format!("{} more {things} are in --format json.\n", all - most) } else { String::new() }
}

pub fn uses_colour() -> bool {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !is_set("NO_COLOR") && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Prints a subcommand's result. A reader that has gone away, such as `head`, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<i32> {
    print_with(|stdout| stdout.write_all(text.as_ref()))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<i32> {
    print_with(|stdout| {
        serde_json::to_writer_pretty(&mut *stdout, value)?;
        stdout.write_all(b"\n")
    })
}

fn print_with(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) -> Result<i32> {
    SigSet::from(Signal::SIGPIPE).thread_block()?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}").into()),
        _ => Ok(0),
    }
}

/// Writes an archive to a new file, or to standard output.
pub fn save(archive: &[u8], file: Option<&Path>) -> Result<i32> {
    match file {
        None if io::stdout().is_terminal() => {
            Err("a capture is a tar archive; name a file for it: launch capture node.tar".into())
        }
        None => print(archive),
        Some(path) => match File::create_new(path).and_then(|mut file| file.write_all(archive)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(format!("{} exists; remove it or choose another name", path.display()).into())
            }
            Err(error) => Err(format!("cannot write {}: {error}", path.display()).into()),
            Ok(()) => Ok(0),
        },
    }
}
