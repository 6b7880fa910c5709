//! The statements of a shell script, in one pass over its text. Conditions and loops are flattened.

use std::rc::Rc;

use crate::environ::Environ;

/// Whatever lies deeper in brackets and quotes ends the text.
const DEEPEST: usize = 32;

pub(super) enum Statement {
    Command(Command),
    Function(String, Rc<[Statement]>),
    /// `for NAME in WORDS`
    Loop(String, Vec<Parts>),
}

#[derive(Default)]
pub(super) struct Command {
    pub(super) words: Vec<Parts>,
    /// The line's number, from 0.
    pub(super) line: usize,
    pub(super) input: Input,
    pub(super) output: Output,
    pub(super) is_conditional: bool,
}

#[derive(Default)]
pub(super) enum Input {
    #[default]
    Inherited,
    Pipe,
    File(Parts),
    /// A here-document or a here-string, and the line on which it starts.
    Document(Parts, usize),
}

#[derive(Default)]
pub(super) enum Output {
    #[default]
    Inherited,
    Pipe,
    File {
        path: Parts,
        appends: bool,
    },
}

/// One word, before it is expanded.
pub(super) type Parts = Vec<Part>;

pub(super) enum Part {
    Literal(String),
    Variable(Variable),
    /// `$(...)`
    Substitution {
        statements: Vec<Statement>,
        is_quoted: bool,
    },
    /// The `(a b)` of an array.
    List(Vec<Parts>),
    /// Arithmetic or `<(...)`, whose value we do not work out.
    Unknown(Parts),
}

/// `${name<operator>operand}`
#[derive(Default)]
pub(super) struct Variable {
    pub(super) name: String,
    /// Whether the expansion has `[@]` or `[*]`.
    pub(super) is_whole_array: bool,
    /// `-`, `=`, `+` or `?`. Any other operator is `#`.
    pub(super) operator: Option<char>,
    pub(super) operand: Parts,
    pub(super) is_quoted: bool,
}

pub(super) fn parse(text: &str) -> Vec<Statement> {
    Parser::new(text, 0, 0).statements(Until::End)
}

#[derive(Clone, Copy, PartialEq)]
enum Until {
    End,
    Bracket,
    Brace,
    /// `;;` or `esac`
    NextCase,
}

struct Parser<'a> {
    text: &'a str,
    position: usize,
    line: usize,
    /// Where the next line of commands starts, if here-documents come first.
    after_documents: usize,
    depth: usize,
    open_conditions: usize,
}

