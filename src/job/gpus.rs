//! The GPUs that are on offer to the job's ranks, after Slurm, the options, Kokkos and CTest have had their say.

use std::cmp::Reverse;

use super::outer::Outer;
use super::visible::{self, Entry};
use super::{Environ, Job, Kokkos, ctest, slurm};
use crate::error::{Error, Result};
use crate::node::{Gpu, Node, PciAddress, Vendor};
use crate::options::{GpuChoice, GpuName, Options, Order};
use crate::plan::shuffle;
use crate::wording::{joined, quoted};

/// A place in [`Offer::entries`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub(crate) usize);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    /// The GPUs to deal out, in order.
    pub(crate) entries: Vec<Entry>,
    /// Each rank's GPUs, where somebody else has dealt them.
    pub(crate) dealt: Option<Vec<Vec<Position>>>,
    /// What the runtime shows as things stand.
    pub(crate) shown: Vec<Entry>,
    pub(crate) notes: Vec<String>,
}

impl Offer {
    /// Everything that a process with these variables is meant to use.
    pub(crate) fn visible(node: &Node, outer: &Outer) -> Self {
        let (environ, mut offer) = (&outer.users, Self::default());
        let Some(vendor) = main_vendor(node, environ) else { return offer };
        offer.shown = visible::shown(node, vendor, environ);
        offer.entries = offer.shown.clone();
        if !visible::is_listed(vendor, environ) {
            // Integrated graphics are in the runtime's list, but nobody asked for them.
            offer.entries.retain(|entry| entry.gpu.is_some());
            if environ.has("SLURM_JOB_ID") {
                keep_slurms(node, environ, &mut offer.entries);
            }
        }
        // Inside a placed task the list may still show other ranks' GPUs.
        let own = outer.dealt(&offer.entries);
        if !own.is_empty() {
            offer.entries = own;
        }
        offer
    }

    /// `kokkos` is `None` for a single rank whose GPUs are already settled.
    pub(crate) fn new(
        node: &Node,
        job: &Job,
        outer: &Outer,
        options: &Options,
        kokkos: Option<&Kokkos>,
    ) -> Result<Self> {
        let mut offer = Self::visible(node, outer);
        match &options.gpus {
            GpuChoice::None => offer.entries.clear(),
            GpuChoice::All => {
                let all: Vec<GpuName> =
                    node.gpus.iter().filter(|gpu| gpu.accessible).map(|gpu| GpuName::Index(gpu.index)).collect();
                offer.entries = offer.named(node, &outer.users, &all)?;
            }
            GpuChoice::List(names) => offer.entries = offer.named(node, &outer.users, names)?,
            GpuChoice::Allocated => {
                if let Some(kokkos) = kokkos {
                    offer.follow_kokkos(node, job, &outer.users, kokkos)?;
                }
                offer.note_other_vendors(node);
            }
        }
        if let Order::List(names) = &options.order {
            offer.follow_order(node, job.ranks, names)?;
        }
        if let Some(first) = offer.entries.iter().find(|entry| entry.gpu.is_none()) {
            let words = joined(offer.entries.iter().filter(|entry| entry.gpu.is_none()).map(|entry| &entry.word), ",");
            offer.notes.push(format!(
                "{} in {} matches no GPU found here, so it is dealt unchanged, without regard to locality; \
                compare with `launch info`",
                quoted(&words),
                visible::variable(first.vendor)
            ));
        }
        Ok(offer)
    }

    /// The entries for GPUs of the node, in the inherited form where they have one.
    fn named(&self, node: &Node, environ: &Environ, names: &[GpuName]) -> Result<Vec<Entry>> {
        let openable = Vendor::ALL.into_iter().flat_map(|vendor| visible::openable(node, vendor, environ));
        let known: Vec<Entry> = self.shown.iter().cloned().chain(openable).collect();
        let mut entries = Vec::new();
        for gpu in look_up(node, "gpus", names)? {
            let entry = known.iter().find(|entry| entry.gpu == Some(gpu.index)).ok_or_else(|| {
                Error::option(
                    "gpus",
                    format!("gpus: this job cannot open GPU {}; `launch info` shows those that it can", gpu.index),
                )
            })?;
            if !entries.contains(entry) {
                entries.push(entry.clone());
            }
        }
        Ok(entries)
    }

