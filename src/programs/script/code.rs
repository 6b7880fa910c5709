//! What a program in Python or R imports, calls and sets, and the commands that it starts.

use std::collections::HashMap;

use super::files::Text;
use super::shell::Reader;
use super::tokens::Token::{Name, Sign};
use super::tokens::{Language, Token, tokens};
use super::{Assignment, Call, HIDDEN, Import, OldValue, Run, Word};
use crate::environ::Environ;

/// The functions that start a command, besides those of `subprocess`. Without a module they come from R or `import *`.
const STARTERS: &str = "os.system os.popen os.execv os.execvp os.execvpe os.execve asyncio.create_subprocess_shell \
    system system2 run call check_call check_output Popen";
/// How many tokens of a command's expression are read, and how many bytes of its strings.
const MOST_TOKENS: usize = 128;
const LONGEST_COMMAND: usize = 4096;
const LONGEST_NAME: usize = 200;

struct Code<'a> {
    tokens: Vec<Token<'a>>,
    /// The full name of what each imported name stands for.
    imported: HashMap<&'a str, String>,
    /// Where the latest value of each variable starts.
    values: HashMap<&'a str, usize>,
}

impl Reader<'_> {
    /// `run` is the command that has the program `text`, which may not have been found.
    pub(super) fn read_code(&mut self, run: &Run, text: Option<&Text>, language: Language) {
        if language == Language::Python {
            self.script.python.get_or_insert_with(|| run.clone());
        }
        if let Some(text) = text {
            self.within(text, |reader| reader.read_tokens(&text.code, language));
        }
    }

    fn read_tokens(&mut self, text: &str, language: Language) {
        let (tokens, lines): (Vec<Token<'_>>, Vec<usize>) = tokens(text, language).into_iter().unzip();
        let mut code = Code { tokens, imported: HashMap::new(), values: HashMap::new() };
        // For each open bracket, its place in `script.calls` if it is a call's.
        let mut open_calls: Vec<Option<usize>> = Vec::new();
        for (index, &line) in lines.iter().enumerate() {
            self.go_to(line);
            let before = index.checked_sub(1).map_or(Sign(';'), |index| code.tokens[index]);
            let open_call = open_calls.last().copied().flatten();
            match code.tokens[index..] {
                [Name("import" | "from"), ..] if language == Language::Python && matches!(before, Sign(';' | ':')) => {
                    for module in code.import(index) {
                        self.add_import(module);
                    }
                }
                [Sign('('), ..] => open_calls.push(self.read_call(&code, index)),
                [Sign('['), ..] => open_calls.push(None),
                [Sign(')' | ']'), ..] => drop(open_calls.pop()),
                [Name(name), Sign('='), value, ..] => match open_call {
                    Some(call) => self.add_keyword(call, name, value),
                    None => drop(code.values.insert(name, index + 2)),
                },
                [Name(table), Sign('['), Token::String(name), Sign(']'), next, ..] if table.ends_with("environ") => {
                    match next {
                        Sign('=') => self.add_assignment(name, OldValue::Replaced),
                        Sign('+') => self.add_assignment(name, OldValue::Extended),
                        _ => drop(self.script.reads.insert(name.to_owned())),
                    }
                }
                [Token::String(name), Sign(':'), ..] if open_call.is_some_and(|call| self.sets_variables(call)) => {
                    self.add_assignment(name, OldValue::Replaced);
                }
                _ => {}
            }
        }
    }

    /// Reads the call whose bracket is at `index`, if it is one, and returns its place in `script.calls`.
    fn read_call(&mut self, code: &Code<'_>, index: usize) -> Option<usize> {
        let name = match code.tokens[..index] {
            [.., Name("def" | "class"), _] | [.., Name("import")] => return None,
            [.., Name(name)] => code.full_name(name),
            _ => return None,
        };
        let arguments = &code.tokens[index + 1..];
        let takes_default =
            matches!(arguments, [Sign(')') | Name("None"), ..] | [Name(_), Sign('='), Name("None"), ..]);
        match (name.as_str(), arguments) {
            ("library" | "require", [Name(package) | Token::String(package), ..]) => self.add_import((*package).into()),
            ("os.environ.setdefault", [Token::String(name), ..]) => self.add_assignment(name, OldValue::Preferred),
            ("os.putenv", [Token::String(name), ..]) => self.add_assignment(name, OldValue::Replaced),
            ("os.getenv" | "os.environ.get" | "Sys.getenv", [Token::String(name), ..]) => {
                self.script.reads.insert((*name).to_owned());
            }
            _ if name.starts_with("subprocess.") || STARTERS.split(' ').any(|starter| starter == name) => {
                let mut line = String::new();
                code.write_command(index + 1, false, &mut { MOST_TOKENS }, &mut line);
                self.read_in_child_shell(&Text::of_word(&Word(line)), &[]);
            }
            _ => {}
        }
        self.script.calls.push(Call { name, takes_default, keywords: Vec::new(), place: self.place.clone() });
        Some(self.script.calls.len() - 1)
    }

    fn sets_variables(&self, call: usize) -> bool {
        ["os.environ.update", "Sys.setenv"].contains(&self.script.calls[call].name.as_str())
    }

    fn add_keyword(&mut self, call: usize, name: &str, value: Token<'_>) {
        if self.sets_variables(call) {
            self.add_assignment(name, OldValue::Replaced);
        } else if !matches!(value, Name("1" | "None")) {
            self.script.calls[call].keywords.push(name.to_owned());
        }
    }

    fn add_import(&mut self, module: String) {
        self.script.imports.push(Import { module, place: self.place.clone() });
    }

    fn add_assignment(&mut self, name: &str, old_value: OldValue) {
        if Environ::is_name(name) {
            let (name, value, place) = (name.to_owned(), Word::hidden(""), self.place.clone());
            self.script.assignments.push(Assignment { name, value, old_value, is_exported: false, place });
        }
    }
}

