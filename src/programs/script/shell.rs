//! Following a shell's statements: its variables, its functions and its built-in commands.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem;
use std::path::Path;
use std::rc::Rc;

use super::commands::SETUP_FUNCTIONS;
use super::expansion::{Choice, Value, size};
use super::files::{Files, Reach, Text};
use super::syntax::{self, Command, Input, Output, Part, Parts, Statement, literal};
use super::{Assignment, OldValue, Place, Script, Word};
use crate::environ::Environ;
use crate::programs::table::Known;

/// How deep functions, scripts and commands such as `env` are followed into each other.
const DEEPEST: usize = 24;
/// How many bytes all variables, functions and further scripts together may add to the text. After that the rest of the
/// text is still read, but nothing in it is expanded. This keeps the reader's time linear.
const BUDGET: usize = 4 << 20;
/// What a word or a statement costs besides its text.
pub(super) const OVERHEAD: usize = 32;
/// How many of the values that a variable has in different branches are followed.
pub(super) const MOST_VALUES: usize = 4;
const DECLARATIONS: [&str; 5] = ["export", "local", "declare", "typeset", "readonly"];

pub(super) struct Reader<'a> {
    pub(super) script: Script,
    pub(super) environ: &'a Environ,
    pub(super) table: &'a [Known],
    pub(super) files: Files,
    pub(super) place: Place,
    /// The values that each may have, with the latest first.
    pub(super) variables: HashMap<Rc<str>, Rc<[Value]>>,
    pub(super) choice: Choice,
    /// `$0`, `$1` and so on.
    pub(super) arguments: Vec<Word>,
    /// Whether the words that are being expanded are only printed.
    pub(super) is_message: bool,
    pub(super) is_captured: bool,
    pub(super) is_conditional: bool,
    /// Whether the script has activated an environment of conda or its like, whose programs we cannot find.
    pub(super) has_environment: bool,
    /// The texts that are being read, so that a script that starts itself is read once.
    pub(super) open_texts: Vec<Rc<str>>,
    functions: HashMap<String, Function>,
    first_line: Option<usize>,
    /// The place in `script.assignments` of each variable's latest.
    latest_assignments: HashMap<String, usize>,
    depth: usize,
    budget: usize,
}

struct Function {
    body: Rc<[Statement]>,
    place: Place,
    first_line: Option<usize>,
}

/// The two sides of `NAME=value`.
struct Sides<'a> {
    name: &'a str,
    appends: bool,
    /// The value is this text and then the parts.
    start: &'a str,
    parts: &'a [Part],
}

fn sides(word: &Parts) -> Option<Sides<'_>> {
    let [Part::Literal(text), parts @ ..] = &word[..] else { return None };
    let (left, start) = text.split_once('=')?;
    let name = left.trim_end_matches('+');
    Environ::is_name(name).then_some(Sides { name, appends: name != left, start, parts })
}