    /// Kokkos' order of precedence: a device id, a random choice, CTest's choice, and then ranks going round.
    fn follow_kokkos(&mut self, node: &Node, job: &Job, environ: &Environ, kokkos: &Kokkos) -> Result<()> {
        let groups = if kokkos.device.is_none() && !kokkos.random { ctest::groups(environ, job.ranks)? } else { None };
        if self.entries.is_empty() {
            return Ok(());
        }
        if let Some(groups) = groups {
            self.entries = self.shown.clone();
            self.dealt = Some(groups.iter().map(|group| group.positions(node, &self.shown)).collect::<Result<_>>()?);
        } else if kokkos.visible.is_some() || kokkos.device.is_some() {
            let mut choices = kokkos.choices(&self.shown)?;
            choices.retain(|entry| self.entries.contains(entry));
            self.entries = choices;
        }
        if kokkos.random && !self.entries.is_empty() {
            shuffle(&mut self.entries, job.seed);
            self.dealt = Some((0..job.ranks).map(|rank| vec![Position(rank % self.entries.len())]).collect());
        }
        Ok(())
    }

    fn follow_order(&mut self, node: &Node, ranks: usize, names: &[GpuName]) -> Result<()> {
        let position = |gpu: &Gpu| {
            self.entries.iter().position(|entry| entry.gpu == Some(gpu.index)).map(Position).ok_or_else(|| {
                let own = joined(self.entries.iter().filter_map(|entry| entry.gpu), ",");
                Error::option("order", format!("order: GPU {} is not among this job's GPUs ({own})", gpu.index))
            })
        };
        let order: Vec<Position> = look_up(node, "order", names)?.into_iter().map(position).collect::<Result<_>>()?;
        // With fewer ranks than entries, each takes a run of them.
        let run = |rank: usize| {
            let mut run =
                order[(rank * order.len()).div_ceil(ranks)..((rank + 1) * order.len()).div_ceil(ranks)].to_vec();
            run.sort();
            run.dedup();
            run
        };
        self.dealt = Some(
            (0..ranks)
                .map(|rank| if ranks < order.len() { run(rank) } else { vec![order[rank % order.len()]] })
                .collect(),
        );
        Ok(())
    }

    fn note_other_vendors(&mut self, node: &Node) {
        let Some(own) = self.entries.first().map(|entry| entry.vendor) else { return };
        if let Some(other) = node.gpus.iter().find(|gpu| gpu.accessible && gpu.vendor != own) {
            self.notes.push(format!(
                "only the {} GPUs are dealt; choose the {} ones with gpus=",
                own.name(),
                other.vendor.name()
            ));
        }
    }
}

fn look_up<'a>(node: &'a Node, option: &'static str, names: &[GpuName]) -> Result<Vec<&'a Gpu>> {
    let mut found = Vec::new();
    for name in names {
        let before = found.len();
        found
            .extend(node.gpus.iter().filter(|gpu| [GpuName::Index(gpu.index), GpuName::Pci(gpu.pci())].contains(name)));
        if found.len() == before {
            let name = match name {
                GpuName::Index(index) => index.to_string(),
                GpuName::Pci(address) => address.to_string(),
            };
            return Err(Error::option(
                option,
                format!("{option}: this node has no GPU {name}; `launch info` lists its {}", node.gpus.len()),
            ));
        }
    }
    Ok(found)
}

/// A program is built for one runtime, so the vendor with the most GPUs on show gets dealt. Where none was discovered,
/// the variables are all that there is to go by.
fn main_vendor(node: &Node, environ: &Environ) -> Option<Vendor> {
    let present = Vendor::ALL.into_iter().filter(|&vendor| node.gpus.iter().any(|gpu| gpu.vendor == vendor));
    let on_show =
        |vendor: Vendor| visible::shown(node, vendor, environ).iter().filter(|entry| entry.gpu.is_some()).count();
    present
        .min_by_key(|&vendor| Reverse(on_show(vendor)))
        .or_else(|| Vendor::ALL.into_iter().find(|&vendor| environ.has(visible::variable(vendor))))
}

/// In a Slurm job, no list means no GPUs, unless Slurm counts some: gres.conf or `--gpu-bind=none` can switch the list
/// off.
fn keep_slurms(node: &Node, environ: &Environ, entries: &mut Vec<Entry>) {
    let list =
        environ.get(if slurm::in_step(environ) { "SLURM_STEP_GPUS" } else { "SLURM_JOB_GPUS" }).unwrap_or_default();
    let numbers: Vec<usize> = list.split(',').filter_map(|number| number.parse().ok()).collect();
    let address = |entry: &Entry| entry.gpu.map(|gpu| node.gpus[gpu.0].pci());
    let mut cards: Vec<PciAddress> = node.gpus.iter().map(Gpu::pci).collect();
    cards.dedup();
    let openable = cards.iter().filter(|&&card| entries.iter().any(|entry| address(entry) == Some(card))).count();
    if environ.number("SLURM_GPUS_ON_NODE").ok().flatten().unwrap_or(numbers.len()) < openable {
        entries.retain(|entry| numbers.iter().any(|&number| cards.get(number).copied() == address(entry)));
    }
}
