//! Following a command into what it starts: its script, or the command in its arguments.

use std::path::PathBuf;

use super::files::Text;
use super::shell::{Reader, Stdin};
use super::tokens::Language;
use super::{Import, OldValue, Run, Word};
use crate::environ::Environ;
use crate::programs::table::{Kind, Known, is_script, stem};

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh"];
/// Built-in commands are not looked for on `PATH`.
const BUILT_IN_COMMANDS: &str = ": . [ alias break cd continue echo eval exec exit export false getopts hash kill let mapfile \
    popd printf pushd pwd read readarray return set shift shopt source test time trap true type ulimit umask unset wait";
/// These commands are long shell functions on most clusters. They only change variables, in ways that we cannot work
/// out.
pub(super) const SETUP_FUNCTIONS: [&str; 7] = ["module", "ml", "conda", "mamba", "micromamba", "spack", "deactivate"];
/// These modules of Python run the script in their arguments.
const SCRIPT_RUNNERS: [&str; 6] = ["cProfile", "profile", "pdb", "coverage", "memory_profiler", "mpi4py"];
const IMAGE_SUFFIXES: [&str; 4] = [".sif", ".simg", ".img", ".sqsh"];

/// Empty if the name is hidden.
fn program_name(word: &Word) -> &str {
    let file = word.text().rsplit('/').next().unwrap_or_default();
    match file {
        _ if file.contains(super::HIDDEN) => "",
        _ if file == "." || is_script(file) => file,
        _ => stem(file),
    }
}

fn language_by_suffix(word: &Word) -> Option<Language> {
    match word.text().rsplit_once('.')?.1 {
        "py" => Some(Language::Python),
        "R" | "r" => Some(Language::R),
        _ => None,
    }
}

/// False for what a flag that we do not know may have as its value, such as a number, a setting or an image.
fn may_be_program(word: &Word) -> bool {
    let text = word.text();
    let is_image = text.contains("://") || IMAGE_SUFFIXES.iter().any(|suffix| text.ends_with(suffix));
    let is_value = is_image || text.starts_with(|c: char| c.is_ascii_digit()) || text.contains(['=', ',', '{']);
    text.contains(' ') || !is_value && !program_name(word).is_empty()
}

