//! What one hardware thread says about its place in the machine.
//!
//! A domain is the threads whose APIC ids agree above some bit. The levels and their widths can differ from one thread
//! to the next (Meteor Lake's low-power cores have a module level that the others lack), so each is asked for itself.

use raw_cpuid::{CacheType, CpuIdReader, CpuIdResult};

use super::Leaves;
use crate::node::Signature;

/// Real processors end their lists of levels and caches long before this; a dump may not.
const MOST_SUBLEAVES: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Core,
    Module,
    Tile,
    Die,
    Package,
}

/// Equal for the threads that share a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct CacheId {
    pub(super) level: u8,
    pub(super) bytes: u64,
    domain: (u32, u32),
}

#[derive(Debug, Default)]
pub(super) struct Thread {
    apic: u32,
    /// For each [`Level`], how many low bits of the APIC id vary inside it.
    widths: [Option<u32>; 5],
    pub(super) caches: Vec<CacheId>,
    /// Lower is faster; an unknown type sorts last.
    pub(super) kind: u32,
}

fn bits_for(count: u32) -> u32 {
    count.next_power_of_two().trailing_zeros()
}

impl Thread {
    pub(super) fn read<R: CpuIdReader>(leaves: &Leaves<R>) -> Self {
        let amd = matches!(leaves.vendor().as_str(), "AuthenticAMD" | "HygonGenuine");
        let mut thread = Self::default();
        let enumerated = if amd { thread.read_amd_levels(leaves) } else { thread.read_levels(leaves, 0x1f) };
        if !enumerated && !thread.read_levels(leaves, 0xb) {
            thread.read_counts(leaves, amd);
        }
        if amd {
            thread.read_amd_caches(leaves);
        } else {
            thread.read_cache_list(leaves, 4);
            thread.kind =
                [0x40, 0x20].iter().position(|&kind| kind == leaves.get(0x1a, 0).eax >> 24).unwrap_or(2) as u32;
        }
        thread
    }

    /// What this thread has in common with the others of its domain.
    pub(super) fn id(&self, level: Level) -> Option<(u32, u32)> {
        self.widths[level as usize].map(|width| self.above(width))
    }

    fn above(&self, width: u32) -> (u32, u32) {
        (width, self.apic.checked_shr(width).unwrap_or(0))
    }

    /// Each level's type and registers, from the innermost.
    fn levels<R: CpuIdReader>(leaves: &Leaves<R>, leaf: u32) -> impl Iterator<Item = (u32, CpuIdResult)> {
        let subleaves = (0..MOST_SUBLEAVES).map(move |subleaf| leaves.get(leaf, subleaf));
        subleaves
            .map(|level| (level.ecx >> 8 & 0xff, level))
            .take_while(|(kind, level)| *kind != 0 && level.ebx & 0xffff != 0)
    }

    /// Leaves 0x1F and 0xB: a level's own bits start where those of the level below end. raw-cpuid's decoder for them
    /// panics on the level types that it does not know.
    fn read_levels<R: CpuIdReader>(&mut self, leaves: &Leaves<R>, leaf: u32) -> bool {
        let mut below = None;
        for (kind, level) in Self::levels(leaves, leaf) {
            if let 2..=5 = kind {
                self.widths[kind as usize - 2] = Some(below.unwrap_or(0));
            } else if kind == 1 {
                self.widths[Level::Core as usize] = Some(level.eax & 31);
            }
            below = Some(level.eax & 31);
            self.apic = level.edx;
        }
        self.widths[Level::Package as usize] = below;
        below.is_some()
    }

    /// Leaf 0x80000026: each level gives its own width, and the core's level its type.
    fn read_amd_levels<R: CpuIdReader>(&mut self, leaves: &Leaves<R>) -> bool {
        for (kind, level) in Self::levels(leaves, 0x8000_0026) {
            let named = [Level::Core, Level::Module, Level::Die, Level::Package].get(kind as usize - 1);
            if let Some(&named) = named {
                self.widths[named as usize] = Some(level.eax & 31);
            }
            if kind == 1 && level.eax >> 30 & 1 == 1 {
                self.kind = level.ebx >> 28;
            }
            self.apic = level.edx;
        }
        self.widths[Level::Package as usize].is_some()
    }

