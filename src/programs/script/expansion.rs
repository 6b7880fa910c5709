//! Turning the words of a shell's statement into the arguments that a program gets.

use std::mem;

use super::shell::{OVERHEAD, Reader};
use super::syntax::{Part, Parts, Statement, Variable};
use super::{OldValue, Word};

/// The elements of an array. A plain variable has one.
pub(super) type Value = Vec<Word>;

/// Which of their possible values the variables have in this reading of a statement.
#[derive(Default)]
pub(super) struct Choice {
    index: usize,
    /// The highest that any of the statement's variables has.
    last_index: usize,
}

/// The arguments so far.
#[derive(Default)]
struct Fields {
    finished: Vec<Word>,
    current: Option<String>,
    /// False in an assignment and a here-document, where nothing is split.
    splits: bool,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.current.get_or_insert_default().push_str(text);
    }

    fn separate(&mut self) {
        if self.splits {
            self.finished.extend(self.current.take().map(Word));
        } else {
            self.push(" ");
        }
    }

    fn push_value(&mut self, value: &[Word], is_quoted: bool) {
        for (index, element) in value.iter().enumerate() {
            if index > 0 {
                self.separate();
            }
            if is_quoted || !self.splits {
                self.push(element.text());
            } else {
                self.push_split(element.text());
            }
        }
    }

    fn push_split(&mut self, text: &str) {
        for (index, piece) in text.split([' ', '\t', '\n']).enumerate() {
            if index > 0 {
                self.separate();
            }
            if !piece.is_empty() {
                self.push(piece);
            }
        }
    }
}

pub(super) fn size(value: &[Word]) -> usize {
    value.iter().map(|word| word.text().len() + OVERHEAD).sum()
}

impl Reader<'_> {
    /// What `expand` gives for each of the values that its variables may have.
    pub(super) fn alternatives(&mut self, expand: impl Fn(&mut Self) -> Value) -> Vec<Value> {
        let outer = mem::take(&mut self.choice);
        let mut found = Vec::new();
        while self.choice.index <= self.choice.last_index {
            let value = expand(self);
            if !found.contains(&value) {
                found.push(value);
            }
            self.choice.index += 1;
        }
        self.choice = outer;
        found
    }

    pub(super) fn fields(&mut self, words: &[Parts]) -> Vec<Word> {
        let mut fields = Fields { splits: true, ..Fields::default() };
        for word in words {
            self.expand(word, &mut fields);
            fields.separate();
        }
        fields.finished
    }

    pub(super) fn text(&mut self, parts: &[Part]) -> Word {
        let mut fields = Fields::default();
        self.expand(parts, &mut fields);
        Word(fields.current.unwrap_or_default())
    }

    fn expand(&mut self, parts: &[Part], fields: &mut Fields) {
        for part in parts {
            match part {
                Part::Literal(text) => {
                    self.spend(text.len());
                    fields.push(text);
                }
                Part::Variable(variable) => {
                    let value = self.nested(|reader| reader.variable(variable));
                    fields.push_value(&value, variable.is_quoted);
                }
                Part::Substitution { statements, is_quoted } => {
                    fields.push_value(&[self.substitute(statements)], *is_quoted);
                }
                Part::List(words) => fields.push_value(&self.nested(|reader| reader.fields(words)), true),
                Part::Unknown(parts) => {
                    self.nested(|reader| reader.text(parts));
                    fields.push(Word::hidden("").text());
                }
            }
        }
    }

    fn substitute(&mut self, statements: &[Statement]) -> Word {
        let outer = (mem::replace(&mut self.is_captured, true), self.files.location.clone(), self.place.line);
        let printed = self.nested(|reader| reader.statements(statements));
        (self.is_captured, self.files.location, self.place.line) = outer;
        let printed = printed.filter(|text| self.spend(text.code.len()));
        printed.map_or(Word::hidden(""), |text| Word(text.code.trim_end().to_owned()))
    }

    fn variable(&mut self, variable: &Variable) -> Value {
        let Variable { name, operator, operand, .. } = variable;
        if !self.is_message && !self.script.reads.contains(name) {
            self.script.reads.insert(name.clone());
        }
        let mut value = self.value(name);
        if let Some(elements) = &mut value
            && !variable.is_whole_array
            && !["@", "*"].contains(&name.as_str())
        {
            elements.truncate(1);
        }
        let is_set = value.iter().flatten().any(|word| !word.text().is_empty());
        match operator {
            Some('-') if !is_set => vec![self.text(operand)],
            Some('=') => {
                let chosen = if is_set { value.unwrap_or_default() } else { vec![self.text(operand)] };
                self.set(name, vec![chosen.clone()], OldValue::Preferred, true);
                chosen
            }
            Some('+') if is_set => vec![self.text(operand)],
            Some('+') => Vec::new(),
            Some('#') => vec![Word::hidden("")],
            _ => value.unwrap_or_else(|| vec![Word::hidden(name)]),
        }
    }

    /// `None` if neither the script nor the task's variables give one. A module, say, may still set it.
    pub(super) fn value(&mut self, name: &str) -> Option<Value> {
        if !self.spend(0) {
            return None;
        }
        let values = self.variables.get(name).filter(|values| !values.is_empty());
        let value = match (name, name.parse::<usize>(), values) {
            ("@" | "*", ..) => self.arguments[1..].to_vec(),
            (_, Ok(number), _) => vec![self.arguments.get(number).cloned().unwrap_or_default()],
            (.., Some(values)) => {
                self.choice.last_index = self.choice.last_index.max(values.len() - 1);
                values[self.choice.index.min(values.len() - 1)].clone()
            }
            ("BASH_SOURCE", ..) => self.arguments[..1].to_vec(),
            ("PWD", ..) => vec![Word::of_path(&self.files.location.folder)],
            _ => vec![Word(self.environ.text(name)?.into_owned())],
        };
        self.spend(size(&value)).then_some(value)
    }
}
