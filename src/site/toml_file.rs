//! The format of the site file and of the built-in presets. Every complaint names its line.

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::rules::{Condition, Enable, Mounts, Rule};
use crate::environ::Environ;
use crate::options::{LATER_OPTIONS, Layer, OPTIONS, Origin, Setting, Supplied, switch};
use crate::programs::{Kind, Known, Patterns};
use crate::wording::{line_at, quoted, suggestion};

const VERSION: &str = "1";
const PROGRAM_KEYS: [&str; 9] =
    ["kind", "commands", "words", "calls", "libraries", "symbols", "thread_flags", "value_flags", "operands"];

type Value<'a> = Spanned<DeValue<'a>>;
/// An offset in the text, and what is wrong there.
type Problem = (usize, String);

#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    /// The defaults first.
    pub(super) rules: Vec<Rule>,
    pub(super) presets: Vec<(String, Layer)>,
    pub(super) programs: Vec<Known>,
}

/// `place` stands for the file in explanations.
pub(super) fn parse(text: &str, place: &str) -> Result<Contents, String> {
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        // Text that was copied from a web page looks right and is not.
        let line = text.split('\n').nth(line_at(text, offset) - 1).unwrap_or_default();
        let advice = if line.contains(['\u{a0}', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
            "retype the line's no-break spaces and curly quotes"
        } else {
            "the file must be TOML, as in smt = \"off\""
        };
        (offset, format!("{}; {advice}", error.message().trim_end()))
    });
    table
        .and_then(|table| contents(table.get_ref(), place))
        .map_err(|(offset, problem)| format!("line {}: {problem}", line_at(text, offset)))
}

fn at(value: &Value<'_>) -> impl Fn(String) -> Problem {
    let offset = value.span().start;
    move |problem| (offset, problem)
}

/// A table's entries in the order of the file.
fn entries<'a>(table: &'a DeTable<'a>) -> Vec<(&'a str, &'a Value<'a>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter().map(|(key, value)| (key.get_ref().as_ref(), value)).collect()
}

fn table<'a>(value: &'a Value<'a>, example: &str) -> Result<&'a DeTable<'a>, Problem> {
    value.get_ref().as_table().ok_or_else(|| at(value)(format!("this must be a table, such as {example}")))
}

