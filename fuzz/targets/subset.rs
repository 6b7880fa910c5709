//! The grammar of `subset=`.
#![no_main]

use cpu_config_fuzz::{node, plan};

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| plan(node(), input.0, &format!("auto,subset={}", input.1), &[]));