impl Sides<'_> {
    fn old_value(&self) -> OldValue {
        let own = self.parts.iter().find_map(|part| match part {
            Part::Variable(variable) if variable.name == self.name => Some(variable),
            _ => None,
        });
        match own {
            _ if self.appends => OldValue::Extended,
            Some(variable) if variable.operator != Some('+') && !variable.operand.is_empty() => OldValue::Preferred,
            Some(_) => OldValue::Extended,
            None => OldValue::Replaced,
        }
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(environ: &'a Environ, table: &'a [Known], reach: Reach) -> Self {
        Self {
            script: Script::default(),
            environ,
            table,
            files: Files::new(reach, environ.raw("PATH").unwrap_or_default()),
            place: Place::default(),
            variables: HashMap::new(),
            choice: Choice::default(),
            arguments: vec![Word::hidden("")],
            is_message: false,
            is_captured: false,
            is_conditional: false,
            has_environment: false,
            open_texts: Vec::new(),
            functions: HashMap::new(),
            first_line: None,
            latest_assignments: HashMap::new(),
            depth: 0,
            budget: BUDGET,
        }
    }

    /// Whether the budget still had so many bytes.
    pub(super) fn spend(&mut self, bytes: usize) -> bool {
        self.budget = self.budget.saturating_sub(bytes + OVERHEAD);
        self.budget > 0
    }

    pub(super) fn nested<T: Default>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= DEEPEST {
            return T::default();
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Makes `text` the one whose lines are counted while `read` runs.
    pub(super) fn within(&mut self, text: &Text, read: impl FnOnce(&mut Self)) {
        let is_outermost = self.open_texts.is_empty();
        if !self.spend(text.code.len()) && !is_outermost || self.open_texts.contains(&text.code) {
            return;
        }
        let outer = (self.place.clone(), mem::replace(&mut self.first_line, text.first_line));
        if text.name.is_some() {
            self.place.file = text.name.clone();
        }
        self.open_texts.push(text.code.clone());
        self.nested(read);
        self.open_texts.pop();
        (self.place, self.first_line) = outer;
    }

    /// `line` counts from 0, in the text that is being read.
    pub(super) fn go_to(&mut self, line: usize) {
        if let Some(first) = self.first_line {
            self.place.line = first + line;
        }
    }

    pub(super) fn read_shell(&mut self, text: &Text) {
        self.within(text, |reader| drop(reader.statements(&syntax::parse(&text.code))));
    }

    /// Returns what the last statement prints, if that is known.
    pub(super) fn statements(&mut self, statements: &[Statement]) -> Option<Text> {
        let mut printed = None;
        for statement in statements {
            self.spend(0);
            match statement {
                Statement::Command(command) => printed = self.command(command, printed),
                Statement::Function(name, _) if SETUP_FUNCTIONS.contains(&name.as_str()) => {}
                Statement::Function(name, body) => {
                    let (place, first_line) = (self.place.clone(), self.first_line);
                    self.functions.insert(name.clone(), Function { body: body.clone(), place, first_line });
                }
                Statement::Loop(name, words) => {
                    let values = self.fields(words).into_iter().take(MOST_VALUES).map(|word| vec![word]);
                    self.variables.insert(name.as_str().into(), values.collect());
                }
            }
        }
        printed
    }

    fn command(&mut self, command: &Command, piped: Option<Text>) -> Option<Text> {
        self.go_to(command.line);
        let (assignments, words) = command.words.split_at(command.words.iter().map_while(sides).count());
        let name = words.first().and_then(|word| literal(word)).unwrap_or_default();
        let outer = (self.is_conditional, self.is_message);
        self.is_conditional |= command.is_conditional;
        self.is_message =
            ["echo", "printf"].contains(&name) && matches!(command.output, Output::Inherited) && !self.is_captured;

        for assignment in assignments.iter().filter_map(sides) {
            // Before a command, a value holds only for that command, so the variable keeps its others too.
            self.assign(&assignment, !words.is_empty());
        }
        let mut printed = None;
        if DECLARATIONS.contains(&name) {
            self.declare(words);
        } else {
            let input = self.input(&command.input, piped);
            for words in self.alternatives(|reader| reader.fields(words)) {
                self.run(&words, input.as_ref());
                printed = printed.or_else(|| self.printed_by(&words, input.as_ref()));
            }
        }
        if let Output::File { path, appends } = &command.output {
            let path = self.text(path);
            if let Some(text) = printed.take() {
                self.files.write(&path, &text.code, *appends);
            }
        }
        (self.is_conditional, self.is_message) = outer;
        printed
    }

    fn input(&mut self, input: &Input, piped: Option<Text>) -> Option<Stdin> {
        match input {
            Input::Inherited => None,
            Input::Pipe => piped.map(Stdin::Text),
            Input::File(path) => Some(Stdin::File(self.text(path))),
            Input::Document(parts, line) => {
                let first_line = self.first_line.map(|first| first + line);
                Some(Stdin::Text(Text { first_line, ..Text::of_word(&self.text(parts)) }))
            }
        }
    }

    /// The output of the few commands with which scripts put together a path, a command or another script.
    fn printed_by(&self, words: &[Word], input: Option<&Stdin>) -> Option<Text> {
        let (name, arguments) = words.split_first()?;
        let operands = &arguments[arguments.iter().take_while(|word| word.is_flag()).count()..];
        let printed = match (name.text(), operands, input) {
            ("cat", [], Some(Stdin::Text(text))) => return Some(text.clone()),
            ("echo", ..) => Word::joined(operands),
            ("which" | "realpath" | "readlink", [operand], _) => operand.clone(),
            ("command", [operand], _) if arguments[0].text() == "-v" => operand.clone(),
            ("dirname", [operand], _) if !operand.is_hidden() => Word::of_path(Path::new(operand.text()).parent()?),
            ("pwd", ..) => Word::of_path(&self.files.location.folder),
            _ => return None,
        };
        Some(Text::of_word(&printed))
    }

    fn declare(&mut self, words: &[Parts]) {
        let exports = words.iter().take(2).any(|word| matches!(literal(word), Some("export" | "-x")));
        for word in &words[1..] {
            let assignment = sides(word);
            if let Some(assignment) = &assignment {
                self.assign(assignment, false);
            }
            let name = assignment.map(|sides| sides.name).or(literal(word));
            if let Some(&latest) = name.and_then(|name| self.latest_assignments.get(name)) {
                self.script.assignments[latest].is_exported |= exports;
            }
        }
    }

    fn assign(&mut self, sides: &Sides<'_>, keeps_others: bool) {
        let values = self.alternatives(|reader| {
            let mut value = if sides.appends { reader.value(sides.name).unwrap_or_default() } else { Vec::new() };
            if let [Part::List(words)] = sides.parts {
                value.extend(reader.fields(words));
            } else {
                let old = value.pop().unwrap_or_default();
                value.push(Word([old.text(), sides.start, reader.text(sides.parts).text()].concat()));
            }
            value
        });
        self.set(sides.name, values, sides.old_value(), keeps_others);
    }

    pub(super) fn set(&mut self, name: &str, mut values: Vec<Value>, old_value: OldValue, keeps_others: bool) {
        let value = values.first().map(|value| Word::joined(value)).unwrap_or_default();
        if name == "PATH" && !keeps_others {
            self.files.location.search_path = OsStr::new(value.text()).into();
        }
        let place = self.place.clone();
        self.latest_assignments.insert(name.to_owned(), self.script.assignments.len());
        self.script.assignments.push(Assignment { name: name.to_owned(), value, old_value, is_exported: false, place });
        if self.is_conditional || keeps_others {
            let inherited = || [vec![Word(self.environ.text(name).unwrap_or_default().into())]].into();
            let others = self.variables.get(name).cloned().unwrap_or_else(inherited);
            for other in others.iter() {
                if !values.contains(other) && self.spend(size(other)) {
                    values.push(other.clone());
                }
            }
        }
        values.truncate(MOST_VALUES);
        self.variables.insert(name.into(), values.into());
    }

    /// Runs a function, a built-in command or a program.
    pub(super) fn run(&mut self, words: &[Word], input: Option<&Stdin>) {
        let Some((name, arguments)) = words.split_first() else { return };
        // While a function runs it is not in the table, so one that calls itself is read once.
        if let Some((name, function)) = self.functions.remove_entry(name.text()) {
            self.call(&function, arguments);
            self.functions.insert(name, function);
            return;
        }
        let operands = &arguments[arguments.iter().take_while(|word| word.is_flag()).count()..];
        match (name.text(), operands) {
            ("command", _) if operands.len() < arguments.len() => {}
            ("command" | "builtin", _) => self.nested(|reader| reader.start(operands, input)),
            ("eval", _) => self.read_shell(&Text::of_word(&Word::joined(operands))),
            ("trap", [code, ..]) => self.read_shell(&Text::of_word(code)),
            ("source" | ".", [path, ..]) => self.source(path, operands),
            ("cd" | "pushd", [folder]) if !folder.is_hidden() => self.change_folder(folder),
            ("shift", _) => {
                let count = operands.first().and_then(|count| count.text().parse().ok()).unwrap_or(1_usize);
                if self.spend(self.arguments.len()) {
                    self.arguments.drain(1..self.arguments.len().min(count.saturating_add(1)));
                }
            }
            ("set", _) if arguments.first().is_some_and(|word| word.text() == "--") => {
                self.arguments.splice(1.., arguments[1..].iter().cloned());
            }
            ("read", [.., variable]) => {
                let value = if let Some(Stdin::Text(text)) = input { &text.code } else { "\0" };
                self.variables.insert(variable.text().into(), [vec![Word(value.replace("\\\n", ""))]].into());
            }
            ("setenv", [variable, value]) => {
                self.set(variable.text(), vec![vec![value.clone()]], OldValue::Replaced, false);
            }
            _ => return self.start(words, input),
        }
        self.record(words, None);
    }

    fn change_folder(&mut self, folder: &Word) {
        const LONGEST_PATH: usize = 4096;
        let path = self.files.path(folder);
        if path.as_os_str().len() < LONGEST_PATH {
            self.files.location.folder = path;
        }
    }

    fn call(&mut self, function: &Function, arguments: &[Word]) {
        if !self.spend(self.arguments[0].text().len()) {
            return;
        }
        let words = [&self.arguments[..1], arguments].concat();
        let outer_arguments = mem::replace(&mut self.arguments, words);
        let outer_place = mem::replace(&mut self.place, function.place.clone());
        let outer_line = mem::replace(&mut self.first_line, function.first_line);
        self.nested(|reader| reader.statements(&function.body));
        (self.arguments, self.place, self.first_line) = (outer_arguments, outer_place, outer_line);
    }

    /// `words` are the file's path and its arguments.
    fn source(&mut self, path: &Word, words: &[Word]) {
        self.has_environment |= path.text().ends_with("activate");
        let Some(text) = self.files.named(path) else { return };
        let outer_source = self.variables.insert("BASH_SOURCE".into(), [vec![path.clone()]].into());
        let outer_arguments = (words.len() > 1).then(|| mem::replace(&mut self.arguments, words.to_vec()));
        self.read_shell(&text);
        self.variables.insert("BASH_SOURCE".into(), outer_source.unwrap_or_default());
        if let Some(arguments) = outer_arguments {
            self.arguments = arguments;
        }
    }

    /// Reads a script as a shell of its own does. `words` are its `$0` and its arguments.
    pub(super) fn read_in_child_shell(&mut self, text: &Text, words: &[Word]) {
        let words = if words.is_empty() { vec![Word::hidden("")] } else { words.to_vec() };
        if !self.spend(self.variables.len() * OVERHEAD) {
            return;
        }
        let outer = (mem::replace(&mut self.arguments, words), self.variables.clone(), self.files.location.clone());
        let was_conditional = mem::take(&mut self.is_conditional);
        self.read_shell(text);
        (self.arguments, self.variables, self.files.location) = outer;
        self.is_conditional = was_conditional;
    }
}

/// What a command reads, which is its script if it is a shell or Python without one.
pub(super) enum Stdin {
    Text(Text),
    File(Word),
}
