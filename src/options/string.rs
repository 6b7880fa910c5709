//! The option string of `--cpu-config` and `CPU_CONFIG`: `auto,smt=off,cpus=0-3+8`.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::table::{LATER_OPTIONS, LONGEST, OPTIONS};
use super::{Layer, Setting};
use crate::wording::quoted;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Head {
    #[default]
    Auto,
    Off,
    /// Only the site can tell whether there is one of this name.
    Preset(String),
}

#[derive(Clone, Debug, Default)]
pub struct OptionString {
    pub head: Head,
    pub settings: Vec<Setting>,
    /// What the head stands for, once [`Site::option_string`](crate::site::Site::option_string) has looked that up.
    preset: Option<Layer>,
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
            word if word.starts_with("watch=") => return Self::parse(&format!("off,{text}")),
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
        Ok(Self { head, settings: parts.map(Self::setting).collect::<Result<_, _>>()?, preset: None })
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

    /// Learns what the head stands for. A setting that only repeats the preset goes.
    pub fn with_preset(mut self, preset: Layer) -> Self {
        self.settings.reverse();
        self.settings = self.settings.into_iter().unique_by(|setting| setting.info.name).collect();
        self.settings.reverse();
        self.settings.retain(|setting| !preset.settings.contains(setting));
        Self { preset: Some(preset), ..self }
    }

    /// The preset's settings and then the string's own, of which a later one wins.
    pub fn spelt_out(&self) -> impl Iterator<Item = &Setting> {
        self.preset.iter().flat_map(|preset| &preset.settings).chain(&self.settings)
    }

    /// The value in force, if the string or its preset gives one.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.spelt_out().filter(|setting| setting.info.name == name).last().map(|setting| setting.value.as_str())
    }

    /// The string's own settings of these options.
    pub fn among(&self, names: &[&str]) -> Vec<&Setting> {
        self.settings.iter().filter(|setting| names.contains(&setting.info.name)).collect()
    }

    /// The string without its own settings of these options. The preset's then hold.
    pub fn without(mut self, names: &[&str]) -> Self {
        self.settings.retain(|setting| !names.contains(&setting.info.name));
        self
    }

    /// The string with a setting in force. A setting that is in force already changes nothing.
    pub fn with(mut self, setting: Setting) -> Self {
        let name = setting.info.name;
        if self.value(name) != Some(&setting.value) {
            self = self.without(&[name]);
            // The preset may give this very value.
            if self.value(name) != Some(&setting.value) {
                self.settings.push(setting);
            }
        }
        self
    }

    /// The string's own settings behind the head of `other`.
    pub fn with_head_of(self, other: &Self) -> Self {
        Self { settings: self.settings, ..other.clone() }
    }

    /// The string with all the settings of `other` in force. It takes the head of `other` where that loses nothing of
    /// its own preset, and otherwise spells the settings out.
    pub fn merged_with(self, other: &Self) -> Self {
        let is_kept = |setting: &Setting| other.spelt_out().contains(setting);
        let is_covered = |own: &Layer| own.variables.is_empty() && own.settings.iter().all(is_kept);
        let can_swap = self.head == Head::Auto || self.preset.as_ref().is_some_and(is_covered);
        let names: Vec<&str> = other.spelt_out().map(|setting| setting.info.name).collect();
        let start = if can_swap { self.without(&names).with_head_of(other) } else { self };
        other.spelt_out().cloned().fold(start, Self::with)
    }
}

impl fmt::Display for OptionString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.head {
            Head::Auto => "auto",
            Head::Off => "off",
            Head::Preset(name) => name,
        })?;
        self.settings.iter().try_for_each(|setting| write!(f, ",{setting}"))
    }
}

impl Serialize for OptionString {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for OptionString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::Site;

    #[test]
    fn an_edit_keeps_what_the_preset_stands_for() {
        let site = Site::from_text("[preset.offload]\nenv = { A = \"1\" }").unwrap();
        let string = |text: &str| site.option_string(text).unwrap();
        let joined = |own: &str, other: &str| string(own).merged_with(&string(other)).to_string();
        assert_eq!(joined("auto,watch,view=node", "fit"), "fit,watch");
        assert_eq!(joined("fit,view=share,cpus=0+2", "pool"), "pool,cpus=0+2");
        assert_eq!(joined("pool,view=share,threads=1,pin=off,xla=off", "fit"), "pool");
        assert_eq!(joined("offload", "fit"), "offload,view=share");
        let threads = OptionString::setting("threads=1").unwrap();
        assert_eq!(string("pool,threads=4").with(threads).to_string(), "pool");
    }
}
