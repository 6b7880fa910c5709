//! One rank's view of a placement.

use crate::ids::CpuSet;
use crate::job::outer::Outer;
use crate::job::visible::Entry;
use crate::job::{Command, Identity, Kokkos, Offer};
use crate::node::{Nic, Node};
use crate::options::{Mem, NicVariable, Options, Visible};
use crate::plan::Share;
use crate::wording::joined;

#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub(crate) rank: usize,
    pub(crate) share: &'a Share,
    pub(crate) shares: &'a [Share],
    pub(crate) allocation: &'a CpuSet,
    pub(crate) node: &'a Node,
    pub(crate) offer: &'a Offer,
    pub(crate) options: &'a Options,
    pub(crate) preset: Option<&'a str>,
    pub(crate) visible: Visible,
    pub(crate) outer: &'a Outer,
    pub(crate) identity: &'a Identity,
    pub(crate) command: &'a Command,
    pub(crate) kokkos: &'a Kokkos,
    pub(crate) was_asked: bool,
    pub(crate) is_plain_openmp: bool,
    /// Whether a mask of several cores that we did not choose is also another rank's.
    pub(crate) shares_its_cores: bool,
}

impl<'a> Task<'a> {
    pub(crate) fn gpus(self) -> impl Iterator<Item = &'a Entry> {
        self.share.gpus.iter().map(move |gpu| &self.offer.entries[gpu.0])
    }

    pub(crate) fn nics(self) -> impl Iterator<Item = &'a Nic> {
        self.share.nics.iter().map(move |&nic| &self.options.nics[nic])
    }

    pub(crate) fn policy(self) -> &'static str {
        Mem::NAMES[self.share.policy as usize]
    }

    /// What scripts get as `CPU_CONFIG_NAME`, and a site's variables as `{name}`.
    pub(crate) fn facts(self) -> [(&'static str, String); 8] {
        // Adapters are read only on request, and a plan must show what a run would set.
        let nics = self.nics().filter(|_| self.options.nic != NicVariable::None);
        [
            ("local_rank", self.rank.to_string()),
            ("local_size", self.identity.size.to_string()),
            ("cpus", self.share.cpus.to_string()),
            ("cores", self.share.cores.to_string()),
            ("threads", self.share.threads.to_string()),
            ("numa", self.share.memory.to_string()),
            ("gpus", joined(self.gpus().filter_map(|entry| entry.gpu), ",")),
            ("nics", joined(nics.map(|nic| &nic.name), ",")),
        ]
    }
}