    /// Older processors only say how many threads and cores a package can hold.
    fn read_counts<R: CpuIdReader>(&mut self, leaves: &Leaves<R>, amd: bool) {
        let basic = leaves.get(1, 0);
        self.apic = basic.ebx >> 24;
        let mut package = if basic.edx >> 28 & 1 == 1 { bits_for(basic.ebx >> 16 & 0xff) } else { 0 };
        let mut core = package.saturating_sub(bits_for((leaves.get(4, 0).eax >> 26) + 1));
        if amd {
            let sizes = leaves.get(0x8000_0008, 0).ecx;
            package = Some(sizes >> 12 & 15).filter(|&width| width > 0).unwrap_or(bits_for((sizes & 0xff) + 1));
            core = 0;
            if has_amd_topology(leaves) {
                let topology = leaves.get(0x8000_001e, 0);
                self.apic = topology.eax;
                // Before Zen this counts the cores of a compute unit.
                let level = if leaves.signature().family >= 0x17 {
                    &mut core
                } else {
                    self.widths[Level::Module as usize].insert(0)
                };
                *level = bits_for((topology.ebx >> 8 & 0xff) + 1);
            }
        }
        self.widths[Level::Core as usize] = Some(core);
        self.widths[Level::Package as usize] = Some(package);
    }

    /// Leaves 4 and 0x8000001D have one layout, so either is shown to raw-cpuid as leaf 4 of an Intel processor.
    fn read_cache_list<R: CpuIdReader>(&mut self, leaves: &Leaves<R>, leaf: u32) {
        let intel = CpuIdResult { eax: 4, ebx: 0x756e_6547, ecx: 0x6c65_746e, edx: 0x4965_6e69 };
        let as_leaf_4 = raw_cpuid::CpuId::with_cpuid_reader(
            |asked, subleaf| if asked == 4 { leaves.get(leaf, subleaf) } else { intel },
        );
        for cache in as_leaf_4.get_cache_parameters().into_iter().flatten().take(MOST_SUBLEAVES as usize) {
            if matches!(cache.cache_type(), CacheType::Data | CacheType::Unified) {
                let factors = [
                    cache.associativity(),
                    cache.physical_line_partitions(),
                    cache.coherency_line_size(),
                    cache.sets(),
                ];
                let bytes = factors.iter().fold(1u64, |bytes, &factor| bytes.saturating_mul(factor as u64));
                let package = self.widths[Level::Package as usize].unwrap_or(u32::MAX);
                let domain = self.above(bits_for(cache.max_cores_for_cache() as u32).min(package));
                self.caches.push(CacheId { level: cache.level(), bytes, domain });
            }
        }
    }

    fn read_amd_caches<R: CpuIdReader>(&mut self, leaves: &Leaves<R>) {
        let Signature { family, model, .. } = leaves.signature();
        if has_amd_topology(leaves) {
            self.read_cache_list(leaves, 0x8000_001d);
            // Before Zen an L3 belongs to a node, whose APIC ids need not be aligned.
            for cache in self.caches.iter_mut().filter(|cache| cache.level == 3 && family < 0x17) {
                cache.domain = (0, leaves.get(0x8000_001e, 0).ecx & 0xff);
            }
            return;
        }
        let (Some(core), Some(package)) = (self.id(Level::Core), self.id(Level::Package)) else { return };
        let (first, outer) = (leaves.get(0x8000_0005, 0), leaves.get(0x8000_0006, 0));
        let mut l3 = CacheId { level: 3, bytes: u64::from(outer.edx >> 18) << 19, domain: package };
        // Magny-Cours reports the L3 of its two dies as one.
        if (family, model) == (0x10, 9) {
            let cores = (leaves.get(0x8000_0008, 0).ecx & 0xff) + 1;
            let die = (self.apic - (package.1 << package.0)) * 2 / cores;
            l3 = CacheId { level: 3, bytes: l3.bytes / 2, domain: (die, package.1) };
        }
        let private = |level: u8, kibibytes: u32| CacheId { level, bytes: u64::from(kibibytes) << 10, domain: core };
        self.caches.extend(
            [private(1, first.ecx >> 24), private(2, outer.ecx >> 16), l3].iter().filter(|cache| cache.bytes > 0),
        );
    }
}

fn has_amd_topology<R: CpuIdReader>(leaves: &Leaves<R>) -> bool {
    leaves.get(0x8000_0001, 0).ecx >> 22 & 1 == 1
}
