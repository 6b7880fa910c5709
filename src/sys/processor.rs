//! Instructions that only some processors have.

use raw_cpuid::CpuIdResult;

/// The CPUID instruction.
pub fn cpuid() -> Option<fn(u32, u32) -> CpuIdResult> {
    #[cfg(target_arch = "x86_64")]
    return Some(raw_cpuid::native_cpuid::cpuid_count);
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// XCR0: the register sets that the operating system saves.
pub fn enabled_state() -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("xsave") {
        // SAFETY: the macro holds only where the operating system has switched XGETBV on.
        return unsafe { std::arch::x86_64::_xgetbv(0) };
    }
    0
}

/// The Arm extensions among the kernel's hardware capabilities.
pub fn arm_features() -> Option<Vec<&'static str>> {
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        let features = [
            ("asimd", has!("neon")),
            ("asimddp", has!("dotprod")),
            ("i8mm", has!("i8mm")),
            ("bf16", has!("bf16")),
            ("sve", has!("sve")),
            ("sve2", has!("sve2")),
        ];
        Some(features.into_iter().filter_map(|(name, present)| present.then_some(name)).collect())
    }
    #[cfg(not(target_arch = "aarch64"))]
    None
}
