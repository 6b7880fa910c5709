//! An outer placement as a launcher: what it left in the environment of the task that we run in.

use std::borrow::Cow;

use super::{Identity, Process, slurm, torchrun};
use crate::env::Variable;
use crate::environ::{self, Environ};
use crate::ids::CpuSet;
use crate::job::record::{self, Narrowed, without_words, word};
use crate::job::{Entry, Gpus, Inherited, Job, Mask, MaskSource, OneRank};
use crate::node::GpuIndex;

/// A process's environment, split into what the user set and what an outer placement did.
#[derive(Clone, Debug)]
pub struct Nesting {
    pub inherited: Inherited,
    /// The placement that this process is inside of. A new Slurm step starts afresh.
    pub parent: Option<ParentPlacement>,
    /// The words of [`record::SEEN`].
    seen: Vec<String>,
}

/// What the enclosing task was given. A script may have changed or dropped any of it.
#[derive(Clone, Debug)]
pub struct ParentPlacement {
    pub(super) identity: Option<Identity>,
    pub gpus: Vec<GpuIndex>,
    /// The task's words of the visible-device list.
    entries: Vec<String>,
    /// Set if other ranks have the task's GPU too.
    pub(super) gpu_sharers: Option<usize>,
    pub(super) cores: Option<usize>,
    /// The user's options that still hold, as an option string.
    pub options: Option<String>,
    pub allocation: Option<CpuSet>,
    /// Whether the outer placement has already applied `CPU_CONFIG` as that stands.
    pub applied_variable: bool,
}

pub(super) fn step_mark(environ: &Environ) -> String {
    word("step", slurm::step_name(environ).as_ref())
}

fn value_of<'a>(seen: &'a [String], name: &str) -> Option<&'a str> {
    seen.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

impl Nesting {
    pub fn read(environ: &Environ) -> Self {
        let afresh = Self::afresh(environ);
        let is_inside = afresh.seen.contains(&step_mark(environ));
        Self { parent: is_inside.then(|| ParentPlacement::read(&afresh.inherited.users, &afresh.seen)), ..afresh }
    }

    /// For a plan that has nothing to do with where this process runs.
    pub fn afresh(environ: &Environ) -> Self {
        let seen = environ.get(record::SEEN).unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        Self { inherited: without_ours(environ), parent: None, seen }
    }

    /// Whether a launcher's mark dates from before the outer placement. srun passes on those of an outer mpirun, but
    /// writes its own anew.
    pub(super) fn has_seen(&self, mark: &str) -> bool {
        let is_renewed = self.parent.is_none() && mark.starts_with(slurm::SRUN.name);
        !is_renewed && self.seen.iter().any(|word| word == mark)
    }

    /// The value of a word of [`record::SEEN`].
    pub fn seen_value(&self, name: &str) -> Option<&str> {
        value_of(&self.seen, name)
    }

    /// Inside a placed task the list may still show other ranks' GPUs.
    pub(super) fn own_gpus(&self, gpus: Gpus) -> Gpus {
        let Some(parent) = &self.parent else { return gpus };
        let is_own = |entry: &&Entry| match entry.gpu {
            Some(gpu) => parent.gpus.contains(&gpu),
            None => parent.entries.contains(&entry.word),
        };
        let own: Vec<Entry> = gpus.allocated.iter().filter(is_own).cloned().collect();
        if own.is_empty() { gpus } else { Gpus { allocated: own, ..gpus } }
    }
}

const OUTLIVED: &str = "it belonged to an earlier placement";

/// The changes that take a placement's counts and records out of an environment that has left it.
pub fn leftovers(environ: &Environ) -> Vec<Variable> {
    let Inherited { users, withdrawn } = without_ours(environ);
    let records =
        [record::SET, record::NARROWED, record::SEEN, record::OPTIONS, record::GROUP, record::SLOT, record::ALLOCATION];
    let own = record::FACTS.map(record::fact_variable).into_iter().chain(records.map(str::to_owned));
    let own = own.filter(|name| environ.raw(record::SET).and(environ.raw(name)).is_some());
    let restored = |name: &String| Variable::new(name, users.raw(name).filter(|value| !value.is_empty()), OUTLIVED);
    withdrawn.iter().map(restored).chain(own.map(|name| Variable::new(&name, None, OUTLIVED))).collect()
}

/// The changes that bring back the device lists from before any placement. They are right only before a launcher has
/// written lists of its own.
pub fn widened(environ: &Environ) -> impl Iterator<Item = Variable> {
    let restored = |own: Narrowed| Variable::new(&own.name, own.before.as_ref().map(AsRef::as_ref), OUTLIVED);
    Narrowed::read(environ).into_iter().map(restored)
}

/// Withdraws each variable that still has the value that we gave it.
fn without_ours(environ: &Environ) -> Inherited {
    let mut inherited = Inherited { users: environ.clone(), withdrawn: Vec::new() };
    for record in environ.get(record::SET).unwrap_or_default().split(' ').take(record::MOST) {
        let Some((name, ours)) = record.split_once('=').filter(|(name, _)| Environ::is_name(name)) else { continue };
        let Some(value) = environ.raw(name) else { continue };
        if torchrun::has_set(name, environ) {
            continue;
        }
        if word(name, value) == record {
            inherited.withdraw(name);
        } else if name == "XLA_FLAGS" {
            inherited.withdraw(name);
            inherited.users.set(name, Some(&without_words(value, |flag| flag == ours.as_bytes())));
        }
    }
    if let Some(name) = torchrun::overriding_list(environ) {
        inherited.withdraw(name);
    }
    if inherited.users.raw("PYTHON_EXEC").is_none() {
        inherited.users.set("PYTHON_EXEC", environ.raw(record::PYTHON));
    }
    inherited
}

impl ParentPlacement {
    fn read(environ: &Environ, seen: &[String]) -> Self {
        let number = |name: &str| environ.number(name).ok().flatten();
        let identity = || {
            let (rank, size) = (number("CPU_CONFIG_LOCAL_RANK")?, number("CPU_CONFIG_LOCAL_SIZE")?);
            Identity::new(rank, size, environ.get(record::GROUP)?.into_owned(), "").ok()
        };
        let gpus = environ.get("CPU_CONFIG_GPUS").unwrap_or_default();
        let entries = value_of(seen, "entries").unwrap_or_default();
        Self {
            identity: identity(),
            gpus: gpus.split(',').filter_map(|index| index.parse().ok().map(GpuIndex)).collect(),
            entries: entries.split(',').map(str::to_owned).collect(),
            gpu_sharers: value_of(seen, record::GPU_SHARERS).and_then(|count| environ::number("", count).ok()),
            cores: number("CPU_CONFIG_CORES").filter(|&cores| cores > 0),
            options: environ.get(record::OPTIONS).map(Cow::into_owned),
            allocation: environ.get(record::ALLOCATION).and_then(|list| list.parse().ok()),
            applied_variable: environ.raw("CPU_CONFIG").is_some_and(|value| seen.contains(&word("CPU_CONFIG", value))),
        }
    }

    /// A rank that is already placed is not divided again.
    pub(super) fn job(&self, process: &Process<'_>, plain: &Job) -> Job {
        let sharers = self.cores.map_or(1, |cores| process.node.cores_of(&plain.cpus).count() / cores).max(1);
        let one_rank = OneRank { rank: process.identity.rank, allocation: self.allocation.clone() };
        plain.for_one_rank(one_rank, Mask { cpus: plain.cpus.clone(), sharers }, MaskSource::OuterPlacement)
    }
}
