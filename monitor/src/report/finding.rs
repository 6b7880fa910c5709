//! Something that is wrong with a job, or only worth knowing. Its ranks and nodes are data, so that those of several
//! reports can be joined, and they are put into words only where it is printed or stored.

use std::collections::BTreeMap;

use cpu_config::faults::Fault;
use cpu_config::wording::{self, listed};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Finding {
    pub kind: Fault,
    pub fault: bool,
    /// The ranks that it blames, by their numbers among all ranks.
    #[serde(default)]
    pub ranks: Vec<usize>,
    /// Set if those ranks are its subject: their nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// What follows the subject. In JSON, `problem` has both.
    #[serde(rename = "problem")]
    pub what: String,
    pub fix: String,
    /// The fix as data, where options or variables are all that it takes.
    #[serde(default)]
    pub change: Option<Change>,
    /// Whether it follows from the report's totals and launches. A job's verdict finds those anew, from all its reports.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_job: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// The whole option string to run with.
    pub options: Option<String>,
    /// `None` unsets a variable.
    pub env: BTreeMap<String, Option<String>>,
}

/// "rank 2 on n1", "ranks 0-3 on n1, n2". `ranks` are in order.
pub fn ranks_on(ranks: &[usize], nodes: &[String]) -> String {
    format!("{} on {}", wording::ranks(ranks), listed(nodes))
}

impl Finding {
    /// Makes some ranks of one node its subject.
    pub fn about(self, ranks: impl IntoIterator<Item = usize>, node: &str) -> Self {
        Self { nodes: vec![node.into()], ..self.blaming(ranks) }
    }

    /// For a finding whose own words name the ranks.
    pub fn blaming(self, ranks: impl IntoIterator<Item = usize>) -> Self {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        ranks.dedup();
        Self { ranks, ..self }
    }

    fn subject(&self) -> String {
        if self.nodes.is_empty() { String::new() } else { format!("{}: ", ranks_on(&self.ranks, &self.nodes)) }
    }

    pub fn problem(&self) -> String {
        self.subject() + &self.what
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(&Self { what: self.problem(), ..self.clone() }, serializer)
    }
}

impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut finding = Self::deserialize(deserializer)?;
        match finding.what.strip_prefix(&finding.subject()) {
            Some(what) => finding.what = what.to_owned(),
            // Another release has worded the subject, which therefore stays a part of the text.
            None => finding.nodes.clear(),
        }
        Ok(finding)
    }
}

pub fn has_fault(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.fault)
}
