//! Tables that name a processor's microarchitecture as archspec and Kokkos do.

use std::ops::RangeInclusive;

use super::Processor;

/// Models of Intel's family 6. Those that archspec lacks go by the newest name whose code they run.
const INTEL: &[(&str, &[u32])] = &[
    ("core2", &[0x0f, 0x16, 0x17, 0x1d]),
    ("nehalem", &[0x1a, 0x1e, 0x1f, 0x2e]),
    ("westmere", &[0x25, 0x2c, 0x2f]),
    ("sandybridge", &[0x2a, 0x2d]),
    ("ivybridge", &[0x3a, 0x3e]),
    ("haswell", &[0x3c, 0x3f, 0x45, 0x46]),
    ("broadwell", &[0x3d, 0x47, 0x4f, 0x56]),
    ("skylake", &[0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6]),
    ("skylake_avx512", &[0x55]),
    ("mic_knl", &[0x57, 0x85]),
    ("cannonlake", &[0x66]),
    ("icelake", &[0x6a, 0x6c, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7]),
    ("sapphirerapids", &[0x8f, 0xad, 0xae, 0xcf]),
    ("alderlake", &[0x97, 0x9a, 0xaa, 0xac, 0xaf, 0xb7, 0xba, 0xbe, 0xbf]),
    ("arrowlake", &[0xb5, 0xc5]),
    ("arrowlake_s", &[0xbd, 0xc6, 0xcc]),
];

/// AMD's families and models; the first match counts.
const AMD: &[(&str, u32, RangeInclusive<u32>)] = &[
    ("k10", 0x10, 0..=0xff),
    ("bulldozer", 0x15, 0..=0x01),
    ("piledriver", 0x15, 0x02..=0x2f),
    ("steamroller", 0x15, 0x30..=0x5f),
    ("excavator", 0x15, 0x60..=0xff),
    ("zen", 0x17, 0..=0x2f),
    ("zen2", 0x17, 0x30..=0xff),
    ("zen", 0x18, 0..=0xff),
    ("zen4", 0x19, 0x10..=0x1f),
    ("zen4", 0x19, 0x60..=0xaf),
    ("zen3", 0x19, 0..=0xff),
    ("zen6", 0x1a, 0x50..=0x5f),
    ("zen6", 0x1a, 0x80..=0xcf),
    ("zen5", 0x1a, 0..=0xff),
];

/// The generic levels, for a model that is in no table.
const X86_LEVELS: &[(&str, &str)] = &[("x86_64_v4", "avx512vl"), ("x86_64_v3", "avx2"), ("x86_64_v2", "sse4_2")];

const ARM_VENDORS: &[(u32, &str)] = &[
    (0x41, "ARM"),
    (0x42, "Broadcom"),
    (0x43, "Cavium"),
    (0x46, "Fujitsu"),
    (0x48, "HiSilicon"),
    (0x4e, "NVIDIA"),
    (0x51, "Qualcomm"),
    (0x61, "Apple"),
    (0xc0, "Ampere"),
];

/// By implementer and part number.
const ARM_CORES: &[(&str, u32, RangeInclusive<u32>)] = &[
    ("cortex_a72", 0x41, 0xd08..=0xd08),
    ("neoverse_n1", 0x41, 0xd0c..=0xd0c),
    ("neoverse_v1", 0x41, 0xd40..=0xd40),
    ("neoverse_n2", 0x41, 0xd49..=0xd49),
    ("neoverse_v2", 0x41, 0xd4f..=0xd4f),
    ("neoverse_v3ae", 0x41, 0xd83..=0xd83),
    ("thunderx2", 0x42, 0x516..=0x516),
    ("thunderx2", 0x43, 0x0af..=0x0af),
    ("a64fx", 0x46, 0x001..=0x001),
    ("olympus", 0x4e, 0x010..=0x010),
    ("m1", 0x61, 0x022..=0x029),
    ("m2", 0x61, 0x032..=0x039),
    ("ampere1", 0xc0, 0xac3..=0xac3),
    ("ampere1a", 0xc0, 0xac4..=0xac4),
];

const KOKKOS: &[(&str, &[&str])] = &[
    ("SNB", &["sandybridge", "ivybridge"]),
    ("HSW", &["haswell"]),
    ("BDW", &["broadwell"]),
    ("SKL", &["skylake", "alderlake", "arrowlake", "arrowlake_s"]),
    ("SKX", &["skylake_avx512", "cascadelake", "cannonlake"]),
    ("KNL", &["mic_knl"]),
    ("ICX", &["icelake"]),
    ("SPR", &["sapphirerapids"]),
    ("AMDAVX", &["bulldozer", "piledriver", "steamroller", "excavator"]),
    ("ZEN", &["zen"]),
    ("ZEN2", &["zen2"]),
    ("ZEN3", &["zen3"]),
    ("ZEN4", &["zen4"]),
    ("ZEN5", &["zen5", "zen6"]),
    ("ARMV80", &["aarch64", "cortex_a72"]),
    ("ARMV8_THUNDERX2", &["thunderx2"]),
    ("A64FX", &["a64fx"]),
    ("ARMV9_GRACE", &["neoverse_v2", "neoverse_n2"]),
    ("POWER8", &["power8le"]),
    ("POWER9", &["power9le", "power10le"]),
];

/// What CPUID says of an x86 processor's design.
#[derive(Clone, Copy, Default)]
pub struct Signature {
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
}

pub(super) fn x86(vendor: &str, Signature { family, model, stepping }: Signature, features: &[&str]) -> &'static str {
    let named = match vendor {
        "Intel" if (family, model) == (6, 0x55) && stepping >= 5 => Some("cascadelake"),
        "Intel" if family == 6 => INTEL.iter().find(|row| row.1.contains(&model)).map(|row| row.0),
        "AMD" | "Hygon" => AMD.iter().find(|row| row.1 == family && row.2.contains(&model)).map(|row| row.0),
        _ => None,
    };
    named.or(X86_LEVELS.iter().find(|row| features.contains(&row.1)).map(|row| row.0)).unwrap_or("x86_64")
}

/// The vendor and the microarchitecture.
pub(super) fn arm(implementer: u32, part: u32) -> (&'static str, &'static str) {
    let vendor = ARM_VENDORS.iter().find(|row| row.0 == implementer).map_or("", |row| row.1);
    (vendor, ARM_CORES.iter().find(|row| row.1 == implementer && row.2.contains(&part)).map_or("aarch64", |row| row.0))
}

pub(super) fn kokkos(processor: &Processor) -> Option<&'static str> {
    match KOKKOS.iter().find(|row| row.1.contains(&processor.microarchitecture.as_str())).map(|row| row.0) {
        Some("ICX") if !processor.model_name.contains("Xeon") => Some("ICL"),
        None if processor.architecture == "aarch64" => Some("ARMV81"),
        found => found,
    }
}

/// Every name in the tables. Those of POWER and of Macs come from the machine itself.
pub fn names() -> Vec<&'static str> {
    let x86 =
        INTEL.iter().map(|row| row.0).chain(AMD.iter().map(|row| row.0)).chain(X86_LEVELS.iter().map(|row| row.0));
    x86.chain(ARM_CORES.iter().map(|row| row.0)).chain(["cascadelake", "x86_64", "aarch64"]).collect()
}
