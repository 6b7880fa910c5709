//! What users and sites can ask for, and who wins when they disagree.
#![forbid(unsafe_code)]

mod roles;
mod string;
pub mod subset;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::fmt;

pub use roles::Roles;
pub use string::{Head, OptionString};
pub use table::{LATER_OPTIONS, Reach, Setting, Subject};
pub use table::{OPTIONS, OptionInfo};
pub(crate) use values::choice;
pub use values::*;

use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::job::Program;
use crate::job::record::{FACTS, PLACEHOLDERS, RENDEZVOUS};
use crate::node::Nic;
use crate::wording::{likely, quoted};

/// Who set an option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The site, in the place that is named.
    Site(String),
    /// The user, in the place that is named.
    User(String),
}

impl Origin {
    /// How the place of a preset's settings starts.
    pub const PRESET: &str = "the preset";
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Site(place) | Self::User(place)) = self;
        f.write_str(place)
    }
}

/// A variable that a site or a preset supplies.
#[derive(Clone, Debug)]
pub struct Supplied {
    pub name: String,
    /// May hold `{threads}` and the like.
    pub value: String,
    pub only_without_gpus: bool,
    pub origin: Origin,
}

impl Supplied {
    /// On a word in braces that is nearly a placeholder. Other braces are just text.
    pub fn misspelling(&self) -> Option<String> {
        let words = self.value.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let known = [&FACTS[..], &PLACEHOLDERS, &RENDEZVOUS].concat();
        let is_shells = |word: &str| self.value.contains(&format!("${{{word}}}"));
        let mut unknown = words.filter(|word| !known.contains(word) && !is_shells(word));
        let (word, meant) = unknown.find_map(|word| Some((word, likely(word.trim(), &known)?)))?;
        let Self { name, origin, .. } = self;
        Some(format!(
            "{} in the value of {name}, from {origin}, stays as it is; write {{{meant}}}",
            quoted(&format!("{{{word}}}"))
        ))
    }
}

/// Options and variables from one place.
#[derive(Clone, Debug)]
pub struct Layer {
    pub origin: Origin,
    pub settings: Vec<Setting>,
    pub variables: Vec<Supplied>,
}

impl Layer {
    pub fn new(origin: Origin, settings: Vec<Setting>) -> Self {
        Self { origin, settings, variables: Vec::new() }
    }
}

/// Every option's value, once all layers are applied.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub cpus: Option<CpuSet>,
    pub reserve: Option<Reserve>,
    /// The site's `reserve` is kept apart, so that a user's `reserve` adds to it.
    pub site_reserve: Option<Reserve>,
    pub subset: Option<subset::Subset>,
    pub cores: Option<usize>,
    pub roles: Option<Roles>,
    pub helpers: usize,
    pub spare: Spare,
    pub smt: Smt,
    pub threads: Count,
    pub pin: Pin,
    pub mem: Mem,
    pub gpus: GpuChoice,
    pub near: Near,
    pub order: Order,
    /// The default depends on the launcher and the command.
    pub visible: Option<Visible>,
    pub mps: Mps,
    pub nic: NicVariable,
    pub xla: Count,
    pub workers: Workers,
    pub head: HeadAddress,
    pub ports: Ports,
    pub container: Container,
    pub view: View,
    pub watch: Watch,
    pub strict: bool,
    pub verbose: bool,
    pub quiet: bool,
    pub variables: Vec<Supplied>,
    /// Whether `MASTER_ADDR` is among `variables`, as under the preset `pytorch`. torchrun is then told the same.
    pub supplies_master_address: bool,
    /// The adapters to deal out, which are read only for `nic=` or for a plan that is shown.
    pub nics: Vec<Nic>,
    /// The domains of each level that `subset` names.
    pub subset_domains: BTreeMap<subset::Level, Vec<CpuSet>>,
    /// The setting in force for each option that is not at its default.
    pub given: Vec<Given>,
    /// The last preset that the user named.
    pub preset: Option<String>,
    /// The names of the site's rules that matched.
    pub rules: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Given {
    pub setting: Setting,
    pub origin: Origin,
    /// False if an outer placement has applied the setting before.
    pub is_new: bool,
}

impl Options {
    /// Later layers win. Options that reach further than `reach` are left out.
    pub fn apply(&mut self, layer: &Layer, reach: Reach) -> Result<()> {
        for setting in layer.settings.iter().filter(|setting| setting.info.reach <= reach) {
            setting.apply(self)?;
            if let ("reserve", Origin::Site(_)) = (setting.info.name, &layer.origin) {
                self.site_reserve = self.reserve.take();
            }
            self.given.retain(|earlier| earlier.setting.info.name != setting.info.name);
            self.given.push(Given {
                setting: setting.clone(),
                origin: layer.origin.clone(),
                is_new: reach == Reach::Node,
            });
        }
        self.supplies_master_address |= layer.variables.iter().any(|variable| variable.name == "MASTER_ADDR");
        if reach > Reach::Script {
            self.variables.extend_from_slice(&layer.variables);
        }
        Ok(())
    }

    pub fn origin(&self, name: &str) -> Option<&Origin> {
        self.given.iter().find(|given| given.setting.info.name == name).map(|given| &given.origin)
    }

    /// Whether the user, rather than the site, set this option. Only then does it beat the user's own variables.
    pub fn is_users(&self, name: &str) -> bool {
        matches!(self.origin(name), Some(Origin::User(_)))
    }

    /// Whether an option comes from a preset, and so was not chosen for this very program.
    pub fn is_presets(&self, name: &str) -> bool {
        matches!(self.origin(name), Some(Origin::User(place)) if place.starts_with(Origin::PRESET))
    }

    /// Whether an option is set, other than by an outer placement that has applied it already.
    pub fn is_new(&self, name: &str) -> bool {
        self.given.iter().any(|given| given.setting.info.name == name && given.is_new)
    }

    /// Whether the user gave a thread count, which then beats that in any variable.
    pub fn has_users_threads(&self) -> bool {
        matches!(self.threads, Count::Exactly(_)) && self.is_users("threads")
    }

    pub fn places_workers(&self, asked: bool, program: &Program) -> bool {
        self.workers == Workers::On || self.workers == Workers::Auto && asked && program.torchrun.is_some()
    }

    /// Passes the blame for an impossible option to the site, if that is where it came from.
    pub fn blame(&self, error: Error) -> Error {
        match &error {
            Error::Option { name: Some(name), problem } => match self.origin(name) {
                Some(Origin::Site(place)) => Error::Site(format!("{problem} (set in {place})")),
                _ => error,
            },
            _ => error,
        }
    }
}
