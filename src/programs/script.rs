//! The words of a script, as far as they show what it will start.

use std::fs::File;
use std::io::Read;

use super::table::{Known, stem};

/// How much of a script is read.
const HEAD: u64 = 64 << 10;

/// What a command line and its scripts mention, outside comments.
#[derive(Debug, Default)]
pub(super) struct Mentions {
    pub(super) words: Vec<String>,
    /// Those of the words that could be run.
    pub(super) commands: Vec<String>,
}

/// The start of a file, unless it is no text.
pub(super) fn head(file: &File) -> Option<String> {
    let mut bytes = vec![0; 64];
    let mut rest = file.take(HEAD);
    let length = rest.read(&mut bytes).ok()?;
    bytes.truncate(length);
    // That spares a program's start the reading of its code.
    if !bytes.contains(&0) {
        rest.read_to_end(&mut bytes).ok()?;
    }
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

impl Mentions {
    /// The word by which a known program is mentioned, if it is.
    pub(super) fn name_of(&self, known: &Known) -> Option<&str> {
        let command = self.commands.iter().map(|word| stem(word)).find(|name| known.commands.hold(name));
        let mut modules = self.words.iter().flat_map(|word| [word.as_str(), stem(word)]);
        command.or_else(|| modules.find(|word| known.words.hold(word)))
    }

    /// In Python a command stands at the start of a string; elsewhere its name is a module's, or prose.
    pub(super) fn add(&mut self, text: &str, is_python: bool) {
        let is_break = |c: char| !c.is_alphanumeric() && !"_-./".contains(c);
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let mut follows_quote = false;
            for piece in line.split(" # ").next().unwrap_or_default().split_inclusive(is_break) {
                let word = piece.trim_end_matches(is_break);
                if !word.is_empty() {
                    self.words.push(word.to_owned());
                    self.commands.extend((follows_quote || !is_python).then(|| word.to_owned()));
                }
                follows_quote = piece.ends_with(['"', '\'']);
            }
        }
    }
}
