//! Reading a Mac from sysctl. macOS counts cores but does not say which CPU is which, so the numbers are ours:
//! fastest level first, siblings side by side.

use crate::ids::{Cpu, CpuSet, LIMIT, NumaId};
use crate::node::{Cache, Inventory, Node, Processor, Signature, Structure, name_kinds};

/// Each feature's name after `hw.optional.`, where it differs from ours.
const FEATURES: &[(&str, &str)] = &[
    ("ssse3", "supplementalsse3"),
    ("avx", "avx1_0"),
    ("avx2", "avx2_0"),
    ("asimd", "neon"),
    ("asimddp", "arm.FEAT_DotProd"),
    ("i8mm", "arm.FEAT_I8MM"),
    ("bf16", "arm.FEAT_BF16"),
];

fn blocks(cpus: &CpuSet, size: u64) -> Vec<CpuSet> {
    cpus.iter().collect::<Vec<_>>().chunks(size.max(1) as usize).map(|block| block.iter().copied().collect()).collect()
}

/// `value` gives a key's value as `sysctl` prints it.
pub(super) fn read(value: impl Fn(&str) -> Option<String>) -> Inventory {
    let number = |key: &str| value(key)?.parse::<u64>().ok().filter(|&number| number > 0);
    let levels: Vec<String> = match number("hw.nperflevels") {
        Some(count) => (0..count.min(8)).map(|level| format!("hw.perflevel{level}")).collect(),
        None => vec!["hw".into()],
    };
    let (mut node, mut structure, mut kinds, mut next) = (Node::default(), Structure::default(), Vec::new(), 0);
    for level in levels {
        let own = |key: &str| number(&format!("{level}.{key}"));
        let count = own("logicalcpu").unwrap_or(1).min(u64::from(LIMIT / 8));
        let per_core = count / own("physicalcpu").unwrap_or(count);
        let cpus: CpuSet = (next..next + count as u32).map(Cpu).collect();
        next += count as u32;
        node.cores.extend(blocks(&cpus, per_core));
        let sharing = [per_core, own("cpusperl2").unwrap_or(per_core), own("cpusperl3").unwrap_or(count)];
        for ((level, key), sharers) in (1..).zip(["l1dcachesize", "l2cachesize", "l3cachesize"]).zip(sharing) {
            if let Some(bytes) = own(key) {
                structure.caches.extend(blocks(&cpus, sharers).into_iter().map(|cpus| Cache { level, bytes, cpus }));
            }
        }
        kinds.push(cpus);
    }
    node.cpus = kinds.iter().collect();
    node.packages = blocks(&node.cpus, u64::from(next) / number("hw.packages").unwrap_or(1));
    node.core_kinds = name_kinds(kinds);
    structure.memory_bytes.extend(number("hw.memsize").map(|bytes| (NumaId(0), bytes)));

    let has = |name: &&str| {
        let key = FEATURES.iter().find(|row| row.0 == *name).map_or(*name, |row| row.1);
        number(&format!("hw.optional.{key}")).is_some()
    };
    let features = Processor::FEATURES.iter().copied().filter(has).collect();
    let brand = value("machdep.cpu.brand_string").unwrap_or_default();
    let processor = if let Some(vendor) = value("machdep.cpu.vendor") {
        let part = |key: &str| number(&format!("machdep.cpu.{key}")).unwrap_or(0) as u32;
        let signature = Signature { family: part("family"), model: part("model"), stepping: part("stepping") };
        Processor::x86(&vendor, signature, &brand, features)
    } else {
        // "Apple M2 Pro"
        Processor::new(
            "Apple",
            &brand,
            "aarch64",
            &brand.split(' ').nth(1).unwrap_or("aarch64").to_ascii_lowercase(),
            features,
        )
    };
    Inventory { node, structure, processor, nics: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::field;
    use crate::testing::{cpus, lists};

    fn from_text(text: &str) -> Inventory {
        read(|key| field(text, key).map(str::to_owned)).tidy()
    }

    #[test]
    fn apple_silicon_has_two_kinds() {
        let Inventory { node, structure, processor, .. } = from_text(
            "hw.nperflevels: 2\nhw.packages: 1\nhw.memsize: 17179869184
            hw.perflevel0.physicalcpu: 8\nhw.perflevel0.logicalcpu: 8\nhw.perflevel0.l1dcachesize: 131072
            hw.perflevel0.l2cachesize: 16777216\nhw.perflevel0.cpusperl2: 4
            hw.perflevel1.physicalcpu: 4\nhw.perflevel1.logicalcpu: 4
            hw.perflevel1.l2cachesize: 4194304\nhw.perflevel1.cpusperl2: 4
            hw.optional.arm.FEAT_DotProd: 1\nhw.optional.arm.FEAT_I8MM: 1\nhw.optional.arm.FEAT_BF16: 0
            machdep.cpu.brand_string: Apple M2 Pro",
        );
        assert_eq!(lists(node.core_kinds.iter().map(|kind| &kind.cpus)), ["0-7", "8-11"]);
        assert_eq!(lists(&structure.caches_at(2)), ["0-3", "4-7", "8-11"]);
        assert_eq!((node.cores.len(), structure.bytes_of(node.numa_nodes[0].id)), (12, 16 << 30));
        assert_eq!(processor, Processor::new("Apple", "Apple M2 Pro", "aarch64", "m2", vec!["asimddp", "i8mm"]));
    }

    #[test]
    fn an_intel_mac_has_siblings_and_an_l3() {
        let Inventory { node, structure, processor, .. } = from_text(
            "hw.physicalcpu: 2\nhw.logicalcpu: 4\nhw.l2cachesize: 262144\nhw.l3cachesize: 4194304\nhw.optional.avx2_0: 1
            machdep.cpu.vendor: GenuineIntel\nmachdep.cpu.family: 6\nmachdep.cpu.model: 142",
        );
        assert_eq!(lists(&node.cores), ["0-1", "2-3"]);
        assert_eq!(structure.caches.last(), Some(&Cache { level: 3, bytes: 4 << 20, cpus: cpus("0-3") }));
        assert_eq!((processor.microarchitecture.as_str(), &processor.features[..]), ("skylake", &["avx2"][..]));
    }
}
