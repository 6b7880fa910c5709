//! CPU lists.
#![no_main]

use cpu_config::ids::CpuSet;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(set) = text.parse::<CpuSet>() {
        assert!(set.len() <= 65_536);
        assert_eq!(set.to_string().parse(), Ok(set));
    }
});
