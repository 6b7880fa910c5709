//! The tokens of Python and R, without comments.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Language {
    Python,
    R,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name with its dots, as in `os.path.join`, or a number.
    Name(&'a str),
    /// What is between the quotes.
    String(&'a str),
    /// R's `<-` is `=`. A comparison is `?`, and the end of a statement `;`.
    Sign(char),
}

/// Each token with its line, which counts from 0.
pub(super) fn tokens(code: &str, language: Language) -> Vec<(Token<'_>, usize)> {
    let mut tokens = Vec::new();
    let (mut rest, mut line, mut open_brackets) = (code, 0, 0_usize);
    while let Some(first) = rest.chars().next() {
        let (token, length) = match first {
            '#' => (None, rest.find('\n').unwrap_or(rest.len())),
            '\n' if open_brackets == 0 => (Some(Token::Sign(';')), 1),
            '\\' if rest.starts_with("\\\n") => (None, 2),
            '"' | '\'' => string(rest, language),
            '<' if language == Language::R && rest.starts_with("<-") => (Some(Token::Sign('=')), 2),
            '=' | '!' | '<' | '>' if rest[1..].starts_with('=') => (Some(Token::Sign('?')), 2),
            _ if first.is_whitespace() => (None, first.len_utf8()),
            _ if is_in_name(first) => name(rest, language),
            _ => (Some(Token::Sign(first)), first.len_utf8()),
        };
        match first {
            '(' | '[' => open_brackets += 1,
            ')' | ']' => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
        tokens.extend(token.map(|token| (token, line)));
        line += rest[..length].matches('\n').count();
        rest = &rest[length..];
    }
    tokens
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

fn name(rest: &str, language: Language) -> (Option<Token<'_>>, usize) {
    let length = rest.find(|c| !(is_in_name(c) || c == ':' && language == Language::R)).unwrap_or(rest.len());
    let is_string_prefix = length <= 2 && rest[length..].starts_with(['"', '\'']);
    ((!is_string_prefix).then(|| Token::Name(&rest[..length])), length)
}

/// In Python, only a string in triple quotes goes on beyond its line.
fn string(rest: &str, language: Language) -> (Option<Token<'_>>, usize) {
    let is_triple = language == Language::Python && (rest.starts_with("\"\"\"") || rest.starts_with("'''"));
    let (quote, body) = rest.split_at(if is_triple { 3 } else { 1 });
    let mut characters = body.char_indices();
    while let Some((index, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if body[index..].starts_with(quote) {
            return (Some(Token::String(&body[..index])), index + 2 * quote.len());
        } else if character == '\n' && language == Language::Python && !is_triple {
            return (None, index + quote.len());
        }
    }
    (None, rest.len())
}