impl Code<'_> {
    /// Learns the names of the `import` or `from` statement at `index`, and returns its modules.
    fn import(&mut self, index: usize) -> Vec<String> {
        let (package, list) = match &self.tokens[index..] {
            [Name("from"), Name(package), Name("import"), list @ ..] if package.len() < LONGEST_NAME => {
                (format!("{package}."), list)
            }
            [Name("import"), list @ ..] => (String::new(), list),
            _ => return Vec::new(),
        };
        let list = list.strip_prefix(&[Sign('(')]).unwrap_or(list);
        let length = list.iter().take_while(|token| matches!(token, Name(_) | Sign(',' | '*'))).count();
        let mut modules = Vec::new();
        for item in list[..length].split(|token| *token == Sign(',')) {
            let (name, alias) = match *item {
                [Name(name), Name("as"), Name(alias)] => (name, alias),
                [Name(name)] => (name, name),
                [Sign('*')] => ("*", "*"),
                _ => continue,
            };
            if name.len() < LONGEST_NAME {
                modules.push(format!("{package}{name}"));
                self.imported.insert(alias, format!("{package}{name}"));
            }
        }
        modules
    }

    fn full_name(&self, name: &str) -> String {
        let (head, tail) = name.split_at(name.find('.').unwrap_or(name.len()));
        [self.imported.get(head).map_or(head, String::as_str), tail].concat().replace("::", ".")
    }

    /// Writes the expression at `start` as a line for a shell: its strings in order, and a hidden word for each
    /// value that is unknown. That serves for a list, a sum, `shlex.split(...)` and R's `paste(...)` alike.
    fn write_command(&self, start: usize, is_in_list: bool, tokens_left: &mut usize, line: &mut String) {
        let mut brackets = Vec::new();
        for index in start..self.tokens.len() {
            if *tokens_left == 0 {
                return;
            }
            *tokens_left -= 1;
            let is_in_list = is_in_list || brackets.contains(&'[');
            match self.tokens[index..] {
                [Sign(',' | ';' | ')' | ']'), ..] if brackets.is_empty() => return,
                [Sign(bracket @ ('(' | '[')), ..] => brackets.push(bracket),
                [Sign(')' | ']'), ..] => drop(brackets.pop()),
                [Token::String(text), ..] if line.len() + text.len() < LONGEST_COMMAND => {
                    write_string(text, is_in_list, line);
                }
                [Name("sys.executable"), ..] => line.push_str("python "),
                [Name(name), next, ..] => {
                    let variable = name.strip_suffix(".split").or(name.strip_suffix(".format")).unwrap_or(name);
                    match self.values.get(variable).filter(|&&value| value < start) {
                        _ if next == Sign('=') => {}
                        Some(&value) => self.write_command(value, is_in_list, tokens_left, line),
                        None if next == Sign('(') => {}
                        None => line.extend([HIDDEN, ' ']),
                    }
                }
                _ => {}
            }
        }
    }
}

/// An element of a list stays one word. What a format puts in for `{name}` or `%s` is hidden.
fn write_string(text: &str, is_in_list: bool, line: &mut String) {
    let text = text.replace("\\\n", "").replace("\\\"", "\"").replace(['{', '%'], "\0");
    if is_in_list {
        line.extend(["'", &text.replace('\'', "'\\''"), "'"]);
    } else {
        line.push_str(&text);
    }
    line.push(' ');
}
