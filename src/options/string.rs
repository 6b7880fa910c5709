//! The option string of `--cpu-config` and `CPU_CONFIG`: `auto,smt=off,cpus=0-3+8`.

use super::Setting;
use super::table::{LATER_OPTIONS, LONGEST, OPTIONS};
use crate::wording::quoted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Head {
    Auto,
    Off,
    /// Only the site can tell whether there is one of this name.
    Preset(String),
}

#[derive(Clone, Debug)]
pub struct OptionString {
    pub head: Head,
    pub settings: Vec<Setting>,
}

impl OptionString {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("the option string is longer than the limit of {LONGEST} bytes"));
        }
        let mut parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        let first = parts.next().ok_or("the option string is empty; write auto, off or a preset")?;
        let head = match first.to_ascii_lowercase().as_str() {
            "auto" => Head::Auto,
            "off" => Head::Off,
            word if word.contains('=')
                || OPTIONS.iter().any(|info| info.name == word) && !LATER_OPTIONS.contains(&word) =>
            {
                return Err(format!(
                    "the option string starts with auto, off or a preset; write {}",
                    quoted(&format!("auto,{first}"))
                ));
            }
            word => Head::Preset(word.to_owned()),
        };
        Ok(Self { head, settings: parts.map(Self::setting).collect::<Result<_, _>>()? })
    }

    /// One `name=value` or switch.
    pub fn setting(part: &str) -> Result<Setting, String> {
        match part.split_once('=') {
            Some((name, value)) => Setting::parse(name, Some(&value.replace('+', ",")), &[]),
            None if part.starts_with(|c: char| c.is_ascii_digit()) => {
                Err(format!("{} is not an option; inside a value, write + for a comma, as in cpus=0-3+8", quoted(part)))
            }
            None => Setting::parse(part, None, &[]),
        }
    }
}
