//! What a command and its scripts run, import and set. This is the one reader of users' scripts.
//!
//! `syntax` parses a shell's text, `shell` follows its statements, `expansion` turns their words into text, and
//! `commands` follows each command into what that starts. `code` reads Python and R. Nothing is ever run, so every
//! branch of a condition counts. A mistake in a script is skipped over.

mod code;
mod commands;
mod expansion;
mod files;
mod shell;
mod syntax;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use files::Reach;
use shell::Reader;

use super::table::Known;
use crate::environ::Environ;

/// Stands in a word for an expansion whose value is unknown. No argument and no script can hold this character.
const HIDDEN: char = '\0';

#[derive(Debug, Default)]
pub struct Script {
    /// In the order of the text. `time mpirun app` is three: one from each of its words to the end of the line.
    pub runs: Vec<Run>,
    /// Modules of Python and packages of R. `from a import b` is `a.b`.
    pub imports: Vec<Import>,
    pub calls: Vec<Call>,
    pub assignments: Vec<Assignment>,
    /// The variables whose values it uses for more than a message.
    pub reads: BTreeSet<String>,
    /// The first command that is Python, or a program in Python.
    pub python: Option<Run>,
}

/// A line of a file, or else the command line.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub file: Option<Rc<str>>,
    pub line: usize,
}

/// One command. A line is listed once for each value that its variables may have.
#[derive(Clone, Debug)]
pub struct Run {
    /// The program without its folder or a suffix such as `.mpich`, or the module after `python -m`.
    pub name: String,
    /// The program as it is written, and its arguments.
    pub words: Vec<Word>,
    /// The program's file, if that was found.
    pub file: Option<PathBuf>,
    pub place: Place,
}

/// An argument as the program gets it, as far as the script and the task's variables show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word(String);

#[derive(Debug)]
pub struct Import {
    pub module: String,
    pub place: Place,
}

#[derive(Debug)]
pub struct Call {
    /// The function, with its module's real name, where it was imported: `mp.Pool` is `multiprocessing.Pool`.
    pub name: String,
    /// Whether the call's first argument is missing or `None`, which leaves a pool to choose its size.
    pub takes_default: bool,
    /// The names of its keyword arguments, except those that are 1 or `None`.
    pub keywords: Vec<String>,
    pub place: Place,
}

#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    pub value: Word,
    pub old_value: OldValue,
    /// Whether a shell exports it to all later commands.
    pub is_exported: bool,
    pub place: Place,
}

/// What an assignment does with the value that the variable had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldValue {
    /// `A=1`
    Replaced,
    /// `A=${A:-1}`
    Preferred,
    /// `A="$A 1"`
    Extended,
}

impl Script {
    /// What a task runs that starts with these words and variables.
    pub fn of_command(command: &[OsString], environ: &Environ, table: &[Known], reach: Reach) -> Self {
        let words: Vec<Word> = command.iter().map(|word| Word(word.to_string_lossy().into_owned())).collect();
        let mut reader = Reader::new(environ, table, reach);
        reader.start(&words, None);
        reader.script
    }

    /// What a shell runs that reads this text. No file is opened.
    pub fn of_shell(name: &str, text: &str, environ: &Environ, table: &[Known]) -> Self {
        let mut reader = Reader::new(environ, table, Reach::Text);
        reader.place.file = Some(name.into());
        reader.read_shell(&files::Text::of_file(text));
        reader.script
    }
}

impl Run {
    pub fn arguments(&self) -> &[Word] {
        &self.words[1..]
    }
}

impl Call {
    /// The function's name, without its module.
    pub fn function(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}

impl Word {
    /// Where a value is unknown, the text has a NUL, and after it the variable's name if there is one.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Whether the word holds an expansion whose value is unknown, such as a command's output or a module's variable.
    pub fn is_hidden(&self) -> bool {
        self.0.contains(HIDDEN)
    }

    /// Whether the word starts with an expansion whose value is unknown, and so may be a flag.
    pub fn starts_hidden(&self) -> bool {
        self.0.starts_with(HIDDEN)
    }

    pub fn is_flag(&self) -> bool {
        self.0.starts_with('-')
    }

    fn hidden(variable: &str) -> Self {
        Self(format!("{HIDDEN}{variable}"))
    }

    /// The task's own folder is an empty path, which a shell would write as a dot.
    fn of_path(path: &Path) -> Self {
        Self(Path::new(".").join(path).to_string_lossy().into_owned())
    }

    fn joined(words: &[Self]) -> Self {
        Self(words.iter().map(Self::text).collect::<Vec<_>>().join(" "))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{}:{}", file.escape_debug(), self.line),
            None => f.write_str("the command"),
        }
    }
}
