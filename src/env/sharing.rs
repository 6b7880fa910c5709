//! Ranks that share a GPU: whether they are to be clients of NVIDIA's MPS, and JAX's memory.

use std::ffi::OsString;
use std::path::Path;

use super::{Changes, RankView, gpus};
use crate::job::gpus::{MPS_PIPES, is_mig_slice, is_uuid, variable};
use crate::job::{Entry, KeptFor};
use crate::node::{Node, Vendor};
use crate::options::Mps;

/// Drivers from release 590 on take 60, and older ones fail the program of the 49th.
const MOST_CLIENTS: usize = 48;
const PREALLOCATE: &str = "XLA_PYTHON_CLIENT_PREALLOCATE";
/// With one of these variables, the user has divided the GPU's memory already.
const MEMORY_FRACTIONS: [&str; 2] = ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"];

/// How `mps=on` serves a rank that shares an NVIDIA GPU.
#[derive(Debug, PartialEq, Eq)]
pub enum MpsDaemon<'a> {
    /// The rank's variables name a daemon already.
    Inherited,
    /// The rank needs one of ours for this GPU.
    Private(&'a Entry),
    /// The rank cannot be a client, for this reason.
    Impossible(String),
}

impl<'a> RankView<'a> {
    /// The most ranks that use one of this rank's GPUs, this rank included.
    pub(super) fn gpu_sharers(self) -> usize {
        self.share.gpus.iter().map(|gpu| self.sharers[gpu.0]).max().unwrap_or(0)
    }

    fn shared_gpu(self) -> Option<&'a Entry> {
        if self.gpu_sharers() > 1 { self.gpus().next() } else { None }
    }

    /// `None` if the rank needs no MPS.
    pub fn mps_daemon(self) -> Option<MpsDaemon<'a>> {
        let gpu = self.shared_gpu()?;
        if self.options.mps == Mps::Off || gpu.vendor != Vendor::Nvidia {
            return None;
        }
        let (sharers, shown) = (self.gpu_sharers(), gpus::list(self).len());
        Some(if self.job.gpus.kept_for == Some(KeptFor::Mps) {
            MpsDaemon::Inherited
        } else if sharers > MOST_CLIENTS {
            MpsDaemon::Impossible(format!(
                "{sharers} ranks share a GPU, and the limit is {MOST_CLIENTS} clients; start fewer ranks"
            ))
        } else if shown > 1 {
            let advice = self.way_to_one_gpu();
            MpsDaemon::Impossible(format!("a rank sees {shown} GPUs, and an MPS client can see only one; {advice}"))
        } else {
            MpsDaemon::Private(gpu)
        })
    }

    fn way_to_one_gpu(self) -> &'static str {
        if self.job.gpus.kept_for == Some(KeptFor::Unnamed) {
            "leave out --gpu-bind=none, under which the job's GPUs have no names"
        } else if self.job.kokkos.has_device_argument() {
            "leave out --kokkos-device-id"
        } else if self.share.gpus.len() > 1 {
            "give each rank one GPU"
        } else {
            "add visible=own"
        }
    }

    /// What the environment of the rank's daemon gets, where its pipes are in `folder`.
    pub fn mps_daemons_variables(self, gpu: &Entry, folder: &Path) -> Vec<(&'static str, OsString)> {
        let word = uuid(self.node, gpu).unwrap_or(&gpu.word);
        let mut variables = vec![(MPS_PIPES, folder.into()), (variable(Vendor::Nvidia), word.into())];
        if gpus::needs_pci_order(self) && !self.task.inherited.users.has(gpus::ORDER) {
            variables.push((gpus::ORDER, gpus::PCI_ORDER.into()));
        }
        variables
    }
}

/// The name that means the same GPU to a daemon, to its clients, and to a program that has not reached the daemon.
fn uuid<'a>(node: &'a Node, entry: &'a Entry) -> Option<&'a str> {
    let discovered = entry.gpu.and_then(|gpu| node.gpus[gpu.0].uuid.as_deref());
    if is_mig_slice(&entry.word) || is_uuid(&entry.word) && discovered.is_none() {
        Some(&entry.word)
    } else {
        discovered
    }
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let Some(gpu) = view.shared_gpu() else { return };
    if let Some(folder) = &view.task.mps_pipes {
        changes.narrow(MPS_PIPES, folder, "the MPS daemon of the rank's GPU");
        // A client's indexes count only the daemon's GPUs.
        changes.narrow(variable(Vendor::Nvidia), uuid(view.node, gpu).unwrap_or("0"), "the MPS daemon's GPU");
    }
    if view.job.asked && !MEMORY_FRACTIONS.iter().any(|name| changes.current(name).is_some()) {
        changes.offer(PREALLOCATE, "false", false, "JAX would take 75% of the memory of a GPU that ranks share");
    }
}

pub(super) fn note(view: RankView<'_>) -> Option<String> {
    if let Some(MpsDaemon::Impossible(reason)) = view.mps_daemon() {
        return Some(without_mps(&reason));
    }
    let vendor = view.shared_gpu()?.vendor;
    if vendor != Vendor::Nvidia {
        let is_wanted = view.options.mps == Mps::On && view.options.is_users("mps");
        return is_wanted.then(|| "mps=on does nothing, since only NVIDIA's GPUs have MPS; leave it out".into());
    }
    let has_mps = matches!(view.job.gpus.kept_for, Some(KeptFor::Mps | KeptFor::MpsLimit));
    let is_undecided = view.job.asked && view.options.origin("mps").is_none() && !has_mps;
    is_undecided.then(|| {
        "ranks that share a GPU take turns on it; add mps=on to run them side by side, or mps=off to drop this note"
            .into()
    })
}

pub fn without_mps(reason: &str) -> String {
    format!("running without MPS: {reason}")
}
