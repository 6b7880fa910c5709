//! The site's configuration: its plugstack.conf arguments and its file.
#![forbid(unsafe_code)]

mod launch;
mod review;
mod rules;
mod stage;
mod submission;
mod toml_file;
mod trust;

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use launch::sites_launch;
pub use rules::{Enable, Mounts, Rule};
pub use stage::Stage;
pub use submission::Submission;

use crate::discover::{Hardware, Topology};
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::host::files::{as_text, read_limited};
use crate::launchers::SlurmRelease;
use crate::options::{Head, LATER_OPTIONS, Layer, OptionString, Origin, Setting, switch};
use crate::programs::{self, Known};
use crate::wording::{quoted, suggestion};
use toml_file::Contents;
use trust::check_writers;

const DEFAULT_FILE: &str = "/etc/cpu-config/config.toml";
const BUILT_IN_PRESETS: &str = include_str!("../../etc/presets.toml");

/// A site's defaults, rules and presets.
#[derive(Debug, Default)]
pub struct Site {
    contents: Contents,
    /// Why the rest of the configuration could not be read. What came before it still holds, `strict` above all.
    problem: Option<Error>,
    /// The argument `launch=` of the plugin.
    pub launch: Option<PathBuf>,
}

/// A configuration that could not be read.
impl From<Error> for Site {
    fn from(problem: Error) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }
}

fn absolute<'a>(key: &str, path: Option<&'a str>) -> Result<&'a str, String> {
    path.filter(|path| path.starts_with('/')).ok_or_else(|| format!("{key}= needs an absolute path"))
}

impl Site {
    /// The configuration that the plugin has, given the arguments on its line in plugstack.conf.
    pub fn for_plugin(arguments: &[String]) -> Self {
        let mut rule = toml_file::new_rule(None, Origin::Site("plugstack.conf".into()));
        let (mut path, mut launch, mut problem) = (None, None, None);
        for argument in arguments {
            let (key, value) =
                argument.split_once('=').map_or((argument.as_str(), None), |(key, value)| (key, Some(value)));
            let read = match key {
                "config" => absolute(key, value).map(|value| path = Some(value)),
                "launch" => absolute(key, value).map(|value| launch = Some(value.into())),
                "enable" => Enable::parse(value.unwrap_or_default()).map(|enable| rule.enable = Some(enable)),
                SlurmRelease::TRUST if value.is_none() => Ok(()),
                "log" => switch(value.unwrap_or("on")).map(|log| rule.log = Some(log)),
                "mounts" => switch(value.unwrap_or("on")).map(|is_on| rule.mounts = Some(Mounts::of_switch(is_on))),
                _ => Setting::parse(
                    key,
                    value.map(|value| value.replace('+', ",")).as_deref(),
                    &["config", "enable", "launch", "log", "mounts", SlurmRelease::TRUST],
                )
                .map(|setting| rule.layer.settings.push(setting)),
            };
            problem = problem.or(read.err().map(|problem| Error::file("plugstack.conf", problem)));
        }
        let load = || Self::load(Path::new(path.unwrap_or(DEFAULT_FILE)), path.is_some(), true);
        let mut site = problem.map_or_else(load, Self::from);
        site.contents.rules.insert(0, rule);
        Self { launch, ..site }
    }

    /// The configuration that the wrapper has: the user's own `CPU_CONFIG_FILE`, or else the site's file.
    pub fn for_wrapper(environ: &Environ) -> Self {
        match environ.raw("CPU_CONFIG_FILE").filter(|path| !path.is_empty()) {
            Some(path) => Self::load(Path::new(path), true, false),
            None => Self::load(Path::new(DEFAULT_FILE), false, true),
        }
    }

    fn load(path: &Path, required: bool, shared: bool) -> Self {
        // A pipe in the file's place must not hang slurmstepd.
        let flags = if shared { libc::O_NONBLOCK } else { 0 };
        let read = || match File::options().read(true).custom_flags(flags).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !required => Ok(Contents::default()),
            Err(error) => Err(Error::read(path, error)),
            Ok(file) => {
                if shared && path != Path::new("/dev/null") {
                    check_writers(path, &file)?;
                }
                let bytes = read_limited(file, path, 1)?;
                toml_file::parse(as_text(&bytes, path)?, &path.to_string_lossy())
                    .map_err(|problem| Error::file(path, problem))
            }
        };
        Error::catch(read).map_or_else(Self::from, |contents| Self { contents, ..Self::default() })
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Result<Self, String> {
        toml_file::parse(text, "site.toml").map(|contents| Self { contents, ..Self::default() })
    }

    /// Fails if the configuration could not be read.
    pub fn check(&mut self) -> Result<()> {
        self.problem.take().map_or(Ok(()), Err)
    }