fn ends_word(c: char) -> bool {
    " \t\r\n;&|<>()".contains(c)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn push_literal(parts: &mut Parts, text: &str) {
    match parts.last_mut() {
        Some(Part::Literal(literal)) => literal.push_str(text),
        _ => parts.push(Part::Literal(text.to_owned())),
    }
}

/// The text of a word that has no expansion.
pub(super) fn literal(parts: &[Part]) -> Option<&str> {
    if let [Part::Literal(text)] = parts { Some(text) } else { None }
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, line: usize, depth: usize) -> Self {
        Self { text, position: 0, line, after_documents: 0, depth, open_conditions: 0 }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken = &self.rest()[..length];
        self.line += taken.matches('\n').count();
        self.position += length;
        taken
    }

    fn take_char(&mut self) -> &'a str {
        self.take(self.peek().map_or(0, char::len_utf8))
    }

    fn take_while(&mut self, goes_on: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest().find(|c| !goes_on(c)).unwrap_or(self.rest().len()))
    }

    fn eat(&mut self, start: &str) -> bool {
        let is_there = self.rest().starts_with(start);
        if is_there {
            self.take(start.len());
        }
        is_there
    }

    fn is_at(&self, keyword: &str) -> bool {
        self.rest().strip_prefix(keyword).is_some_and(|after| after.chars().next().is_none_or(ends_word))
    }

    fn eat_keyword(&mut self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is_at(keyword) && self.eat(keyword))
    }

    /// Skips spaces, continuations and a comment.
    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\r") || self.eat("\\\n") {}
        if self.peek() == Some('#') {
            self.take_while(|c| c != '\n');
        }
    }

    fn skip_empty_lines(&mut self) {
        self.skip_blanks();
        while self.eat("\n") {
            self.take(self.after_documents.saturating_sub(self.position));
            self.skip_blanks();
        }
    }

    fn nested<T: Default>(&mut self, parse: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= DEEPEST {
            self.take(self.rest().len());
            return T::default();
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn block(&mut self, until: Until) -> Vec<Statement> {
        self.nested(|parser| parser.statements(until))
    }

    fn statements(&mut self, until: Until) -> Vec<Statement> {
        let mut statements = Vec::new();
        let (mut follows_test, mut follows_pipe) = (false, false);
        loop {
            self.skip_empty_lines();
            let has_ended = match until {
                Until::End => false,
                Until::Bracket => self.eat(")"),
                Until::Brace => self.eat_keyword(&["}"]),
                Until::NextCase => self.eat(";;") || self.eat(";&") || self.is_at("esac"),
            };
            if has_ended || self.rest().is_empty() {
                return statements;
            }
            if self.eat("&&") || self.eat("||") {
                follows_test = true;
            } else if self.eat("|") {
                follows_pipe = true;
            } else if !(self.eat(";") || self.eat("&") || self.eat(")") || self.eat_flow_keyword()) {
                self.open_conditions += usize::from(follows_test);
                self.statement(follows_pipe, &mut statements);
                self.open_conditions = self.open_conditions.saturating_sub(follows_test.into());
                (follows_test, follows_pipe) = (false, false);
            }
        }
    }

    fn eat_flow_keyword(&mut self) -> bool {
        if self.eat_keyword(&["if", "while", "until"]) {
            self.open_conditions += 1;
        } else if self.eat_keyword(&["fi", "done", "endif"]) {
            self.open_conditions = self.open_conditions.saturating_sub(1);
        } else {
            return self.eat_keyword(&["then", "else", "elif", "do", "!", "}", "coproc"]);
        }
        true
    }

    fn statement(&mut self, follows_pipe: bool, statements: &mut Vec<Statement>) {
        if self.eat_keyword(&["for", "select"]) {
            self.open_conditions += 1;
            statements.push(self.loop_head());
        } else if self.eat_keyword(&["case"]) {
            self.open_conditions += 1;
            self.cases(statements);
            self.open_conditions = self.open_conditions.saturating_sub(1);
        } else if self.eat_keyword(&["[["]) {
            let words = self.words_until(|parser| parser.eat("]]"));
            statements.push(self.expanding(words));
        } else if self.eat("((") {
            let arithmetic = self.arithmetic();
            statements.push(self.expanding(vec![vec![arithmetic]]));
        } else if self.eat("(") {
            statements.extend(self.block(Until::Bracket));
        } else if self.eat_keyword(&["{"]) {
            statements.extend(self.block(Until::Brace));
        } else if let Some(name) = self.function_name() {
            let outer = std::mem::take(&mut self.open_conditions);
            let mut body = Vec::new();
            self.skip_empty_lines();
            self.nested(|parser| parser.statement(false, &mut body));
            self.open_conditions = outer;
            statements.push(Statement::Function(name.to_owned(), body.into()));
        } else {
            statements.push(Statement::Command(self.command(follows_pipe)));
        }
    }

    /// A statement that expands these words and runs nothing else.
    fn expanding(&self, words: Vec<Parts>) -> Statement {
        let words = [vec![Part::Literal(":".into())]].into_iter().chain(words).collect();
        Statement::Command(Command { words, line: self.line, ..Command::default() })
    }

    /// Reads `name()` or `function name`, if one of them comes next.
    fn function_name(&mut self) -> Option<&'a str> {
        let has_keyword = self.eat_keyword(&["function"]);
        self.skip_blanks();
        let after_name = self.rest().trim_start_matches(|c| is_in_name(c) || "-.:".contains(c));
        let name = &self.rest()[..self.rest().len() - after_name.len()];
        let in_brackets = after_name.trim_start_matches(' ').strip_prefix('(');
        let after_brackets = in_brackets.and_then(|rest| rest.trim_start_matches(' ').strip_prefix(')'));
        let body = after_brackets.or(has_keyword.then_some(after_name))?;
        self.take(self.rest().len() - body.len());
        Some(name)
    }

    fn loop_head(&mut self) -> Statement {
        self.skip_blanks();
        if self.eat("((") {
            let arithmetic = self.arithmetic();
            return self.expanding(vec![vec![arithmetic]]);
        }
        let name = self.take_while(is_in_name).to_owned();
        self.skip_blanks();
        let values = if self.eat_keyword(&["in"]) { self.command(false).words } else { Vec::new() };
        Statement::Loop(name, values)
    }

    fn cases(&mut self, statements: &mut Vec<Statement>) {
        let subject = self.words_until(|parser| parser.eat_keyword(&["in"]));
        statements.push(self.expanding(subject));
        loop {
            self.skip_empty_lines();
            if self.eat_keyword(&["esac"]) || self.rest().is_empty() {
                return;
            }
            self.words_until(|parser| parser.eat(")"));
            statements.extend(self.block(Until::NextCase));
        }
    }

    /// The words of a test, a pattern or an array, between which operators mean nothing.
    fn words_until(&mut self, eat_end: impl Fn(&mut Self) -> bool) -> Vec<Parts> {
        let mut words = Vec::new();
        loop {
            self.skip_empty_lines();
            if eat_end(self) || self.rest().is_empty() {
                return words;
            }
            if self.peek().is_some_and(ends_word) {
                self.take_char();
            } else {
                words.push(self.word());
            }
        }
    }

    fn command(&mut self, follows_pipe: bool) -> Command {
        let input = if follows_pipe { Input::Pipe } else { Input::Inherited };
        let is_conditional = self.open_conditions > 0;
        let mut command = Command { line: self.line, input, is_conditional, ..Command::default() };
        loop {
            self.skip_blanks();
            let after_number = self.rest().trim_start_matches(|c: char| c.is_ascii_digit());
            let is_timed = matches!(&command.words[..], [word] if literal(word) == Some("time"));
            if is_timed && (self.peek() == Some('(') || ["{", "for", "while"].iter().any(|word| self.is_at(word))) {
                return command;
            } else if self.eat("<(") || self.eat(">(") {
                command.words.push(vec![Part::Unknown(vec![self.substitution(true)])]);
            } else if after_number.starts_with(['<', '>']) || self.rest().starts_with("&>") {
                self.redirection(&mut command);
            } else if !command.words.is_empty() && self.eat("(") {
                // csh has lists here.
                command.words.push(vec![self.list()]);
            } else if self.peek().is_none_or(ends_word) {
                if self.peek() == Some('|') && !self.rest().starts_with("||") {
                    command.output = Output::Pipe;
                }
                return command;
            } else {
                command.words.push(self.word());
            }
        }
    }

    fn redirection(&mut self, command: &mut Command) {
        let descriptor = self.take_while(|c| c.is_ascii_digit());
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
        let operator = operators.into_iter().find(|operator| self.eat(operator)).unwrap_or_default();
        self.skip_blanks();
        let start = self.position;
        let target = self.word();
        match operator {
            "<" if descriptor.is_empty() => command.input = Input::File(target),
            "<<<" => command.input = Input::Document(target, self.line),
            "<<" | "<<-" => {
                let is_quoted = self.text[start..self.position].contains(['\'', '"', '\\']);
                command.input = self.document(literal(&target).unwrap_or_default(), is_quoted);
            }
            ">" | ">>" | ">|" | "&>" | "&>>" if descriptor != "2" => {
                command.output = Output::File { path: target, appends: operator.ends_with(">>") };
            }
            _ => {}
        }
    }

    /// Reads ahead for a here-document, which starts on the next line or after that line's other documents.
    fn document(&mut self, delimiter: &str, is_quoted: bool) -> Input {
        let is_first = self.after_documents <= self.position;
        let continued = self.rest().split_inclusive('\n').take_while(|line| is_first && line.ends_with("\\\n"));
        let lines_ahead = continued.count() + 1;
        let start = if is_first {
            self.position + self.rest().split_inclusive('\n').take(lines_ahead).map(str::len).sum::<usize>()
        } else {
            self.after_documents
        };
        let lines = self.text[start..].split_inclusive('\n');
        let length: usize = lines.take_while(|line| line.trim() != delimiter).map(str::len).sum();
        let (body, after) = self.text[start..].split_at(length);
        self.after_documents = start + length + after.split_inclusive('\n').next().map_or(0, str::len);

        let line = self.line + lines_ahead;
        let mut parts = Vec::new();
        if is_quoted {
            push_literal(&mut parts, body);
        } else {
            Parser::new(body, line, self.depth).nested(|parser| parser.quoted(None, &mut parts));
        }
        Input::Document(parts, line)
    }

    fn word(&mut self) -> Parts {
        let mut parts = Vec::new();
        if self.rest().starts_with("~/") && self.eat("~") {
            parts.push(Part::Variable(Variable { name: "HOME".into(), is_quoted: true, ..Variable::default() }));
        }
        self.unquoted(ends_word, false, &mut parts);
        if literal(&parts).is_some_and(|text| text.ends_with('=')) && self.eat("(") {
            parts.push(self.list());
        }
        parts
    }

    fn list(&mut self) -> Part {
        Part::List(self.nested(|parser| parser.words_until(|parser| parser.eat(")"))))
    }

    /// Reads text in which quotes count. That is so inside `${...}` even where that `is_quoted` as a whole.
    fn unquoted(&mut self, ends: fn(char) -> bool, is_quoted: bool, parts: &mut Parts) {
        while self.peek().is_some_and(|c| !ends(c)) {
            if self.eat("\\\n") {
                continue;
            }
            if self.eat("\\") {
                push_literal(parts, self.take_char());
            } else if self.eat("\"") || self.eat("$\"") {
                self.quoted(Some("\""), parts);
            } else if !is_quoted && self.eat("'") {
                push_literal(parts, self.take_while(|c| c != '\''));
                self.eat("'");
            } else if self.eat("$'") {
                push_literal(parts, self.escaped_until('\''));
            } else {
                self.expansion_or_char(is_quoted, parts);
            }
        }
    }

    /// Reads up to a closing double quote, or to the end of a here-document.
    fn quoted(&mut self, end: Option<&str>, parts: &mut Parts) {
        let is_empty = end.is_some_and(|end| self.rest().starts_with(end));
        if is_empty {
            push_literal(parts, "");
        }
        while !self.rest().is_empty() && !end.is_some_and(|end| self.eat(end)) {
            if self.eat("\\\n") {
                continue;
            }
            if self.rest().strip_prefix('\\').is_some_and(|after| after.starts_with(['$', '`', '"', '\\'])) {
                push_literal(parts, &self.take(2)[1..]);
            } else {
                self.expansion_or_char(true, parts);
            }
        }
    }

    /// The text before the next `end` that has no backslash.
    fn escaped_until(&mut self, end: char) -> &'a str {
        let start = self.position;
        while self.peek().is_some_and(|c| c != end) {
            self.eat("\\");
            self.take_char();
        }
        let text = &self.text[start..self.position];
        self.take_char();
        text
    }

    fn expansion_or_char(&mut self, is_quoted: bool, parts: &mut Parts) {
        let after_dollar = self.rest().strip_prefix('$');
        if self.eat("$((") {
            parts.push(self.arithmetic());
        } else if self.eat("$(") {
            parts.push(self.substitution(is_quoted));
        } else if self.eat("`") {
            let line = self.line;
            let statements = Parser::new(self.escaped_until('`'), line, self.depth).block(Until::End);
            parts.push(Part::Substitution { statements, is_quoted });
        } else if self.eat("${") {
            parts.push(Part::Variable(self.nested(|parser| parser.braced_variable(is_quoted))));
        } else if after_dollar.is_some_and(|after| after.starts_with(|c| is_in_name(c) || "@*#?$!".contains(c))) {
            self.eat("$");
            parts.push(Part::Variable(Variable { name: self.variable_name(), is_quoted, ..Variable::default() }));
        } else {
            push_literal(parts, self.take_char());
        }
    }

    fn substitution(&mut self, is_quoted: bool) -> Part {
        Part::Substitution { statements: self.block(Until::Bracket), is_quoted }
    }

    fn variable_name(&mut self) -> String {
        let is_special = self.peek().is_some_and(|c| !is_in_name(c));
        if is_special { self.take_char() } else { self.take_while(is_in_name) }.to_owned()
    }

    fn braced_variable(&mut self, is_quoted: bool) -> Variable {
        let name = self.variable_name();
        let is_whole_array = self.eat("[@]") || self.eat("[*]");
        self.eat("[0]");
        let has_colon = self.eat(":");
        let operator = match self.peek() {
            Some('-' | '=' | '+' | '?') => self.take_char().chars().next(),
            Some('}') if !has_colon => None,
            _ => Some('#'),
        };
        let mut operand = Vec::new();
        self.unquoted(|c| c == '}', is_quoted, &mut operand);
        self.eat("}");
        Variable { name, is_whole_array, operator, operand, is_quoted }
    }

    /// Reads what follows `((`. A name there is a variable even without a dollar.
    fn arithmetic(&mut self) -> Part {
        Part::Unknown(self.nested(|parser| {
            let (mut parts, mut open_brackets) = (Vec::new(), 2);
            while open_brackets > 0 && !parser.rest().is_empty() {
                let name = parser.take_while(is_in_name);
                if Environ::is_name(name) {
                    parts.push(Part::Variable(Variable { name: name.to_owned(), ..Variable::default() }));
                }
                if parser.eat("(") {
                    open_brackets += 1;
                } else if parser.eat(")") {
                    open_brackets -= 1;
                } else {
                    parser.expansion_or_char(true, &mut parts);
                }
            }
            parts
        }))
    }
}
