//! The words of a script, as far as they show what it will start.

use std::fs::File;
use std::io::Read;

use super::container::cleaning_runtime;
use super::table::{Known, stem};

/// How much of a script is read.
const HEAD: u64 = 64 << 10;

/// What a command line and its scripts mention, outside comments.
#[derive(Debug, Default)]
pub(super) struct Mentions {
    pub(super) words: Vec<String>,
    /// Those of the words that could be run.
    pub(super) commands: Vec<String>,
    /// The command's first argument.
    subcommand: Option<String>,
    pub(super) calls: Vec<Call>,
    pub(super) exports: Vec<String>,
    pub(super) cleaning_runtime: Option<&'static str>,
}

#[derive(Debug)]
pub(super) struct Call {
    /// The function's name, without its module.
    pub(super) name: String,
    /// Whether its first argument is missing or `None`, which leaves a pool to choose its size.
    pub(super) takes_default: bool,
}

impl Call {
    /// `arguments` is the rest of the line after the bracket.
    fn new(word: &str, arguments: &str) -> Self {
        let first = arguments.find([',', ')']).map(|end| &arguments[..end]);
        let value = first.and_then(|first| first.rsplit('=').next()).map(str::trim);
        Self {
            name: word.rsplit('.').next().unwrap_or(word).to_owned(),
            takes_default: matches!(value, Some("" | "None")),
        }
    }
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

/// The variables to which a line of a shell script exports a value that does not build on the one before.
fn exports(line: &str) -> impl Iterator<Item = &str> {
    let lists = line.split([';', '&']).filter_map(|statement| statement.trim_start().strip_prefix("export "));
    let assignments = lists.flat_map(str::split_whitespace).filter_map(|word| word.split_once('='));
    assignments
        .map(|(name, _)| name)
        .filter(|name| !line.contains(&format!("${name}")) && !line.contains(&format!("${{{name}")))
}

impl Mentions {
    /// What a command line shows before any script is read.
    pub(super) fn of_command(words: &[String]) -> Self {
        Self {
            commands: words.first().into_iter().cloned().collect(),
            subcommand: words.get(1).cloned(),
            cleaning_runtime: cleaning_runtime(&words.join(" ")),
            ..Self::default()
        }
    }

    /// The word by which a known program is mentioned, if it is.
    pub(super) fn name_of<'a>(&'a self, known: &'a Known) -> Option<&'a str> {
        let command = self.commands.iter().map(|word| stem(word)).find(|name| known.commands.hold(name));
        let mut modules = self.words.iter().flat_map(|word| [word.as_str(), stem(word)]);
        let own = self.commands.first().zip(self.subcommand.as_ref());
        let mut pairs = own.into_iter().chain(self.words.iter().zip(self.words.iter().skip(1)));
        command
            .or_else(|| pairs.find_map(|(first, second)| known.commands.pair(stem(first), second)))
            .or_else(|| modules.find(|word| known.words.hold(word)))
    }

    /// In Python a command stands at the start of a string; elsewhere its name is a module's, or prose.
    pub(super) fn add(&mut self, text: &str, is_python: bool) {
        let is_break = |c: char| !c.is_alphanumeric() && !"_-./".contains(c);
        self.cleaning_runtime = self.cleaning_runtime.or_else(|| cleaning_runtime(text));
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let (mut rest, mut follows_quote) = (line.split(" # ").next().unwrap_or_default(), false);
            self.exports.extend(exports(rest).map(str::to_owned));
            for piece in rest.split_inclusive(is_break) {
                rest = &rest[piece.len()..];
                let word = piece.trim_end_matches(is_break);
                if !word.is_empty() {
                    self.words.push(word.to_owned());
                    self.commands.extend((follows_quote || !is_python).then(|| word.to_owned()));
                    self.calls.extend(piece.ends_with('(').then(|| Call::new(word, rest)));
                }
                follows_quote = piece.ends_with(['"', '\'']);
            }
        }
    }
}
