//! The elements and attributes of hwloc's XML that we use, as serde reads them.

use std::borrow::Cow;

use serde::Deserialize;

use crate::ids::CpuSet;

/// What is wrong, and a piece of the file that shows where.
pub(super) struct Problem<'a> {
    pub(super) at: &'a str,
    pub(super) what: String,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Topology<'a> {
    pub(super) object: Option<Object<'a>>,
    pub(super) info: Vec<Info<'a>>,
    pub(super) distances2: Vec<Distances2<'a>>,
    pub(super) memattr: Vec<MemoryAttribute<'a>>,
    pub(super) cpukind: Vec<CpuKind<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Object<'a> {
    #[serde(rename = "@type")]
    pub(super) kind: &'a str,
    #[serde(rename = "@subtype")]
    pub(super) subtype: Option<String>,
    #[serde(rename = "@name")]
    pub(super) name: Option<String>,
    #[serde(rename = "@os_index")]
    pub(super) os_index: Option<&'a str>,
    #[serde(rename = "@gp_index")]
    pub(super) gp_index: Option<u64>,
    #[serde(rename = "@cpuset")]
    pub(super) cpuset: Option<&'a str>,
    #[serde(rename = "@allowed_cpuset")]
    pub(super) allowed_cpuset: Option<&'a str>,
    #[serde(rename = "@depth")]
    pub(super) depth: Option<u8>,
    #[serde(rename = "@cache_size")]
    pub(super) cache_size: u64,
    #[serde(rename = "@cache_type")]
    pub(super) cache_type: u8,
    #[serde(rename = "@local_memory")]
    pub(super) local_memory: u64,
    #[serde(rename = "@pci_busid")]
    pub(super) pci_busid: Option<&'a str>,
    #[serde(rename = "@pci_type")]
    pub(super) pci_type: &'a str,
    pub(super) info: Vec<Info<'a>>,
    pub(super) distances: Vec<Distances>,
    #[serde(rename = "object")]
    pub(super) children: Vec<Object<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Info<'a> {
    #[serde(rename = "@name", borrow)]
    name: Cow<'a, str>,
    #[serde(rename = "@value", borrow)]
    value: Cow<'a, str>,
}

/// Format 1's matrix, over the NUMA nodes in the order of the file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Distances {
    #[serde(rename = "@latency_base")]
    pub(super) latency_base: Option<f64>,
    pub(super) latency: Vec<Latency>,
}

#[derive(Deserialize)]
pub(super) struct Latency {
    #[serde(rename = "@value")]
    pub(super) value: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct Distances2<'a> {
    #[serde(rename = "@type")]
    pub(super) kind: &'a str,
    #[serde(rename = "@indexing")]
    pub(super) indexing: &'a str,
    pub(super) indexes: Vec<String>,
    pub(super) u64values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MemoryAttribute<'a> {
    #[serde(rename = "@name", borrow)]
    pub(super) name: Cow<'a, str>,
    pub(super) memattr_value: Vec<MemoryValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MemoryValue {
    #[serde(rename = "@target_obj_gp_index")]
    pub(super) target: u64,
    #[serde(rename = "@value")]
    pub(super) value: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub(super) struct CpuKind<'a> {
    #[serde(rename = "@cpuset")]
    pub(super) cpuset: &'a str,
    #[serde(rename = "@forced_efficiency")]
    pub(super) forced_efficiency: Option<i64>,
    pub(super) info: Vec<Info<'a>>,
}

/// The value of the first `info` element of this name.
pub(super) fn info<'a>(elements: &'a [Info<'_>], name: &str) -> Option<&'a str> {
    elements.iter().find(|info| info.name == name).map(|info| &*info.value)
}

/// A mask, unless it is missing or infinite.
pub(super) fn mask(text: Option<&str>) -> Result<Option<CpuSet>, Problem<'_>> {
    let Some(text) = text.filter(|text| !text.starts_with("0xf...f")) else { return Ok(None) };
    let problem = || Problem { at: text, what: "this cpuset is no mask of numbers below 65536".into() };
    CpuSet::from_mask(text).map(Some).ok_or_else(problem)
}

impl<'a> Object<'a> {
    pub(super) fn cpus(&self) -> Result<CpuSet, Problem<'a>> {
        mask(self.cpuset)?.ok_or_else(|| self.problem("has no cpuset"))
    }

    pub(super) fn problem(&self, what: &str) -> Problem<'a> {
        Problem { at: self.kind, what: format!("this {} {what}", self.kind) }
    }
}

/// The CPUs of the innermost of `ancestors` that has some.
pub(super) fn enclosing_cpus<'a>(ancestors: &[&Object<'a>]) -> Result<CpuSet, Problem<'a>> {
    for ancestor in ancestors.iter().rev() {
        if let Some(cpus) = mask(ancestor.cpuset)?.filter(|cpus| !cpus.is_empty()) {
            return Ok(cpus);
        }
    }
    Ok(CpuSet::default())
}