    /// `watch` alone is short for `off,watch`, unless the site has a preset of that name.
    pub fn parse(&self, text: &str) -> Result<OptionString, String> {
        let string = OptionString::parse(text)?;
        let is_short = string.head == Head::Preset("watch".into())
            && self.contents.presets.iter().all(|(name, _)| name != "watch");
        if is_short { OptionString::parse(&format!("off,{text}")) } else { Ok(string) }
    }

    /// Fails if `text` is no good as an option string here. A site whose file is broken may have any preset.
    pub fn option_string(&self, text: &str) -> Result<OptionString> {
        let string = self.parse(text).map_err(Error::usage)?;
        let Head::Preset(name) = &string.head else { return Ok(string) };
        match self.preset(name) {
            Ok(preset) => Ok(string.with_preset(preset)),
            Err(_) if self.problem.is_some() => Ok(string),
            Err(error) => Err(error),
        }
    }

    /// Why a value of `CPU_CONFIG` does not even start as an option string, and so may be another program's.
    pub fn disowns(&self, text: &str) -> Option<Error> {
        self.option_string(text.split(',').next().unwrap_or_default()).err()
    }

    /// The site's preset of this name, or else ours.
    pub fn preset(&self, name: &str) -> Result<Layer> {
        let built_in =
            toml_file::parse(BUILT_IN_PRESETS, "").map_err(|problem| Error::file("presets.toml", problem))?;
        let presets = || self.contents.presets.iter().chain(&built_in.presets);
        presets().find(|(known, _)| known == name).map(|(_, layer)| layer.clone()).ok_or_else(|| {
            let known: Vec<&str> =
                ["auto", "off"].into_iter().chain(presets().map(|(name, _)| name.as_str())).collect();
            let is_option = LATER_OPTIONS.contains(&name);
            let fix =
                if is_option { format!("write {}", quoted(&format!("auto,{name}"))) } else { suggestion(name, &known) };
            Error::usage(format!("{} is not auto, off or a preset; {fix}", quoted(name)))
        })
    }

    /// The site's entries, and then those of ours that it has not replaced.
    pub fn programs(&self) -> Vec<Known> {
        let own = &self.contents.programs;
        let kept = programs::BUILT_IN.iter().filter(|known| own.iter().all(|entry| entry.name != known.name));
        own.iter().chain(kept).copied().collect()
    }

    /// The layers that hold whatever the node is.
    pub fn defaults(&self) -> impl Iterator<Item = &Layer> {
        self.contents.rules.iter().filter(|rule| rule.name.is_none()).map(|rule| &rule.layer)
    }

    /// The defaults and then the rules that match, in the order in which they are applied.
    pub fn matching(&self, hardware: &Hardware<'_>, submission: &Submission) -> Result<Vec<&Rule>> {
        let mut matching = Vec::new();
        for rule in &self.contents.rules {
            matching.extend(rule.matches(hardware, submission)?.then_some(rule));
        }
        Ok(matching)
    }

    /// The rules that may match, as far as can be told before the node is read.
    pub fn candidates(&self, submission: &Submission) -> Vec<&Rule> {
        self.contents.rules.iter().filter(|rule| rule.is_for(submission)).collect()
    }

    /// The folder that collects the reports of such a job. The node is read only if a rule may name one.
    pub fn collects(&self, topology: &Topology, submission: &Submission) -> Option<PathBuf> {
        self.contents.rules.iter().find(|rule| rule.collect.is_some() && rule.is_for(submission))?;
        let rules = self.matching(&Hardware::read(topology).ok()?, submission).ok()?;
        rules.iter().rev().find_map(|rule| rule.collect.clone())?
    }

    /// Every folder that `collect` names.
    pub fn collecting_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.contents.rules.iter().filter_map(|rule| rule.collect.as_ref()?.as_ref())
    }

    /// Whether the plugin may make a view as root, for at least some jobs.
    pub fn allows_mounts(&self) -> bool {
        let (defaults, rules): (Vec<&Rule>, Vec<&Rule>) =
            self.contents.rules.iter().partition(|rule| rule.name.is_none());
        Stage::of(&defaults).mounts != Mounts::Off || rules.iter().any(|rule| rule.mounts() == Some(Mounts::WithSetuid))
    }

    /// Whether a batch step that did not ask might get a view or be watched.
    pub fn may_reach_scripts(&self, submission: &Submission) -> bool {
        self.candidates(submission).iter().any(|rule| rule.is_for_scripts())
    }

    /// Whether a job that did not ask might be placed, which saves reading the node for all others.
    pub fn may_enable(&self, submission: &Submission) -> bool {
        self.candidates(submission).iter().any(|rule| rule.enable.is_some_and(|enable| enable != Enable::OptIn))
    }
}
