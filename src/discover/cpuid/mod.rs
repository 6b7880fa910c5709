//! Reading a node from the CPUID instruction, live or from a dump.

#[cfg(feature = "saved-topologies")]
pub(super) mod dump;
mod features;
pub(super) mod live;
#[cfg(test)]
mod tests;
mod thread;

use std::hash::Hash;

use itertools::Itertools;
use raw_cpuid::{CpuId, CpuIdReader, CpuIdResult};

use crate::ids::{Cpu, CpuSet};
use crate::node::{Cache, Inventory, Node, Processor, Signature, Structure, name_kinds};
use thread::{Level, Thread};

const FIRST_EXTENDED: u32 = 0x8000_0000;
const NOTHING: CpuIdResult = CpuIdResult { eax: 0, ebx: 0, ecx: 0, edx: 0 };

/// The leaves of one hardware thread.
struct Leaves<R: CpuIdReader> {
    reader: R,
    decoded: CpuId<R>,
    highest_basic: u32,
    highest_extended: u32,
}

impl<R: CpuIdReader> Leaves<R> {
    fn new(reader: R) -> Self {
        let (highest_basic, highest_extended) = (reader.cpuid1(0).eax, reader.cpuid1(FIRST_EXTENDED).eax);
        Self { decoded: CpuId::with_cpuid_reader(reader.clone()), reader, highest_basic, highest_extended }
    }

    /// Zeros for a leaf that is out of range, where Intel's processors answer with another leaf's contents.
    fn get(&self, leaf: u32, subleaf: u32) -> CpuIdResult {
        let highest = if leaf < FIRST_EXTENDED { self.highest_basic } else { self.highest_extended };
        if leaf <= highest { self.reader.cpuid2(leaf, subleaf) } else { NOTHING }
    }

    fn vendor(&self) -> String {
        let leaf = self.get(0, 0);
        String::from_utf8_lossy(&[leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes).concat()).into_owned()
    }

    /// Hygon and Zhaoxin extend the family and the model as AMD and Intel do.
    fn signature(&self) -> Signature {
        let Some(info) = self.decoded.get_feature_info() else { return Signature::default() };
        let family = u32::from(info.base_family_id());
        let extended_family = if family == 15 { info.extended_family_id().into() } else { 0 };
        let extended_model = if family >= 6 { u32::from(info.extended_model_id()) << 4 } else { 0 };
        Signature {
            family: family + extended_family,
            model: extended_model | u32::from(info.base_model_id()),
            stepping: info.stepping_id().into(),
        }
    }

    /// `enabled_state` is XCR0.
    fn processor(&self, enabled_state: u64) -> Processor {
        let brand = self.decoded.get_processor_brand_string();
        let name = brand.as_ref().map_or("", |brand| brand.as_str());
        Processor::x86(&self.vendor(), self.signature(), name, features::usable(self, enabled_state))
    }
}

/// The CPUs that have each key, in ascending order of keys.
fn by_key<K: Ord + Hash + Copy>(members: impl Iterator<Item = (K, Cpu)>) -> impl Iterator<Item = (K, CpuSet)> {
    members.into_group_map().into_iter().map(|(key, cpus)| (key, cpus.into_iter().collect())).sorted()
}

/// Groups hardware threads by what each said about itself. One that lacks a level is in none of its domains.
fn assemble(threads: &[(Cpu, Thread)], processor: Processor) -> Inventory {
    let domains = |level: Level| -> Vec<CpuSet> {
        by_key(threads.iter().filter_map(|(cpu, thread)| Some((thread.id(level)?, *cpu))))
            .map(|(_, cpus)| cpus)
            .collect()
    };
    let caches = threads.iter().flat_map(|(cpu, thread)| thread.caches.iter().map(move |cache| (*cache, *cpu)));
    let node = Node {
        cpus: threads.iter().map(|(cpu, _)| *cpu).collect(),
        cores: domains(Level::Core),
        packages: domains(Level::Package),
        core_kinds: name_kinds(by_key(threads.iter().map(|(cpu, thread)| (thread.kind, *cpu))).map(|(_, cpus)| cpus)),
        ..Node::default()
    };
    let structure = Structure {
        modules: domains(Level::Module),
        tiles: domains(Level::Tile),
        dies: domains(Level::Die),
        caches: by_key(caches).map(|(id, cpus)| Cache { level: id.level, bytes: id.bytes, cpus }).collect(),
        ..Structure::default()
    };
    Inventory { node, structure, processor, nics: Vec::new() }
}

/// A dump does not hold XCR0, but leaf 0xD has the states that the processor supports and the size of the save area
/// for those that are enabled. A state that lies beyond that area is off.
#[cfg(any(test, feature = "saved-topologies"))]
fn state_from_sizes<R: CpuIdReader>(leaves: &Leaves<R>) -> u64 {
    let area = leaves.get(0xd, 0);
    let fits = |&state: &u32| {
        let part = leaves.get(0xd, state);
        state < 2 || part.ebx.saturating_add(part.eax) <= area.ebx
    };
    (0..32).filter(|state| area.eax >> state & 1 == 1).filter(fits).map(|state| 1 << state).sum()
}
