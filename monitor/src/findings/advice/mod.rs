//! What to do about a finding. Advice names only what was seen or is really set, and carries a [`Change`] wherever
//! options or variables are enough.

mod placing;
mod threads;

use cpu_config::faults::Fault;
use cpu_config::options::{Head, OptionString};
use cpu_config::site::Site;
use itertools::Itertools;

use crate::evidence::AuditedRank;
use crate::report::{Change, Finding};

pub use placing::*;
pub use threads::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Advice {
    pub fix: String,
    pub change: Option<Change>,
}

impl Advice {
    pub fn plain(fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), change: None }
    }

    /// `fix` leads up to the option string.
    fn by_options(fix: &str, options: OptionString) -> Self {
        let options = options.to_string();
        Self { fix: format!("{fix} --cpu-config={options}"), change: Some(Change::with_options(options)) }
    }

    /// Advice to run with one more setting, or with the settings of one of our presets. `None` if that is in force
    /// already, or was asked for and refused.
    fn by_adding(fix: &str, rank: &AuditedRank, addition: &str) -> Option<Self> {
        let site = Site::default();
        let added = site.option_string(addition).or_else(|_| site.option_string(&format!("auto,{addition}"))).ok()?;
        let sites = rank.setup().placement.as_ref().map(|placement| &placement.site_options);
        let value = |name: &str| users_options(rank).into_iter().chain(sites).find_map(|options| options.value(name));
        let is_new = added.spelt_out().any(|setting| value(setting.info.name) != Some(&setting.value));
        is_new.then(|| Self::by_options(fix, options_of(rank).merged_with(&added)))
    }

    /// The rank's options stay as they are.
    fn by_variables<'a>(
        fix: String,
        rank: &AuditedRank,
        env: impl IntoIterator<Item = (&'a str, Option<String>)>,
    ) -> Self {
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { fix, change: Some(Change { options: rank.setup().options.as_ref().map(ToString::to_string), env }) }
    }

    /// This advice, and then another that has a change.
    pub fn or_else(self, other: Option<Self>) -> Self {
        match other.filter(|other| other.change.is_some()) {
            Some(Self { fix, change }) => Self { fix: format!("{}; or {fix}", self.fix), change },
            None => self,
        }
    }

    pub fn finding(self, kind: Fault, fault: bool, what: String) -> Finding {
        Finding {
            kind,
            fault,
            ranks: Vec::new(),
            nodes: Vec::new(),
            what,
            fix: self.fix,
            change: self.change,
            is_of_job: false,
        }
    }
}

impl Change {
    fn with_options(options: String) -> Self {
        Self { options: Some(options), ..Self::default() }
    }
}

/// The user's option string, unless that places nothing.
fn users_options(rank: &AuditedRank) -> Option<&OptionString> {
    rank.setup().options.as_ref().filter(|options| options.head != Head::Off)
}

/// The rank's option string, to be changed.
fn options_of(rank: &AuditedRank) -> OptionString {
    let own = rank.setup().options.clone().unwrap_or_default();
    if own.head == Head::Off { own.with_head_of(&OptionString::default()) } else { own }
}

/// "A=1", "A=1 and B=2".
fn listed(variables: &[(&str, &str)]) -> String {
    variables.iter().map(|(name, value)| format!("{name}={value}")).join(" and ")
}
