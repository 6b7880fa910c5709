//! What to do about a finding. Advice names only what was seen or is really set, and carries a [`Change`] wherever
//! options or variables are enough.

mod placing;
mod threads;

use cpu_config::faults::Fault;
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
    fn by_options(fix: &str, options: OptionList) -> Self {
        let options = options.to_string();
        Self { fix: format!("{fix} --cpu-config={options}"), change: Some(Change::with_options(options)) }
    }

    /// The rank's options stay as they are.
    fn by_variables<'a>(
        fix: String,
        rank: &AuditedRank,
        env: impl IntoIterator<Item = (&'a str, Option<String>)>,
    ) -> Self {
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { fix, change: Some(Change { options: rank.setup().options.clone(), env }) }
    }

    /// This advice, and then another that has a change.
    pub fn or_else(self, other: Option<Self>) -> Self {
        match other.filter(|other| other.change.is_some()) {
            Some(Self { fix, change }) => Self { fix: format!("{}; or {fix}", self.fix), change },
            None => self,
        }
    }

    pub fn finding(self, kind: Fault, fault: bool, problem: String) -> Finding {
        Finding { kind, fault, problem, fix: self.fix, change: self.change }
    }
}

impl Change {
    fn with_options(options: String) -> Self {
        Self { options: Some(options), ..Self::default() }
    }
}

/// The user's option string, to be changed.
#[derive(Clone)]
struct OptionList {
    head: String,
    /// Each is `name=value`.
    settings: Vec<String>,
}

impl OptionList {
    fn of(rank: &AuditedRank) -> Self {
        let text = rank.setup().options.as_deref().unwrap_or("auto");
        let mut words = text.split(',').map(str::to_owned);
        Self { head: words.next().unwrap_or_default(), settings: words.collect() }
    }

    /// The settings of those options.
    fn among(&self, names: &[&str]) -> Vec<String> {
        self.settings.iter().filter(|setting| names.contains(&name_of(setting))).cloned().collect()
    }

    fn without(mut self, names: &[&str]) -> Self {
        self.settings.retain(|setting| !names.contains(&name_of(setting)));
        self
    }

    fn with(self, setting: &str) -> Self {
        let mut list = self.without(&[name_of(setting)]);
        list.settings.push(setting.into());
        list
    }

    /// With one of our presets. A string has room for one only, so beside another its `settings` are spelt out.
    fn with_preset(self, name: &str, settings: &[&str]) -> Self {
        if ["auto", "fit", "pool"].contains(&self.head.as_str()) {
            let names: Vec<&str> = settings.iter().map(|setting| name_of(setting)).collect();
            Self { head: name.into(), ..self.without(&names) }
        } else {
            settings.iter().fold(self, |list, setting| list.with(setting))
        }
    }
}

fn name_of(setting: &str) -> &str {
    setting.split('=').next().unwrap_or_default()
}

impl std::fmt::Display for OptionList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", [&self.head].into_iter().chain(&self.settings).format(","))
    }
}

/// "A=1", "A=1 and B=2".
fn listed(variables: &[(&str, &str)]) -> String {
    variables.iter().map(|(name, value)| format!("{name}={value}")).join(" and ")
}
