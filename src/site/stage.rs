//! How far a site has switched the plugin on, and what that means for a job that did not ask.

use super::{Enable, Mounts, Rule};

/// What some rules say, between them, about the plugin's part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stage {
    pub enable: Enable,
    pub logs: bool,
    pub mounts: Mounts,
    /// Whether a rule, rather than the site's defaults, names `view` or `watch`.
    rule_is_for_scripts: bool,
}

impl Stage {
    pub const NOT_ASKED: &str = "the user did not ask";

    pub fn of(rules: &[&Rule]) -> Self {
        let enable = rules.iter().rev().find_map(|rule| rule.enable).unwrap_or_default();
        Self {
            enable,
            logs: enable == Enable::Audit || rules.iter().rev().find_map(|rule| rule.log) == Some(true),
            mounts: rules.iter().rev().find_map(|rule| rule.mounts()).unwrap_or_default(),
            rule_is_for_scripts: rules.iter().any(|rule| rule.name.is_some() && rule.is_for_scripts()),
        }
    }

    /// Why a step is left alone, if it is.
    pub fn skips(self, asked: bool, holds_whole_node: impl FnOnce() -> bool) -> Option<&'static str> {
        match self.enable {
            _ if asked => None,
            Enable::OptIn => Some(Self::NOT_ASKED),
            Enable::WholeNode if !holds_whole_node() => Some("the job does not hold the whole node"),
            Enable::WholeNode | Enable::Audit | Enable::All => None,
        }
    }

    /// Why a batch step is left alone, if it is. A rule that names `view` or `watch` is meant for the jobs that it
    /// matches, whoever is enabled.
    pub fn skips_batch(self, asked: bool, holds_whole_node: impl FnOnce() -> bool) -> Option<&'static str> {
        if self.only_audits(asked) {
            return Some(Self::NOT_ASKED);
        }
        self.skips(asked || self.rule_is_for_scripts, holds_whole_node)
    }

    /// Whether a step is decided and logged, but not changed.
    pub fn only_audits(self, asked: bool) -> bool {
        self.enable == Enable::Audit && !asked
    }
}
