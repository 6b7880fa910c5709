//! What the processor is and what it can do.

use super::microarchitecture::{self, Signature};

/// The processor's identity. A text is empty where the source does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Processor {
    /// `Intel`, `AMD`, `ARM`, `IBM` and so on.
    pub vendor: String,
    /// The name that the processor is sold under.
    pub model_name: String,
    /// `x86_64`, `aarch64` or `ppc64le`.
    pub architecture: String,
    /// The microarchitecture as archspec names it, such as `zen4`.
    pub microarchitecture: String,
    /// The vector and matrix extensions that programs can use, named as in /proc/cpuinfo, but `sse3` for `pni`.
    pub features: Vec<&'static str>,
}

impl Processor {
    /// Every feature that is reported.
    pub const FEATURES: &[&str] = &[
        "sse3",
        "ssse3",
        "sse4_1",
        "sse4_2",
        "sse4a",
        "avx",
        "fma",
        "fma4",
        "xop",
        "f16c",
        "avx2",
        "avx512f",
        "avx512cd",
        "avx512vl",
        "avx512dq",
        "avx512bw",
        "avx512ifma",
        "avx512vbmi",
        "avx512_vbmi2",
        "avx512_vpopcntdq",
        "avx512_vnni",
        "avx512_bitalg",
        "avx512_bf16",
        "avx512_fp16",
        "amx_tile",
        "amx_int8",
        "amx_bf16",
        "asimd",
        "asimddp",
        "i8mm",
        "bf16",
        "sve",
        "sve2",
    ];

    /// Identifies a processor from fields named as in /proc/cpuinfo.
    pub fn from_fields<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Self {
        let number = |name: &str| {
            let text = field(name)?;
            text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u32::from_str_radix(digits, 16).ok())
        };
        let flags = field("flags").or(field("Features")).unwrap_or_default();
        let has = |name: &&str| flags.split(' ').any(|flag| flag == *name || (flag, *name) == ("pni", "sse3"));
        let features = Self::FEATURES.iter().copied().filter(has).collect();
        let model_name = field("model name").or(field("cpu")).unwrap_or_default();
        if let (Some(vendor), Some(family)) = (field("vendor_id"), number("cpu family")) {
            let signature =
                Signature { family, model: number("model").unwrap_or(0), stepping: number("stepping").unwrap_or(0) };
            Self::x86(vendor, signature, model_name, features)
        } else if let Some(implementer) = number("CPU implementer") {
            let (vendor, core) = microarchitecture::arm(implementer, number("CPU part").unwrap_or(0));
            Self::new(vendor, if model_name.is_empty() { core } else { model_name }, "aarch64", core, features)
        } else if let Some(rest) = model_name.to_ascii_uppercase().strip_prefix("POWER") {
            let generation: String = rest.chars().take_while(char::is_ascii_digit).collect();
            // Linux on POWER8 and later is little-endian.
            let order = if generation.parse().is_ok_and(|number: u32| number >= 8) { "le" } else { "" };
            Self::new("IBM", model_name, &format!("ppc64{order}"), &format!("power{generation}{order}"), features)
        } else {
            Self::new("", model_name, "", "", features)
        }
    }

    pub fn x86(vendor_id: &str, signature: Signature, model_name: &str, features: Vec<&'static str>) -> Self {
        let vendor = match vendor_id.trim() {
            "GenuineIntel" => "Intel",
            "AuthenticAMD" => "AMD",
            "HygonGenuine" => "Hygon",
            other => other,
        };
        Self::new(vendor, model_name, "x86_64", microarchitecture::x86(vendor, signature, &features), features)
    }

    pub fn new(vendor: &str, name: &str, architecture: &str, core: &str, features: Vec<&'static str>) -> Self {
        Self {
            vendor: vendor.to_owned(),
            model_name: name.trim().to_owned(),
            architecture: architecture.to_owned(),
            microarchitecture: core.to_owned(),
            features,
        }
    }

    /// The CMake option that builds Kokkos for this processor.
    pub fn kokkos_arch(&self) -> Option<String> {
        microarchitecture::kokkos(self).map(|name| format!("Kokkos_ARCH_{name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(fields: &[(&str, &'static str)]) -> String {
        let found = Processor::from_fields(|name| fields.iter().find(|field| field.0 == name).map(|field| field.1));
        let kokkos = found.kokkos_arch().unwrap_or_default();
        format!(
            "{} {} {} {kokkos} {}",
            found.vendor,
            found.architecture,
            found.microarchitecture,
            found.features.join("+")
        )
    }

    #[test]
    fn intel_amd_arm_and_power() {
        let x86 = |vendor, family, model, stepping| {
            identify(&[
                ("vendor_id", vendor),
                ("cpu family", family),
                ("model", model),
                ("stepping", stepping),
                ("flags", "fpu pni avx2"),
            ])
        };
        assert_eq!(x86("GenuineIntel", "6", "85", "4"), "Intel x86_64 skylake_avx512 Kokkos_ARCH_SKX sse3+avx2");
        assert_eq!(x86("GenuineIntel", "6", "85", "7"), "Intel x86_64 cascadelake Kokkos_ARCH_SKX sse3+avx2");
        assert_eq!(x86("AuthenticAMD", "25", "48", "1"), "AMD x86_64 zen3 Kokkos_ARCH_ZEN3 sse3+avx2");
        assert_eq!(x86("GenuineIntel", "99", "1", "1"), "Intel x86_64 x86_64_v3  sse3+avx2");
        assert_eq!(
            identify(&[("CPU implementer", "0x41"), ("CPU part", "0xd4f"), ("Features", "fp asimddp sve i8mm")]),
            "ARM aarch64 neoverse_v2 Kokkos_ARCH_ARMV9_GRACE asimddp+i8mm+sve"
        );
        assert_eq!(identify(&[("cpu", "POWER9, altivec supported")]), "IBM ppc64le power9le Kokkos_ARCH_POWER9 ");
    }
}
