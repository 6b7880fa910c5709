//! Finding the programs that a script runs and reading those that are scripts, within fixed limits.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Word;
use crate::programs::{in_folders, open};

/// How much of a script is read.
const HEAD: u64 = 64 << 10;
/// A compiled program has a NUL this early, so its code is never read.
const SAMPLE: u64 = 64;
const MOST_SCRIPTS: usize = 32;
/// Looking for a program is one, and so is looking into a file.
const MOST_SEARCHES: usize = 300;

/// How far the reader may look.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The reader touches no file.
    Text,
    Files,
}

/// The code of a script.
#[derive(Clone, Default)]
pub(super) struct Text {
    pub(super) code: Rc<str>,
    /// The file's name, unless the text is a part of the script that is being read.
    pub(super) name: Option<Rc<str>>,
    /// `None` for an argument or the like, all of which counts as on the line of its command.
    pub(super) first_line: Option<usize>,
}

impl Text {
    pub(super) fn of_file(code: &str) -> Self {
        let code = code.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { code: code.into(), name: None, first_line: Some(1) }
    }

    pub(super) fn of_word(word: &Word) -> Self {
        Self { code: word.text().into(), ..Self::default() }
    }
}

/// Where a shell looks for files. A child's changes to it end with the child.
#[derive(Clone)]
pub(super) struct Location {
    /// Where the script has gone with `cd`.
    pub(super) folder: PathBuf,
    /// The value of `PATH`.
    pub(super) search_path: Rc<OsStr>,
}

pub(super) struct Files {
    reach: Reach,
    pub(super) location: Location,
    /// The programs by name, each with the `PATH` that it was looked for on.
    programs: HashMap<String, (Rc<OsStr>, Option<PathBuf>)>,
    texts: HashMap<PathBuf, Option<Text>>,
    /// What the script itself writes into files.
    written: HashMap<PathBuf, String>,
    searches: usize,
    scripts_read: usize,
}

impl Files {
    pub(super) fn new(reach: Reach, search_path: &OsStr) -> Self {
        let location = Location { folder: PathBuf::new(), search_path: search_path.into() };
        let (programs, texts, written) = Default::default();
        Self { reach, location, programs, texts, written, searches: 0, scripts_read: 0 }
    }

    /// The file that a shell would run.
    pub(super) fn program(&mut self, name: &Word) -> Option<PathBuf> {
        if name.text().contains('/') {
            return Some(self.path(name));
        }
        let search_path = &self.location.search_path;
        let is_known = self.programs.get(name.text()).is_some_and(|(searched, _)| Rc::ptr_eq(searched, search_path));
        if !is_known && self.may_search() {
            self.searches += 1;
            let found = in_folders(name.text().as_ref(), search_path).next();
            self.programs.insert(name.text().to_owned(), (search_path.clone(), found));
        }
        self.programs.get(name.text())?.1.clone()
    }

    pub(super) fn may_search(&self) -> bool {
        self.reach == Reach::Files && self.searches < MOST_SEARCHES
    }

    pub(super) fn path(&self, name: &Word) -> PathBuf {
        self.location.folder.join(name.text().trim_start_matches("./"))
    }

    /// The script that a word names. A `cd` may have been in a subshell, so the task's own folder is tried too.
    pub(super) fn named(&mut self, name: &Word) -> Option<Text> {
        self.text(&self.path(name)).or_else(|| self.text(name.text().as_ref()))
    }

    pub(super) fn text(&mut self, path: &Path) -> Option<Text> {
        let name = path.file_name()?.to_string_lossy().replace(super::HIDDEN, "$");
        let named = |code: &str| Text { name: Some(name.as_str().into()), ..Text::of_file(code) };
        if let Some(code) = self.written.get(path) {
            return Some(named(code));
        }
        if !self.texts.contains_key(path) && self.may_search() && self.scripts_read < MOST_SCRIPTS {
            self.searches += 1;
            let code = open(path).and_then(|file| head(&file));
            self.scripts_read += usize::from(code.is_some());
            self.texts.insert(path.to_owned(), code.as_deref().map(named));
        }
        self.texts.get(path)?.clone()
    }

    pub(super) fn write(&mut self, name: &Word, text: &str, appends: bool) {
        let contents = self.written.entry(self.path(name)).or_default();
        if !appends {
            contents.clear();
        }
        if contents.len() + text.len() < HEAD as usize {
            contents.extend([text.trim_end_matches('\n'), "\n"]);
        }
    }
}

/// The start of a file, unless it is no text.
fn head(file: &File) -> Option<String> {
    let mut bytes = Vec::new();
    for length in [SAMPLE, HEAD - SAMPLE] {
        file.take(length).read_to_end(&mut bytes).ok()?;
        if bytes.contains(&0) {
            return None;
        }
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
