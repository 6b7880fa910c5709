//! The words of a script, as far as they show what it will start.

use std::fs::File;
use std::io::Read;

use super::container::cleaning_runtime;
use super::table::{Known, stem};

/// How much of a script is read.
const HEAD: u64 = 64 << 10;

/// After one of these, a statement goes on with a command.
const PREFIXES: [&str; 12] =
    ["if", "then", "else", "elif", "while", "until", "do", "time", "exec", "nohup", "env", "srun"];

/// What a command line and its scripts mention, outside comments.
#[derive(Debug, Default)]
pub(super) struct Mentions {
    /// An empty one stands between the statements of a shell script.
    pub(super) words: Vec<String>,
    /// Those of the words that could be run.
    pub(super) commands: Vec<String>,
    /// Those that start a statement, and so surely are.
    pub(super) starts: Vec<String>,
    /// The command line itself.
    line: Vec<String>,
    /// The variables that it may give a value of its own: any that Python names, and those that a shell assigns to.
    pub(super) assigned: Vec<String>,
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

/// Whether a shell's value holds a variable, other than to choose a default for it.
fn builds_on(value: &str, name: &str) -> bool {
    [format!("${name}"), format!("${{{name}}}"), format!("${{{name}:-}}")].iter().any(|form| value.contains(form))
}

impl Mentions {
    /// What a command line shows before any script is read.
    pub(super) fn of_command(words: &[String]) -> Self {
        Self {
            commands: words.first().into_iter().cloned().collect(),
            starts: words.first().into_iter().cloned().collect(),
            line: words.to_vec(),
            cleaning_runtime: cleaning_runtime(&words.join(" ")),
            ..Self::default()
        }
    }

    /// The word by which a known program is mentioned, if it is.
    pub(super) fn name_of<'a>(&'a self, known: &'a Known) -> Option<&'a str> {
        let command = self.commands.iter().map(|word| stem(word)).find(|name| known.commands.hold(name));
        let mut modules = self.words.iter().flat_map(|word| [word.as_str(), stem(word)]);
        let mut tails = [&self.line[..]].into_iter().chain((0..self.words.len()).map(|start| &self.words[start..]));
        command
            .or_else(|| tails.find_map(|words| known.commands.pair(stem(words.first()?), &words[1..])))
            .or_else(|| modules.find(|word| known.words.hold(word)))
    }

    /// In Python a command stands at the start of a string; elsewhere its name is a module's, or prose.
    pub(super) fn add(&mut self, text: &str, is_python: bool) {
        let is_break = |c: char| !c.is_alphanumeric() && !"_-./".contains(c);
        self.cleaning_runtime = self.cleaning_runtime.or_else(|| cleaning_runtime(text));
        let (mut open_quote, mut goes_on) = (None, true);
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let (mut rest, mut follows_quote) = (line.split(" # ").next().unwrap_or_default(), false);
            self.words.extend((!is_python && !goes_on && open_quote.is_none()).then(String::new));
            goes_on = line.ends_with('\\');
            self.exports.extend(exports(rest).map(str::to_owned));
            let mut is_start = !is_python;
            for piece in rest.split_inclusive(is_break) {
                rest = &rest[piece.len()..];
                let word = piece.trim_end_matches(is_break);
                if !word.is_empty() {
                    self.words.push(word.to_owned());
                    self.commands.extend((follows_quote || !is_python).then(|| word.to_owned()));
                    self.calls.extend(piece.ends_with('(').then(|| Call::new(word, rest)));
                    let is_variable = piece.ends_with('=');
                    self.starts.extend((is_start && !is_variable).then(|| word.to_owned()));
                    let is_assigned =
                        is_variable && !builds_on(rest, word) || piece.ends_with(':') && rest.starts_with('=');
                    self.assigned
                        .extend((if is_python { follows_quote } else { is_assigned }).then(|| word.to_owned()));
                    is_start = is_start && PREFIXES.contains(&word);
                }
                match (open_quote, piece.chars().next_back()) {
                    (None, Some(';' | '|' | '&')) if !is_python => self.words.push(String::new()),
                    (None, last @ Some('"' | '\'')) => open_quote = last,
                    (open, last) if open == last => open_quote = None,
                    _ => {}
                }
                follows_quote = piece.ends_with(['"', '\'']);
                is_start |= if is_python { follows_quote } else { piece.ends_with([';', '|', '&', '(', '`']) };
            }
        }
    }
}