impl Reader<'_> {
    pub(super) fn record(&mut self, words: &[Word], file: Option<PathBuf>) -> Run {
        let name = program_name(&words[0]).to_owned();
        let run = Run { name, words: words.to_vec(), file, place: self.place.clone() };
        self.script.runs.push(run.clone());
        run
    }

    /// Starts a program, and reads what that runs in turn.
    pub(super) fn start(&mut self, words: &[Word], input: Option<&Stdin>) {
        let Some(program) = words.first() else { return };
        let is_built_in = BUILT_IN_COMMANDS.split(' ').any(|name| name == program.text())
            || SETUP_FUNCTIONS.contains(&program_name(program));
        let file = if is_built_in { None } else { self.find(program) };
        let run = self.record(words, file);
        let table = self.table;
        let entry = |kind: Kind| table.iter().find(|known| known.kind == kind && known.name_in(&run).is_some());
        self.has_environment |= entry(Kind::Environment).is_some();

        if SHELLS.contains(&run.name.as_str()) {
            self.start_shell(run.arguments(), input);
        } else if let Some(language) = self.language_of(&run.name) {
            self.start_interpreter(&run, language, input);
        } else if let Some(wrapper) = entry(Kind::Shell) {
            self.nested(|reader| reader.start_behind(wrapper, &run, input));
        } else if run.name == "find" {
            let command = words.split(|word| word.text().starts_with("-exec")).nth(1);
            self.nested(|reader| reader.start(command.unwrap_or_default(), None));
        } else if run.name.is_empty() && run.file.is_none() {
            self.start_hidden(&run, input);
        } else if !is_built_in && table.iter().all(|known| known.name_in(&run).is_none()) {
            self.start_unknown(&run);
        }
    }

    fn find(&mut self, program: &Word) -> Option<PathBuf> {
        let file = self.files.program(program)?;
        // A script may write a file under a name that we cannot work out, and then run it.
        (!program.is_hidden() || self.files.text(&file).is_some()).then_some(file)
    }

    fn language_of(&self, name: &str) -> Option<Language> {
        let is_known = self.table.iter().any(|known| known.kind == Kind::Python && known.commands.matches(name));
        (is_known && !is_script(name)).then_some(if ["R", "Rscript"].contains(&name) {
            Language::R
        } else {
            Language::Python
        })
    }

    /// `$PYTHON train.py` is Python, whatever the variable holds. In `$PREFIX mpirun app` it may be empty.
    fn start_hidden(&mut self, run: &Run, input: Option<&Stdin>) {
        let mut operands = run.arguments().iter().filter(|word| !word.is_flag());
        let is_bare_name = |word: &Word| !word.is_flag() && !word.text().contains(['.', '/']);
        if let Some(language) = operands.next().and_then(language_by_suffix) {
            self.start_interpreter(run, language, input);
        } else if run.arguments().first().is_some_and(is_bare_name) {
            self.nested(|reader| reader.run(run.arguments(), input));
        }
    }

    /// Reads a program that the table does not know, if it is a script.
    fn start_unknown(&mut self, run: &Run) {
        // `uv run` and its like take a script that is not on `PATH`.
        let file = run.file.clone().or_else(|| is_script(&run.name).then(|| self.files.path(&run.words[0])));
        let Some((text, file)) = file.and_then(|file| Some((self.files.text(&file)?, file))) else {
            let is_in_environment =
                run.file.is_none() && !is_script(&run.name) && self.has_environment && self.files.may_search();
            if is_in_environment || language_by_suffix(&run.words[0]) == Some(Language::Python) {
                self.script.python.get_or_insert_with(|| run.clone());
            }
            return;
        };
        let first_line = text.code.lines().next().and_then(|line| line.strip_prefix("#!"));
        let interpreters: Vec<&str> = first_line.unwrap_or_default().split_whitespace().map(stem).collect();
        let language = interpreters.iter().find_map(|name| self.language_of(name));
        if let Some(language) = language.or(language_by_suffix(&run.words[0])) {
            self.read_code(run, Some(&text), language);
        } else if interpreters.is_empty() || interpreters.iter().any(|name| SHELLS.contains(name)) {
            self.read_in_child_shell(&text, &[&[Word::of_path(&file)], run.arguments()].concat());
        }
    }

    fn script_in(&mut self, input: Option<&Stdin>) -> Option<Text> {
        match input? {
            Stdin::Text(text) => Some(text.clone()),
            Stdin::File(path) => self.files.named(path),
        }
    }

    fn start_shell(&mut self, mut arguments: &[Word], input: Option<&Stdin>) {
        let mut letters = String::new();
        while let [flag, rest @ ..] = arguments
            && flag.text().starts_with(['-', '+'])
        {
            let is_short = !flag.text().starts_with("--");
            let has_value = is_short && flag.text().ends_with(['o', 'O']) || flag.text().ends_with("file");
            letters.push_str(if is_short { flag.text() } else { "" });
            arguments = rest.get(usize::from(has_value)..).unwrap_or_default();
        }
        let (text, words) = match arguments {
            [code, words @ ..] if letters.contains('c') => (Some(Text::of_word(code)), words),
            [path, ..] if !letters.contains('s') => (self.files.named(path), arguments),
            _ => (self.script_in(input), &[][..]),
        };
        if let Some(text) = text {
            self.read_in_child_shell(&text, words);
        }
    }

    fn start_interpreter(&mut self, run: &Run, language: Language, input: Option<&Stdin>) {
        let mut arguments = run.arguments();
        let text = loop {
            let Some((first, rest)) = arguments.split_first() else { break self.script_in(input) };
            arguments = match (language, first.text(), rest) {
                (_, "-V" | "--version", _) => return,
                (_, "-", _) => break self.script_in(input),
                (Language::Python, "-c" | "-uc", [code, ..]) | (Language::R, "-e", [code, ..]) => {
                    break Some(Text::of_word(code));
                }
                (Language::Python, "-m" | "-um", [_, ..]) => return self.start_module(run, rest),
                (Language::Python, "-W" | "-X", [_, rest @ ..]) | (Language::R, "CMD", [_, rest @ ..]) => rest,
                (_, flag, _) if flag.starts_with("--file=") => break self.files.named(&Word(flag[7..].into())),
                _ if first.is_flag() || first.is_hidden() && !rest.is_empty() && program_name(first).is_empty() => rest,
                _ => break self.files.named(first),
            };
        };
        self.read_code(run, text.as_ref(), language);
    }

    /// `words` are the module after `python -m`, and its arguments.
    fn start_module(&mut self, python: &Run, words: &[Word]) {
        let (name, place) = (words[0].text().to_owned(), self.place.clone());
        self.script.imports.push(Import { module: name.clone(), place: place.clone() });
        self.script.runs.push(Run { name, words: words.to_vec(), file: None, place });
        let text = if SCRIPT_RUNNERS.contains(&words[0].text()) {
            let script = words.iter().find(|word| language_by_suffix(word) == Some(Language::Python));
            script.and_then(|path| self.files.named(path))
        } else {
            let path = words[0].text().replace('.', "/");
            [".py", "/__main__.py"].iter().find_map(|ending| self.files.named(&Word(format!("{path}{ending}"))))
        };
        self.read_code(python, text.as_ref(), Language::Python);
    }

    /// Starts the command in the arguments of `env`, `timeout` or their like.
    fn start_behind(&mut self, wrapper: &Known, run: &Run, input: Option<&Stdin>) {
        let has_subcommand = wrapper.name_in(run).is_some_and(|name| name.contains(' '));
        let mut operands_left = wrapper.operands + usize::from(has_subcommand);
        let mut words = run.arguments();
        while let Some((first, rest)) = words.split_first() {
            let assignment = first.text().split_once('=').filter(|(name, _)| Environ::is_name(name));
            if let Some((name, value)) = assignment {
                self.set(name, vec![vec![Word(value.into())]], OldValue::Replaced, true);
            } else if wrapper.takes_value(first, rest) {
                words = &rest[1..];
                continue;
            } else if !first.is_flag() && operands_left > 0 {
                operands_left -= 1;
            } else if !first.is_flag() && may_be_program(first) {
                break;
            }
            words = rest;
        }
        // GNU parallel and `flock -c` take a whole line as one argument.
        match words.first() {
            Some(line) if line.text().contains(' ') => self.read_in_child_shell(&Text::of_word(line), &[]),
            _ => self.run(words, input),
        }
    }
}