/// A value as it would be written on a command line; an array becomes a comma list.
fn text_of(key: &str, value: &Value<'_>) -> Result<String, Problem> {
    match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(on) => Ok(on.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Integer(number) => Ok(i128::from_str_radix(number.as_str(), number.radix())
            .map_or(number.as_str().into(), |number| number.to_string())),
        DeValue::Array(items) => {
            Ok(items.iter().map(|item| text_of(key, item)).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => Err(at(value)(format!("{} takes a word, a number or a list, in quotes if in doubt", quoted(key)))),
    }
}

fn contents(root: &DeTable<'_>, place: &str) -> Result<Contents, Problem> {
    let mut defaults = new_rule(None, Origin::Site(place.to_owned()));
    let mut found = Contents::default();
    for (key, value) in entries(root) {
        match key.to_ascii_lowercase().as_str() {
            "version" if text_of(key, value)? == VERSION => {}
            "version" => {
                return Err(at(value)(format!(
                    "this release reads version {VERSION} of the format; upgrade cpu-config"
                )));
            }
            "rule" => {
                let rules =
                    value.get_ref().as_array().ok_or_else(|| at(value)("write [[rule]], with two brackets".into()))?;
                for rule in rules {
                    found.rules.push(read_rule(table(rule, "[[rule]]")?, found.rules.len() + 1, place)?);
                }
            }
            "preset" => {
                for (name, preset) in entries(table(value, "[preset.NAME]")?) {
                    found.presets.push(read_preset(name, preset)?);
                }
            }
            "program" => {
                for (name, program) in entries(table(value, "[program.NAME]")?) {
                    found.programs.push(read_program(name, program)?);
                }
            }
            "log" => defaults.log = Some(read_switch("log", value)?),
            "mounts" => defaults.mounts = Some(Mounts::of_switch(read_switch("mounts", value)?)),
            "collect" => defaults.collect = Some(read_folder(value)?),
            "enable" => defaults.enable = Some(read_enable(value)?),
            _ => read_entry(
                &mut defaults.layer,
                key,
                value,
                &["version", "enable", "log", "mounts", "collect", "rule", "preset", "program"],
            )?,
        }
    }
    found.rules.insert(0, defaults);
    Ok(found)
}

pub(super) fn new_rule(name: Option<String>, origin: Origin) -> Rule {
    Rule {
        name,
        conditions: Vec::new(),
        enable: None,
        log: None,
        mounts: None,
        collect: None,
        layer: Layer::new(origin, Vec::new()),
    }
}

fn read_enable(value: &Value<'_>) -> Result<Enable, Problem> {
    Enable::parse(text_of("enable", value)?.trim()).map_err(|problem| at(value)(format!("enable: {problem}")))
}

fn read_folder(value: &Value<'_>) -> Result<Option<PathBuf>, Problem> {
    match text_of("collect", value)?.trim() {
        path if path.starts_with('/') => Ok(Some(Path::new(path).join(""))),
        word if switch(word) == Ok(false) => Ok(None),
        word => Err(at(value)(format!("collect: {} is no absolute path; write one, or off", quoted(word)))),
    }
}

fn read_switch(key: &str, value: &Value<'_>) -> Result<bool, Problem> {
    switch(text_of(key, value)?.trim()).map_err(|problem| at(value)(format!("{key}: {problem}")))
}

fn read_rule(source: &DeTable<'_>, number: usize, place: &str) -> Result<Rule, Problem> {
    let given = entries(source).into_iter().find(|(key, _)| key.eq_ignore_ascii_case("name"));
    let name = given.map_or(Ok(format!("#{number}")), |(key, value)| text_of(key, value))?;
    let origin = Origin::Site(format!("rule {} of {place}", quoted(&name)));
    let mut rule = new_rule(Some(name), origin);
    for (key, value) in entries(source) {
        match key.to_ascii_lowercase().as_str() {
            "name" => {}
            "log" => rule.log = Some(read_switch("log", value)?),
            "mounts" => rule.mounts = Some(Mounts::of_switch(read_switch("mounts", value)?)),
            "collect" => rule.collect = Some(read_folder(value)?),
            "enable" => rule.enable = Some(read_enable(value)?),
            "match" => {
                for (key, value) in entries(table(value, "match = { partition = \"gpu\" }")?) {
                    rule.conditions.push(Condition::parse(key, &text_of(key, value)?).map_err(at(value))?);
                }
            }
            word if word != "cores" && Condition::KEYS.contains(&word) => {
                return Err(at(value)(format!("a condition goes under match; write match.{word} = ...")));
            }
            _ => read_entry(&mut rule.layer, key, value, &["name", "match", "enable", "log", "mounts", "collect"])?,
        }
    }
    Ok(rule)
}

fn read_preset(name: &str, source: &Value<'_>) -> Result<(String, Layer), Problem> {
    let name = name.to_ascii_lowercase();
    let taken = matches!(name.as_str(), "" | "auto" | "off")
        || OPTIONS.iter().any(|info| info.name == name) && !LATER_OPTIONS.contains(&name.as_str());
    if taken || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        let advice = "use letters, digits and dashes, and not auto, off or an option's name";
        return Err(at(source)(format!("{} cannot name a preset; {advice}", quoted(&name))));
    }
    let mut layer = Layer::new(Origin::User(format!("{} {name}", Origin::PRESET)), Vec::new());
    for (key, value) in entries(table(source, "[preset.NAME]")?) {
        read_entry(&mut layer, key, value, &[])?;
    }
    Ok((name, layer))
}

fn read_program(name: &str, source: &Value<'_>) -> Result<Known, Problem> {
    // Our own entries are constants, so a site's last as long as the process too.
    let mut known = Known { name: name.to_ascii_lowercase().leak(), ..Known::EMPTY };
    for (key, value) in entries(table(source, "[program.NAME]")?) {
        let text = text_of(key, value)?;
        let list = match key.to_ascii_lowercase().as_str() {
            "kind" => {
                known.kind = Kind::parse(text.trim()).map_err(|problem| at(value)(format!("kind: {problem}")))?;
                continue;
            }
            "operands" => {
                let problem = |_| at(value)(format!("operands: {} is no count; write one such as 1", quoted(&text)));
                known.operands = text.trim().parse::<u8>().map_err(problem)?.into();
                continue;
            }
            "value_flags" => &mut known.value_flags,
            "commands" => &mut known.commands,
            "words" => &mut known.words,
            "calls" => &mut known.calls,
            "libraries" => &mut known.libraries,
            "symbols" => &mut known.symbols,
            "thread_flags" => &mut known.thread_flags,
            _ => {
                let advice = suggestion(key, &PROGRAM_KEYS);
                return Err(at(value)(format!("{} says nothing about a program; {advice}", quoted(key))));
            }
        };
        let words: Vec<&str> = text.leak().split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
        *list = Patterns(words.leak());
    }
    Ok(known)
}

/// An option or a table of variables. `others` are the other keys that can stand here.
fn read_entry(layer: &mut Layer, key: &str, value: &Value<'_>, others: &[&str]) -> Result<(), Problem> {
    let tables = ["env", "env_without_gpus"];
    let Some(kind) = tables.iter().position(|name| name.eq_ignore_ascii_case(key)) else {
        // A misspelt table should hear about its name, not about its shape.
        let is_option = OPTIONS.iter().any(|info| info.name.eq_ignore_ascii_case(key));
        let text = if is_option { text_of(key, value)? } else { String::new() };
        layer.settings.push(Setting::parse(key, Some(&text), &[others, &tables].concat()).map_err(at(value))?);
        return Ok(());
    };
    for (name, value) in entries(table(value, "env = { NAME = \"value\" }")?) {
        let text = text_of(name, value)?;
        if !Environ::is_name(name) || text.contains('\0') {
            return Err(at(value)(format!(
                "{} cannot be set; a name has letters, digits and _, and a value has no NUL",
                quoted(name)
            )));
        }
        // TOML puts every key after [env] into that table, which is easy to overlook.
        if name == "enable" || OPTIONS.iter().any(|info| info.name == name) && !LATER_OPTIONS.contains(&name) {
            return Err(at(value)(format!("{name} is an option, not a variable; move it above the [{key}] line")));
        }
        layer.variables.push(Supplied {
            name: name.into(),
            value: text,
            only_without_gpus: kind == 1,
            origin: layer.origin.clone(),
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn our_own_programs_are_compiled_as_a_sites_would_be_read() {
        let read = super::parse(include_str!("../../etc/programs.toml"), "").unwrap();
        assert_eq!(read.programs, crate::programs::BUILT_IN);
    }
}
