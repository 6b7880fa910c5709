//! The GPUs that there are to deal out, after the options, Kokkos and CTest have had their say.

use itertools::Itertools;

use super::ctest;
use super::order::shuffle;
use crate::error::{Error, Result};
use crate::job::gpus::{is_uuid, variable};
use crate::job::{Entry, GpuBinding, Job};
use crate::node::{Gpu, GpuIndex, Node};
use crate::options::{GpuChoice, GpuName, Options, Order};
use crate::wording::{joined, quoted};

/// A place in [`Selection::entries`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub usize);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The GPUs to deal out, in order.
    pub entries: Vec<Entry>,
    /// Each rank's GPUs, where somebody else has dealt them.
    pub assigned: Option<Vec<Vec<Position>>>,
}

impl Selection {
    pub(super) fn new(node: &Node, job: &Job, options: &Options) -> Result<Self> {
        let mut selection = Self { entries: job.gpus.allocated.clone(), assigned: None };
        if let Some(GpuBinding::PerTask(_)) = job.binding.gpus {
            return Ok(selection);
        }
        match &options.gpus {
            GpuChoice::None => selection.entries.clear(),
            GpuChoice::All => {
                let openable = job.gpus.openable.iter().filter_map(|entry| entry.gpu).sorted();
                selection.entries = named(node, job, &openable.map(GpuName::Index).collect::<Vec<_>>())?;
            }
            GpuChoice::List(names) => selection.entries = named(node, job, names)?,
            // A lone rank's GPUs are already settled.
            GpuChoice::Allocated if job.one_rank.is_some() => {}
            GpuChoice::Allocated => selection.follow_kokkos(node, job)?,
        }
        if let Order::List(names) = &options.order {
            selection.follow_order(node, job.ranks().len(), names)?;
        }
        if let Some(GpuBinding::Listed(lists)) = &job.binding.gpus {
            let position = |word: &String| selection.entries.iter().position(|entry| entry.word == *word).map(Position);
            selection.assigned = lists.iter().map(|words| words.iter().map(position).collect()).collect();
        }
        Ok(selection)
    }

    /// Kokkos' order of precedence: a device id, a random choice, CTest's choice, and then ranks going round.
    fn follow_kokkos(&mut self, node: &Node, job: &Job) -> Result<()> {
        let (kokkos, shown) = (&job.kokkos, &job.gpus.shown);
        let groups =
            if kokkos.device.is_none() && !kokkos.random { ctest::groups(&kokkos.ctest, job.size)? } else { None };
        if self.entries.is_empty() {
            return Ok(());
        }
        if let Some(groups) = groups {
            self.entries = shown.clone();
            self.assigned = Some(groups.iter().map(|group| group.positions(node, shown)).collect::<Result<_>>()?);
        } else if kokkos.visible.is_some() || kokkos.device.is_some() {
            let mut choices = kokkos.choices(shown)?;
            choices.retain(|entry| self.entries.contains(entry));
            self.entries = choices;
        }
        if kokkos.random && !self.entries.is_empty() {
            shuffle(&mut self.entries, job.seed);
            self.assigned = Some((0..job.size).map(|rank| vec![Position(rank % self.entries.len())]).collect());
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
        self.assigned = Some(
            (0..ranks)
                .map(|rank| if ranks < order.len() { run(rank) } else { vec![order[rank % order.len()]] })
                .collect(),
        );
        Ok(())
    }

    /// On the GPUs that are left out or cannot be placed.
    pub(super) fn notes(&self, job: &Job, options: &Options) -> Vec<String> {
        let Some(own) = self.entries.first().map(|entry| entry.vendor) else { return Vec::new() };
        let mut notes = Vec::new();
        let other = job.gpus.openable.iter().find(|entry| entry.gpu.is_some() && entry.vendor != own);
        if let Some(other) = other
            && options.gpus == GpuChoice::Allocated
        {
            notes.push(format!(
                "only the {} GPUs are dealt; choose the {} ones with gpus=",
                own.name(),
                other.vendor.name()
            ));
        }
        if job.gpus.had_hosts_numbers {
            let what = "CUDA_VISIBLE_DEVICES uses the host's GPU numbers, although this job's GPUs count from 0; \
                        it is read as the host's";
            notes.push(format!("{what}; unset it inside the container"));
        }
        let unmatched = self.entries.iter().filter(|entry| entry.gpu.is_none()).map(|entry| &entry.word).join(",");
        if !unmatched.is_empty() && !matches!(job.binding.gpus, Some(GpuBinding::PerTask(_))) {
            notes.push(format!(
                "{} in {} matches no GPU found here, so it is dealt unchanged, without regard to locality; \
                compare with `launch info`",
                quoted(&unmatched),
                variable(own)
            ));
        }
        notes
    }
}

/// The entries for GPUs of the node, in the inherited form where they have one. CUDA cannot mix UUIDs and indexes, so
/// UUIDs stay only if all have one.
fn named(node: &Node, job: &Job, names: &[GpuName]) -> Result<Vec<Entry>> {
    let gpus = look_up(node, "gpus", names)?;
    let are_shown = gpus.iter().all(|gpu| job.gpus.shown.iter().any(|entry| entry.gpu == Some(gpu.index)));
    let entry = |gpu: &Gpu| {
        let inherited = job.gpus.shown.iter().filter(|entry| are_shown || !is_uuid(&entry.word));
        let found = inherited.chain(&job.gpus.openable).find(|entry| entry.gpu == Some(gpu.index));
        let problem = || format!("gpus: this job cannot open GPU {}; `launch info` shows those that it can", gpu.index);
        found.cloned().ok_or_else(|| Error::option("gpus", problem()))
    };
    gpus.into_iter().unique_by(|gpu| gpu.index).map(entry).collect()
}

fn look_up<'a>(node: &'a Node, option: &'static str, names: &[GpuName]) -> Result<Vec<&'a Gpu>> {
    let mut found = Vec::new();
    for name in names {
        let before = found.len();
        found
            .extend(node.gpus.iter().filter(|gpu| [GpuName::Index(gpu.index), GpuName::Pci(gpu.pci())].contains(name)));
        if found.len() == before {
            let advice = match (name, names.len()) {
                (GpuName::Index(GpuIndex(count @ 1..)), 1) if *count == node.gpus.len() => {
                    format!("this is an index and not a count; for all {count} write 0-{}", count - 1)
                }
                _ => format!("`launch info` lists its {}", node.gpus.len()),
            };
            let name = match name {
                GpuName::Index(index) => index.to_string(),
                GpuName::Pci(address) => address.to_string(),
            };
            return Err(Error::option(option, format!("{option}: this node has no GPU {name}; {advice}")));
        }
    }
    Ok(found)
}
