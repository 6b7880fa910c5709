//! What we ask of an element of hwloc's XML.

use std::str::FromStr;

use crate::ids::CpuSet;

/// What is wrong, and at which byte of the file.
pub(super) struct Problem {
    pub(super) offset: usize,
    pub(super) what: String,
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a>(pub(super) roxmltree::Node<'a, 'a>);

impl<'a> Element<'a> {
    pub(super) fn get(self, attribute: &str) -> Option<&'a str> {
        self.0.attribute(attribute)
    }

    pub(super) fn number<T: FromStr>(self, attribute: &str) -> Option<T> {
        self.get(attribute)?.parse().ok()
    }

    pub(super) fn children(self, tag: &'a str) -> impl Iterator<Item = Self> {
        self.0.children().filter(move |child| child.has_tag_name(tag)).map(Self)
    }

    /// From the parent outwards.
    pub(super) fn ancestors(self) -> impl Iterator<Item = Self> {
        self.0.ancestors().skip(1).map(Self)
    }

    /// The value of the first `info` child of this name.
    pub(super) fn info(self, name: &str) -> Option<&'a str> {
        self.children("info").find(|info| info.get("name") == Some(name))?.get("value")
    }

    /// A mask, unless it is missing or infinite.
    pub(super) fn mask(self, attribute: &str) -> Result<Option<CpuSet>, Problem> {
        let Some(text) = self.get(attribute).filter(|text| !text.starts_with("0xf...f")) else { return Ok(None) };
        let problem = || self.problem(&format!("has a {attribute} that is not a mask of numbers below 65536"));
        CpuSet::from_mask(text).map(Some).ok_or_else(problem)
    }

    pub(super) fn cpus(self) -> Result<CpuSet, Problem> {
        self.mask("cpuset")?.ok_or_else(|| self.problem("has no cpuset"))
    }

    /// The CPUs of the innermost ancestor that has some.
    pub(super) fn enclosing_cpus(self) -> Result<CpuSet, Problem> {
        for ancestor in self.ancestors() {
            if let Some(cpus) = ancestor.mask("cpuset")?.filter(|cpus| !cpus.is_empty()) {
                return Ok(cpus);
            }
        }
        Ok(CpuSet::default())
    }

    pub(super) fn problem(self, what: &str) -> Problem {
        let kind = self.get("type").unwrap_or(self.0.tag_name().name());
        Problem { offset: self.0.range().start, what: format!("this {kind} {what}") }
    }
}
