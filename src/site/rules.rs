//! A site's rules: which nodes and jobs each is for, and what it supplies.

use super::submission::{JobKey, Submission};
use crate::discover::Hardware;
use crate::error::Error;
use crate::ids::{Cpu, CpuSet};
use crate::node::{NIC_CLASSES, NIC_TYPES, Processor, Vendor, rails};
use crate::options::{Layer, choice, choose};
use crate::wording::{quoted, suggestion};

choice!(Enable { OptIn = "opt-in", Audit = "audit", WholeNode = "whole-node", All = "all" });

/// Whether the plugin makes a task's view as root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mounts {
    /// Root makes the view, with a guard: the task can gain no privileges. This holds where the site has no key
    /// `mounts`.
    #[default]
    Guarded,
    /// `mounts = true`: it does, and setuid programs work in the view.
    WithSetuid,
    /// `mounts = false`: each task makes its own, in a user namespace.
    Off,
}

impl Mounts {
    pub(super) fn of_switch(is_on: bool) -> Self {
        if is_on { Self::WithSetuid } else { Self::Off }
    }
}

/// One key under a rule's `match`. It holds if any of its values does, but every feature must.
#[derive(Clone, Debug)]
pub(super) enum Condition {
    Microarchitecture(Vec<String>),
    Vendor(Vec<String>),
    /// Counts, written like a CPU list.
    Cores(CpuSet),
    Rails(CpuSet),
    Features(Vec<&'static str>),
    Adapter(Vec<&'static str>),
    GpuVendor(Vec<&'static str>),
    /// What can be told before the node is read.
    Job(JobKey, Vec<String>),
}

impl Condition {
    pub(super) const KEYS: &[&str] = &[
        "microarchitecture",
        "vendor",
        "cores",
        "feature",
        "adapter",
        "rails",
        "gpu_vendor",
        "partition",
        "user",
        "group",
        "account",
        "qos",
        "node",
    ];

    /// `text` is a comma list.
    pub(super) fn parse(key: &str, text: &str) -> Result<Self, String> {
        let words: Vec<String> =
            text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect();
        let among = |names: Vec<&'static str>| -> Result<Vec<&'static str>, String> {
            words.iter().map(|word| choose(word, &names).map(|position| names[position])).collect()
        };
        let types = NIC_TYPES.iter().map(|row| row.0).chain(NIC_CLASSES.iter().copied());
        match key.to_ascii_lowercase().as_str() {
            _ if words.is_empty() => Err("is empty; leave the key out to match anything".into()),
            "microarchitecture" => Ok(Self::Microarchitecture(words)),
            "vendor" => Ok(Self::Vendor(words)),
            "cores" => text.parse().map(Self::Cores),
            "rails" => text.parse().map(Self::Rails),
            "feature" => among(Processor::FEATURES.to_vec()).map(Self::Features),
            "adapter" => among(types.chain(["none"]).collect()).map(Self::Adapter),
            "gpu_vendor" => {
                among(Vendor::ALL.map(Vendor::name).into_iter().chain(["none"]).collect()).map(Self::GpuVendor)
            }
            // A list of hosts has commas and brackets of its own.
            "node" if !text.contains(['*', '?']) => Ok(Self::Job(JobKey::Node, vec![words.join(",")])),
            name if JobKey::NAMES.contains(&name) && text.contains(['*', '?', '[']) => {
                Err("takes no wildcards; list each name".into())
            }
            name if JobKey::NAMES.contains(&name) => JobKey::parse(name).map(|key| Self::Job(key, words)),
            _ => {
                return Err(format!(
                    "{} is not a key that a rule can match; {}",
                    quoted(key),
                    suggestion(key, Self::KEYS)
                ));
            }
        }
        .map_err(|problem| format!("{key}: {problem}"))
    }

    /// False only for a condition on the node that does not hold.
    fn fits(&self, hardware: &Hardware<'_>) -> Result<bool, Error> {
        let node = &hardware.node;
        let among = |names: &[String], name: &str| names.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        let counted = |counts: &CpuSet, count: usize| counts.contains(Cpu(count as u32));
        Ok(match self {
            Self::Microarchitecture(names) => among(names, &hardware.processor()?.microarchitecture),
            Self::Vendor(names) => among(names, &hardware.processor()?.vendor),
            Self::Cores(counts) => counted(counts, node.cores.len()),
            Self::Rails(counts) => counted(counts, rails(hardware.nics()?).len()),
            Self::Features(names) => {
                let features = &hardware.processor()?.features;
                names.iter().all(|name| features.contains(name))
            }
            Self::Adapter(names) => {
                let rails = rails(hardware.nics()?);
                let is = |name: &&str| rails.iter().any(|nic| nic.class == *name || nic.model.starts_with(name));
                names.iter().any(is) || rails.is_empty() && names.contains(&"none")
            }
            Self::GpuVendor(names) => {
                node.gpus.iter().any(|gpu| names.contains(&gpu.vendor.name()))
                    || node.gpus.is_empty() && names.contains(&"none")
            }
            Self::Job(..) => true,
        })
    }

    /// False only for a condition on the job that does not hold.
    fn allows(&self, submission: &Submission) -> bool {
        if let Self::Job(key, names) = self { submission.has(*key, names) } else { true }
    }
}

/// The site's defaults are a rule without a name or conditions.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: Option<String>,
    pub(super) conditions: Vec<Condition>,
    pub enable: Option<Enable>,
    /// Whether each step gets a line in slurmd's log.
    pub log: Option<bool>,
    /// The key `mounts` as it is written. [`Self::mounts`] gives what takes effect.
    pub(super) mounts: Option<Mounts>,
    /// The folder that gets the reports of the jobs that it matches, or none.
    pub collect: Option<Option<std::path::PathBuf>>,
    pub layer: Layer,
}

impl Rule {
    pub(super) fn mounts(&self) -> Option<Mounts> {
        if self.forgeable_key_to_setuid().is_some() { None } else { self.mounts }
    }

    /// The key by which a user could make this rule match, if the rule would then lift the guard of root's view.
    pub(super) fn forgeable_key_to_setuid(&self) -> Option<JobKey> {
        if self.mounts != Some(Mounts::WithSetuid) {
            return None;
        }
        self.conditions.iter().find_map(|condition| match *condition {
            Condition::Job(key @ (JobKey::Partition | JobKey::Account | JobKey::Qos), _) => Some(key),
            _ => None,
        })
    }

    /// Whether the rule names `view` or `watch`.
    pub(super) fn is_for_scripts(&self) -> bool {
        self.layer.settings.iter().any(|setting| ["view", "watch"].contains(&setting.info.name))
    }

    pub(super) fn matches(&self, hardware: &Hardware<'_>, submission: &Submission) -> Result<bool, Error> {
        Ok(self.is_for(submission) && self.fits(hardware)?)
    }

    /// Whether the rule could match some job on this node.
    pub(super) fn fits(&self, hardware: &Hardware<'_>) -> Result<bool, Error> {
        self.conditions.iter().try_fold(true, |holds, condition| Ok(holds && condition.fits(hardware)?))
    }

    /// Whether the rule could match, as far as can be told before the node is read.
    pub(super) fn is_for(&self, submission: &Submission) -> bool {
        self.conditions.iter().all(|condition| condition.allows(submission))
    }
}
