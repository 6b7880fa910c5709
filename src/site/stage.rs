//! How far a site has switched the plugin on, and what that means for a job that did not ask.

use super::{Enable, Rule};

/// What some rules say, between them, about the plugin's part.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stage {
    pub(crate) enable: Enable,
    pub(crate) logs: bool,
}

impl Stage {
    pub(crate) const NOT_ASKED: &str = "the user did not ask";

    pub(crate) fn of(rules: &[&Rule]) -> Self {
        let enable = rules.iter().rev().find_map(|rule| rule.enable).unwrap_or_default();
        Self { enable, logs: enable == Enable::Audit || rules.iter().rev().find_map(|rule| rule.log).unwrap_or(false) }
    }

    /// Why a step is left alone, if it is.
    pub(crate) fn skips(self, asked: bool, holds_whole_node: impl FnOnce() -> bool) -> Option<&'static str> {
        match self.enable {
            _ if asked => None,
            Enable::OptIn => Some(Self::NOT_ASKED),
            Enable::WholeNode if !holds_whole_node() => Some("the job does not hold the whole node"),
            Enable::WholeNode | Enable::Audit | Enable::All => None,
        }
    }

    /// Whether a step is decided and logged, but not changed.
    pub(crate) fn only_audits(self, asked: bool) -> bool {
        self.enable == Enable::Audit && !asked
    }
}
