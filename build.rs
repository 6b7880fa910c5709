//! Turns etc/programs.toml into a constant. Parsing it at run time would take half the instructions of each start.

use std::fmt::Write;
use std::path::Path;

use toml::de::{DeTable, DeValue};

const TABLE: &str = "etc/programs.toml";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={TABLE}");
    let text = std::fs::read_to_string(TABLE)?;
    let root = DeTable::parse(&text)?.into_inner();
    let programs = root.get("program").and_then(|value| value.get_ref().as_table()).ok_or("there is no [program]")?;
    let mut programs: Vec<_> = programs.iter().collect();
    // The first entry that knows a program decides its kind.
    programs.sort_by_key(|(name, _)| name.span().start);

    let mut code = String::from("&[\n");
    for (name, entry) in programs {
        write!(code, "Known {{ name: {:?}, ", name.get_ref())?;
        for (key, value) in entry.get_ref().as_table().ok_or("an entry is no table")? {
            write!(code, "{}: {}, ", key.get_ref(), field(value.get_ref()).ok_or("a value has the wrong type")?)?;
        }
        code.push_str("..Known::EMPTY },\n");
    }
    code.push(']');
    Ok(std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("programs.rs"), code)?)
}

fn field(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(kind) => Some(format!("Kind::{}{}", kind.get(..1)?.to_uppercase(), &kind[1..])),
        DeValue::Integer(count) => Some(count.as_str().to_owned()),
        DeValue::Array(items) => {
            let patterns: Option<Vec<&str>> = items.iter().map(|item| item.get_ref().as_str()).collect();
            Some(format!("Patterns(&{:?})", patterns?))
        }
        _ => None,
    }
}
